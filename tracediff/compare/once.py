"""Which one-time costs belong in a time per step.

A set-up that takes as long in both runs would only dilute the gap, and add its noise. A cost that differs is a part
of the gap, as a stopwatch would show, and so is spread over the candidate's steps.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from tracediff.compare.align import Alignment
from tracediff.profile.form import Mask, Mode, Profile, Stage
from tracediff.stats.choice import plainly_differs

_LEAST_SHARE = 0.02
"""Of the loop. A smaller difference moves no verdict."""
_LARGE_SHARE = 0.25
"""Of the working time. With less, the loop is still what the runs differ in or are about."""


@dataclass(frozen=True, eq=False)
class OneTimeCosts:
    """What was made of the working time outside the steady loop."""

    counted: Mask
    """The labels of those that differ."""
    outweigh_the_loop: bool


def one_time_costs(alignment: Alignment) -> OneTimeCosts:
    """Judge the first steps' excess, and each phase before and after the loop.

    Around the steps of another tool's trace lies only the start and end of its recording, which is never counted.
    """
    baseline, candidate = sides = alignment.baseline.mean, alignment.candidate.mean
    counted = np.zeros(len(candidate.labels), dtype=bool)
    if not all(side.run.source == "capture" and side.totals.steps for side in sides):
        return OneTimeCosts(counted, False)
    seconds = np.array([side.by_label() * side.own for side in sides])
    loop = seconds[:, candidate.stage == Stage.STEADY].sum(axis=1)
    large, loop_gap = _LARGE_SHARE * max(side.working_seconds for side in sides), loop[1] - loop[0]
    for rows in _groups(candidate, seconds):
        before, after = seconds[:, rows].sum(axis=1).tolist()
        if abs(after - before) > _LEAST_SHARE * loop.min() and _differs(alignment, rows):
            counted |= rows
    # Set-up is at the mercy of the disk, the network and the other ranks, and a short run overstates it. So it must be
    # large, and must not merely cancel what the loop shows.
    set_up = np.array([label.mode == Mode.SET_UP for label in candidate.labels], dtype=bool)
    gap = float(np.diff(seconds[:, counted & set_up].sum(axis=1))[0])
    if abs(gap) < large or (gap * loop_gap < 0 and abs(gap) < 2 * abs(loop_gap)):
        counted &= ~set_up
    gap = float(np.diff(seconds[:, counted & (candidate.stage != Stage.WARMUP)].sum(axis=1))[0])
    differs_most = abs(gap) > max(abs(loop_gap), large)
    follows = min(baseline.seconds_at(Stage.AFTER), candidate.seconds_at(Stage.AFTER)) > loop.max()
    return OneTimeCosts(counted, bool(differs_most or follows))


def _groups(profile: Profile, seconds: np.ndarray) -> list[Mask]:
    """Phases that only one run has are judged together, since they may be the same work under other names."""
    by_phase: defaultdict[str, Mask] = defaultdict(lambda: np.zeros(len(profile.labels), dtype=bool))
    for row in np.flatnonzero(np.isin(profile.stage, (Stage.BEFORE, Stage.AFTER))).tolist():
        by_phase[profile.labels[row].phase][row] = True
    shared = [rows for rows in by_phase.values() if seconds[:, rows].any(axis=1).all()]
    lone = [rows for rows in by_phase.values() if not seconds[:, rows].any(axis=1).all()]
    return [profile.stage == Stage.WARMUP, *shared, *([np.any(lone, axis=0)] if lone else [])]


def _differs(alignment: Alignment, rows: Mask) -> bool:
    """Whether it is a fixed cost or one that grows with the run, as making its data does, it must differ."""
    steps = alignment.candidate.mean.totals.steps

    def fixed(run: Profile) -> float:
        return float((run.by_label() * run.own)[rows].sum())

    readings = (fixed, lambda run: fixed(run) * steps / run.totals.steps)
    return all(plainly_differs(alignment.baseline, alignment.candidate, reading) for reading in readings)
