"""A process's stack samples, from whichever sampler took them."""

import contextlib
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

import numpy as np

from tracediff import readers
from tracediff.model.builder import StackTable
from tracediff.model.errors import TracediffError
from tracediff.model.frames import Frame
from tracediff.model.run import Notice, Run, Samples, Thread, column
from tracediff.readers import pyspy
from tracediff.readers.events import read_spans
from tracediff.readers.source import opened
from tracediff.readers.spool.process import Process
from tracediff.readers.spool.threads import Turns, divide
from tracediff_collectors.sampling.sampler import PERIOD_NS

CAVEATS = {
    "py-spy": Notice(
        "py_spy",
        "py-spy pauses the job for each sample, which slows deep stacks such as a framework's the most, and so can "
        "widen the gap. It cannot see garbage collection.",
    ),
    "pyinstrument": Notice(
        "per_call_profiler",
        "pyinstrument adds time to every call, so it overstates Python-heavy layers such as a framework's loop, and "
        "the gap with them. The default sampler does not.",
    ),
}
_ENOUGH_LATE_LOOKS = 100
"""Fewer say little, or stand for a small part of the run."""
_LATE = Notice(
    "sampler_late",
    "Most samples came late, as they do when no core is free, or in a busy virtual machine. A sleep or a native call "
    "may then be given up to a millisecond of the Python code before it. The gap is unaffected.",
)
_HIDDEN_WAIT = Notice(
    "hidden_wait",
    "This sampler cannot see DistributedDataParallel's wait for other ranks, which it counts as the backward pass. "
    "The default sampler can.",
)


@dataclass(frozen=True)
class Sampled:
    """Samples, and how far they can be trusted."""

    samples: Samples = field(default_factory=Samples)
    sampler: str | None = None
    tick_ns: int = 0
    notices: tuple[Notice, ...] = ()
    periods: tuple[tuple[int, int], ...] = ()
    threads: tuple[Thread, ...] = ()


def samples_of(process: Process, turns: Turns, table: StackTable, origin_ns: int, loop_ns: tuple[int, int]) -> Sampled:
    """Enter the stacks in `table`, and count times from `origin_ns`. The sampling error is that within `loop_ns`."""
    sampler = process.state.get("sampler", "timer")
    if sampler == "none":
        return Sampled(notices=(Notice("no_samples", "No stacks were sampled, so the time cannot be divided."),))
    if sampler not in CAVEATS:
        changes = process.state.get("periods", [])
        periods = ((0, PERIOD_NS), *((max(0, time_ns - origin_ns), period_ns) for time_ns, period_ns in changes))
        tick_ns = mean_period_ns(changes, *loop_ns)
        samples, threads = divide(process, turns, table, origin_ns, periods)
        on_time, late = process.state.get("lone_looks", (0, 0))
        notices = (_LATE,) if late > max(on_time, _ENOUGH_LATE_LOOKS) else ()
        return Sampled(samples, sampler, tick_ns, notices, periods, threads)
    thread = int(turns.thread[0]) if len(turns.thread) else process.main_thread
    if sampler == "pyinstrument" and thread != process.main_thread:
        message = "pyinstrument sees only the main thread, and the loop ran on another. The default sampler sees all."
        return Sampled(notices=(Notice("no_samples", message),))
    try:
        recording, *others = (
            _read_py_spy(process, thread) if sampler == "py-spy" else readers.read(process.file(sampler))
        )
    except TracediffError:
        return Sampled(notices=(Notice("no_samples", f"{sampler} left no samples, so the time cannot be divided."),))
    frames = tuple(map(process.with_role, recording.frames))
    own = entered(dataclasses.replace(recording, frames=frames), table)
    time_ns = (own.time_ns + process.state["sampler_start_ns"] - origin_ns).clip(0)
    caveats = (CAVEATS[sampler], *([_HIDDEN_WAIT] if process.state.get("world_size", 1) > 1 else []))
    threads = tuple(Thread("", entered(other, table)) for other in others)
    return Sampled(dataclasses.replace(own, time_ns=time_ns), sampler, recording.tick_ns, caveats, threads=threads)


def mean_period_ns(changes: Sequence[Sequence[int]], start_ns: int, end_ns: int) -> int:
    """The period at which evenly spaced samples would have the same error. `changes` are (time, new period)."""
    total, period_ns = PERIOD_NS * max(1, end_ns - start_ns), PERIOD_NS
    for at_ns, new_ns in changes:
        total += (new_ns - period_ns) * max(0, end_ns - max(at_ns, start_ns))
        period_ns = new_ns
    return total // max(1, end_ns - start_ns)


def _read_py_spy(process: Process, thread: int) -> list[Run]:
    """The thread that ran the loop. The others follow only if there are native frames, which need no times."""
    with opened(process.file("py-spy")) as source:
        spans = read_spans(source)

        def read(tid: str) -> Run:
            rows = spans.where(lambda kind: kind.thread[1] == tid)
            columns = {name: getattr(spans, name)[rows] for name in ("kind", "start_ns", "end_ns", "correlation")}
            return pyspy.read(source, dataclasses.replace(spans, **columns) if rows.any() else spans)

        runs = [in_ticks(read(str(thread)))]
        is_native = any(frame.origin == "native" for frame in runs[0].frames)
        for tid in sorted({kind.thread[1] for kind in spans.kinds} - {str(thread)}) if is_native else ():
            with contextlib.suppress(TracediffError):  # It was seen only once.
                runs.append(read(tid))
        return runs


def in_ticks(run: Run) -> Run:
    """py-spy gives like samples in a row as one long span, which may reach over many steps. Cut those up."""
    own = run.samples
    pieces = np.maximum(1, own.weight_ns // run.tick_ns)
    weight_ns = np.repeat(own.weight_ns // pieces, pieces)
    samples = Samples(np.cumsum(weight_ns) - weight_ns // 2, np.repeat(own.stack, pieces), weight_ns)
    return dataclasses.replace(run, samples=samples, wall_ns=int(weight_ns.sum()))


def entered(recording: Run, table: StackTable) -> Samples:
    """Another sampler's samples, with their stacks entered in `table`."""
    frames = [_tidied(frame) for frame in recording.frames]
    stacks = [
        table.stack(table.frame(frame) for index in stack if (frame := frames[index]) is not None)
        for stack in recording.stacks
    ]
    return dataclasses.replace(recording.samples, stack=column(stacks)[recording.samples.stack])


def _tidied(frame: Frame) -> Frame | None:
    """The frame as the timer would have recorded it, or None for one of the collectors' own."""
    if "tracediff_collectors/" in frame.file or frame.file.endswith("tracediff>"):
        return None
    if frame.origin == "script" and frame.file.startswith("/"):
        return dataclasses.replace(frame, file=PurePosixPath(frame.file).name)
    return frame
