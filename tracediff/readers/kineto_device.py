"""The device's side of a Kineto trace: who launched its work, and when that work held the step up."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from tracediff.model.frames import Frame, marker
from tracediff.model.run import Column, Kernel, column
from tracediff.readers import kineto_names
from tracediff.readers.events import NO_CORRELATION, Kind
from tracediff.readers.kineto_host import Host
from tracediff.readers.timeline import IDLE, Timeline, distinct, innermost, map_pairs, totals

UNLAUNCHED = -1
_UNLAUNCHED_FRAME = replace(marker("device work with no recorded launch"), role="unattributed")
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
    stack = np.full(len(rows), stacks.of([_UNLAUNCHED_FRAME]) if not linked.all() else IDLE)

    def charged(caller: int, kind: int) -> int:
        frames = without_runtime_calls(stacks.frames_of(caller))
        return stacks.of([*frames, _device_frame(spans.kinds[kind], frames)])

    if linked.any():
        stack[linked] = map_pairs(host.stack_at(launch[linked]), spans.kind[rows[linked]], charged)
    # Where streams overlap, a collective or a copy costs only what computing does not hide.
    urgency = column([0 if kineto_names.is_collective(k) else 1 + kineto_names.is_kernel(k) for k in spans.kinds])
    holder = Timeline(column(), column())
    for level in range(3):
        chosen = np.flatnonzero(urgency[spans.kind[rows]] == level)
        if len(chosen):
            holder = Timeline.of(spans.start_ns[rows[chosen]], spans.end_ns[rows[chosen]], chosen + 1).over(holder)
    return DeviceWork(rows, launch, stack, holder)


def without_runtime_calls(frames: list[Frame]) -> list[Frame]:
    """The stack that made a call into the device's runtime."""
    while frames and frames[-1].origin == "builtin" and not frames[-1].name.startswith("<"):
        frames = frames[:-1]
    return frames


def finished_by(host: Host, work: DeviceWork, time_ns: Column) -> Column:
    """When both the host had reached each of these times and the device had done what was launched before them.

    A host that runs ahead closes its steps long before their work is done, so these are the steps' real bounds.
    """
    spans = host.spans
    linked = work.launch != UNLAUNCHED
    if not linked.any():
        return time_ns
    rows, launch = work.rows[linked], work.launch[linked]
    order = np.lexsort((spans.start_ns[rows], spans.start_ns[launch]))
    first_ns, first_launch = spans.start_ns[rows[order[0]]], launch[order[0]]
    # Work that was queued before the recording began delays the first kernel, whether or not it is in the file.
    backlog_ns = spans.end_ns[queued_before(host, work)].max(initial=0)
    if first_ns - spans.end_ns[first_launch] > _LAUNCH_LATENCY_NS:
        backlog_ns = max(backlog_ns, first_ns)
    done_ns = np.maximum.accumulate(np.append(backlog_ns, spans.end_ns[rows[order]]))
    return column(np.maximum(time_ns, done_ns[np.searchsorted(spans.start_ns[launch[order]], time_ns)]))


def queued_before(host: Host, work: DeviceWork) -> Column:
    """The spans of work that has no launch and began before the first that has one."""
    start_ns = host.spans.start_ns[work.rows]
    linked = work.launch != UNLAUNCHED
    return work.rows[~linked & (start_ns < start_ns[linked].min())] if linked.any() else column()


def kernels(host: Host, work: DeviceWork) -> tuple[Kernel, ...]:
    """Launched work by the innermost operator around its launch, and that operator's shapes."""
    spans = host.spans
    linked = work.launch != UNLAUNCHED
    rows, kinds = work.rows[linked], len(spans.kinds)
    keys, group = distinct((_enclosing_operators(host, work.launch[linked]) + 1) * kinds + spans.kind[rows])
    sums_ns = totals(group, spans.end_ns[rows] - spans.start_ns[rows], len(keys))
    merged: dict[tuple[str, str, str], list[int]] = defaultdict(lambda: [0, 0])
    for key, count, total_ns in zip(keys.tolist(), np.bincount(group).tolist(), sums_ns.tolist(), strict=True):
        operator = spans.kinds[key // kinds - 1] if key >= kinds else None
        name, shapes = (operator.name, kineto_names.inputs(operator)[0]) if operator else ("", "")
        entry = merged[name, shapes, kineto_names.kernel_name(spans.kinds[key % kinds])]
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
    if kineto_names.is_collective(kind):
        return Frame("collective on the device", origin="kernel", role="communication")
    if "HtoD" in kind.name or "HostToDevice" in kind.name:
        in_backward = any(kineto_names.BACKWARD.match(frame.name) for frame in callers)
        return Frame("copy to the device", origin="kernel", role="" if in_backward else "data.transfer")
    operator = next((frame.name for frame in reversed(callers) if frame.origin == "operator"), None)
    return Frame(f"{operator or kineto_names.kernel_name(kind)} on the device", origin="kernel")
