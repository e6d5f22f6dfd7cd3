"""What an experiment's times say: how much of the gap was won back, and how sure that is."""

import math

from tracediff.capture.plan import Ratio
from tracediff.model.proof import Estimate, Outcome
from tracediff.model.results import Comparison

_LEAST_SHARE = 0.1
"""A change that wins back less is not the cause, however certain its effect."""
_LITTLE = 0.25
"""A change is refuted once it is sure to win back less than this."""
_MARGINS = 2.0
"""A saving must be this many times its 95% margin. A search makes many experiments, and each could pass by chance."""
_SHARP = 0.2
"""A proved share is known well enough when its interval reaches no further down than this."""


def saving(ratio: Ratio, drift: float) -> Estimate:
    """Seconds per unit. `ratio` is the candidate over the mixture, and `drift` how much slower the machine was."""

    def saved(value: float) -> float:
        return drift * ratio.candidate_seconds * (1 - 1 / value)

    if ratio.low is None or ratio.high is None:
        return Estimate(saved(ratio.value), None, None)
    return Estimate(saved(ratio.value), saved(max(ratio.low, ratio.value / 10)), saved(ratio.high))


def share(saved: Estimate, result: Comparison) -> Estimate:
    """`saved` as a part of the gap. The two were measured apart, so their errors add in quadrature."""
    gap, before = result.gap, result.baseline.seconds_per_unit
    value = saved.value / gap.delta
    if saved.low is None or saved.high is None:
        return Estimate(value, None, None)

    def gap_error(bound: float | None) -> float:
        """Both are parts of the candidate's time, so only the error in the ratio of the sides counts."""
        part = gap.delta if bound is None else bound / (before + bound) * (before + gap.delta)
        # Of a gap that may be nothing, any saving would be an endless share.
        return value * (gap.delta / max(part, _LEAST_SHARE * gap.delta) - 1)

    down = math.hypot((saved.value - saved.low) / gap.delta, gap_error(gap.high))
    up = math.hypot((saved.high - saved.value) / gap.delta, gap_error(gap.low))
    return Estimate(value, value - down, value + up)


def outcome(saved: Estimate, gap: float) -> Outcome:
    """With no interval, nothing is proved or refuted."""
    if saved.low is None or saved.high is None:
        return "inconclusive"
    if saved.value >= _LEAST_SHARE * gap and saved.value > _MARGINS * (saved.value - saved.low):
        return "proved"
    return "refuted" if saved.high < _LITTLE * gap else "inconclusive"


def is_settled(ratio: Ratio, result: Comparison) -> bool:
    """Whether more pairs would add little."""
    saved, gap = saving(ratio, result.candidate.seconds_per_unit / ratio.candidate_seconds), result.gap.delta
    found = outcome(saved, gap)
    return found == "refuted" or (found == "proved" and saved.value - (saved.low or 0) <= _SHARP * gap)
