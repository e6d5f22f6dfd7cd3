"""Writing files so that a failure never costs the one that was there."""

import os
import re
import secrets
from collections.abc import Sequence
from pathlib import Path

from tracediff.model.errors import TracediffError


def write_atomically(path: Path, data: bytes) -> None:
    """Replace `path` with `data`, or leave it as it was."""
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(data)  # A pipe or a device must be written to, never replaced.
            return
        target = path.resolve()
        partial = target.with_name(f".tracediff-{secrets.token_hex(4)}.partial")
        try:
            partial.write_bytes(data)
            os.replace(partial, target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise TracediffError(f"Cannot write {path}: {error.strerror}.") from error


def check_not_an_input(path: Path, command: Sequence[str]) -> None:
    """Refuse to replace a file that the command names, such as its script. A word may be a whole line for a shell."""
    if path.is_file():
        names = {name for word in command for name in (word, *re.split(r"""[\s=<'";|&]+""", word))}
        if any(os.path.isfile(name) and path.samefile(name) for name in names):
            raise TracediffError(f"Cannot write {path}: the command uses that file. Choose another name.")


def check_writable(path: Path) -> None:
    """Fail now, before long work, if `path` could not be written afterwards."""
    if path.is_dir():
        raise TracediffError(f"Cannot write {path}: it is a folder. Give a file name.")
    if not path.parent.is_dir():
        raise TracediffError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise TracediffError(f"Cannot write {path}: permission denied.")
