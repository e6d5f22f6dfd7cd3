"""What the step timestamps say. They give the size of the gap; samples only divide it."""

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from tracediff.model.results import Timeline
from tracediff.model.run import Column, StepFlag, Steps, column

Mask = npt.NDArray[np.bool_]

BLOCKS = 10
_WARMUP_STEPS = 3
_TIMELINE_POINTS = 1000


@dataclass(frozen=True, eq=False)
class Timing:
    """Which rows of `Steps` are timed, and how they are grouped to judge their noise."""

    timed: Mask
    once: Mask
    """First and last steps that stand far above their peers."""
    once_ns: float
    """Their excess."""
    block: Column
    """For each row, its block of neighbouring steps; -1 when it is not timed."""
    stratum: Column
    """For each block: 0 for ordinary steps, and more for each kind of step that is regularly slow."""


def time_steps(steps: Steps) -> Timing:
    """Set the operator window and one-time costs aside, and group the rest."""
    each_ns = (steps.end_ns - steps.start_ns) / steps.count
    timed = (steps.flags & StepFlag.UNTIMED) == 0
    if not timed.any():
        timed = np.ones(len(steps), dtype=bool)
    epoch_start = ((steps.flags & StepFlag.EPOCH_START) != 0) & (steps.count == 1)
    once = np.zeros(len(steps), dtype=bool)
    once_ns = 0.0
    for row in dict.fromkeys((*range(min(_WARMUP_STEPS, len(steps))), len(steps) - 1)):
        others = timed & (np.arange(len(steps)) != row)
        if not timed[row] or others.sum() < 3 or (0 < row < len(steps) - 1 and not once[row - 1]):
            continue
        # Starting workers, or validating, is no one-time cost if every epoch pays it.
        recurring = others & epoch_start & (row in (0, len(steps) - 1)) & (steps.start_ns > steps.start_ns[0])
        if each_ns[row] > 1.5 * max(np.quantile(each_ns[others], 0.9, method="lower"), _median(each_ns[recurring])):
            timed[row], once[row] = False, True
            once_ns += (each_ns[row] - np.median(each_ns[others])) * steps.count[row]
    return Timing(timed, once, float(once_ns), *_blocks(steps, each_ns, timed, epoch_start))


def _median(values: npt.NDArray[np.float64]) -> float:
    return float(np.median(values)) if len(values) else 0.0


def _blocks(steps: Steps, each_ns: npt.NDArray[np.float64], timed: Mask, epoch_start: Mask) -> tuple[Column, Column]:
    """Neighbouring steps are correlated, so noise is judged between blocks of them.

    A stall that comes like clockwork is part of the program and not noise. Left among the ordinary steps, three slow
    epoch starts would make any gap look uncertain.
    """
    kind = np.zeros(len(steps), dtype=np.int64)
    if 2 <= (timed & epoch_start).sum() <= timed.sum() - 2:
        kind[epoch_start] = 1
    stalls = np.flatnonzero(timed & (kind == 0) & (each_ns > 10 * np.median(each_ns[timed])))
    while len(stalls) >= 3:
        spacing = np.diff(np.cumsum(steps.count)[stalls])
        if spacing.min() > 1 and spacing.std() <= 0.2 * spacing.mean():
            kind[stalls] = 2
            break
        # The machine's own hiccups are usually the shorter ones.
        stalls = stalls[each_ns[stalls] > 2 * each_ns[stalls].min()]
    block = np.full(len(steps), -1, dtype=np.int64)
    strata: list[int] = []
    for stratum in range(3):
        rows = np.flatnonzero(timed & (kind == stratum))
        if len(rows):
            before = np.cumsum(steps.count[rows]) - steps.count[rows]
            _, number = np.unique(before * min(BLOCKS, len(rows)) // steps.count[rows].sum(), return_inverse=True)
            block[rows] = len(strata) + number
            strata += [stratum] * (int(number.max()) + 1)
    return block, column(strata)


def timeline(steps: Steps, timing: Timing) -> Timeline:
    """Step time along the run, in few enough points to draw."""
    first = np.cumsum(steps.count) - steps.count
    seconds = (steps.end_ns - steps.start_ns) / 1e9
    untimed = (steps.flags & StepFlag.UNTIMED) != 0
    point = first * _TIMELINE_POINTS // steps.count.sum()
    # Set-aside steps keep points of their own, so that they do not colour their neighbours.
    cuts = np.flatnonzero(np.append(True, (np.diff(point) != 0) | (timing.timed[1:] != timing.timed[:-1])))
    edges = np.flatnonzero(np.diff(np.concatenate(([False], untimed, [False]))))
    bounds = np.append(first, steps.count.sum())[edges].tolist()
    epoch_starts = first[(steps.flags & StepFlag.EPOCH_START) != 0]
    return Timeline(
        step=tuple(first[cuts].tolist()),
        mean_seconds=tuple((np.add.reduceat(seconds, cuts) / np.add.reduceat(steps.count, cuts)).tolist()),
        max_seconds=tuple(np.maximum.reduceat(seconds / steps.count, cuts).tolist()),
        epoch_starts=tuple(epoch_starts[:: max(1, -(-len(epoch_starts) // _TIMELINE_POINTS))].tolist()),
        # The last step is untimed when nothing marks its end, which is no operator window.
        untimed=tuple(pair for pair in zip(bounds[::2], bounds[1::2], strict=True) if pair[0] != first[-1]),
        warmup_steps=int(steps.count[:_WARMUP_STEPS][timing.once[:_WARMUP_STEPS]].sum()),
    )
