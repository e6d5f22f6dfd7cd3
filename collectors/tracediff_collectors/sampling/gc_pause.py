"""Keeping the garbage collector from running on our thread, since finalizers expect one of the job's.

The job may get the GIL in the middle of a pause. So the threshold is raised and `gc.disable` is left to the job: we
could not tell its call from ours, and would undo it.
"""

from __future__ import annotations

import gc
import os
from typing import Any, Callable, TypeVar

_HEADROOM = 1_000_003
"""More objects than a pause allocates, and a number that no job would choose."""
_LARGEST = 2**31 - 1
_Result = TypeVar("_Result")
_pauses: list[None] = []
_latest = [0, 0]
"""The job's threshold at the latest pause, and what it was raised to."""


def jobs_threshold() -> int:
    """The first of `gc.get_threshold()`, as the job set it."""
    own, raised = _latest
    found = gc.get_threshold()[0]
    return own if found == raised else found


def without_collections(action: Callable[..., _Result], *args: Any) -> _Result:
    """Call `action` in a pause."""
    _pauses.append(None)
    try:
        if own := jobs_threshold():
            _latest[:] = own, min(own + _HEADROOM, _LARGEST)
            gc.set_threshold(_latest[1])
        return action(*args)
    finally:
        del _pauses[-1:]
        if not _pauses:
            _resume()


def _resume() -> None:
    _pauses.clear()
    if gc.get_threshold()[0] == _latest[1]:
        gc.set_threshold(_latest[0])


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume)  # The thread that would have ended the pause stays with the parent.
