"""What the step timestamps say. They give the size of the gap; samples only divide it."""

import enum
from dataclasses import dataclass

import numpy as np

from tracediff.model.results import Timeline
from tracediff.model.run import Column, StepFlag, Steps
from tracediff.profile.form import BLOCKS, Floats, Mask

_WARMUP_STEPS = 3
"""Caches, allocators and autotuners have settled by then."""
_FAR_ABOVE = 1.5
"""A first or last step holds a one-time cost if it takes this many times as long as nine in ten of the others."""
_LEAST_PEERS = 3
_STALL = 10
"""Times the median step. A machine's own jitter stays below that."""
_LEAST_STALLS = 3
_CLOCKWORK = 0.2
"""Stalls are the program's own if the gaps between them vary by less than this share."""
_TIMELINE_POINTS = 1000


class Kind(enum.IntEnum):
    """Steps whose noise is judged apart. A cost that comes like clockwork is the program, and not noise."""

    ORDINARY = 0
    EPOCH_START = 1
    EPOCH_END = 2
    OTHER_PHASE = 3
    STALL = 4


@dataclass(frozen=True, eq=False)
class Timing:
    """Which rows of `Steps` are timed, and how they are grouped to judge their noise."""

    timed: Mask
    once: Mask
    """First and last steps that stand far above their peers."""
    block: Column
    """For each row, its block of neighbouring steps of one `Kind`; -1 when it is not timed."""


def untimed(steps: Steps) -> Mask:
    """The steps of the operator window, and one that was cut short, unless there are no others."""
    flagged = (steps.flags & StepFlag.UNTIMED) != 0
    return np.asarray(flagged & ~flagged.all())


def epoch_starts(steps: Steps) -> Mask:
    """The rows that are an epoch's first step and nothing more."""
    return np.asarray(((steps.flags & StepFlag.EPOCH_START) != 0) & (steps.count == 1))


def time_steps(steps: Steps, own_seconds: Floats, other_phase: Mask) -> Timing:
    """`own_seconds` is each row's time without imports and other phases, and `other_phase` the rows that hold one."""
    each = own_seconds / steps.count
    timed, starts, last = ~untimed(steps), epoch_starts(steps), len(steps) - 1
    ends = np.append(starts[1:], False)
    once = np.zeros(len(steps), dtype=bool)
    for row in dict.fromkeys((*range(min(_WARMUP_STEPS, len(steps))), last)):
        others = timed & (np.arange(len(steps)) != row)
        if not timed[row] or others.sum() < _LEAST_PEERS or (0 < row < last and not once[row - 1]):
            continue
        # Starting workers, or validating, is no one-time cost if every epoch pays it.
        peers = [others & starts & (steps.start_ns > steps.start_ns[0]), others & ends] if row in (0, last) else []
        recurring = (np.median(each[kind]) for kind in peers[: 1 + (row == last)] if kind.any())
        if each[row] > _FAR_ABOVE * max((np.quantile(each[others], 0.9, method="lower"), *recurring, 0)):
            timed[row], once[row] = False, True
    ends[last] = ends.any()
    kinds = {Kind.EPOCH_END: ends, Kind.EPOCH_START: starts, Kind.OTHER_PHASE: other_phase}
    return Timing(timed, once, _blocks(steps, each, timed, kinds))


def _blocks(steps: Steps, each: Floats, timed: Mask, kinds: dict[Kind, Mask]) -> Column:
    kind = np.zeros(len(steps), dtype=np.int64)
    for own, chosen in kinds.items():
        # Each kind needs two steps to have a spread. One slow step of another phase is known to be no noise.
        if 2 - (own == Kind.OTHER_PHASE) <= (timed & chosen).sum() <= timed.sum() - 2:
            kind[chosen] = own
    stalls = np.flatnonzero(timed & (kind == Kind.ORDINARY) & (each > _STALL * np.median(each[timed])) & (each > 0))
    while len(stalls) >= _LEAST_STALLS:
        spacing = np.diff(np.cumsum(steps.count)[stalls])
        if spacing.min() > 1 and spacing.std() <= _CLOCKWORK * spacing.mean():
            kind[stalls] = Kind.STALL
            break
        # The machine's own hiccups are usually the shorter ones.
        stalls = stalls[each[stalls] > 2 * each[stalls].min()]
    block = np.full(len(steps), -1, dtype=np.int64)
    for own in Kind:
        if len(rows := np.flatnonzero(timed & (kind == own))):
            before = np.cumsum(steps.count[rows]) - steps.count[rows]
            block[rows] = own * BLOCKS + before * min(BLOCKS, len(rows)) // steps.count[rows].sum()
    return block


def timeline(steps: Steps, timing: Timing) -> Timeline:
    """Step time along the run, in few enough points to draw."""
    first = np.cumsum(steps.count) - steps.count
    seconds = (steps.end_ns - steps.start_ns) / 1e9
    window = (steps.flags & StepFlag.UNTIMED) != 0
    point = first * _TIMELINE_POINTS // steps.count.sum()
    # Set-aside steps keep points of their own, so that they do not colour their neighbours.
    cuts = np.flatnonzero(np.append(True, (np.diff(point) != 0) | (timing.timed[1:] != timing.timed[:-1])))
    edges = np.flatnonzero(np.diff(np.concatenate(([False], window, [False]))))
    bounds = np.append(first, steps.count.sum())[edges].tolist()
    starts = first[(steps.flags & StepFlag.EPOCH_START) != 0]
    return Timeline(
        step=tuple(first[cuts].tolist()),
        mean_seconds=tuple((np.add.reduceat(seconds, cuts) / np.add.reduceat(steps.count, cuts)).tolist()),
        max_seconds=tuple(np.maximum.reduceat(seconds / steps.count, cuts).tolist()),
        epoch_starts=tuple(starts[:: max(1, -(-len(starts) // _TIMELINE_POINTS))].tolist()),
        # The last step is untimed when nothing marks its end, which is no operator window.
        untimed=tuple(pair for pair in zip(bounds[::2], bounds[1::2], strict=True) if pair[0] != first[-1]),
        warmup_steps=int(steps.count[:_WARMUP_STEPS][timing.once[:_WARMUP_STEPS]].sum()),
    )
