"""Readers for captures and for other tools' traces, chosen by content."""

from pathlib import Path

from tracediff.model.run import Run
from tracediff.readers import (
    austin,
    capture,
    chrome,
    collapsed,
    nsight,
    pstats,
    pyinstrument,
    refusals,
    speedscope,
    tables,
)
from tracediff.readers.source import Source, opened

# Any JSON may still turn out to be a Chrome trace, since its events can come last, so that reader comes after the rest.
_OTHER_TOOLS = (pstats, pyinstrument, speedscope, austin, chrome, collapsed)


def read(path: Path) -> tuple[Run, ...]:
    """The runs in one file: one for each rank of a capture or of an Nsight export, and one for anything else."""
    with opened(path) as source:
        if cause := refusals.known(source):
            raise source.error(cause)
        for with_ranks in (capture, nsight):
            if with_ranks.recognises(source):
                runs: tuple[Run, ...] = with_ranks.read(source)
                return runs
        return (_read_one(source),)


def _read_one(source: Source) -> Run:
    # The log around a table may have lines that look like JSON or like stacks.
    if not tables.recognises(source):
        for reader in _OTHER_TOOLS:
            if reader.recognises(source):
                run: Run = reader.read(source)
                return run
    if found := tables.find(source):
        return found
    if tables.recognises(source):
        raise source.error("has the heading of a profiler's table, but no whole row. Copy it without wrapping lines.")
    raise source.error(refusals.unknown(source))
