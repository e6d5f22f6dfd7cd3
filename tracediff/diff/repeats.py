"""Intervals from the spread between whole runs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from tracediff.diff.drift import PRIOR_DEVIATION

POWER = 0.8
_PRIOR_FREEDOM = 2
_ENOUGH_FREEDOM = 3
_MOST_ROUNDS = 1000


@dataclass(frozen=True)
class Spread:
    """The variance of an estimate, and the degrees of freedom behind it."""

    variance: float
    freedom: float = math.inf

    def margin(self, confidence: float = 0.95) -> float:
        """Half the interval."""
        return float(stdtrit(min(self.freedom, 1e6), (1 + confidence) / 2)) * math.sqrt(self.variance)


def combined(*parts: Spread) -> Spread:
    """Of a sum of independent parts, by Welch and Satterthwaite."""
    variance = sum(part.variance for part in parts)
    inverse_freedom = sum((part.variance / variance) ** 2 / part.freedom for part in parts if part.variance)
    return Spread(variance, 1 / inverse_freedom if inverse_freedom else math.inf)


def of_difference(before: Sequence[float], after: Sequence[float], paired: bool, sampling: float = 0.0) -> Spread:
    """Of the difference of the means, of which `sampling` is the variance known to come from counting samples.

    Paired runs share the machine's state, which cancels within each pair.
    """
    spread = _of_mean(np.subtract(after, before).tolist()) if paired else combined(_of_mean(before), _of_mean(after))
    if spread.freedom >= _ENOUGH_FREEDOM:
        return spread
    # Two or three runs say so little about their own spread (t is 12.7 for two) that a threefold gap would stay open.
    # What is known of shared machines then counts for two more, unless the runs alone give the narrower interval.
    prior = sampling + sum(float(np.mean(side)) ** 2 / len(side) for side in (before, after)) * PRIOR_DEVIATION**2 / 2
    freedom = spread.freedom + _PRIOR_FREEDOM
    helped = Spread((spread.variance * spread.freedom + prior * _PRIOR_FREEDOM) / freedom, freedom)
    return min(spread, helped, key=Spread.margin)


def of_log_ratio(before: Sequence[float], after: Sequence[float], paired: bool) -> Spread:
    """Of the logarithm of the ratio of the means. A slow machine multiplies times, and does not add to them."""
    first, second = ((np.asarray(side) / np.mean(side)).tolist() for side in (before, after))
    return of_difference(first, second, paired)


def rounds_to_show(gap: float, spread: Spread, rounds: int) -> int | None:
    """The rounds in all that would usually show `gap`, if `rounds` gave `spread`; None if there is no hope."""
    counts = np.arange(rounds + 1, _MOST_ROUNDS + 1)
    freedom = np.maximum(counts - 1, min(spread.freedom, 1e6))
    visible = (stdtrit(freedom, 0.975) + stdtrit(freedom, POWER)) * np.sqrt(spread.variance * rounds / counts)
    enough = counts[visible <= abs(gap)]
    return int(enough[0]) if len(enough) else None


def _of_mean(values: Sequence[float]) -> Spread:
    return Spread(float(np.var(values, ddof=1)) / len(values), len(values) - 1)
