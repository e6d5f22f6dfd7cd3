"""Several runs a side: the spread between whole runs. The steps of one process share its luck."""

import functools
import math
from collections.abc import Iterator

from tracediff.model.results import Gap, Precision
from tracediff.model.run import Notice
from tracediff.profile.facts import counters
from tracediff.profile.form import Mask, Profile
from tracediff.profile.sides import Side
from tracediff.stats import spread
from tracediff.stats.estimator import Estimator, fixed_margin, level
from tracediff.stats.spread import Spread
from tracediff.stats.thresholds import PICKED_CONFIDENCE, POWER


def are_repeated(baseline: Side, candidate: Side) -> bool:
    """Whether whole runs can be compared with each other. Copies of one file are no repeats."""
    sides = (baseline.repeats, candidate.repeats)
    return min(map(len, sides)) > 1 and any(len({run.total for run in runs}) > 1 for runs in sides)


def are_paired(baseline: Side, candidate: Side) -> bool:
    """Whether each run has a partner from the same round."""
    before, after = (sorted(map(_round, side.repeats)) for side in (baseline, candidate))
    return before == after and all(before) and len(set(before)) == len(before)


def in_rounds(side: Side) -> list[Profile]:
    """The repeats, in the order of their rounds."""
    return sorted(side.repeats, key=_round)


class IndependentRuns(Estimator):
    """Repeats that were not recorded in turns."""

    paired = False

    def gap(self, rows: Mask | None = None) -> Gap:
        """See `Estimator`, as for the methods below."""
        baseline, candidate = self.baseline.mean, self.candidate.mean
        before, after = level(baseline, rows), level(candidate, rows)
        delta = after - before
        if rows is None:
            factor = math.exp(math.hypot(self._between_totals.margin(), fixed_margin(self.baseline, self.candidate)))
            return Gap(delta, min(delta, after / factor - before), max(delta, after * factor - before))
        own = spread.of_difference(*self._levels(rows), self.paired, baseline.tick * before + candidate.tick * after)
        # Runs that each happened to get the same few samples show no spread.
        margin = Spread(max(own.variance, baseline.tick**2 + candidate.tick**2), own.freedom).margin()
        return Gap(delta, delta - margin, delta + margin)

    def plainly_grew(self, before: float, after: float) -> bool:
        # Repeats measure the drift, so with them even the control itself can be shown to have grown.
        margin = (
            self._between_totals.margin(PICKED_CONFIDENCE) if self.drift.measured else self._between_totals.margin()
        )
        return self._beyond(before, after, 1.0, margin) or (self.drift.measured and super().plainly_grew(before, after))

    def precision(self) -> Precision:
        totals, rounds = self._between_totals, min(len(self.baseline.repeats), len(self.candidate.repeats))
        needed = None
        if not self.shows_a_gap():
            needed = spread.rounds_to_show(
                math.log(self.candidate.mean.total / self.baseline.mean.total), totals, rounds
            )
        detectable = math.expm1(totals.margin() + totals.margin(2 * POWER - 1))
        return Precision(self._method(), detectable, needed and needed - rounds)

    def caveats(self) -> Iterator[Notice]:
        if not self.paired:
            yield Notice(
                "not_interleaved",
                "These repeats are not whole rounds of one `tracediff run`. If one side was recorded after the other, "
                "a change in the machine between them counts as part of the gap.",
            )

    def _method(self) -> str:
        counts = f"{len(self.baseline.repeats)} and {len(self.candidate.repeats)}"
        return f"Spread between whole runs ({counts}), taken to be independent."

    @functools.cached_property
    def _between_totals(self) -> Spread:
        return spread.of_log_ratio(*self._levels(None), self.paired)

    def _levels(self, rows: Mask | None) -> tuple[list[float], list[float]]:
        before, after = ([level(run, rows) for run in in_rounds(side)] for side in (self.baseline, self.candidate))
        return before, after


class PairedRounds(IndependentRuns):
    """Repeats in rounds. The runs of a round share the machine's state, which cancels between them."""

    paired = True

    def _method(self) -> str:
        return f"Spread between whole runs, paired within {len(self.baseline.repeats)} interleaved rounds."


def _round(profile: Profile) -> int:
    return counters(profile.run).round
