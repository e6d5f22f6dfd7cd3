"""Which design of experiment two sides are."""

import math
from collections.abc import Callable

import numpy as np

from tracediff.profile.form import Profile
from tracediff.profile.sides import Side
from tracediff.profile.turns import TIMED_TURNS
from tracediff.stats import repeated, single, spread, turns
from tracediff.stats.drift import Drift
from tracediff.stats.estimator import Estimator
from tracediff.stats.thresholds import (
    FIXED_DEVIATION_SECONDS,
    ONCE_RATIO,
    ONCE_SLACK_SECONDS,
    PICKED_CONFIDENCE,
    PRIOR_DEVIATION,
    SHARE_DEVIATION,
)


def choose_estimator(baseline: Side, candidate: Side, drift: Drift) -> Estimator:
    """The one that makes the most of how these runs were recorded."""
    if turns.are_timed_pairs(baseline, candidate):
        return (turns.TakingTurns if _took_turns(baseline, candidate) else turns.TimedRounds)(
            baseline, candidate, drift
        )
    if repeated.are_repeated(baseline, candidate):
        kind = repeated.PairedRounds if repeated.are_paired(baseline, candidate) else repeated.IndependentRuns
        return kind(baseline, candidate, drift)
    if single.fits(baseline.mean) and single.fits(candidate.mean):
        return single.SingleRuns(baseline, candidate, drift)
    return Estimator(baseline, candidate, drift)


def rests_on_single_runs(baseline: Side, candidate: Side) -> bool:
    """Whether nothing measures how much whole runs differ by chance."""
    return not (turns.are_timed_pairs(baseline, candidate) or repeated.are_repeated(baseline, candidate))


def moves_the_total(baseline: Side, candidate: Side, seconds: Callable[[Profile], float], total: float) -> bool:
    """Whether repeats or turns show that a part, which clocks measure, changes a command of about `total` seconds."""
    parts = [np.array([seconds(run) for run in repeated.in_rounds(side)]) for side in (baseline, candidate)]
    least = min(float(part.mean()) for part in parts)
    before, after = (part + max(total - least, FIXED_DEVIATION_SECONDS) for part in parts)
    if _took_turns(baseline, candidate):
        counts = [max(1, run.run.counters[TIMED_TURNS]) for run in repeated.in_rounds(baseline)]
        # A part has luck of its own beside the rest of its run, and it gets only some of the turns.
        luck = spread.Spread((SHARE_DEVIATION * least / total) ** 2 / len(counts))
        chance = spread.combined(turns.between_pairs(np.log(after / before).tolist(), counts), luck)
    elif min(len(before), len(after)) > 1:
        chance = spread.of_log_ratio(before.tolist(), after.tolist(), repeated.are_paired(baseline, candidate))
    else:
        chance = spread.Spread(PRIOR_DEVIATION**2)
    return abs(math.log(after.mean() / before.mean())) > chance.margin(PICKED_CONFIDENCE)


def plainly_differs(baseline: Side, candidate: Side, seconds: Callable[[Profile], float]) -> bool:
    """Whether a cost that each run pays once, such as its set-up, is not the same on both sides."""
    less, more = sorted(seconds(side.mean) for side in (baseline, candidate))
    if not repeated.are_repeated(baseline, candidate):
        return more > ONCE_RATIO * less + ONCE_SLACK_SECONDS
    before, after = ([seconds(run) for run in repeated.in_rounds(side)] for side in (baseline, candidate))
    own = spread.of_difference(before, after, repeated.are_paired(baseline, candidate))
    return more - less > own.margin(PICKED_CONFIDENCE)


def _took_turns(baseline: Side, candidate: Side) -> bool:
    return turns.are_timed_pairs(baseline, candidate) and any(run.run.counters[TIMED_TURNS] for run in baseline.repeats)
