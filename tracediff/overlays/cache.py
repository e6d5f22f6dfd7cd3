"""The folder that holds installed releases, checked-out commits and unfinished searches."""

import contextlib
import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Literal, get_args

import platformdirs

from tracediff.model.errors import TracediffError

VARIABLE = "TRACEDIFF_CACHE"
Section = Literal["overlays", "resolved", "commits", "searches"]


def root() -> Path:
    """It may not exist yet."""
    return Path(os.environ.get(VARIABLE) or platformdirs.user_cache_dir("tracediff", appauthor=False)).absolute()


def place(section: Section, name: str, *identity: object) -> Path:
    """The folder for something that is told from its namesakes by `identity`."""
    digest = hashlib.sha256(ascii(identity).encode()).hexdigest()[:12]
    return root() / f"bisect-{section}" / f"{name}-{digest}"


def built(folder: Path, build: Callable[[Path], object]) -> Path:
    """`folder`, which `build` fills if it is not there. It appears whole or not at all, whatever interrupts."""
    if folder.is_dir():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=folder.parent) as scratch:
            unfinished = Path(scratch, folder.name)
            unfinished.mkdir()
            build(unfinished)
            try:
                unfinished.rename(folder)
            except OSError:
                if not folder.is_dir():  # Otherwise another search has built it meanwhile.
                    raise
    except OSError as error:
        raise TracediffError(f"Cannot write {folder}: {error.strerror}. Set {VARIABLE} to another folder.") from error
    return folder


def clear() -> int:
    """Remove what we put there, and nothing else. Returns the bytes freed."""
    freed = 0
    for section in get_args(Section):
        folder = place(section, "").parent
        freed += sum(os.lstat(Path(parent, name)).st_size for parent, _, names in os.walk(folder) for name in names)
        try:
            with contextlib.suppress(FileNotFoundError):
                shutil.rmtree(folder)
        except OSError as error:
            raise TracediffError(f"Cannot remove {folder}: {error.strerror}.") from error
    return freed
