"""95% intervals for the gap and for each layer. docs/statistics.md gives the reasoning."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from tracediff.compare.drift import RESIDUAL_DEVIATION, Drift
from tracediff.compare.ledger import Ledger, seconds_in
from tracediff.model.results import Gap, Precision, Verdict
from tracediff.stats import repeats
from tracediff.stats.repeats import PRIOR_DEVIATION, Spread, combined

ROUND_COUNTER = "round"
"""In the counters of runs that were interleaved. Runs of one round hold the same value."""
_VERDICT_WITHOUT_INTERVAL = 0.05
_PLAIN_Z = 3.0
"""Findings are picked from many functions, so they need more than the 1.96 of a single test."""
_PLAIN_DRIFT_Z = 2.2
"""Drift is one draw for the whole run, and not one for each function."""
_NO_DRIFT_CONFIDENCE = 0.8
"""That none of the control's change was the machine is the far end of the possibilities, so its tails count less."""
_UNSHARED_NOISE = 0.25
"""The part of the variance between blocks of steps that the control does not share, such as stalls in one layer."""


@dataclass(frozen=True, eq=False)
class Measured:
    """One side: the mean of its runs, and each run."""

    mean: Ledger
    runs: Sequence[Ledger]


@dataclass(frozen=True, eq=False)
class Judge:
    """Says how sure each difference is."""

    baseline: Measured
    candidate: Measured
    drift: Drift

    @functools.cached_property
    def repeated(self) -> bool:
        """Whether whole runs can be compared with each other. Copies of one file are no repeats."""
        sides = (self.baseline.runs, self.candidate.runs)
        return min(map(len, sides)) > 1 and any(len({run.total for run in runs}) > 1 for runs in sides)

    @functools.cached_property
    def paired(self) -> bool:
        """Whether each run has a partner from the same round."""
        before, after = (sorted(map(_round, side.runs)) for side in (self.baseline, self.candidate))
        return before == after and all(before) and len(set(before)) == len(before)

    @property
    def can_estimate(self) -> bool:
        """Whether there is any spread to go by."""
        means = (self.baseline.mean, self.candidate.mean)
        return self.repeated or all(ledger.variance and ledger.profile.totals.freedom for ledger in means)

    def gap(self, layer: str | None = None) -> Gap:
        """The change in one layer, or in the total."""
        before, after = _level(self.baseline.mean, layer), _level(self.candidate.mean, layer)
        delta = after - before
        if not self.can_estimate:
            return Gap(delta, None, None)
        if self.repeated and layer is None:
            factor = math.exp(self._between_totals.margin())
            low, high = after / factor - before, after * factor - before
            if least := self._least_change_beside_the_control(1 if delta > 0 else -1):
                low, high = (max(low, min(least, delta)), high) if delta > 0 else (low, min(high, max(least, delta)))
            return Gap(delta, low, high)
        if self.repeated:
            sampling = self.baseline.mean.tick * before + self.candidate.mean.tick * after
            spread = repeats.of_difference(*self._levels(layer), self.paired, sampling)
            # Runs that each happened to get the same few samples show no spread.
            one_sample = self.baseline.mean.tick**2 + self.candidate.mean.tick**2
            margin = Spread(max(spread.variance, one_sample), spread.freedom).margin()
            return Gap(delta, delta - margin, delta + margin)
        # Whether the control's change was the machine or the program is not known, so the interval spans both.
        (low, high), (raw_low, raw_high) = self._if_drift(layer), self._if_no_drift(layer)
        if self.drift.measured and not self._overlapped:
            # Adding plain work does not make identical operators faster, nor does removing it make them slower.
            raw_low = delta if low > (high - low) / 2 and self.drift.ratio < 1 else raw_low
            raw_high = delta if -high > (high - low) / 2 and self.drift.ratio > 1 else raw_high
        return Gap(delta, min(low, raw_low), max(high, raw_high))

    def verdict(self) -> Verdict:
        """What the interval of the total says."""
        gap, least = self.gap(), _VERDICT_WITHOUT_INTERVAL * self.baseline.mean.total
        if gap.low is None or gap.high is None:
            return (
                "no_difference" if abs(gap.delta) < least or not gap.delta else "slower" if gap.delta > 0 else "faster"
            )
        return "slower" if gap.low > 0 else "faster" if gap.high < 0 else "no_difference"

    def plainly_grew(self, before: float, after: float) -> bool:
        """Whether some group of stacks grew by more than sampling and drift could explain."""
        baseline, candidate = self.baseline.mean, self.candidate.mean

        def beyond(ratio: float, drift_margin: float) -> bool:
            scaled = after / ratio
            sampling = baseline.tick * (before + baseline.tick) + candidate.tick / ratio * scaled
            return scaled - before > math.sqrt(_PLAIN_Z**2 * sampling + before * scaled * drift_margin**2)

        # Repeats measure the drift, so with them even the control itself can be shown to have grown.
        if self.repeated and beyond(1.0, self._between_totals.margin(0.99 if self.drift.measured else 0.95)):
            return True
        if self.repeated and not self.drift.measured:
            return False
        ratio = self.drift.ratio if self.drift.measured else max(1.0, self.drift.ratio)
        return after > before and beyond(ratio, _PLAIN_DRIFT_Z * math.sqrt(self.drift.layer_variance))

    def precision(self) -> Precision:
        """The method, and what it could have shown."""
        if not self.can_estimate:
            return Precision("One measurement a side, which allows no interval.")
        before, after = self.baseline.mean.total, self.candidate.mean.total
        if not self.repeated:
            drift = "measured on identical work" if self.drift.measured else "assumed, for lack of identical work"
            low, high = self._if_drift(None)
            # A slowdown must also stand out in the raw times, which a machine that sped up would hide.
            hidden = 0.84 * PRIOR_DEVIATION * before + after - before - self._if_no_drift(None)[0]
            detectable = max((high - low) / 2 * (1 + 0.84 / 1.96), hidden) / before
            return Precision(f"One run a side: spread between blocks of steps, plus machine drift {drift}.", detectable)
        spread, counts = self._between_totals, (len(self.baseline.runs), len(self.candidate.runs))
        detectable = math.expm1(spread.margin() + spread.margin(2 * repeats.POWER - 1))
        needed = None
        if self.verdict() == "no_difference":
            needed = repeats.rounds_to_show(math.log(after / before), spread, min(counts))
        method = f"Spread between whole runs, paired within {counts[0]} interleaved rounds."
        if not self.paired:
            method = f"Spread between whole runs ({counts[0]} and {counts[1]}), taken to be independent."
        return Precision(method, detectable, needed and needed - min(counts))

    @functools.cached_property
    def _between_totals(self) -> Spread:
        return repeats.of_log_ratio(*self._levels(None), self.paired)

    @property
    def _overlapped(self) -> bool:
        """Whether work could have moved to where it competes with the loop, or hides behind it."""
        runs = (self.baseline.mean.profile.run, self.candidate.mean.profile.run)
        return any(run.workers or run.device or run.world_size > 1 for run in runs)

    def _least_change_beside_the_control(self, sign: int) -> float:
        """The work that repeats show was added (`sign` 1) or removed (-1), or 0 if that is not plain.

        It bounds the gap however widely whole runs vary, since added work does not make identical operators faster.
        """
        if not (self.paired and self.drift.measured) or self._overlapped:
            return 0.0
        sides = [sorted(side.runs, key=_round) for side in (self.baseline, self.candidate)]
        times = [[(run.total, seconds_in(run, "compute", "padding")) for run in runs] for runs in sides]
        if not all(compute for side in times for _, compute in side):
            return 0.0
        first, second = ([total / compute for total, compute in side] for side in times)
        before, after = self.baseline.mean.total, self.candidate.mean.total
        # Each run's compute gives the spread, but may itself have changed in part, which the pooled control allows for.
        change = min(sign * math.log(ratio) for ratio in (sum(second) / sum(first), after / self.drift.ratio / before))
        least = change - repeats.of_log_ratio(first, second, paired=True).margin(0.99)
        speed = min(1.0, self.drift.ratio)
        return speed * before * math.expm1(sign * least) if least > RESIDUAL_DEVIATION else 0.0

    def _levels(self, layer: str | None) -> tuple[list[float], list[float]]:
        before, after = (sorted(side.runs, key=_round) for side in (self.baseline, self.candidate))
        return [_level(run, layer) for run in before], [_level(run, layer) for run in after]

    def _if_drift(self, layer: str | None) -> tuple[float, float]:
        """The interval, had the candidate run on the machine as the baseline found it."""
        baseline, candidate, drift = self.baseline.mean, self.candidate.mean, self.drift
        before, after = _level(baseline, layer), _level(candidate, layer) / drift.ratio
        weight = _UNSHARED_NOISE if drift.measured else 1.0
        noise = combined(_within_run(baseline, layer, weight), _within_run(candidate, layer, weight, drift.ratio))
        # A wrong ratio rescales the candidate's time. What it has beyond the baseline's lies outside the control.
        shared, extra = min(before, after), max(0.0, after - before)
        widths = [Spread(drift.layer_variance if layer else drift.variance), Spread(drift.layer_variance)]
        below, above = (
            math.hypot(
                noise.margin(),
                shared * math.expm1(sign * widths[0].margin()) + extra * math.expm1(sign * widths[1].margin()),
            )
            for sign in (-1, 1)
        )
        return after - before - below, after - before + above

    def _if_no_drift(self, layer: str | None) -> tuple[float, float]:
        """The interval, if the machine stayed as it was."""
        sides = (self.baseline.mean, self.candidate.mean)
        delta = _level(sides[1], layer) - _level(sides[0], layer)
        margin = combined(*(_within_run(ledger, layer) for ledger in sides)).margin(_NO_DRIFT_CONFIDENCE)
        return delta - margin, delta + margin


def _round(ledger: Ledger) -> int:
    return ledger.profile.run.counters.get(ROUND_COUNTER, 0)


def _level(ledger: Ledger, layer: str | None) -> float:
    return ledger.total if layer is None else ledger.layers.get(layer, 0.0)


def _within_run(ledger: Ledger, layer: str | None, weight: float = 1.0, ratio: float = 1.0) -> Spread:
    """From the spread between blocks of steps, where the whole step's counts by `weight`. Times are over `ratio`."""
    if layer is None:
        return Spread(weight * ledger.total_variance / ratio**2, ledger.profile.totals.freedom)
    # A layer with a handful of samples can look steady by luck.
    level = _level(ledger, layer)
    sampling = ledger.tick * (level * (1 - level / (ledger.total or 1)) + ledger.tick)
    with_the_step = ledger.total_variance * (level / (ledger.total or 1)) ** 2
    variance = max(sampling, ledger.variance.get(layer, 0.0) - (1 - weight) * with_the_step)
    return Spread(variance / ratio**2, ledger.profile.totals.freedom if variance > 2 * sampling else math.inf)
