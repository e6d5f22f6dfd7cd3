"""The device's side of a Kineto trace: who launched its work, and when that work held the step up."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from tracediff.model.frames import BACKLOG, Frame, marker
from tracediff.model.run import Column, Kernel, column
from tracediff.readers.events import NO_CORRELATION, Kind, Mask
from tracediff.readers.kineto import names
from tracediff.readers.kineto.host import Host
from tracediff.readers.timeline import IDLE, Timeline, distinct, innermost, map_pairs, totals

UNLAUNCHED = -1
_QUEUED_FRAME = replace(marker("device work queued before the recording"), role="unattributed.queued")
_UNLAUNCHED_FRAME = replace(marker("device work with no recorded launch"), role="compute")
_BACKLOG_SHARE = 0.1
"""Marks that spend more of their time than this on earlier steps' work would give a ledger of the wrong work."""
_OVERHANG_SHARE = 0.02
"""Marks that leave out more of their own work than this would understate the step time."""
_SIDE_WORK_SHARE = 0.005
_LOST_LAUNCHES = 3
"""The device can lose a record or two at the very end."""
_LAUNCH_LATENCY_NS = 1_000_000
"""An idle device starts a kernel within microseconds. One that takes this long was busy."""


@dataclass(frozen=True, eq=False)
class DeviceWork:
    """Kernels, copies and fills."""

    rows: Column
    """Their indices among the spans."""
    launch: Column
    """The index of the call that launched each, or `UNLAUNCHED`."""
    stack: Column
    holder: Timeline
    """One more than the place in `rows` of the work that each busy instant is charged to."""

    @property
    def timeline(self) -> Timeline:
        """The stack that each busy instant is charged to."""
        return Timeline(self.holder.edge_ns, np.append(IDLE, self.stack)[self.holder.value])


def read_device(host: Host) -> DeviceWork:
    """Link device work to its launches by correlation id. A kernel's own time says nothing about who launched it."""
    spans, stacks = host.spans, host.stacks
    rows = np.flatnonzero(host.spans_of("device"))
    launch = _launches(host, rows)
    linked = launch != UNLAUNCHED
    early = _launched_earlier(spans.correlation[rows], linked)
    stack = np.full(len(rows), stacks.of([_QUEUED_FRAME]) if early.any() else IDLE)

    def charged(caller: int, kind: int) -> int:
        frames = without_runtime_calls(stacks.frames_of(caller))
        return stacks.of([*frames, _device_frame(spans.kinds[kind], frames)])

    caller = np.full(len(rows), IDLE if (linked | early).all() else stacks.of([_UNLAUNCHED_FRAME]))
    caller[linked] = host.stack_at(launch[linked])
    stack[~early] = map_pairs(caller[~early], spans.kind[rows[~early]], charged)
    # Where streams overlap, a collective or a copy costs only what computing does not hide.
    urgency = column(
        [_urgency(k) if what == "device" else 0 for k, what in zip(spans.kinds, host.meanings, strict=True)]
    )
    holder = Timeline(column(), column())
    for level in range(3):
        chosen = np.flatnonzero(urgency[spans.kind[rows]] == level)
        if len(chosen):
            holder = Timeline.of(spans.start_ns[rows[chosen]], spans.end_ns[rows[chosen]], chosen + 1).over(holder)
    return DeviceWork(rows, launch, stack, holder)


def _urgency(kind: Kind) -> int:
    return 0 if names.is_collective(kind.name) else 1 + names.is_kernel(kind)


def without_runtime_calls(frames: list[Frame]) -> list[Frame]:
    """The stack that made a call into the device's runtime."""
    while frames and frames[-1].origin == "builtin" and not frames[-1].name.startswith("<"):
        frames = frames[:-1]
    return frames


def step_bounds(host: Host, work: DeviceWork) -> tuple[Column, Column]:
    """The steps' marks, or where they mislead, the times at which the device had done what was launched before them.

    A host that runs ahead closes its steps long before their work is done.
    """
    spans = host.spans
    linked = work.launch != UNLAUNCHED
    if not linked.any() or _stopped_early(host, work):
        return host.step_start_ns, host.step_end_ns
    rows, launch = work.rows[linked], work.launch[linked]
    order = np.argsort(spans.start_ns[launch], kind="stable")
    done_ns = np.maximum.accumulate(np.append(_backlog_end_ns(host, work), spans.end_ns[rows[order]]))
    start_ns, end_ns = (
        column(np.maximum(time_ns, done_ns[np.searchsorted(spans.start_ns[launch[order]], time_ns)]))
        for time_ns in (host.step_start_ns, host.step_end_ns)
    )
    marked_ns = (host.step_end_ns - host.step_start_ns).sum()
    first_lag_ns, last_lag_ns = start_ns[0] - host.step_start_ns[0], end_ns[-1] - host.step_end_ns[-1]
    misleading = first_lag_ns > _BACKLOG_SHARE * marked_ns or last_lag_ns - first_lag_ns > _OVERHANG_SHARE * marked_ns
    # A queue keeps the device busy. Lag on an idle device comes from a trimmed file or from clocks that disagree.
    least_busy_ns = min(max(first_lag_ns, last_lag_ns), end_ns[-1] - start_ns[0]) / 2
    if misleading and work.holder.busy_within(start_ns, end_ns).sum() > least_busy_ns:
        return start_ns, end_ns
    return host.step_start_ns, host.step_end_ns


def queued_before(host: Host, work: DeviceWork) -> Mask:
    """Which work has no launch, and an id which shows that it was launched before any that has one."""
    return _launched_earlier(host.spans.correlation[work.rows], work.launch != UNLAUNCHED)


def _launched_earlier(correlation: Column, linked: Mask) -> Mask:
    if not linked.any():
        return np.zeros_like(linked)
    earlier: Mask = ~linked & (correlation != NO_CORRELATION) & (correlation < correlation[linked].min())
    return earlier


def _backlog_end_ns(host: Host, work: DeviceWork) -> int:
    """When the device got through the work that was queued before the recording began."""
    spans, linked = host.spans, work.launch != UNLAUNCHED
    early = work.rows[queued_before(host, work)]
    if len(early):
        return int(spans.end_ns[early].max())
    # A recording with no warm-up does not show that work, only that the first kernel was kept waiting.
    first = np.argmin(spans.start_ns[work.rows])
    first_ns = int(spans.start_ns[work.rows[first]])
    return first_ns if linked[first] and first_ns - spans.end_ns[work.launch[first]] > _LAUNCH_LATENCY_NS else 0


def wait_for_backlog(host: Host, work: DeviceWork, start_ns: int) -> Timeline:
    """From `start_ns` until the device turned to the recorded work, if it was busy with earlier work till then."""
    spans, linked = host.spans, work.launch != UNLAUNCHED
    order = np.argsort(spans.start_ns[work.rows[linked]], kind="stable")
    rows, launched_ns = work.rows[linked][order], spans.end_ns[work.launch[linked][order]]
    length_ns = spans.end_ns[rows] - spans.start_ns[rows]
    # A little work on another stream may come first. A host that worked long before a launch was not just ahead.
    is_early = np.cumsum(length_ns) - length_ns <= _SIDE_WORK_SHARE * length_ns.sum()
    waited = spans.start_ns[rows] - launched_ns > np.maximum(launched_ns - start_ns, _LAUNCH_LATENCY_NS)
    end_ns = spans.start_ns[rows[is_early & waited][:1]]
    if not len(end_ns):
        return Timeline(column(), column())
    return Timeline.of(column([start_ns]), end_ns, column([host.stacks.of([BACKLOG])]))


def launched_blocks(host: Host, work: DeviceWork) -> dict[str, int]:
    """Counters for the size of the inputs, which the grids of pointwise kernels show where no shapes were recorded.

    `blocks.OPERATOR` is the median grid of an operator's kernels, and `blocks_rising` is 1 if they grow with each step.
    """
    spans, linked = host.spans, work.launch != UNLAUNCHED
    grids = (re.findall(r"\d{1,9}", kind.inputs[0]) if "elementwise" in kind.name else () for kind in spans.kinds)
    blocks = np.array([math.prod(map(float, grid[:3])) if grid else 0.0 for grid in grids])[
        spans.kind[work.rows[linked]]
    ]
    launch, blocks = work.launch[linked][blocks > 0], blocks[blocks > 0].clip(max=2**40)
    operators, name = np.unique([*(kind.name for kind in spans.kinds), ""], return_inverse=True)
    name = name[_enclosing_operators(host, launch)]
    found = {
        f"blocks.{operators[own]}": int(np.median(blocks[name == own])) for own in np.unique(name) if operators[own]
    }
    by_step = np.bincount(np.searchsorted(host.step_start_ns, spans.start_ns[launch], side="right"), blocks)
    rises = np.diff(by_step[1:-1])
    return found | ({"blocks_rising": 1} if len(rises) > 1 and rises.min() >= 0 < np.median(rises) else {})


def _stopped_early(host: Host, work: DeviceWork) -> bool:
    """Whether the last step's work was still queued when the recording ended, as older profilers allowed."""
    spans, launch = host.spans, work.launch[work.launch != UNLAUNCHED]
    late = (spans.start_ns > spans.start_ns[launch].max()) & (spans.start_ns < host.step_end_ns[-1])
    return int((late & spans.where(lambda kind: "LaunchKernel" in kind.name)).sum()) > _LOST_LAUNCHES


def kernels(host: Host, work: DeviceWork, chosen: Mask) -> tuple[Kernel, ...]:
    """The chosen work by the innermost operator around its launch, and that operator's shapes."""
    spans = host.spans
    rows, launch, kinds = work.rows[chosen], work.launch[chosen], len(spans.kinds)
    enclosing = np.full(len(rows), -1)
    enclosing[launch != UNLAUNCHED] = _enclosing_operators(host, launch[launch != UNLAUNCHED])
    keys, group = distinct((enclosing + 1) * kinds + spans.kind[rows])
    sums_ns = totals(group, spans.end_ns[rows] - spans.start_ns[rows], len(keys))
    merged: dict[tuple[str, str, str], list[int]] = defaultdict(lambda: [0, 0])
    for key, count, total_ns in zip(keys.tolist(), np.bincount(group).tolist(), sums_ns.tolist(), strict=True):
        operator = spans.kinds[key // kinds - 1] if key >= kinds else None
        name, shapes = (operator.name, names.inputs(operator)[0]) if operator else ("", "")
        entry = merged[name, shapes, names.kernel_name(spans.kinds[key % kinds].name)]
        entry[0] += count
        entry[1] += total_ns
    return tuple(Kernel(*key, count, total_ns) for key, (count, total_ns) in merged.items())


def _launches(host: Host, rows: Column) -> Column:
    correlation = host.spans.correlation
    calls = np.flatnonzero(host.spans_of("runtime") & (correlation != NO_CORRELATION))
    if not len(calls):
        return np.full(len(rows), UNLAUNCHED)
    calls = calls[np.argsort(correlation[calls], kind="stable")]
    found = calls[np.minimum(np.searchsorted(correlation[calls], correlation[rows]), len(calls) - 1)]
    return np.where(correlation[found] == correlation[rows], found, UNLAUNCHED)


def _enclosing_operators(host: Host, calls: Column) -> Column:
    """The kind of the innermost operator around each call, or -1."""
    if not len(calls):
        return calls
    spans = host.spans
    found = np.full(len(spans.kind), -1)
    operators_of = spans.by_thread(host.spans_of("operator"))
    for thread, rows in spans.by_thread(calls).items():
        operators = operators_of.get(thread, column())
        timeline = innermost(spans.start_ns[operators], spans.end_ns[operators], spans.kind[operators] + 1)
        found[rows] = timeline.at(spans.middle_ns(rows)) - 1
    return found[calls]


def _device_frame(kind: Kind, callers: list[Frame]) -> Frame:
    """Named for what the work is for, since kernel names differ between vendors and versions."""
    if names.is_collective(kind.name):
        return Frame("collective on the device", origin="kernel", role="communication")
    if "HtoD" in kind.name or "HostToDevice" in kind.name:
        in_backward = any(names.BACKWARD.match(frame.name) for frame in callers)
        return Frame("copy to the device", origin="kernel", role="" if in_backward else "data.transfer")
    operator = next((frame.name for frame in reversed(callers) if frame.origin == "operator"), None)
    return Frame(f"{operator or names.kernel_name(kind.name)} on the device", origin="kernel")
