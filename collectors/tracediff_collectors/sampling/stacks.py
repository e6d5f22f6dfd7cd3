"""Turning live frames into small numbers, quickly enough to do it while the job waits."""

from __future__ import annotations

import opcode
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from types import CodeType, FrameType

_RESUME = opcode.opmap.get("RESUME")
_OWN = -1
_OWN_PACKAGE = __name__.partition(".")[0]
_MOST_DEPTH = 400
_MOST_CACHED = 20_000


class Stacks:
    """Numbers frames and stacks, and holds the new ones until they are written."""

    def __init__(self) -> None:
        self.new_frames: list[list[Any]] = []
        """[number, name, file, line, module, first line]"""
        self.new_stacks: list[list[Any]] = []
        """[number, marker, frames from the innermost out]"""
        self._frame_count = 0
        self._stack_count = 0
        # Keyed by address, since hashing a code object reads all of it. Holding the objects keeps addresses unique.
        self._functions: dict[int, tuple[CodeType, str, dict[int, int]]] = {}
        """Each code object, with its name and the numbers of its lines."""
        self._instructions: dict[tuple[int, int], int] = {}
        self._stacks: dict[tuple[Any, ...], int] = {}
        self._native_calls: dict[tuple[int, int], tuple[str, CodeType]] = {}

    def name_native_call(self, caller: FrameType, marker: str) -> None:
        """The instruction that `caller` is at calls something that has no frame. Stacks that end there get `marker`."""
        if len(self._native_calls) > _MOST_CACHED:
            self._native_calls.clear()
        self._native_calls[id(caller.f_code), caller.f_lasti] = marker, caller.f_code

    def number(self, frame: FrameType | None, marker: str) -> int:
        """The number of the stack that ends in `frame`."""
        if frame is not None and _just_entered(frame):
            # A thread can be stopped on entering a function, so the ticks that are due were spent by its caller.
            frame = frame.f_back
        if len(self._stacks) > _MOST_CACHED or len(self._instructions) > _MOST_CACHED:
            self._stacks.clear()
            self._instructions.clear()
            self._functions.clear()
        known = self._instructions
        chain: list[Any] = [marker]
        while frame is not None:
            instruction = (id(frame.f_code), frame.f_lasti)
            number = known.get(instruction)
            if number is None:
                number = known[instruction] = self._line_number(frame)
            if number != _OWN:
                if len(chain) == 1 and not marker and (native := self._native_calls.get(instruction)):
                    chain[0] = marker = native[0]
                chain.append(number)
            frame = frame.f_back
        if len(chain) > _MOST_DEPTH:
            del chain[_MOST_DEPTH // 2 : -_MOST_DEPTH // 2]
        key = tuple(chain)
        found = self._stacks.get(key)
        if found is None:
            found = self._stacks[key] = self._stack_count
            self._stack_count += 1
            self.new_stacks.append([found, marker, chain[1:]])
        return found

    def _line_number(self, frame: FrameType) -> int:
        code, line = frame.f_code, frame.f_lineno or 0
        module = frame.f_globals.get("__name__")
        module = module if isinstance(module, str) else ""
        if id(code) not in self._functions:
            self._functions[id(code)] = (code, _qualified_name(frame), {})
        if module.partition(".")[0] == _OWN_PACKAGE:
            return _OWN
        _, name, lines = self._functions[id(code)]
        if line not in lines:
            lines[line] = self._frame_count
            self._frame_count += 1
            self.new_frames.append([lines[line], name, code.co_filename, line, module, code.co_firstlineno])
        return lines[line]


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
