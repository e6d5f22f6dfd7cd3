"""Variances, and the intervals that Student's t makes of them."""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tracediff.stats.thresholds import ENOUGH_FREEDOM, POWER, PRIOR_DEVIATION, PRIOR_FREEDOM

_MOST_ROUNDS = 1000
"""Nobody would wait for more."""


@dataclass(frozen=True)
class Spread:
    """The variance of an estimate, and the degrees of freedom behind it."""

    variance: float
    freedom: float = math.inf

    def margin(self, confidence: float = 0.95) -> float:
        """Half the interval."""
        return student_t(self.freedom, confidence) * math.sqrt(self.variance)


def student_t(freedom: float, confidence: float) -> float:
    """The value that |t| stays under with this confidence. Importing scipy for it took a fifth of a comparison.

    With t = sqrt(freedom) * tan(angle), the angle's density is cos(angle) ** (freedom - 1), which is easy to sum.
    """
    freedom = min(max(freedom, 1.0), 1e6)
    angles = np.linspace(0, min(math.pi / 2, 8 / math.sqrt(freedom)), 1001)
    mass = np.append(0, np.cumsum(np.cos((angles[1:] + angles[:-1]) / 2) ** (freedom - 1)))
    return math.sqrt(freedom) * math.tan(np.interp(confidence * mass[-1], mass, angles))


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
    if spread.freedom >= ENOUGH_FREEDOM:
        return spread
    # Two or three runs say so little about their own spread (t is 12.7 for two) that a threefold gap would stay open.
    # What is known of shared machines then counts for two more, unless the runs alone give the narrower interval.
    prior = sampling + sum(float(np.mean(side)) ** 2 / len(side) for side in (before, after)) * PRIOR_DEVIATION**2 / 2
    freedom = spread.freedom + PRIOR_FREEDOM
    helped = Spread((spread.variance * spread.freedom + prior * PRIOR_FREEDOM) / freedom, freedom)
    return min(spread, helped, key=Spread.margin)


def of_log_ratio(before: Sequence[float], after: Sequence[float], paired: bool) -> Spread:
    """Of the logarithm of the ratio of the means. A slow machine multiplies times, and does not add to them."""
    first, second = ((np.asarray(side) / np.mean(side)).tolist() for side in (before, after))
    return of_difference(first, second, paired)


def rounds_to_show(gap: float, spread: Spread, rounds: int) -> int | None:
    """The rounds in all that would usually show `gap`, if `rounds` gave `spread`; None if there is no hope."""

    def shows(count: int) -> bool:
        then = Spread(spread.variance * rounds / count, max(count - 1, spread.freedom))
        return then.margin() + then.margin(2 * POWER - 1) <= abs(gap)

    needed = bisect.bisect_left(range(_MOST_ROUNDS + 1), True, min(rounds, _MOST_ROUNDS) + 1, key=shows)
    return needed if needed <= _MOST_ROUNDS else None


def _of_mean(values: Sequence[float]) -> Spread:
    return Spread(float(np.var(values, ddof=1)) / len(values), len(values) - 1)
