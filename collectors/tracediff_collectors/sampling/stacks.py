"""Turning stacks into small numbers, quickly enough to do it while the job waits."""

from __future__ import annotations

import opcode
import sys
from types import FunctionType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from types import CodeType, FrameType

    from tracediff_collectors.sampling.snapshot import Snapshot

_RESUME = opcode.opmap.get("RESUME")
_OWN = -1
_OWN_PACKAGE = __name__.partition(".")[0]
_MOST_DEPTH = 400
_MOST_DECORATORS = 8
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

    def number(self, stack: Snapshot, marker: str) -> int:
        """The number of `stack`, less the collectors' own calls."""
        if len(self._stacks) > _MOST_CACHED or len(self._instructions) > _MOST_CACHED:
            self._stacks.clear()
            self._instructions.clear()
            self._functions.clear()
        known = self._instructions
        chain: list[Any] = [marker]
        innermost = True
        for code, offset, module in zip(*stack):
            instruction = (id(code), offset)
            number = known.get(instruction)
            if number is None:
                number = known[instruction] = self._line_number(code, offset, module if type(module) is str else "")
            if number == _OWN:
                continue
            if innermost:
                innermost = False
                if _just_entered(code, offset):
                    continue  # A thread can be stopped on entering a function. Its caller spent the ticks that are due.
            if len(chain) == 1 and not marker and (native := self._native_calls.get(instruction)):
                chain[0] = marker = native[0]
            chain.append(number)
        if len(chain) > _MOST_DEPTH:
            del chain[_MOST_DEPTH // 2 : -_MOST_DEPTH // 2]
        key = tuple(chain)
        found = self._stacks.get(key)
        if found is None:
            found = self._stacks[key] = self._stack_count
            self._stack_count += 1
            self.new_stacks.append([found, marker, chain[1:]])
        return found

    def _line_number(self, code: CodeType, offset: int, module: str) -> int:
        line = _line_at(code, offset)
        if id(code) not in self._functions:
            self._functions[id(code)] = (code, _qualified_name(code, module), {})
        if module.partition(".")[0] == _OWN_PACKAGE:
            return _OWN
        _, name, lines = self._functions[id(code)]
        if line not in lines:
            lines[line] = self._frame_count
            self._frame_count += 1
            self.new_frames.append([lines[line], name, code.co_filename, line, module, code.co_firstlineno])
        return lines[line]


def _just_entered(code: CodeType, offset: int) -> bool:
    if _RESUME is None:
        return offset <= 0
    return offset < 0 or code.co_code[offset] == _RESUME


def _line_at(code: CodeType, offset: int) -> int:
    if sys.version_info >= (3, 10):
        return next((line or 0 for start, end, line in code.co_lines() if start <= offset < end), code.co_firstlineno)
    line = code.co_firstlineno
    for size, lines in zip(code.co_lnotab[::2], memoryview(code.co_lnotab).cast("b")[1::2]):
        offset -= size
        if offset < 0:
            break
        line += lines
    return line


def _qualified_name(code: CodeType, module: str) -> str:
    """Before Python 3.11, code does not know its class, so a method is looked for in the classes of its module."""
    if sys.version_info >= (3, 11):
        return code.co_qualname
    if code.co_varnames[:1] != ("self",) or type(sys.modules.get(module)) is not type(sys):
        return code.co_name
    classes = [value for value in list(vars(sys.modules[module]).values()) if issubclass(type(value), type)]
    owners = [owner for owner in classes if code.co_name in vars(owner) and vars(owner).get("__module__") == module]
    if len(set(map(id, owners))) > 1:
        owners = [owner for owner in owners if _runs(vars(owner)[code.co_name], code)]
    return f"{owners[0].__name__}.{code.co_name}" if owners else code.co_name


def _runs(method: object, code: CodeType) -> bool:
    """Whether `method` is a function with this code, or a property or a decorator around it."""
    method = method.fget if type(method) is property else method
    for _ in range(_MOST_DECORATORS):
        if type(method) is FunctionType and method.__code__ is not code:
            method = vars(method).get("__wrapped__")
    return type(method) is FunctionType and method.__code__ is code
