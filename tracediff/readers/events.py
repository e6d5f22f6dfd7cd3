"""A Chrome trace as columns of spans in integer nanoseconds."""

import itertools
import math
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from decimal import Decimal
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np
import numpy.typing as npt

from tracediff.model.run import Column, Notice, column
from tracediff.readers.event_stream import EventStream
from tracediff.readers.names import printable
from tracediff.readers.source import Source

Mask = npt.NDArray[np.bool_]
Thread = tuple[str, str]
"""A pid and a tid. One trace may write the same id as a number and as a string."""

NO_CORRELATION = -1
_MAX_TIME_US = 4e15
_MAX_DURATION_US = 1e13
_EXACT_FLOAT_US = 2.0**43
"""Below this, a double tells every nanosecond apart."""
_ABSENT = msgspec.Raw(b"")


class _Args(msgspec.Struct, gc=False, frozen=True):
    dims: msgspec.Raw = msgspec.field(default=_ABSENT, name="Input Dims")
    types: msgspec.Raw = msgspec.field(default=_ABSENT, name="Input type")
    strides: msgspec.Raw = msgspec.field(default=_ABSENT, name="Input Strides")
    old_dims: msgspec.Raw = msgspec.field(default=_ABSENT, name="Input dims")
    correlation: Any = None
    name: Any = None
    filename: msgspec.Raw = _ABSENT
    line: msgspec.Raw = _ABSENT


class _Event(msgspec.Struct, gc=False):
    ph: str = ""
    cat: str = ""
    name: str | int = ""
    pid: int | str | float = ""
    tid: int | str | float = ""
    ts: int | float = math.nan
    dur: float = math.nan
    args: _Args = msgspec.field(default=_Args())


class _ExactTime(msgspec.Struct, gc=False):
    ts: Decimal = Decimal(0)


_decode = msgspec.json.Decoder(list[_Event], strict=False).decode
_decode_times = msgspec.json.Decoder(list[_ExactTime]).decode


class Kind(NamedTuple):
    """All that spans have in common when they differ only in their times."""

    phase: str
    category: str
    name: str
    thread: Thread
    details: tuple[bytes, ...]
    """As JSON: an operator's dims, types and strides, or py-spy's file and line."""


@dataclass(frozen=True, eq=False)
class Spans:
    """A trace's spans in file order, timed from the first. Begin and end events have been paired."""

    kinds: tuple[Kind, ...]
    kind: Column
    start_ns: Column
    end_ns: Column
    correlation: Column
    row_names: dict[Thread, str]
    """The names of threads, and under an empty tid those of processes."""
    header: str
    cut_off: bool
    unpaired: int
    notices: tuple[Notice, ...]

    def where(self, wanted: Callable[[Kind], object]) -> Mask:
        """Which spans are of a wanted kind."""
        return np.array([bool(wanted(kind)) for kind in self.kinds], dtype=bool)[self.kind]

    def middle_ns(self, rows: Column) -> Column:
        """The middle of each of these spans, which with a coarse clock is likelier than its start to lie inside it."""
        return self.start_ns[rows] + (self.end_ns[rows] - self.start_ns[rows]) // 2

    def by_thread(self, chosen: Mask | Column) -> dict[Thread, Column]:
        """The indices of the chosen spans on each thread."""
        threads: dict[Thread, int] = {}
        thread = column([threads.setdefault(kind.thread, len(threads)) for kind in self.kinds])[self.kind[chosen]]
        rows = np.arange(len(self.kind))[chosen][np.argsort(thread, kind="stable")]
        groups = np.split(rows, np.cumsum(np.bincount(thread, minlength=len(threads)))[:-1])
        return {name: group for name, group in zip(threads, groups, strict=False) if len(group)}


def read_spans(source: Source) -> Spans:
    """Decode a Chrome trace, holding only one chunk's events as objects at a time."""
    columns = _Columns()
    stream = EventStream(source, columns.add)
    stream.run()
    stream.invalid += columns.invalid
    kinds = columns.kinds()
    kind, start_ns, duration_ns, correlation = (np.frombuffer(values, dtype=np.int64) for values in columns.values)
    end_ns = start_ns + duration_ns
    kept, unpaired = _pair(kinds, kind, start_ns, end_ns)
    if not kept.all():
        kind, start_ns, end_ns, correlation = kind[kept], start_ns[kept], end_ns[kept], correlation[kept]
    notices = tuple(stream.notices(columns.events - columns.invalid))
    if not len(kind):
        lost = "".join(f" {notice.message}" for notice in notices)
        raise source.error(
            "is a Chrome trace with no timed spans, so there is nothing to compare. "
            f"Counters, instants, async events and JavaScript CPU profiles are not read.{lost}"
        )
    first_ns = start_ns.min()
    start_ns -= first_ns
    end_ns -= first_ns
    return Spans(
        kinds, kind, start_ns, end_ns, correlation, columns.row_names, stream.header, stream.cut_off, unpaired, notices
    )


class _Columns:
    """Collects the events that carry time."""

    def __init__(self) -> None:
        self._kind_ids: dict[tuple[Any, ...], int] = defaultdict(itertools.count().__next__)
        self.values = tuple(array("q") for _ in range(4))
        self.row_names: dict[Thread, str] = {}
        self.events = 0
        self.invalid = 0

    def add(self, data: bytes) -> None:
        decoded = _decode(data)
        events = [event for event in decoded if event.ph in {"X", "B", "E"}]
        count = len(events)
        times = list(map(attrgetter("ts"), events))
        start_us = np.fromiter(times, np.float64, count)
        duration_us = np.fromiter(map(attrgetter("dur"), events), np.float64, count)
        valid = (np.abs(start_us) < _MAX_TIME_US) & ~(duration_us > _MAX_DURATION_US)
        start_us[~valid] = 0
        start_ns = _nanoseconds(start_us)
        if (start_us >= _EXACT_FLOAT_US).any() and float in set(map(type, times)):
            exact = (
                time.ts for event, time in zip(decoded, _decode_times(data), strict=True) if event.ph in {"X", "B", "E"}
            )
            start_ns[valid] = [round(time * 1000) for time in itertools.compress(exact, valid)]
        duration_ns = _nanoseconds(np.where(valid & (duration_us > 0), duration_us, 0))

        args = list(map(attrgetter("args"), events))
        ids = [arg.correlation for arg in args]
        correlation = np.full(count, NO_CORRELATION)
        if ids.count(None) < count:
            correlation[:] = [id_ if type(id_) is int and 0 <= id_ < 1 << 63 else NO_CORRELATION for id_ in ids]
        kind = np.fromiter(map(self._kind_ids.__getitem__, _keys(events, args)), np.int64, count)

        for values, new in zip(self.values, (kind, start_ns, duration_ns, correlation), strict=True):
            values.frombytes(new[valid].tobytes())
        self.events += len(decoded)
        self.invalid += count - int(valid.sum())
        if count < len(decoded):
            self._name_rows(event for event in decoded if event.ph == "M")

    def kinds(self) -> tuple[Kind, ...]:
        return tuple(
            Kind(phase, category, printable(str(name)), (str(pid), str(tid)), tuple(details))
            for phase, category, name, pid, tid, *details in self._kind_ids
        )

    def _name_rows(self, metadata: Iterable[_Event]) -> None:
        for event in metadata:
            if event.name in ("process_name", "thread_name") and isinstance(event.args.name, str):
                tid = str(event.tid) if event.name == "thread_name" else ""
                self.row_names[str(event.pid), tid] = printable(event.args.name)


def _keys(events: list[_Event], args: list[_Args]) -> Iterable[tuple[Any, ...]]:
    def texts(field: str) -> list[bytes]:
        # One join and one split turn views of the chunk into hashable bytes far faster than a call each.
        return b"\0".join(map(attrgetter(field), args)).split(b"\0")

    if events and events[0].cat == "py-spy":
        details = [texts("filename"), texts("line"), [b""] * len(events)]
    else:
        dims = texts("dims")
        details = [dims if any(dims) else texts("old_dims"), texts("types"), texts("strides")]
    return [
        (event.ph, event.cat, event.name, event.pid, event.tid, first, second, third)
        for event, first, second, third in zip(events, *details, strict=False)
    ]


def _nanoseconds(microseconds: npt.NDArray[np.float64]) -> Column:
    whole = np.floor(microseconds)
    return whole.astype(np.int64) * 1000 + np.rint((microseconds - whole) * 1000).astype(np.int64)


def _pair(kinds: tuple[Kind, ...], kind: Column, start_ns: Column, end_ns: Column) -> tuple[Mask, int]:
    """End each begin event in place. Returns which events are spans, and how many had no partner."""
    phase = np.array(["XBE".index(entry.phase) for entry in kinds], dtype=np.int8)[kind]
    rows = np.flatnonzero(phase)
    rows = rows[np.argsort(start_ns[rows], kind="stable")]
    opened: dict[Thread, list[int]] = defaultdict(list)
    begins, ends = array("q"), array("q")
    for row, kind_id in zip(memoryview(rows), memoryview(kind[rows]), strict=True):
        entry = kinds[kind_id]
        if entry.phase == "B":
            opened[entry.thread].append(row)
        elif stack := opened[entry.thread]:
            begins.append(stack.pop())
            ends.append(row)
    if len(rows):
        last_ns = end_ns.max()
        end_ns[phase == 1] = last_ns
        end_ns[column(begins)] = start_ns[column(ends)]
    return phase != 2, len(rows) - 2 * len(begins)
