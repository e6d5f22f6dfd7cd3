"""Zip and tar archives, unpacked so that they can be read as folders."""

import functools
import lzma
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

from tracediff.model.errors import TracediffError
from tracediff.readers.source import MAX_EXPANSION, MAX_VALUE_BYTES

MAX_ENTRIES = 20_000
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError)
"""What a cut-off or altered archive raises. An encrypted one, or an unknown compression, raises `RuntimeError`."""


class _Entry(NamedTuple):
    name: str
    size: int
    open: Callable[[], IO[bytes] | None] | None
    """None for a folder, a link or a device, which are not unpacked."""


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """A temporary folder with the archive's files, or `path` itself if it is no archive."""
    try:
        entries = _entries(path) if path.is_file() else None
    except (*_DAMAGE, OSError):
        entries = None  # Reading it as a trace gives the better message.
    if entries is None:
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="tracediff-") as folder:
        try:
            _unpack(path, entries, Path(folder))
        except (*_DAMAGE, OSError, RuntimeError) as error:
            cause = getattr(error, "strerror", None) or f"it is cut off, damaged or encrypted ({type(error).__name__})"
            raise TracediffError(f"Cannot unpack {path}: {cause}.") from error
        yield Path(folder)


def _entries(path: Path) -> Iterator[_Entry] | None:
    with path.open("rb") as file:
        if (start := file.read(2)) == b"PK":
            return _zip_entries(path)
    # No archive begins with a zero, and lzma would go through any number of them before it says so.
    return _tar_entries(path) if start[:1] != b"\0" and tarfile.is_tarfile(path) else None


def _zip_entries(path: Path) -> Iterator[_Entry]:
    with zipfile.ZipFile(path) as archive:
        for info in archive.infolist():
            yield _Entry(
                info.filename, info.file_size, None if info.is_dir() else functools.partial(archive.open, info)
            )


def _tar_entries(path: Path) -> Iterator[_Entry]:
    with tarfile.open(path) as archive:
        for info in archive:
            yield _Entry(info.name, info.size, functools.partial(archive.extractfile, info) if info.isfile() else None)


def _unpack(path: Path, entries: Iterator[_Entry], folder: Path) -> None:
    """Both libraries stop at the size that an entry declares, so the limits are checked before anything is written."""
    bytes_left = max(MAX_VALUE_BYTES, MAX_EXPANSION * path.stat().st_size)
    for count, entry in enumerate(entries, 1):
        bytes_left -= entry.size
        if bytes_left < 0 or count > MAX_ENTRIES:
            what = f"expands more than {MAX_EXPANSION} times" if bytes_left < 0 else f"holds over {MAX_ENTRIES:,} files"
            raise TracediffError(f"{path} {what}, far more than traces do. If you trust it, unpack it first.")
        # No name may lead out of the folder.
        parts = [part.replace(":", "_") for part in entry.name.replace("\\", "/").split("/") if part.strip(".")]
        if entry.open and parts and (content := entry.open()):
            target = folder.joinpath(*parts)
            target.parent.mkdir(parents=True, exist_ok=True)
            with content, target.open("wb") as file:
                shutil.copyfileobj(content, file)
