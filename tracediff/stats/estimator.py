"""What every way of judging noise has to answer. There is one for each design of experiment."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from tracediff.model.results import Gap, Precision, Verdict
from tracediff.model.run import Notice
from tracediff.profile.form import Mask, Profile
from tracediff.profile.sides import Side
from tracediff.stats.drift import Drift
from tracediff.stats.thresholds import PLAIN_DRIFT_Z, PLAIN_Z, VERDICT_WITHOUT_INTERVAL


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
        gap = self.gap()
        if gap.low is None or gap.high is None:
            less = min(self.baseline.mean.total, self.candidate.mean.total)
            if abs(gap.delta) < VERDICT_WITHOUT_INTERVAL * less or not gap.delta:
                return "no_difference"
            return "slower" if gap.delta > 0 else "faster"
        return "slower" if gap.low > 0 else "faster" if gap.high < 0 else "no_difference"

    def _beyond(self, before: float, after: float, ratio: float, drift_margin: float) -> bool:
        """Whether `after`, on a machine `ratio` times as fast, is plainly more than `before`."""
        baseline, candidate, scaled = self.baseline.mean, self.candidate.mean, after / ratio
        sampling = baseline.tick * (before + baseline.tick) + candidate.tick / ratio * scaled
        return scaled - before > math.sqrt(PLAIN_Z**2 * sampling + before * scaled * drift_margin**2)


def level(profile: Profile, rows: Mask | None) -> float:
    """The seconds per unit under these labels, or under all."""
    return profile.total if rows is None else float(profile.ledger[rows].sum())
