"""Which design of experiment two sides are."""

from collections.abc import Callable

from tracediff.profile.form import Profile
from tracediff.profile.sides import Side
from tracediff.profile.turns import TIMED_TURNS
from tracediff.stats import repeated, single, spread, turns
from tracediff.stats.drift import Drift
from tracediff.stats.estimator import Estimator
from tracediff.stats.thresholds import ONCE_RATIO, ONCE_SLACK_SECONDS, PICKED_CONFIDENCE


def choose_estimator(baseline: Side, candidate: Side, drift: Drift) -> Estimator:
    """The one that makes the most of how these runs were recorded."""
    if turns.are_timed_pairs(baseline, candidate):
        in_turns = any(run.run.counters[TIMED_TURNS] for run in baseline.repeats)
        return (turns.TakingTurns if in_turns else turns.TimedRounds)(baseline, candidate, drift)
    if repeated.are_repeated(baseline, candidate):
        kind = repeated.PairedRounds if repeated.are_paired(baseline, candidate) else repeated.IndependentRuns
        return kind(baseline, candidate, drift)
    if single.fits(baseline.mean) and single.fits(candidate.mean):
        return single.SingleRuns(baseline, candidate, drift)
    return Estimator(baseline, candidate, drift)


def plainly_differs(baseline: Side, candidate: Side, seconds: Callable[[Profile], float]) -> bool:
    """Whether a cost that each run pays once, such as its set-up, is not the same on both sides."""
    less, more = sorted(seconds(side.mean) for side in (baseline, candidate))
    if not repeated.are_repeated(baseline, candidate):
        return more > ONCE_RATIO * less + ONCE_SLACK_SECONDS
    before, after = ([seconds(run) for run in repeated.in_rounds(side)] for side in (baseline, candidate))
    own = spread.of_difference(before, after, repeated.are_paired(baseline, candidate))
    return more - less > own.margin(PICKED_CONFIDENCE)
