"""One run a side: the spread between blocks of its steps, plus what the machine may have drifted between the runs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from tracediff.model.results import Gap, Precision
from tracediff.model.run import Notice
from tracediff.profile.form import BLOCKS, Floats, Mask, Profile, Stage
from tracediff.stats.estimator import Estimator, level
from tracediff.stats.spread import Spread, combined
from tracediff.stats.thresholds import (
    ENOUGH_FREEDOM,
    FIXED_DEVIATION_SECONDS,
    NO_DRIFT_CONFIDENCE,
    NOTABLE_DRIFT,
    POWER,
    PRIOR_DEVIATION,
    SURE_RATIO,
    UNSHARED_NOISE,
)

_POWER_Z, _INTERVAL_Z = NormalDist().inv_cdf(POWER), NormalDist().inv_cdf(0.975)


def fits(profile: Profile) -> bool:
    """Whether one such run allows an interval: it has several steps, or it is the whole of a job that we timed."""
    blocks_of_a_kind = (profile.blocks[1].reshape(-1, BLOCKS) > 0).sum(axis=1)
    return bool((blocks_of_a_kind > 1).any()) or (profile.unit == "run" and profile.run.source == "capture")


class SingleRuns(Estimator):
    """Whether the control's change was the machine or the program is not known, so the interval spans both."""

    def gap(self, rows: Mask | None = None) -> Gap:
        """See `Estimator`, as for the methods below."""
        delta = super().gap(rows).delta
        if self.candidate.mean.total < self.baseline.mean.total:
            # The faster run's machine is the reference, so that swapping the runs mirrors every interval.
            low, high = SingleRuns(self.candidate, self.baseline, self.drift.inverse())._either_way(rows)
            return Gap(delta, -high, -low)
        return Gap(delta, *self._either_way(rows))

    def precision(self) -> Precision:
        before, after = self.baseline.mean.total, self.candidate.mean.total
        drift = "measured on identical work" if self.drift.measured else "assumed, for lack of identical work"
        low, high = self._if_drift(None)
        # A slowdown must also stand out in the raw times, which a machine that sped up would hide.
        hidden = _POWER_Z * PRIOR_DEVIATION * before + after - before - self._if_no_drift(None)[0]
        detectable = max((high - low) / 2 * (1 + _POWER_Z / _INTERVAL_Z), hidden) / before
        spread = "spread between blocks of steps, plus " if self.baseline.mean.totals.steps else ""
        return Precision(f"One run a side: {spread}machine drift {drift}.", detectable)

    def caveats(self) -> Iterator[Notice]:
        if self.drift.measured and max(self.drift.ratio, 1 / self.drift.ratio) > NOTABLE_DRIFT:
            yield Notice(
                "drift",
                f"Identical operators took {self.drift.observed:.2f} times as long in the candidate. That may be the "
                "machine or a side effect of the program, and the intervals allow for both.",
            )
        if not self.shows_a_gap() and self.gap().delta:
            yield Notice(
                "undecided",
                "Each side ran once, and a machine can change speed by this much between two runs. `tracediff run` "
                "settles it, by having the two commands take turns.",
            )
        less, more = sorted(side.mean.total for side in (self.baseline, self.candidate))
        if self.shows_a_gap() and not self.drift.measured and more < SURE_RATIO * less:
            yield Notice(
                "unmeasured_drift",
                "Each side ran once, and nothing in the runs measures the machine's own speed. The interval allows "
                "for the drift that is usual on a shared machine. `tracediff run` needs no such allowance.",
            )

    def _either_way(self, rows: Mask | None) -> tuple[float, float]:
        (low, high), (raw_low, raw_high) = self._if_drift(rows), self._if_no_drift(rows)
        return min(low, raw_low), max(high, raw_high)

    def _if_drift(self, rows: Mask | None) -> tuple[float, float]:
        """The interval, had the candidate run on the machine as the baseline found it."""
        baseline, candidate, drift = self.baseline.mean, self.candidate.mean, self.drift
        before, after = level(baseline, rows), level(candidate, rows) / drift.ratio
        weight = UNSHARED_NOISE if drift.measured else 1.0
        own = _within_run(candidate, rows, weight)
        noise = combined(_within_run(baseline, rows, weight), Spread(own.variance / drift.ratio**2, own.freedom))
        if drift.measured:  # The control ran in the loop, and says little of the machine before and after it.
            once = [float(one.ledger[_and(one.stage != Stage.STEADY, rows)].sum()) for one in (baseline, candidate)]
            noise = combined(noise, Spread((PRIOR_DEVIATION * math.hypot(*once)) ** 2 / 2))
        # A wrong ratio rescales the candidate's time. What it has beyond the baseline's lies outside the control.
        shared, extra = min(before, after), max(0.0, after - before)
        variance = drift.variance if rows is None else drift.layer_variance
        widths = [Spread(variance), Spread(max(variance, drift.layer_variance))]
        below, above = (
            math.hypot(
                noise.margin(),
                shared * math.expm1(sign * widths[0].margin()) + extra * math.expm1(sign * widths[1].margin()),
            )
            for sign in (-1, 1)
        )
        return after - before - below, after - before + above

    def _if_no_drift(self, rows: Mask | None) -> tuple[float, float]:
        """The interval, if the machine stayed as it was."""
        sides = (self.baseline.mean, self.candidate.mean)
        delta = level(sides[1], rows) - level(sides[0], rows)
        margin = combined(*(_within_run(profile, rows) for profile in sides)).margin(NO_DRIFT_CONFIDENCE)
        return delta - margin, delta + margin


@dataclass(frozen=True, eq=False)
class BesideSameWork(Estimator):
    """Single runs in which some time is known to be the same work, such as importing one release of torch.

    Whatever that time did was the machine. So `rest` judges the other time, and its intervals are stretched to hold
    the measured gap.
    """

    rest: Estimator

    def gap(self, rows: Mask | None = None) -> Gap:
        """See `Estimator`, as for the methods below."""
        return _holding(self.rest.gap(rows), super().gap(rows).delta)

    def total_gap(self) -> Gap:
        return _holding(self.rest.total_gap(), super().gap().delta)

    def plainly_grew(self, before: float, after: float) -> bool:
        return self.rest.plainly_grew(before, after)

    def precision(self) -> Precision:
        rest = self.rest.precision()
        share = self.rest.baseline.mean.total / self.baseline.mean.total
        return Precision(
            f"{rest.method} Unchanged imports are no evidence.", rest.detectable and rest.detectable * share
        )

    def caveats(self) -> Iterator[Notice]:
        return self.rest.caveats()


def _holding(gap: Gap, delta: float) -> Gap:
    if gap.low is None or gap.high is None:
        return Gap(delta, None, None)
    return Gap(delta, min(gap.low, delta), max(gap.high, delta))


def _and(mask: Mask, rows: Mask | None) -> Mask:
    return mask if rows is None else mask & rows


def _within_run(profile: Profile, rows: Mask | None, weight: float = 1.0) -> Spread:
    """From the spread between blocks of steps, where that of the whole step counts by `weight`."""
    whole, totals = _between_blocks(profile.blocks[0] / profile.units, profile.blocks[1]), profile.totals
    if rows is None:
        edges = totals.edge_variance if profile.unit == "run" else totals.loop_edge_variance
        edges += FIXED_DEVIATION_SECONDS**2 * (profile.unit == "run")
        return combined(Spread(weight * whole.variance, whole.freedom), Spread(edges / profile.units**2))
    samples = profile.samples
    chosen = samples[(rows & profile.own & (profile.stage == Stage.STEADY))[samples["label"]] & (samples["block"] >= 0)]
    by_block = np.bincount(chosen["block"], chosen["seconds"], profile.blocks.shape[1]) / profile.units
    seconds = level(profile, rows)
    share = seconds / (profile.total or 1)
    # A layer with a handful of samples can look steady by luck.
    sampling = profile.tick * (seconds * (1 - share) + profile.tick)
    own = _between_blocks(by_block, profile.blocks[1]).variance - (1 - weight) * whole.variance * share**2
    variance = max(sampling, own) + profile.split_error(rows) ** 2
    return Spread(variance, whole.freedom if own > 2 * sampling else math.inf)


def _between_blocks(seconds: Floats, steps: Floats) -> Spread:
    """Batch means: of the sum of these seconds, given the steps in each block."""
    parts = []
    for kind, (own, count) in enumerate(zip(seconds.reshape(-1, BLOCKS), steps.reshape(-1, BLOCKS), strict=True)):
        if (blocks := int(np.count_nonzero(count))) > 1:
            residuals = own - count * (own.sum() / count.sum())
            # Two epochs' ends that agree say little, but they are known to be the same work.
            freedom = max(blocks - 1, ENOUGH_FREEDOM) if kind else blocks - 1
            parts.append(Spread(float(residuals @ residuals) * blocks / (blocks - 1), freedom))
    return combined(*parts)
