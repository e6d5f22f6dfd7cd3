"""Pairs of runs timed with no sampler. Clocks give each pair's ratio, and samples from other runs divide it."""

import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from tracediff.model.results import Gap, Precision
from tracediff.model.run import Notice
from tracediff.profile.form import Mask
from tracediff.profile.sides import Side
from tracediff.profile.turns import SAMPLED_TURNS, STALLED_PER_MILLE, TIMED_TURNS, is_timed
from tracediff.stats import spread
from tracediff.stats.estimator import Estimator, fixed_margin, level
from tracediff.stats.repeated import are_paired, are_repeated, in_rounds
from tracediff.stats.spread import Spread
from tracediff.stats.thresholds import (
    LUCK_DEVIATION,
    LUCK_FREEDOM,
    PICKED_CONFIDENCE,
    PLAIN_Z,
    POWER,
    PRIOR_DEVIATION,
    SHARE_DEVIATION,
)


def are_timed_pairs(baseline: Side, candidate: Side) -> bool:
    """Whether each run was timed with no sampler, and has a partner on the other side."""
    return all(is_timed(run.run) for run in (*baseline.repeats, *candidate.repeats)) and are_paired(baseline, candidate)


def between_pairs(log_ratios: Sequence[float], turns: Sequence[float]) -> Spread:
    """Of the mean of these pairs, each of which had so many turns.

    A few pairs that agree by chance would end the measurement with too narrow an interval. So what is known of such
    pairs counts as further observations: the luck of a process, and the machine's drift, which turns average away.
    """
    count = len(log_ratios)
    expected = LUCK_DEVIATION**2 + PRIOR_DEVIATION**2 * float(np.mean(np.reciprocal(np.asarray(turns, dtype=float))))
    freedom = count - 1 + LUCK_FREEDOM
    return Spread((float(np.var(log_ratios)) * count + expected * LUCK_FREEDOM) / freedom / count, freedom)


class TakingTurns(Estimator):
    """The pair is the unit, since each process has luck of its own, which all of its turns share."""

    def gap(self, rows: Mask | None = None) -> Gap:
        """See `Estimator`, as for the methods below."""
        before, after = level(self.baseline.mean, rows), level(self.candidate.mean, rows)
        delta, (hidden_before, hidden_after) = after - before, self._hidden
        if rows is None:
            factor = math.exp(math.hypot(self._between_pairs.margin(), fixed_margin(self.baseline, self.candidate)))
            return Gap(delta, after / factor - before - hidden_before, after * factor - before + hidden_after)
        margin = math.hypot(Spread(self._sampling(before, after)).margin(), self._machine(before, after, 0.95))
        return Gap(delta, delta - margin - min(before, hidden_before), delta + margin + min(after, hidden_after))

    def total_gap(self) -> Gap:
        """The clocks have the last word, since the layers come from other runs."""
        return self.gap()

    def plainly_grew(self, before: float, after: float) -> bool:
        sampling = PLAIN_Z * math.sqrt(self._sampling(before, after))
        return after - before > math.hypot(sampling, self._machine(before, after, PICKED_CONFIDENCE))

    def precision(self) -> Precision:
        totals, pairs, needed = self._between_pairs, len(self.baseline.repeats), None
        if not self.shows_a_gap():
            gap = math.log(self.candidate.mean.total / self.baseline.mean.total)
            needed = spread.rounds_to_show(gap, totals, pairs)
        method = f"Spread between {self._describe(pairs)}, timed with no sampler or profiler."
        return Precision(method, math.expm1(totals.margin() + totals.margin(2 * POWER - 1)), needed and needed - pairs)

    def caveats(self) -> Iterator[Notice]:
        yield from ()

    def _describe(self, pairs: int) -> str:
        return ("one pair" if pairs == 1 else f"{pairs} pairs") + " of runs that took turns"

    @functools.cached_property
    def _between_pairs(self) -> Spread:
        pairs = list(zip(in_rounds(self.baseline), in_rounds(self.candidate), strict=True))
        # A run that the clocks give no time at all has no ratio.
        ratios = [
            math.log(after.total / before.total) if before.total and after.total else 0.0 for before, after in pairs
        ]
        return between_pairs(ratios, [max(1, min(run.run.counters[TIMED_TURNS] for run in pair)) for pair in pairs])

    @property
    def _hidden(self) -> list[float]:
        """For each side, the most time per unit that may have passed unseen in its pauses."""
        sides = (self.baseline.mean, self.candidate.mean)
        return [side.total * side.run.counters.get(STALLED_PER_MILLE, 0) / 1000 for side in sides]

    def _sampling(self, before: float, after: float) -> float:
        """The variance of the change in a part, from counting its samples."""
        sides = ((self.baseline.mean, before), (self.candidate.mean, after))
        return sum(side.tick * (own * max(0.0, 1 - own / side.total) + side.tick) for side, own in sides)

    def _machine(self, before: float, after: float, confidence: float) -> float:
        """The margin of the change in a part, from the error of the ratio and the luck of the sampled runs."""
        baseline, candidate = self.baseline.mean, self.candidate.mean
        turns = max(1, min(side.run.counters.get(SAMPLED_TURNS, 1) for side in (baseline, candidate)))
        # Luck that all parts of a run share does not move their shares.
        share = min(1.0, (before + after) / (baseline.total + candidate.total))
        uneven = Spread((SHARE_DEVIATION**2 + PRIOR_DEVIATION**2 / turns) * before * after * (1 - share) ** 2)
        return math.hypot(uneven.margin(confidence), self._between_pairs.margin(confidence) * math.sqrt(before * after))


class TimedRounds(TakingTurns):
    """Rounds of whole runs, one after the other. They share less of the machine's luck than runs in turns do."""

    def total_gap(self) -> Gap:
        """Whole runs are noisy enough for the sampled layers to add to what the clocks show."""
        return Estimator.total_gap(self)

    def _describe(self, pairs: int) -> str:
        return "whole runs, paired within " + ("one round" if pairs == 1 else f"{pairs} interleaved rounds")

    @functools.cached_property
    def _between_pairs(self) -> Spread:
        if not are_repeated(self.baseline, self.candidate):
            return Spread(PRIOR_DEVIATION**2, LUCK_FREEDOM)
        before, after = ([run.total for run in in_rounds(side)] for side in (self.baseline, self.candidate))
        return spread.of_log_ratio(before, after, paired=True)
