"""cProfile's statistics files."""

import struct
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import msgspec

from tracediff.model.frames import Frame
from tracediff.model.run import Notice, Run, column
from tracediff.readers.names import source_frame, stable
from tracediff.readers.source import Source
from tracediff.readers.threads import ThreadSamples, loop_run, nanoseconds, per_call_notice
from tracediff.readers.timeline import MAX_DEPTH, Stacks

_Function = tuple[str, int, str]
_Edge = tuple[int, int, float, float] | int
"""Calls, primitive calls, self and cumulative seconds. The pure-Python profiler writes only the calls."""
_Entry = tuple[int, int, float, float, dict[_Function, _Edge]]

_REFERABLE = 0x80
_MAX_NESTING = 8
_SMALLEST_SHARE = 1e-4
"""Less of the total than this is not divided between callers, which bounds the number of stacks."""
_ESTIMATED = Notice(
    "estimated_stacks",
    "cProfile records callers but not stacks. Each function's own time is exact; the stacks above it, and so the "
    "layers, are estimated from how its callers' time divides.",
)


def recognises(source: Source) -> bool:
    """Whether this starts as a marshalled dictionary whose first key is a tuple of three."""
    start = bytes(byte & ~_REFERABLE for byte in source.head[:3])
    return start in (b"{)\x03", b"{(\x03")


def read(source: Source) -> Run:
    """Estimate stacks from the caller graph, keeping every function's self time."""
    entries, notices = _entries(source)
    self_ns = nanoseconds(source, [max(entry[2], 0.0) for entry in entries.values()], 1e9)
    stacks = Stacks()
    frames = {function: stacks.frame(_frame(function)) for function in entries}
    smallest_ns = int(self_ns.sum() * _SMALLEST_SHARE)
    rows = [
        (stacks.stack(frames[function] for function in reversed(path)), weight_ns)
        for leaf, total_ns in zip(entries, self_ns.tolist(), strict=True)
        for path, weight_ns in _paths(leaf, total_ns, entries, smallest_ns)
    ]
    thread = ThreadSamples("", column([stack for stack, _ in rows]), column([weight_ns for _, weight_ns in rows]))
    run = loop_run(source, "cprofile", stacks, [thread], *notices, per_call_notice("cProfile"), _ESTIMATED)
    return replace(run, complete=not notices)


def _entries(source: Source) -> tuple[dict[_Function, _Entry], list[Notice]]:
    data = source.content()
    entries: dict[_Function, _Entry] = {}
    reader = _Unmarshaller(data)
    usable_bytes = 0
    try:
        for key, value in reader.top_level_items():
            entries[msgspec.convert(key, _Function)] = msgspec.convert(value, _Entry)
            usable_bytes = reader.position
    except (ValueError, IndexError, TypeError, struct.error, msgspec.MsgspecError) as error:
        if not entries:
            raise source.error("looks like a cProfile file, but it is cut off or damaged. Record it again.") from error
        message = (
            f"The file is cut off or damaged after {len(entries):,} functions. The last "
            f"{len(data) - usable_bytes:,} bytes were dropped, so totals are too low."
        )
        return entries, [Notice("truncated", message)]
    return entries, []


def _frame(function: _Function) -> Frame:
    path, line, name = function
    return Frame(stable(name), origin="builtin") if path == "~" else source_frame(name, path, line)


def _paths(
    leaf: _Function, total_ns: int, entries: dict[_Function, _Entry], smallest_ns: int
) -> Iterator[tuple[tuple[_Function, ...], int]]:
    """Divide a function's self time between the paths that lead to it, innermost first."""
    pending: list[tuple[tuple[_Function, ...], int]] = [((leaf,), total_ns)] if total_ns else []
    while pending:
        path, weight_ns = pending.pop()
        callers = _callers(path, entries) if len(path) < MAX_DEPTH else {}
        if not callers:
            yield path, weight_ns
            continue
        whole, left_ns = sum(callers.values()), weight_ns
        heaviest, *others = sorted(callers, key=callers.__getitem__, reverse=True)
        for caller in others:
            if (share_ns := int(weight_ns * callers[caller] / whole)) > smallest_ns:
                pending.append(((*path, caller), share_ns))
                left_ns -= share_ns
        pending.append(((*path, heaviest), left_ns))


def _callers(path: tuple[_Function, ...], entries: dict[_Function, _Entry]) -> dict[_Function, float]:
    """The weights of the callers that could extend a path. Recursion is left by the way it was entered."""
    if not entries[path[-1]][4]:
        return {}
    seen = set(path)
    for function in reversed(path):
        weights = {
            caller: edge if isinstance(edge, int) else edge[2 if len(path) == 1 else 3]
            for caller, edge in entries[function][4].items()
            if caller in entries and caller not in seen
        }
        if weights:
            return {caller: weight if 1e-12 < weight < 1e12 else 1e-12 for caller, weight in weights.items()}
    return {}


class _Unmarshaller:
    """Reads the few types that statistics hold. `marshal` itself is unsafe on bytes from someone else."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._referable: list[Any] = [None] if data[0] & _REFERABLE else []
        self._interned: list[str] = []
        self.position = 1

    def top_level_items(self) -> Iterator[tuple[Any, Any]]:
        return self._items(0)

    def _items(self, depth: int) -> Iterator[tuple[Any, Any]]:
        while self._data[self.position] != ord("0"):
            key = self._value(depth + 1)
            # Hashing follows references, so a key made of tuples of tuples could take for ever.
            if not isinstance(key, tuple) or len(key) != 3 or any(isinstance(part, tuple) for part in key):
                raise ValueError("not a function")
            yield key, self._value(depth + 1)
        self.position += 1

    def _value(self, depth: int) -> Any:
        if depth > _MAX_NESTING:
            raise ValueError("nested too deeply")
        code = self._number("B")
        slot = len(self._referable)
        if code & _REFERABLE:
            self._referable.append(None)
        value = self._content(chr(code & ~_REFERABLE), depth)
        if code & _REFERABLE:
            self._referable[slot] = value
        return value

    def _content(self, code: str, depth: int) -> Any:
        if code in "ig":
            return self._number("<i" if code == "i" else "<d")
        if code == "l":
            digits = [self._number("<H") for _ in range(min(abs(self._number("<i")), 5))]
            return sum(digit << 15 * place for place, digit in enumerate(digits))
        if code == "r":
            return self._referable[self._number("<I")]
        if code == "R":
            return self._interned[self._number("<I")]
        if code in "zZaAuts":
            size = self._number("B" if code in "zZ" else "<I")
            self.position += size
            text = self._data[self.position - size : self.position].decode(errors="ignore")
            if code == "t":
                self._interned.append(text)
            return text
        if code in ")(":
            return tuple(self._value(depth + 1) for _ in range(self._number("B" if code == ")" else "<I")))
        if code == "{":
            return dict(self._items(depth))
        raise ValueError(f"unexpected type {code!r}")

    def _number(self, layout: str) -> Any:
        (value,) = struct.unpack_from(layout, self._data, self.position)
        self.position += struct.calcsize(layout)
        return value
