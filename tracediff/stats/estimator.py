"""What every way of judging noise has to answer. There is one for each design of experiment."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tracediff.model.results import Gap, Precision, Verdict
from tracediff.model.run import Notice
from tracediff.profile.form import Mask, Profile
from tracediff.profile.sides import Side
from tracediff.stats.drift import Drift
from tracediff.stats.spread import Spread
from tracediff.stats.thresholds import (
    FIXED_DEVIATION_SECONDS,
    NO_DIFFERENCE_WITHIN,
    PLAIN_DRIFT_Z,
    PLAIN_Z,
    RESIDUAL_DEVIATION,
    UNEVENNESS,
    VERDICT_WITHOUT_INTERVAL,
)

_LEAST_CONTROL = 0.1
"""Of the quicker run. With less, the layers that stayed say too little of the machine."""


@dataclass(frozen=True, eq=False)
class Estimator:
    """Says how sure each difference is. This one has no spread to go by, and the others override it.

    Both sides are scaled to one unit and have the same labels, so a mask over the labels picks out the same time in
    each of their runs: a layer, a function, a phase.
    """

    baseline: Side
    candidate: Side
    drift: Drift

    def gap(self, rows: Mask | None = None) -> Gap:
        """The change in these labels, or in the total, with its 95% interval."""
        return Gap(level(self.candidate.mean, rows) - level(self.baseline.mean, rows), None, None)

    def total_gap(self) -> Gap:
        """The change in the total, as the verdict has it. A large one that layers plainly explain leaves out zero."""
        return self._total_gap

    def plainly_grew(self, before: float, after: float) -> bool:
        """Whether some time, picked from among many, grew by more than sampling and drift could explain."""
        ratio = self.drift.ratio if self.drift.measured else max(1.0, self.drift.ratio)
        margin = PLAIN_DRIFT_Z * math.sqrt(self.drift.layer_variance)
        return after > before and self._beyond(before, after, ratio, margin)

    def precision(self) -> Precision:
        """The method, and what it could have shown."""
        return Precision("One measurement a side, which allows no interval.")

    def caveats(self) -> Iterator[Notice]:
        """What a reader must know of the method."""
        yield Notice(
            "no_interval",
            "There are neither several steps nor repeats to judge noise by, so there is no interval, and the verdict "
            f"only says whether the gap reaches {VERDICT_WITHOUT_INTERVAL:.0%}. `tracediff run` settles it.",
        )

    def verdict(self) -> Verdict:
        """What the interval of the total says."""
        gap = self.total_gap()
        if gap.low is None or gap.high is None:
            less = min(self.baseline.mean.total, self.candidate.mean.total)
            if abs(gap.delta) < VERDICT_WITHOUT_INTERVAL * less or not gap.delta:
                return "no_difference"
            return "slower" if gap.delta > 0 else "faster"
        if gap.low > 0 or gap.high < 0:
            return "slower" if gap.low > 0 else "faster"
        within = max(-gap.low, gap.high) <= NO_DIFFERENCE_WITHIN * self.baseline.mean.total
        return "no_difference" if within else "undecided"

    def shows_a_gap(self) -> bool:
        """Whether the verdict is slower or faster."""
        return self.verdict() in ("slower", "faster")

    @functools.cached_property
    def _total_gap(self) -> Gap:
        gap, less = self.gap(), min(self.baseline.mean.total, self.candidate.mean.total)
        if gap.low is None or gap.high is None or not gap.low <= 0 <= gap.high:
            return gap
        if abs(gap.delta) < NO_DIFFERENCE_WITHIN * less or (least := self._explained_by_layers(gap.delta)) <= 0:
            return gap
        return dataclasses.replace(gap, low=least) if gap.delta > 0 else dataclasses.replace(gap, high=-least)

    def plain_change_in_layers(self) -> float:
        """The net change of the layers whose own change is beyond doubt."""
        return sum(gap.delta for gap in self._plain_layers.values())

    @functools.cached_property
    def _plain_layers(self) -> dict[str, Gap]:
        """Each is picked from among all, so its samples must show more than an interval that leaves out zero."""
        baseline, candidate = self.baseline.mean, self.candidate.mean
        layer_of, found = np.array([label.layer for label in candidate.labels]), {}
        for layer in sorted(baseline.layers.keys() | candidate.layers.keys()):
            gap = self.gap(rows := layer_of == layer)
            sampling = sum(side.tick * (level(side, rows) + side.tick) for side in (baseline, candidate))
            if (gap.low or 0) * (gap.high or 0) > 0 and abs(gap.delta) > PLAIN_Z * math.sqrt(sampling):
                found[layer] = gap
        return found

    def _explained_by_layers(self, delta: float) -> float:
        """The least size of a gap in which some layers grew by much beside all the others; else 0 or less.

        A machine slows every layer, so the others are the control. Time that one of them lost may only have moved.
        """
        quick, slow = (self.baseline.mean, self.candidate.mean)[:: 1 if delta > 0 else -1]
        grown = {layer: gap for layer, gap in self._plain_layers.items() if gap.delta * delta > 0}
        others = [(seconds, slow.layers.get(layer, 0)) for layer, seconds in quick.layers.items() if layer not in grown]
        if (control := sum(before for before, _ in others)) < _LEAST_CONTROL * quick.total:
            return 0.0
        after = sum(slow.layers[layer] for layer in grown)
        machine = max(1.0, (slow.total - after) / control)
        lost = sum(max(0.0, old - new / machine) for old, new in others)
        at_most = machine ** (1 + 2 * UNEVENNESS) * math.exp(2 * RESIDUAL_DEVIATION)
        if after / at_most - (quick.total - control) < NO_DIFFERENCE_WITHIN * quick.total:
            return 0.0
        # The layers' intervals have allowed for the drift that was estimated, and the control may show more.
        allowed = max(1.0, self.drift.ratio if delta > 0 else 1 / self.drift.ratio)
        least = sum(min(abs(gap.low or 0), abs(gap.high or 0)) for gap in grown.values())
        return min(least - after * max(0.0, 1 / allowed - 1 / machine) - lost, abs(delta))

    def _beyond(self, before: float, after: float, ratio: float, drift_margin: float) -> bool:
        """Whether `after`, on a machine `ratio` times as fast, is plainly more than `before`."""
        baseline, candidate, scaled = self.baseline.mean, self.candidate.mean, after / ratio
        sampling = baseline.tick * (before + baseline.tick) + candidate.tick / ratio * scaled
        return scaled - before > math.sqrt(PLAIN_Z**2 * sampling + before * scaled * drift_margin**2)


def level(profile: Profile, rows: Mask | None) -> float:
    """The seconds per unit under these labels, or under all."""
    return profile.total if rows is None else float(profile.ledger[rows].sum())


def fixed_margin(baseline: Side, candidate: Side) -> float:
    """The margin of the log ratio from a few milliseconds that every run gains or loses alike, so no repeat shows them.

    Between like runs they cancel. Between 0.1 s and 2 s they are a tenth of the ratio.
    """
    quick, slow = sorted((baseline.mean, candidate.mean), key=lambda side: side.total)
    margin = Spread(FIXED_DEVIATION_SECONDS**2).margin()
    # They leave the difference as it is, so they can bring the ratio nearer to 1 and never beyond.
    return math.log1p(margin / (quick.total * quick.units + margin) * (1 - quick.total / slow.total))
