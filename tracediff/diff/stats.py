"""95% intervals for the gap and for each layer. docs/statistics.md gives the reasoning."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from tracediff.diff.drift import PRIOR_DEVIATION, Drift
from tracediff.diff.ledger import Ledger
from tracediff.model.results import Gap, Precision, Verdict

ROUND_COUNTER = "round"
"""In the counters of runs that were interleaved. Runs of one round hold the same value."""
_VERDICT_WITHOUT_INTERVAL = 0.05
_PLAIN_Z = 3.0
"""Findings are picked from many functions, so they need more than the 1.96 of a single test."""
_POWER_Z = 0.84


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

    @property
    def repeated(self) -> bool:
        """Whether whole runs can be compared with each other."""
        return min(len(self.baseline.runs), len(self.candidate.runs)) > 1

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
        if self.repeated:
            margin = _margin(self._between_runs(layer))
            return Gap(delta, delta - margin, delta + margin)
        # Whether the control's change was the machine or the program is not known, so the interval spans both.
        corrected = self._corrected(before, after)
        parts = [self._within_run(ledger, layer) for ledger in (self.baseline.mean, self.candidate.mean)]
        margin = _margin(
            [*parts, (before * after * self.drift.variance + (delta * PRIOR_DEVIATION) ** 2 / 4, math.inf)]
        )
        return Gap(delta, min(delta, corrected) - margin, max(delta, corrected) + margin)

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
        drift_variance = self.drift.variance
        if self.repeated and not self.drift.measured:
            drift_variance = sum(
                float(np.var([run.total for run in side.runs], ddof=1)) / len(side.runs) / (side.mean.total or 1) ** 2
                for side in (self.baseline, self.candidate)
            )
        sampling = baseline.tick * (before + baseline.tick) + candidate.tick * after
        # A finding names a cause, so the drift test need not be as strict as that for the luck of sampling.
        needed = math.sqrt(_PLAIN_Z**2 * sampling + 2.2**2 * before * after * drift_variance)
        return min(after - before, self._corrected(before, after)) > needed

    def precision(self) -> Precision:
        """The method, and what it could have shown."""
        if not self.can_estimate:
            return Precision("One measurement a side, which allows no interval.")
        gap, base = self.gap(), self.baseline.mean.total
        margin = max(gap.delta - (gap.low or 0), (gap.high or 0) - gap.delta)
        detectable = margin * (1 + _POWER_Z / 1.96) / base if base else None
        if not self.repeated:
            drift = "measured on identical work" if self.drift.measured else "assumed, for lack of identical work"
            return Precision(f"One run a side: spread between blocks of steps, plus machine drift {drift}.", detectable)
        rounds = min(len(self.baseline.runs), len(self.candidate.runs))
        more = None
        if self.verdict() == "no_difference" and gap.delta:
            spread = sum(variance for variance, _ in self._between_runs(None)) * rounds
            more = max(1, math.ceil(spread * ((1.96 + _POWER_Z) / gap.delta) ** 2) + 1 - rounds)
        counts = f"{len(self.baseline.runs)} and {len(self.candidate.runs)}"
        return Precision(f"Spread between whole runs ({counts}), by Welch's t.", detectable, more)

    def _corrected(self, before: float, after: float) -> float:
        """The change, had the machine been at one speed midway between the two."""
        root = math.sqrt(self.drift.ratio)
        return after / root - before * root

    def _between_runs(self, layer: str | None) -> list[tuple[float, float]]:
        parts = []
        for side in (self.baseline, self.candidate):
            variance = float(np.var([_level(run, layer) for run in side.runs], ddof=1)) / len(side.runs)
            parts.append((max(variance, side.mean.tick**2 if layer else 0.0), len(side.runs) - 1.0))
        return parts

    def _within_run(self, ledger: Ledger, layer: str | None) -> tuple[float, float]:
        freedom = ledger.profile.totals.freedom
        if layer is None:
            return ledger.total_variance, freedom
        # A layer with a handful of samples can look steady by luck.
        level = _level(ledger, layer)
        sampling = ledger.tick * (level * (1 - level / (ledger.total or 1)) + ledger.tick)
        return max(ledger.variance.get(layer, 0.0), sampling), freedom


def _level(ledger: Ledger, layer: str | None) -> float:
    return ledger.total if layer is None else ledger.layers.get(layer, 0.0)


def _margin(parts: Sequence[tuple[float, float]]) -> float:
    """Half the interval for a sum of independent parts, each a variance with its degrees of freedom."""
    variance = sum(part for part, _ in parts)
    if not variance:
        return 0.0
    inverse_freedom = sum((part / variance) ** 2 / freedom for part, freedom in parts)
    return float(stdtrit(1 / max(inverse_freedom, 1e-6), 0.975)) * math.sqrt(variance)
