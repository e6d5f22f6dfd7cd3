"""Small passes from a run to a run, made before its samples are labelled."""

import dataclasses
import itertools

import numpy as np

from tracediff.model.builder import StackTable
from tracediff.model.frames import EXIT_HANDLERS, marker
from tracediff.model.run import Notice, Run

_OUTER_FRAMES, _INNER_FRAMES = 400, 12
"""What is kept of a deeper stack. Stacks share their outer frames, and each has inner ones of its own."""
_ROOTS = ("<module>", "_run_module_as_main", "_bootstrap", "_shutdown")
"""Where the stacks of a program that is still running begin. In `_shutdown` it waits for its other threads."""


def shortened(run: Run) -> Run:
    """Very deep stacks lose frames from their middle. No time is lost, and both ends stay."""
    most = _OUTER_FRAMES + _INNER_FRAMES
    if all(len(stack) <= most for stack in run.stacks):
        return run
    table = StackTable(run.frames)
    cut = table.frame(marker("frames left out"))
    stacks = (own if len(own) <= most else (*own[:_OUTER_FRAMES], cut, *own[-_INNER_FRAMES:]) for own in run.stacks)
    notice = Notice("deep_stacks", f"Of stacks over {most} frames deep, only the two ends are shown.")
    return dataclasses.replace(run, frames=table.frames, stacks=tuple(stacks), notices=(*run.notices, notice))


def with_the_exit_marked(run: Run) -> Run:
    """Mark the samples from after the program's end as exit handlers, in a capture that does not say when that was."""
    if run.source != "capture":
        return run
    own = {index for index, frame in enumerate(run.frames) if frame.origin == "script"}
    running = [
        bool(stack) and (run.frames[stack[0]].function in _ROOTS or not own.isdisjoint(stack)) for stack in run.stacks
    ]
    alive = np.flatnonzero(np.array(running, dtype=bool)[run.samples.stack])
    if not len(alive):
        return run
    end_ns = max(run.samples.time_ns[alive].max(), run.steps.end_ns.max(initial=0))
    table, stack = StackTable(run.frames, run.stacks), run.samples.stack.copy()
    for row in np.flatnonzero(run.samples.time_ns > end_ns).tolist():
        if not (frames := run.stacks[stack[row]]) or run.frames[frames[0]].origin != "marker":
            stack[row] = table.stack((table.frame(EXIT_HANDLERS), *frames))
    samples = dataclasses.replace(run.samples, stack=stack)
    return dataclasses.replace(run, frames=table.frames, stacks=table.stacks, samples=samples)


def with_lost_callers(run: Run) -> Run:
    """A generator that is sampled just as it is suspended has no caller. It gets those that its neighbours share."""
    if run.sampler != "timer" or not len(run.samples):
        return run
    firsts = [run.frames[stack[0]] if stack else marker("") for stack in run.stacks]
    rooted = np.flatnonzero(np.array([frame.function in _ROOTS for frame in firsts])[run.samples.stack])
    lost = np.array([bool(frame.file) and frame.function not in _ROOTS for frame in firsts])[run.samples.stack]
    if not len(rooted) or not lost.any():
        return run
    table, stack = StackTable(run.frames, run.stacks), run.samples.stack.copy()
    for at in (rooted[0] + np.flatnonzero(lost[rooted[0] : rooted[-1]])).tolist():
        after = int(np.searchsorted(rooted, at))
        neighbours = zip(*(run.stacks[stack[row]] for row in rooted[after - 1 : after + 1]), strict=False)
        shared = (pair[0] for pair in itertools.takewhile(lambda pair: pair[0] == pair[1], neighbours))
        stack[at] = table.stack((*shared, *run.stacks[stack[at]]))
    return dataclasses.replace(run, stacks=table.stacks, samples=dataclasses.replace(run.samples, stack=stack))
