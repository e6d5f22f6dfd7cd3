"""A Chrome trace as columns of spans in integer nanoseconds."""

import itertools
from array import array
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec
import numpy as np
import numpy.typing as npt

from tracediff.model.run import Column, Notice, column
from tracediff.readers import turns
from tracediff.readers.event_stream import EventStream
from tracediff.readers.names import printable
from tracediff.readers.source import Source

Mask = npt.NDArray[np.bool_]
Thread = tuple[str, str]
"""A pid and a tid. One trace may write the same id as a number and as a string."""

NO_CORRELATION = -1
_MAX_TIME_US = 4e15
_MAX_DURATION_US = 1e13
_DAY_NS = 86_400 * 10**9
_EXACT_FLOAT_US = 2.0**43
"""Below this, a double tells every nanosecond apart."""
_PHASES = ("X", "B", "E")
_INVALID = -1
_ABSENT = msgspec.Raw(b"")
_EVENT_START = b',{"ph":'


class _Args(msgspec.Struct, gc=False, omit_defaults=True):
    dims: msgspec.Raw = msgspec.field(default=_ABSENT, name="Input Dims")
    types: msgspec.Raw = msgspec.field(default=_ABSENT, name="Input type")
    strides: msgspec.Raw = msgspec.field(default=_ABSENT, name="Input Strides")
    old_dims: msgspec.Raw = msgspec.field(default=_ABSENT, name="Input dims")
    grid: msgspec.Raw = _ABSENT
    input_type_shape: msgspec.Raw = _ABSENT
    op_name: Any = None
    correlation: Any = None
    sequence: Any = msgspec.field(default=None, name="Sequence number")
    name: Any = None
    filename: Any = None
    line: Any = None


class _Event(msgspec.Struct, gc=False):
    ph: str = ""
    cat: str = ""
    name: str | int = ""
    pid: int | str | float = ""
    tid: int | str | float = ""
    ts: int | float | None = None
    dur: float | None = None
    args: _Args | None = None


class _ExactTime(msgspec.Struct, gc=False):
    ts: Decimal | None = None


_decode = msgspec.json.Decoder(list[_Event], strict=False).decode
_encode = msgspec.json.Encoder().encode
_decode_times = msgspec.json.Decoder(list[_ExactTime]).decode


class Kind(NamedTuple):
    """All that spans have in common when they differ only in their times."""

    phase: str
    category: str
    name: str
    thread: Thread
    inputs: tuple[str, str, str]
    """An operator's dims, types and strides, as JSON. A kernel's grid stands for its dims."""
    file: str
    line: int


@dataclass(frozen=True, eq=False)
class Spans:
    """A trace's spans in file order, timed from the first. Begin and end events have been paired."""

    kinds: tuple[Kind, ...]
    kind: Column
    start_ns: Column
    end_ns: Column
    correlation: Column
    """What links device work to its launch, and a node of the backward graph to the operator that made it."""
    row_names: dict[Thread, str]
    """The names of threads, and under an empty tid those of processes."""
    header: dict[str, Any]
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
    turns.wait_for_turn()
    events = columns.distinct_events()
    kind, start_ns, duration_ns, correlation = (np.frombuffer(values, dtype=np.int64) for values in columns.values)
    timed = np.array([event.ph in _PHASES for event in events], dtype=bool)
    invalid = timed[kind] & (duration_ns == _INVALID)
    invalid |= _lost_times(start_ns, timed[kind] & ~invalid)
    stream.invalid += int(invalid.sum())
    notices = tuple(stream.notices(len(kind) - int(invalid.sum())))
    kinds = tuple(map(_kind, itertools.compress(events, timed)))
    kept = timed[kind] & ~invalid
    kind = (np.cumsum(timed) - 1)[kind[kept]]
    start_ns, end_ns, correlation = start_ns[kept], (start_ns + duration_ns)[kept], correlation[kept]
    kept, unpaired = _pair(kinds, kind, start_ns, end_ns)
    if not kept.all():
        kind, start_ns, end_ns, correlation = kind[kept], start_ns[kept], end_ns[kept], correlation[kept]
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
        kinds, kind, start_ns, end_ns, correlation, _row_names(events), stream.header, stream.cut_off, unpaired, notices
    )


def _lost_times(start_ns: Column, timed: Mask) -> Mask:
    """Kineto writes 0 for a time that it lost. Among times since the epoch, that would stretch the run to years."""
    zero: Mask = timed & (start_ns == 0)
    real = timed & ~zero
    far = real.sum() > zero.sum() and start_ns.min(where=real, initial=np.iinfo(np.int64).max) > _DAY_NS
    return zero if far else np.zeros_like(zero)


class _Columns:
    """Collects each event's times, and a number for everything else about it."""

    def __init__(self) -> None:
        self._kind_ids: dict[bytes, int] = defaultdict(itertools.count().__next__)
        self.values = tuple(array("q") for _ in range(4))

    def add(self, data: bytes) -> None:
        events = _decode(data)
        start_ns, duration_ns = _times(events, data)
        correlation = np.full(len(events), NO_CORRELATION)
        for index, event in enumerate(events):
            event.ts = event.dur = None
            if (args := event.args) and (id_ := args.correlation) is not None:
                args.correlation = None
                correlation[index] = id_ if type(id_) is int and 0 <= id_ < 1 << 63 else _respelt(id_)
            if args and (id_ := args.sequence) is not None:
                args.sequence = None
                correlation[index] = id_ if type(id_) is int and 0 <= id_ < 1 << 63 else correlation[index]
        # What is left repeats from step to step. Encoding it is the fastest way to a key, since it all runs in C.
        keys = _encode([_Event(), *events, _Event()]).split(_EVENT_START)[1:-1]
        if len(keys) != len(events):
            raise ValueError("an event's inputs hold another event")
        kind = np.fromiter(map(self._kind_ids.__getitem__, keys), np.int64, len(keys))
        for values, new in zip(self.values, (kind, start_ns, duration_ns, correlation), strict=True):
            values.frombytes(new.tobytes())

    def distinct_events(self) -> list[_Event]:
        return _decode(b"[" + b"".join(_EVENT_START + key for key in self._kind_ids)[1:] + b"]")


def _respelt(correlation: object) -> int:
    """A tool that rewrites a trace may turn 7 into 7.0 or "7"."""
    text = _id_text(correlation) if isinstance(correlation, float | str) else ""
    return int(text) if text.isdecimal() and len(text) < 19 else NO_CORRELATION


def _id_text(id_: float | str) -> str:
    return str(id_).removesuffix(".0")


def _times(events: list[_Event], data: bytes) -> tuple[Column, Column]:
    """Starts and durations, converted separately: their sum as floats would invent overlaps."""
    times = [event.ts for event in events]
    start_us = np.array(times, dtype=np.float64)
    duration_us = np.array([event.dur for event in events], dtype=np.float64)
    valid = (np.abs(start_us) < _MAX_TIME_US) & ~(duration_us > _MAX_DURATION_US)
    start_us[~valid] = 0
    start_ns = _nanoseconds(start_us)
    if (start_us >= _EXACT_FLOAT_US).any() and float in set(map(type, times)):
        start_ns[valid] = [round((time.ts or 0) * 1000) for time in itertools.compress(_decode_times(data), valid)]
    return start_ns, np.where(valid, _nanoseconds(np.where(valid & (duration_us > 0), duration_us, 0)), _INVALID)


def _kind(event: _Event) -> Kind:
    args = event.args or _Args()
    dims, types, strides = (
        bytes(raw).decode(errors="ignore")
        for raw in (args.dims or args.old_dims or args.grid or args.input_type_shape, args.types, args.strides)
    )
    return Kind(
        phase=event.ph,
        category=event.cat,
        name=printable(str(args.op_name if args.input_type_shape and args.op_name else event.name)).strip(),
        thread=(_id_text(event.pid), _id_text(event.tid)),
        inputs=(dims, types, strides),
        file=args.filename if isinstance(args.filename, str) else "",
        line=args.line if isinstance(args.line, int) else 0,
    )


def _row_names(events: list[_Event]) -> dict[Thread, str]:
    return {
        (_id_text(event.pid), _id_text(event.tid) if event.name == "thread_name" else ""): printable(event.args.name)
        for event in events
        if event.name in ("process_name", "thread_name") and event.args and isinstance(event.args.name, str)
    }


def _nanoseconds(microseconds: npt.NDArray[np.float64]) -> Column:
    whole = np.floor(microseconds)
    return whole.astype(np.int64) * 1000 + np.rint((microseconds - whole) * 1000).astype(np.int64)


def _pair(kinds: tuple[Kind, ...], kind: Column, start_ns: Column, end_ns: Column) -> tuple[Mask, int]:
    """End each begin event in place. Returns which events are spans, and how many had no partner."""
    phase = np.array([_PHASES.index(entry.phase) for entry in kinds], dtype=np.int8)[kind]
    rows = np.flatnonzero(phase)
    rows = rows[np.argsort(start_ns[rows], kind="stable")]
    opened: dict[Thread, list[int]] = defaultdict(list)
    # py-spy keeps one stack for each thread id, which forked processes share.
    threads = [("", entry.thread[1]) if entry.category == "py-spy" else entry.thread for entry in kinds]
    begins, ends = array("q"), array("q")
    for row, kind_id in zip(rows.data, kind[rows].data, strict=True):
        stack = opened[threads[kind_id]]
        if kinds[kind_id].phase == "B":
            stack.append(row)
        elif stack:
            begins.append(stack.pop())
            ends.append(row)
    if len(rows):
        last_ns = end_ns.max()
        end_ns[phase == 1] = last_ns
        end_ns[column(begins)] = start_ns[column(ends)]
    return phase != 2, len(rows) - 2 * len(begins)
