"""Finding the files that make up one side of a comparison."""

from collections.abc import Container, Iterator
from pathlib import Path

from tracediff.model.errors import TracediffError
from tracediff.readers import spool

_NOT_TRACES = (".html", ".md", ".svg", ".png", ".log", ".out", ".err", ".py", ".sh", ".toml", ".yaml", ".yml")


def files_by_depth(path: Path, with_runs: Container[Path]) -> Iterator[list[Path]]:
    """The files that may be traces, one depth of folders at a time.

    The caller reads each list, and adds to `with_runs` the folders that held a run. Only the others are searched
    further, since repeats of a job on several machines are a folder each.
    """
    if not path.is_dir() or spool.left_behind(path):
        yield [path]
        return
    folders = [path]
    while folders:
        try:
            entries = [entry for folder in folders for entry in sorted(folder.iterdir()) if entry.name[0] != "."]
            spools = [entry for entry in entries if entry.is_dir() and spool.left_behind(entry)]
            spools += [file for folder in folders for file in spool.left_for(folder)]
            files = [entry for entry in entries if entry.is_file() and entry.suffix not in _NOT_TRACES]
        except OSError as error:
            raise TracediffError(f"Cannot read {error.filename}: {error.strerror}.") from error
        yield files + spools
        inner = (entry for entry in entries if entry.parent not in with_runs and entry not in spools)
        folders = [entry for entry in inner if entry.is_dir() and not entry.is_symlink()]
