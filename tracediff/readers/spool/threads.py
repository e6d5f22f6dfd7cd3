"""Which thread ran the loop, and so whose samples are the run's own and whose are kept beside them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import numpy.typing as npt

from tracediff.model.builder import StackTable
from tracediff.model.run import Column, Samples, Thread, column
from tracediff.readers.spool.dispatch import as_done
from tracediff.readers.spool.process import Process
from tracediff.readers.spool.steps import Loop, find_loop

_RANKS = {"marks": 2, "backwards": 1, "fed_backwards": 1}
_MAIN_THREAD_FAVOUR = 2
"""Among equal claims the longest loop wins. A prefetcher's is about as long as the main thread's, which it feeds."""
_OVERLAPPING_SHARE = 0.1
_BACKWARD_CALLS = ("_engine_run_backward", "backward", "grad")


@dataclass(frozen=True, eq=False)
class Turns:
    """The loop, and the threads that ran it. In a pool they take turns."""

    loop: Loop | None
    from_ns: Column
    thread: Column
    """The thread that began a segment of the loop at each of those times."""
    overlapping: bool = False


def find_turns(process: Process) -> Turns:
    """Marks count for more than training, that for more than a model with weights, and that for more than any call."""
    segments = process.segments()
    models = {thread: process.state["loops"][str(thread)]["model"] for thread in segments}
    # The threads of a pool call one model, and each may call it only once.
    teams: dict[int | None, list[int]] = {}
    for thread in segments:
        teams.setdefault(None if thread == process.main_thread else models[thread], []).append(thread)
    found = {model: _turns(process, {one: segments[one] for one in team}) for model, team in teams.items()}
    loops = {model: turns.loop for model, turns in found.items() if turns.loop}
    if not loops:
        return Turns(None, column(), column())
    claims = {model: (_RANKS.get(loop.reading, 0), bool(models[teams[model][0]])) for model, loop in loops.items()}
    best = [model for model in loops if claims[model] == max(claims.values())]
    return found[max(best, key=lambda model: loops[model].span_ns * (_MAIN_THREAD_FAVOUR if model is None else 1))]


def _turns(process: Process, segments: Mapping[int, list[list[int]]]) -> Turns:
    rows = sorted(((row, thread) for thread, own in segments.items() for row in own), key=lambda pair: pair[0][0])
    start_ns, end_ns = column([row[:2] for row, _ in rows]).reshape(-1, 2).T
    overlapping = len(segments) > 1 and bool(np.mean(start_ns[1:] < end_ns[:-1]) > _OVERLAPPING_SHARE)
    loop = find_loop([row for row, _ in rows], process.last_seen_ns)
    if loop:
        marks = column(process.tables.get("dispatch_marks", []))
        loop = replace(loop, steps=as_done(loop.steps, marks), passes=as_done(loop.passes, marks))
    return Turns(loop, start_ns, column([thread for _, thread in rows]), overlapping)


def divide(
    process: Process, turns: Turns, table: StackTable, origin_ns: int, periods: Sequence[tuple[int, int]]
) -> tuple[Samples, tuple[Thread, ...]]:
    """The loop's thread while the loop runs and the main thread otherwise, and all that those leave."""
    main, by_thread = process.main_thread, process.samples(table, origin_ns)
    names = {thread: process.state.get("thread_names", {}).get(str(thread), "") for thread in by_thread}
    own: list[Samples] = []
    for thread in sorted({main, *turns.thread.tolist()} & by_thread.keys(), key=lambda thread: thread == main):
        samples = in_ticks(by_thread[thread], periods)
        if thread == main:
            chosen = holding(joined(own), samples.time_ns) < 0
        else:
            chosen = _holder(turns, samples.time_ns + origin_ns) == thread
        own.append(taken(samples, chosen))
        by_thread[thread] = taken(samples, ~chosen)
    samples = joined(own)
    for thread, other in by_thread.items():
        if not names[thread]:
            samples = _with_backward_hooks(samples, other, table)
    others = (Thread(names[thread], other) for thread, other in by_thread.items() if len(other))
    return samples, tuple(others)


def _holder(turns: Turns, time_ns: Column) -> Column:
    """The thread whose turn it was at each time, or 0 outside the loop."""
    steps = turns.loop.steps if turns.loop else None
    if steps is None:
        return np.zeros_like(time_ns)
    inside = (time_ns >= steps.start_ns[0]) & (time_ns < steps.end_ns[-1])
    return np.where(inside, turns.thread[np.searchsorted(turns.from_ns, time_ns, side="right") - 1], 0)


def _with_backward_hooks(samples: Samples, native: Samples, table: StackTable) -> Samples:
    """For a device, autograd runs the backward pass on a thread of its own, while the caller only waits for it."""
    frames, stacks = table.frames, table.stacks
    leaves = (frames[stack[-1]] if stack else None for stack in stacks)
    waits = np.array([bool(leaf and leaf.package == "torch" and leaf.function in _BACKWARD_CALLS) for leaf in leaves])
    row = holding(native, samples.time_ns)
    stack, blocked = samples.stack.copy(), samples.blocked.copy()
    for at in np.flatnonzero((row >= 0) & waits[stack]).tolist() if len(samples) else ():
        stack[at] = table.stack(stacks[stack[at]] + stacks[native.stack[row[at]]])
        blocked[at : at + 1] = native.blocked[row[at] : row[at] + 1]
    return replace(samples, stack=stack, blocked=blocked)


def holding(samples: Samples, time_ns: Column) -> Column:
    """The sample whose weight covers each time, or -1."""
    if not len(samples):
        return np.full(len(time_ns), -1)
    row = np.minimum(np.searchsorted(samples.time_ns, time_ns), len(samples) - 1)
    end_ns = samples.time_ns[row]
    return np.where((end_ns - samples.weight_ns[row] < time_ns) & (time_ns <= end_ns), row, -1)


def in_ticks(samples: Samples, periods: Sequence[tuple[int, int]]) -> Samples:
    """Like samples in a row come as one, which may reach over many steps. Cut those up."""
    from_ns, periods_ns = column(periods).T
    period_ns = periods_ns[(np.searchsorted(from_ns, samples.time_ns - samples.weight_ns // 2) - 1).clip(0)]
    pieces = np.maximum(1, samples.weight_ns // period_ns)
    cut = taken(samples, np.repeat(np.arange(len(samples)), pieces))
    weight_ns = np.repeat(samples.weight_ns // pieces, pieces)
    later = np.repeat(np.cumsum(pieces), pieces) - 1 - np.arange(len(cut))
    return joined([replace(cut, time_ns=(cut.time_ns - later * weight_ns).clip(0), weight_ns=weight_ns)])


def taken(samples: Samples, rows: Column | npt.NDArray[np.bool_]) -> Samples:
    """These rows."""
    return Samples(*(values[rows] if len(values) else values for values in _columns(samples).values()))


def joined(parts: Sequence[Samples]) -> Samples:
    """All their rows, in time order."""
    whole = Samples(*map(np.concatenate, zip(*(_columns(part).values() for part in (Samples(), *parts)), strict=True)))
    return taken(whole, np.argsort(whole.time_ns, kind="stable"))


def _columns(samples: Samples) -> Mapping[str, Column]:
    return {name: getattr(samples, name) for name in ("time_ns", "stack", "weight_ns", "blocked")}
