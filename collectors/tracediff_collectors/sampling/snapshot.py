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
    return prepared(thread)()


def prepared(thread: int) -> Callable[[], Snapshot]:
    """`of_thread` for one later call, which then reaches the frames within microseconds."""
    return _copier(map(dict.get, starmap(sys._current_frames, _ONCE if has_gil() else ()), (thread,)))


def of_frame(frame: FrameType | None) -> Snapshot:
    """The stack that ends in a frame of the calling thread."""
    return _copier(iter((frame,)))()


def thread_ids() -> Iterator[int]:
    """The threads that are running Python, listed when the first is asked for. Take them all in one C call."""
    return chain.from_iterable(starmap(sys._current_frames, _ONCE if has_gil() else ()))


def _copier(innermost: Iterator[FrameType | None]) -> Callable[[], Snapshot]:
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
    steps = chain(steps, resume)

    def copy() -> Snapshot:
        try:
            results: tuple[Any, ...] = tuple(steps)
            return Snapshot(*results[4:7])
        except _code_refused as error:
            raise RecursionError from error  # ctypes gives that another type.
        finally:
            tuple(resume)  # It is used up, unless a step failed.

    return copy


def _code_reader() -> tuple[Callable[[FrameType], CodeType], type[Exception]]:
    """Reading `f_code` calls the audit hooks, which are bytecode, and which libraries such as filelock install."""
    try:
        import ctypes

        reader = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(("PyFrame_GetCode", ctypes.pythonapi))
        return reader, ctypes.ArgumentError
    except (ImportError, AttributeError):
        return attrgetter("f_code"), RecursionError


_code_of, _code_refused = _code_reader()
