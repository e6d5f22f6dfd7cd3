"""From the threads of a sampled profile to the run of the one that holds the loop."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tracediff.model.frames import Frame
from tracediff.model.run import Column, Notice, Run, Samples, column
from tracediff.readers.source import Source
from tracediff.readers.timeline import Stacks, distinct, totals

COUNT_NS = 10_000_000
"""What one count stands for when a file has no rate: py-spy's default of 100 Hz."""
_MAX_TOTAL_NS = 1 << 62
_MODEL_FILES = ("torch/nn/modules/", "torch/autograd/", "torch/optim/")
_HELPER_FUNCTIONS = ("_worker_loop", "_pin_memory_loop")

NO_RATE = Notice(
    "no_time_unit",
    "The file holds counts with no time unit. Times assume 100 counts a second, py-spy's default; "
    "at another rate they are all off by one factor, and the shares still hold.",
)
NO_STEPS = Notice(
    "no_steps",
    "The file marks no steps, so times are for the whole recording, start-up included. "
    "A comparison is fair only if both recordings cover the same work.",
)
NO_DEVICE = Notice(
    "device_unseen",
    "The file does not show a GPU. If the job uses one, its work is charged to whichever call waits for it, "
    "such as `.item()` in a logger.",
)


def per_call_notice(tool: str) -> Notice:
    """The caveat of a profiler that pays for every call."""
    return Notice(
        "per_call_profiler",
        f"{tool} adds time to every call, so it overstates Python-heavy layers such as a framework's loop, "
        "and the gap with them. `tracediff capture` measures without that cost.",
    )


def line_notices(source: Source, lines: int, skipped: int) -> list[Notice]:
    """What was lost of a file with a stack on each line."""
    notices = []
    if skipped:
        notices.append(Notice("salvaged", f"{skipped:,} of {lines:,} lines have no count and were dropped."))
    if source.cut_off:
        notices.append(Notice("truncated", f"The file is cut off after {lines:,} lines, and the rest is missing."))
    return notices


@dataclass(frozen=True, eq=False)
class ThreadSamples:
    """One thread's stacks, in time order where the format has one."""

    name: str
    stack: Column
    weight_ns: Column


def nanoseconds(source: Source, weights: Sequence[float], unit_ns: float) -> Column:
    """Weights in the file's unit as integer nanoseconds."""
    if (
        not all(0 <= weight * unit_ns < _MAX_TOTAL_NS for weight in weights)
        or math.fsum(weights) * unit_ns > _MAX_TOTAL_NS
    ):
        raise source.error("is damaged: a weight is negative or impossibly large.")
    return column(np.rint(np.array(weights, dtype=np.float64) * unit_ns))


def loop_run(source: Source, tool: str, stacks: Stacks, threads: Sequence[ThreadSamples], *notices: Notice) -> Run:
    """The run of the loop's thread, with its samples laid end to end. Other threads add no wall time."""
    threads = [thread for thread in threads if thread.weight_ns.any()]
    if not threads:
        raise source.error("holds no samples, so there is nothing to compare. Record for longer.")
    loop, choice = loop_thread(threads, stacks)
    stack, weight_ns = loop.stack[loop.weight_ns > 0], loop.weight_ns[loop.weight_ns > 0]
    end_ns = np.cumsum(weight_ns)
    return Run(
        source=tool,
        wall_ns=int(end_ns[-1]),
        frames=stacks.frames,
        stacks=stacks.stacks,
        samples=Samples(end_ns - weight_ns + weight_ns // 2, stack, weight_ns),
        notices=(*notices, *choice, NO_STEPS, NO_DEVICE),
    )


def loop_thread(threads: Sequence[ThreadSamples], stacks: Stacks) -> tuple[ThreadSamples, tuple[Notice, ...]]:
    """The thread that spends the most time in a model, or else the main one, and a notice if there was a choice."""
    loop = max(threads, key=lambda thread: _likeness_to_a_loop(thread, stacks))
    message = f"Of {len(threads)} threads, only {loop.name} is counted, as the likeliest to hold the loop."
    return loop, (Notice("one_thread", message),) if len(threads) > 1 else ()


def started_by_threading(root: Frame) -> bool:
    """Whether a stack with this outermost frame is on another thread than the main one."""
    return root.file == "threading.py" and root.function == "_bootstrap"


def _likeness_to_a_loop(thread: ThreadSamples, stacks: Stacks) -> tuple[int, bool, bool, bool, int]:
    used, place = distinct(thread.stack)
    weights_ns = totals(place, thread.weight_ns, len(used))
    frames = [stacks.frames_of(stack) for stack in used.tolist()]
    # A forked worker inherits its parent's frames and thread name, so only its own loop gives it away.
    helping = np.array([any(frame.function in _HELPER_FUNCTIONS for frame in stack) for stack in frames])
    modelling = np.array([_runs_a_model(stack) for stack in frames])
    return (
        int(weights_ns[modelling & ~helping].sum()),
        not helping.any(),
        "MainThread" in thread.name,
        not any(started_by_threading(stack[0]) for stack in frames if stack),
        int(weights_ns.sum()),
    )


def _runs_a_model(stack: list[Frame]) -> bool:
    return any(frame.file.startswith(_MODEL_FILES) for frame in stack)
