"""Putting a capture's steps and samples on the critical path: the device's work while it is busy, else the host's.

Three records go in. Marks give the time at which the device had done each step. Each tick says whether it was busy.
The launches that were traced in the operator window say whose work it is that keeps it busy in an ordinary step.
"""

import bisect
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tracediff.model.builder import StackTable
from tracediff.model.frames import Frame
from tracediff.model.run import Column, Device, Notice, Run, Samples, Stack, StepFlag, Steps, Sync, column
from tracediff.readers.spool.process import Process
from tracediff.readers.spool.threads import holding
from tracediff_collectors.device.queue import MARK_EVERY_NS

_MARK_NS = 3_000
"""What a mark itself takes of a busy device's time."""
_LATENCY_NS = 20_000
"""How long an idle device may take to pass a mark, with the error between the clocks."""
_LEAST_WAIT_NS, _WAKING_SHARE = 200_000, 0.25
"""The host waited for the device if that had this much left to do, and the host went on this soon after it was done."""
_ORDINARY = 3
"""A step that takes more than this many times the usual holds other work too, such as validation."""
_GOLDEN = (5**0.5 - 1) / 2
_OPERATORS = {"cpu": "aten::to", "cuda": "aten::to", "tolist": "aten::to", "_cuda_synchronize": "", "synchronize": ""}
_UNTRACED = Frame("work on the device", origin="kernel", role="compute")
_ESTIMATED = Notice(
    "device_estimate",
    "Step times and the device's busy time are measured in every step. Whose work kept it busy is estimated from the "
    "few steps of the operator window.",
)
_LAUNCH_TIMES = {
    "drained": "The job used a device ({}) whose work cannot be followed. Step times hold that work, since the device "
    "was drained about once a second. But the layers are launch times: its work shows in whichever call waits for it.",
    None: "The job used a device ({}) whose work cannot be followed or waited for, so the times are launch times. "
    "Its work shows in whichever call waits for it, such as `.item()`, and is missing where nothing does.",
}


@dataclass(frozen=True)
class _Launches:
    """What the window's steps launched."""

    busy_ns: list[Counter[Stack]]
    """For each step."""
    waits: list[tuple[Stack, int]]
    stacks: set[Stack]
    """All that were seen, whether or not they launched anything."""


class _Call(NamedTuple):
    """What the host did between two marks."""

    step: int
    left_ns: int
    """The work that the device had left when it began."""
    late_ns: int
    """How long after the device was done with that work it ended."""


def on_device_time(run: Run, process: Process, origin_ns: int) -> Run:
    """`run`, whose steps and samples are the host's, as the device lived it."""
    state = process.state
    kind = state.get("device") or ("cuda" if "version.cuda" in run.settings and not len(run.steps) else None)
    marks = column(process.tables.get("device_marks", [])).reshape(-1, 2) - origin_ns
    if kind is None:
        return run
    if not (len(marks) and len(run.steps)):
        message = _LAUNCH_TIMES["drained" if state.get("device_followed") == "drained" else None].format(kind)
        return replace(run, notices=(*run.notices, Notice("device_unseen", message)))
    host_ns, device_ns = np.maximum.accumulate(
        np.vstack((np.minimum(marks[0, 0], [run.steps.start_ns[0]] * 2), marks))
    ).T
    steps = _steps_as_done(run.steps, host_ns, device_ns)
    run = replace(run, steps=steps, wall_ns=max(run.wall_ns, int(steps.end_ns[-1])))
    if not run.periods:
        message = "This sampler cannot tell when the device is busy, so the layers are launch times. The default can."
        return replace(run, notices=(*run.notices, Notice("device_unseen", message)))

    table, samples = StackTable(run.frames, run.stacks), run.samples
    until_ns, weight_ns = column(process.tables.get("device_busy", [])).reshape(-1, 2).T
    busy = np.flatnonzero(holding(Samples(until_ns - origin_ns, until_ns, weight_ns), samples.time_ns) >= 0)
    launches = _read_launches(process, table)
    # Where the host was when it launched the work that the device was doing at each of these ticks.
    lag_ns = np.interp(samples.time_ns[busy], device_ns, device_ns - host_ns, right=0)
    launcher = samples.stack[np.searchsorted(samples.time_ns, samples.time_ns[busy] - lag_ns).clip(0, len(samples) - 1)]
    step = np.searchsorted(steps.start_ns, samples.time_ns[busy], side="right") - 1
    in_step = (step >= 0) & (samples.time_ns[busy] < steps.end_ns[step])
    each_ns = (steps.end_ns - steps.start_ns) / steps.count
    timed = steps.flags & StepFlag.UNTIMED == 0
    usual_ns = np.median(each_ns[timed] if timed.any() else each_ns)
    ordinary = in_step & (each_ns[step] <= _ORDINARY * usual_ns + 2 * MARK_EVERY_NS)
    stack = samples.stack.copy()
    stack[busy] = _whose_work(launcher, ordinary, launches, table)

    timed_steps, window_steps = max(1, int(steps.count[timed].sum())), run.operator_steps
    busy_each_ns = int(samples.weight_ns[busy][in_step & timed[step]].sum()) / timed_steps
    idle_each_ns = max(0.0, int((steps.end_ns - steps.start_ns)[timed].sum()) / timed_steps - busy_each_ns)
    device = Device(
        name=str(run.settings.get("hardware.gpu", kind)),
        busy_ns=int(samples.weight_ns[busy].sum()),
        step_busy_ns=round(busy_each_ns * window_steps),
        kernels=run.device.kernels if run.device else (),
        syncs=tuple(_syncs(launches, idle_each_ns * window_steps, table)),
        split_error_ns=round(_split_error(launches) * busy_each_ns * window_steps),
    )
    blocked = samples.blocked.copy()
    blocked[busy[: len(blocked)]] = 0
    samples = replace(samples, stack=stack, blocked=blocked)
    notices = (*run.notices, _ESTIMATED) if any(launches.busy_ns) else run.notices
    return replace(run, frames=table.frames, stacks=table.stacks, samples=samples, device=device, notices=notices)


def _steps_as_done(steps: Steps, host_ns: Column, device_ns: Column) -> Steps:
    """Each bound moves to when the device had done all that was launched before it."""
    launched_ns = np.append(steps.start_ns, steps.end_ns[-1])
    done_ns = np.maximum(launched_ns, column(np.interp(launched_ns, host_ns, device_ns)))
    mark = (np.searchsorted(host_ns, launched_ns, side="right") - 1).clip(0)
    lag_ns = device_ns - host_ns
    behind = lag_ns[-1] >= _LEAST_WAIT_NS
    # A host that is ahead launches some steps in no time and then waits in one. The device takes as long for each.
    most_lag_ns = np.maximum(lag_ns, np.append(lag_ns[1:], np.inf if behind else 0))[mark]
    paced_ns = np.minimum(_at_the_usual_pace(done_ns, steps.count, mark), launched_ns + most_lag_ns)
    done_ns = np.maximum.accumulate(np.maximum(done_ns, column(paced_ns)))
    unknown = behind & ((steps.start_ns >= host_ns[-1]) | (steps.end_ns > host_ns[-1] + 2 * MARK_EVERY_NS))
    return replace(steps, start_ns=done_ns[:-1], end_ns=done_ns[1:], flags=steps.flags | unknown * StepFlag.UNTIMED)


def _at_the_usual_pace(bounds_ns: Column, count: Column, mark: Column) -> Column:
    """Space the bounds that follow one `mark` as steps usually are, or closer if they would pass the next mark's."""
    before = np.append(0, np.cumsum(count))
    _, firsts, group = np.unique(mark, return_index=True, return_inverse=True)
    if len(firsts) < 2:
        return bounds_ns
    each_ns = np.diff(bounds_ns[firsts]) / np.diff(before[firsts])
    pace_ns = np.minimum(np.append(each_ns, np.inf), np.median(each_ns))
    return column(bounds_ns[firsts][group] + (before - before[firsts][group]) * pace_ns[group])


def _read_launches(process: Process, table: StackTable) -> _Launches:
    bounds_ns = process.state.get("window_ns", []) if process.state.get("launches_traced") else []
    found = _Launches([Counter() for _ in bounds_ns[1:]], [], set())
    numbered = process.stacks(table)
    stacks = table.stacks
    rows = process.tables.get("device_launches", [])
    calls: defaultdict[tuple[Stack, str], list[_Call]] = defaultdict(list)
    for (before_ns, done_before_ns, _), (host_ns, done_ns, (number, function)) in itertools.pairwise(rows):
        step = bisect.bisect_left(bounds_ns, host_ns) - 1
        if not 0 <= step < len(found.busy_ns) or number not in numbered:
            continue
        stack = stacks[numbered[number]]
        found.stacks.add(stack)
        if (busy_ns := done_ns - max(done_before_ns + _MARK_NS, host_ns + _LATENCY_NS)) > 0:
            # A graph holds whatever the job put into it.
            work = _UNTRACED if function == "replay" else Frame(f"{function or 'work'} on the device", origin="kernel")
            found.busy_ns[step][(*stack, table.frame(work))] += busy_ns
        calls[stack, function].append(_Call(step, done_before_ns - before_ns, host_ns - done_before_ns))
    for (stack, function), own in calls.items():
        if waits := _waits_among(own):
            operator = _OPERATORS.get(function, f"aten::{function or 'item'}")
            leaf = (table.frame(Frame(operator, origin="operator")),) if operator else ()
            found.waits.extend(((*stack, *leaf), wait_ns) for wait_ns in waits)
    return found


def _waits_among(calls: list[_Call]) -> list[int]:
    """How long each of the calls from one place waited for the device.

    A host that is held up anywhere may happen to go on just as the device is done. A real wait never returns before
    that, so a step in which these calls all did clears them.
    """
    drained = {call.step for call in calls if call.late_ns > -_LEAST_WAIT_NS}
    waits = [call for call in calls if call.left_ns >= _LEAST_WAIT_NS and call.late_ns > -_LATENCY_NS]
    prompt = any(call.late_ns < _WAKING_SHARE * call.left_ns for call in waits)
    return [call.left_ns for call in waits] if prompt and drained == {call.step for call in calls} else []


def _whose_work(launcher: Column, ordinary: Column, launches: _Launches, table: StackTable) -> Column:
    """A stack for each busy tick. Outside ordinary steps of the traced loop, only the script's own lines are known."""
    frames, stacks = table.frames, table.stacks
    traced = sum(launches.busy_ns, Counter())
    stack = launcher.copy()
    in_loop = np.zeros(len(launcher), dtype=bool)
    loop, lines = _traced_loop(launches.stacks, frames)
    for index in np.unique(launcher).tolist():
        own = itertools.takewhile(lambda frame: frames[frame].origin != "library", stacks[index])
        stack[launcher == index] = table.stack((*own, table.frame(_UNTRACED)))
        path = [frames[frame] for frame in stacks[index][: len(loop) + 1]]
        in_loop[launcher == index] = stacks[index][: len(loop)] == loop and bool(path) and path[-1].line in lines
    chosen = np.flatnonzero(ordinary & in_loop)
    if traced:
        # Any stretch of ticks is shared out almost exactly in proportion.
        shares = np.cumsum(list(traced.values())) / traced.total()
        places = np.searchsorted(shares[:-1], np.arange(len(chosen)) * _GOLDEN % 1, side="right")
        stack[chosen] = column([table.stack(launched) for launched in traced])[places]
    return stack


def _traced_loop(stacks: set[Stack], frames: tuple[Frame, ...]) -> tuple[Stack, range]:
    """The calls that lead to the traced loop, and the lines of the function that holds it."""
    shared = tuple(
        level[0] for level in itertools.takewhile(lambda level: len(set(level)) == 1, zip(*stacks, strict=False))
    )
    shared = shared[: min(map(len, stacks), default=1) - 1]
    lines = [frames[stack[len(shared)]].line for stack in stacks if stack]
    return shared, range(min(lines, default=0), max(lines, default=-1) + 1)


def _syncs(launches: _Launches, idle_ns: float, table: StackTable) -> Iterator[Sync]:
    """The device's idle time is shared among the waits. No wait costs more than the work that it let run out."""
    waited_ns: Counter[Stack] = Counter()
    for stack, wait_ns in launches.waits:
        waited_ns[stack] += wait_ns
    for stack, count in Counter(stack for stack, _ in launches.waits).items():
        share_ns = round(idle_ns * count / len(launches.waits))
        yield Sync(table.stack(stack), count, waited_ns[stack], min(share_ns, waited_ns[stack]))


def _split_error(launches: _Launches) -> float:
    """The standard error of the least certain stack's share of the busy time, from the spread between traced steps."""
    steps = [step for step in launches.busy_ns if step]
    if len(steps) < 2:
        return 0.0
    shares = np.array([[step[stack] / step.total() for stack in sum(steps, Counter())] for step in steps])
    return float(shares.std(axis=0, ddof=1).max() / np.sqrt(len(steps)))
