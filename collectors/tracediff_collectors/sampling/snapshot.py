"""Copying a thread's stack without holding on to it. Nothing else in the collectors reads another thread's frames.

A frame object that outlives its call keeps the call's locals alive. After `json.dump(state, open(path, "w"))` the file
would still be open, and empty. So the frames are fetched, read and released by one chain of C iterators. No bytecode
runs and no garbage is collected meanwhile, so the GIL cannot change hands, and no call can return.
"""

from __future__ import annotations

import gc
import sys
from itertools import chain, compress, repeat, starmap
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Callable, Iterator, NamedTuple

if TYPE_CHECKING:
    from types import CodeType, FrameType

_CALLER, _OFFSET, _GLOBALS = attrgetter("f_back"), attrgetter("f_lasti"), attrgetter("f_globals")
_ONCE = ((),)


class Snapshot(NamedTuple):
    """A stack as columns, from the innermost call out."""

    codes: list[CodeType]
    offsets: list[int]
    """The instruction that each call is at."""
    modules: list[object]
    """The `__name__` in each call's globals."""


def has_gil() -> bool:
    """False on free-threaded Python, where reading the frames of a running thread may crash the process."""
    return bool(getattr(sys, "_is_gil_enabled", True.__bool__)())


def of_thread(thread: int) -> Snapshot:
    """The stack of any thread. It is empty if the thread has ended, or if there is no GIL to hold it still."""
    return _copy(map(dict.get, starmap(sys._current_frames, _ONCE if has_gil() else ()), (thread,)))


def of_frame(frame: FrameType | None) -> Snapshot:
    """The stack that ends in a frame of the calling thread."""
    return _copy(iter((frame,)))


def thread_ids() -> Iterator[int]:
    """The threads that are running Python, listed when the first is asked for. Take them all in one C call."""
    return chain.from_iterable(starmap(sys._current_frames, _ONCE if has_gil() else ()))


def _copy(innermost: Iterator[FrameType | None]) -> Snapshot:
    frames: list[Any] = []
    was_collecting: list[bool] = []
    steps: Iterator[Any] = chain(
        map(was_collecting.append, starmap(gc.isenabled, _ONCE)),
        starmap(gc.disable, _ONCE),
        # The second iterator reads the list that it extends, and so walks to the outermost call.
        map(frames.extend, (filter(None, innermost), filter(None, map(_CALLER, frames)))),
        map(list, (map(_code_of, frames), map(_OFFSET, frames))),
        map(list, (map(dict.get, map(_GLOBALS, frames), repeat("__name__")),)),
        starmap(frames.clear, _ONCE),
    )
    resume = starmap(gc.enable, compress(_ONCE, was_collecting))
    try:
        results: tuple[Any, ...] = tuple(chain(steps, resume))
        return Snapshot(*results[4:7])
    finally:
        tuple(resume)  # It is used up, unless a step failed.


def _code_reader() -> Callable[[FrameType], CodeType]:
    """Reading `f_code` calls the audit hooks, which are bytecode, and which libraries such as filelock install."""
    try:
        import ctypes

        return ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(("PyFrame_GetCode", ctypes.pythonapi))
    except (ImportError, AttributeError):
        return attrgetter("f_code")


_code_of = _code_reader()
