"""Measuring one command against another, until the answer is known."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tracediff.capture.interleave import Job, Series, turns
from tracediff.engine import compare
from tracediff.model.results import Comparison, Unit
from tracediff.profile.sides import load_side

_LEAST_PAIRS = 3


@dataclass(frozen=True)
class Ratio:
    """The candidate's time over the baseline's, with its 95% interval. One pair of runs gives none."""

    value: float
    low: float | None
    high: float | None
    pairs: int
    baseline_seconds: float
    candidate_seconds: float
    unit: Unit
    """What those seconds are per."""


@dataclass(frozen=True)
class Plan:
    """When to stop, and what is compared."""

    budget_seconds: float | None = None
    """Once there is an interval, no pair is begun that would end later than this. None suits it to the job."""
    precision: float = 0.03
    """The interval is narrow enough when it reaches no further than this share of the ratio to either side."""
    enough: Callable[[Ratio], bool] | None = None
    """Another reason to stop, such as an interval that lies on one side of some mark."""
    rounds: int | None = None
    """Exactly this many pairs, whatever the above say."""
    take_turns: bool | None = None
    """None takes turns where that is safe and fair."""
    per: Unit | None = None
    rules: Sequence[Path] = ()


@dataclass(frozen=True)
class Progress:
    """What is being done, and what is known so far."""

    doing: str
    ratio: Ratio | None = None
    lasting: bool = False
    """Whether it is worth a line of its own, as a new estimate or a change of method is."""


class Contest:
    """Two jobs, whose names differ, and the series that takes their captures.

    Both methods raise `RunFailedError`, which says whose run failed, and `StoppedError` if tracediff is asked to stop.
    """

    def __init__(
        self, baseline: Job, candidate: Job, series: Series, progress: Callable[[Progress], None] = lambda _: None
    ) -> None:
        self._jobs = (baseline, candidate)
        self._series = series
        self._progress = progress
        self._plan = Plan()
        self._pairs = 0
        self._result: Comparison | None = None

    def measure(self, plan: Plan) -> Ratio:
        """Add pairs of runs until `plan` is met. A second call goes on from the pairs of the first."""
        self._plan, start = plan, time.monotonic()
        for job in () if self._pairs else self._jobs:
            self._progress(Progress(f"Warming up: {job.name}"))
            self._series.record(job, 0)
        while True:
            began = time.monotonic()
            self._pairs += 1
            for _, job in list(turns(self._jobs, self._pairs))[-2:]:
                self._progress(Progress(f"Round {self._pairs}: {job.name}"))
                self._series.record(job, self._pairs)
            self._result = None
            if self._pairs < (plan.rounds or _LEAST_PAIRS):
                continue
            ratio, now = self._ratio(), time.monotonic()
            self._progress(Progress(f"After {self._pairs} rounds", ratio, lasting=True))
            budget = plan.budget_seconds or 6 * (now - began)
            if plan.rounds or ratio.high is None or 2 * now - began - start > budget:
                return ratio
            if ratio.high <= ratio.value * (1 + plan.precision) or (plan.enough and plan.enough(ratio)):
                return ratio

    def explain(self) -> Comparison:
        """The whole comparison, after `measure`. This may run the jobs again, to see where their time goes."""
        if self._result is None:
            series, plan = self._series, self._plan
            before, after = (
                load_side(series.folder / job.name, rules=plan.rules, keep_private=series.keep_private)
                for job in self._jobs
            )
            self._result = compare(before, after, per=plan.per)
        return self._result

    def _ratio(self) -> Ratio:
        result = self.explain()
        before, after = result.baseline.seconds_per_unit, result.candidate.seconds_per_unit
        low, high = (None if bound is None else 1 + bound / before for bound in (result.gap.low, result.gap.high))
        return Ratio(after / before, low, high, self._pairs, before, after, result.unit)
