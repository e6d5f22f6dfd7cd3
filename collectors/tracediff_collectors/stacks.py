"""Turning live frames into small numbers, quickly enough to do it in a signal handler."""

from __future__ import annotations

import gc
import opcode
import os
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from types import CodeType, FrameType

OWN_FOLDER = os.path.dirname(os.path.abspath(__file__))
_RESUME = opcode.opmap.get("RESUME")
_OWN = -1
_MOST_DEPTH = 400
_MOST_CACHED = 20_000


class Stacks:
    """Numbers frames and stacks, and holds the new ones until they are written."""

    def __init__(self) -> None:
        self.new_frames: list[list[Any]] = []
        """[number, name, file, first line, module]"""
        self.new_stacks: list[list[Any]] = []
        """[number, line in the innermost frame, marker, frames from the innermost out]"""
        self._frame_count = 0
        self._stack_count = 0
        # Keyed by address, since hashing a code object reads all of it. Holding the objects keeps addresses unique.
        self._frames: dict[int, int] = {}
        self._held: list[CodeType] = []
        self._stacks: dict[tuple[Any, ...], int] = {}

    def number(self, frame: FrameType | None, marker: str) -> int:
        """The number of the stack that ends in `frame`."""
        if frame is not None and _just_entered(frame):
            # Signals are handled on entering a function, so the ticks that are due were spent by its caller.
            frame = frame.f_back
        if len(self._stacks) > _MOST_CACHED or len(self._held) > _MOST_CACHED:
            self._stacks.clear()
            self._frames.clear()
            self._held.clear()
        known = self._frames
        chain: list[Any] = [0, marker]
        while frame is not None:
            number = known.get(id(frame.f_code))
            if number is None:
                number = self._add(frame)
            if number != _OWN:
                if len(chain) == 2:
                    chain[0] = frame.f_lineno or 0
                chain.append(number)
            frame = frame.f_back
        if len(chain) > _MOST_DEPTH:
            del chain[_MOST_DEPTH // 2 : -_MOST_DEPTH // 2]
        key = tuple(chain)
        found = self._stacks.get(key)
        if found is None:
            found = self._stacks[key] = self._stack_count
            self._stack_count += 1
            self.new_stacks.append([found, chain[0], marker, chain[2:]])
        return found

    def _add(self, frame: FrameType) -> int:
        code = frame.f_code
        number = _OWN
        if not code.co_filename.startswith(OWN_FOLDER):
            number = self._frame_count
            self._frame_count += 1
            module = frame.f_globals.get("__name__")
            module = module if isinstance(module, str) else ""
            self.new_frames.append([number, _qualified_name(frame), code.co_filename, code.co_firstlineno, module])
        self._held.append(code)
        self._frames[id(code)] = number
        return number


def current_frames() -> dict[int, FrameType]:
    """Each thread's innermost frame."""
    # Python 3.11 may collect garbage in here while it holds the interpreter's lock on threads, and then deadlock.
    if sys.version_info[:2] != (3, 11) or not gc.isenabled():
        return sys._current_frames()
    try:
        gc.disable()
        return sys._current_frames()
    finally:
        gc.enable()


def _just_entered(frame: FrameType) -> bool:
    if _RESUME is None:
        return frame.f_lasti <= 0
    return frame.f_lasti < 0 or frame.f_code.co_code[frame.f_lasti] == _RESUME


def _qualified_name(frame: FrameType) -> str:
    code = frame.f_code
    if sys.version_info >= (3, 11):
        return code.co_qualname
    if code.co_argcount and code.co_varnames[0] == "self":
        for owner in type(frame.f_locals.get("self")).__mro__:
            function = vars(owner).get(code.co_name)
            if function is not None:
                return f"{owner.__name__}.{code.co_name}"
    return code.co_name
