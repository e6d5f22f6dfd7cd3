"""Readers for captures and for other tools' traces, chosen by content."""

from pathlib import Path

from tracediff.model.run import Run
from tracediff.readers import capture, chrome, collapsed, pstats, pyinstrument, speedscope
from tracediff.readers.source import Source, opened

# Any JSON may still turn out to be a Chrome trace, since its events can come last, so that reader comes after the rest.
_OTHER_TOOLS = (pstats, pyinstrument, speedscope, chrome, collapsed)
_CONTAINERS = {
    b"PK\x03\x04": "a zip archive",
    b"BZh9": "compressed with bzip2",
    b"\xfd7zXZ": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\x1f\x8b": "gzipped twice",
}


def read(path: Path) -> tuple[Run, ...]:
    """The runs in one file: one for each rank of a capture, and one for anything else."""
    with opened(path) as source:
        if capture.recognises(source):
            return capture.read(source)
        for reader in _OTHER_TOOLS:
            if reader.recognises(source):
                return (reader.read(source),)
        raise source.error(_why_unread(source))


def _why_unread(source: Source) -> str:
    if source.cut_off:
        return "is a gzip file that is cut off or damaged. Copy it again."
    if not source.head.strip():
        return "is empty."
    if source.head.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the file itself. Run `git lfs pull`."
    for start, what in _CONTAINERS.items():
        if source.head.startswith(start):
            return f"is {what}. Unpack it first."
    return (
        "is not in a format that tracediff reads: its own captures, torch.profiler and other Chrome traces, py-spy, "
        "pyinstrument, speedscope, collapsed stacks or cProfile."
    )
