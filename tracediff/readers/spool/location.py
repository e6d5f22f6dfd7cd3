"""Where spools are kept, and finding the one that a killed capture left.

Not beside the capture: jobs empty their output folder, or refuse to start if it holds anything. The name of a spool
says which file it is for, so that it is found by that file's name.
"""

import contextlib
import glob
import hashlib
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

import platformdirs

VARIABLE = "TRACEDIFF_SPOOL"
LAUNCH = "launch.json"
_MARK = ".partial-"
_LONGEST_NAME_BYTES = 180


def roots() -> list[Path]:
    """The folders to try, in order. The home folder outlasts a cluster's job, and its machines usually share it."""
    cache = platformdirs.user_cache_dir("tracediff", appauthor=False)
    first = os.environ.get(VARIABLE) or os.path.join(cache, "spools")
    return [Path(folder).absolute() for folder in (first, tempfile.gettempdir()) if not folder.startswith("~")]


def prefix(output: Path) -> str:
    """How the name of a spool for `output` begins."""
    return _folder_key(output.parent) + os.fsdecode(os.fsencode(output.name)[:_LONGEST_NAME_BYTES]) + _MARK


def left_behind(path: Path) -> Path | None:
    """The spool of a capture that has not written `path`, or `path` itself if it is one."""
    return _newest([path] if os.path.exists(path) else _named(prefix(path)))


def left_for(folder: Path) -> list[Path]:
    """The files that captures which have not finished were meant to write in `folder`."""
    key = _folder_key(folder)
    files = {folder / spool.name.removeprefix(key).rpartition(_MARK)[0] for spool in _named(key) if _newest([spool])}
    return sorted(file for file in files if not file.exists())


def note_outcome(output: Path, root: Path, replaced: bool) -> None:
    """Remember that a capture has failed to replace the file `output`, until another succeeds."""
    with contextlib.suppress(OSError):
        for note in _named(_failure_note(output)):
            note.unlink()
        if not replaced and output.is_file() and output.stat().st_size:
            (root / _failure_note(output)).touch()


def is_overtaken(path: Path) -> bool:
    """Whether a later capture was meant to replace the file `path`, and has failed or is still going on."""
    signs = [_newest(_named(prefix(path))), *_named(_failure_note(path))] if os.path.isfile(path) else []
    try:
        return any(sign and sign.stat().st_mtime > path.stat().st_mtime for sign in signs)
    except OSError:
        return False


def _failure_note(output: Path) -> str:
    return prefix(output).removesuffix(_MARK) + ".not-replaced"


def _folder_key(folder: Path) -> str:
    return hashlib.sha256(os.fsencode(os.path.realpath(folder))).hexdigest()[:12] + "-"


def _named(start: str) -> list[Path]:
    return [Path(found) for root in roots() for found in glob.glob(glob.escape(str(root / start)) + "*")]


def _newest(folders: Sequence[Path]) -> Path | None:
    try:
        spools = [folder for folder in folders if _MARK in folder.name and (folder / LAUNCH).is_file()]
        return max(spools, key=lambda folder: folder.stat().st_mtime, default=None)
    except OSError:
        return None
