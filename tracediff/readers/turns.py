"""Processes that read huge traces side by side take turns at the part that needs the most memory."""

import contextlib
from collections.abc import Iterator
from contextlib import AbstractContextManager

_shared: AbstractContextManager[object] | None = None
_held = contextlib.ExitStack()


def share(lock: AbstractContextManager[object] | None) -> None:
    """Take turns with the other processes that were given this lock."""
    global _shared
    _shared = lock


def wait_for_turn() -> None:
    """Decoding is done, and analysis, which needs four times the memory, is about to begin."""
    if _shared is not None:
        _held.enter_context(_shared)


@contextlib.contextmanager
def one_file() -> Iterator[None]:
    """A turn that is taken inside this block lasts until its end."""
    with _held:
        yield
