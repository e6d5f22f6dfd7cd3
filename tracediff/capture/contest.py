"""Measuring one command against another, until the answer is known.

Each runs once by itself. Then pairs of them take turns, with no sampler, or else whole runs follow each other.
"""

import contextlib
import dataclasses
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tracediff.capture.interleave import DEFAULT_ROUNDS, Job, RunFailedError, Series, in_order
from tracediff.capture.turns import obstacles, pausing
from tracediff.capture.turns.files import Footprint
from tracediff.capture.turns.referee import Entry, Played, StuckError, play
from tracediff.capture.turns.survey import Survey, survey
from tracediff.engine import compare, timed
from tracediff.model.errors import TracediffError
from tracediff.model.redact import redact_text
from tracediff.model.results import Comparison, Unit
from tracediff.model.run import Notice
from tracediff.profile.form import Profile, Stage
from tracediff.profile.sides import Side, load_side, read_runs, side_of
from tracediff.profile.turns import SAMPLED_TURNS, STALLED_PER_MILLE, TIMED_TURNS

DEFAULT_BUDGET_SECONDS = 60.0
LEAST_PAIRS, _LEAST_ROUNDS = 2, 3
_SHARE_OF_GAP = 0.15
"""A large gap is known well enough when its interval reaches this share of it to either side."""
_SURE_RATIO = 1.5
"""Runs that were made one after the other and differ by less may well take the same time."""
_SAMPLES_FOR_A_GAP, _MOST_SAMPLED_PAIRS = 8, 3
"""A function that holds a gap of `g` stands out from the sampling with about this number over `g` squared samples."""
_COUNTING_SLOWDOWN = 2
"""About what counting every call does to a job in plain Python."""
_MOST_IDLE = 0.05
_OWN_CLOCKS = ("py-spy", "pyinstrument", "none")
"""With these samplers, a run in turns would give no stacks, or would count its pauses."""
_LONG_JOB = "The {} is a long job. If it has steps, `--duration 10 --end-early` measures a part and kills it there."

Surveys = dict[str, Survey]
"""What jobs did by themselves. Contests that share one run each job by itself only once."""


@dataclass(frozen=True)
class Ratio:
    """The candidate's time over the baseline's, with its 95% interval if the runs allow one."""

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
    """Once there is an interval, no pair is begun that would end later than this.

    None stands for a minute of turns, or for `DEFAULT_ROUNDS` of whole runs.
    """
    precision: float = 0.03
    """The interval is narrow enough when it reaches no further than this share of the ratio to either side."""
    enough: Callable[[Ratio], bool] | None = None
    """Another reason to stop, such as an interval that lies on one side of some mark."""
    rounds: int | None = None
    """Exactly this many pairs, whatever the above say."""
    take_turns: bool | None = None
    """None takes turns where that is safe and fair, and True wherever it is safe."""
    per: Unit | None = None
    rules: Sequence[Path] = ()
    end_early: bool = False
    """Whether a job is killed once the steps or the duration that its options ask for have been recorded."""

    @property
    def seconds(self) -> float:
        """The budget for timing. Looking for the cause may take as long again."""
        return self.budget_seconds or DEFAULT_BUDGET_SECONDS


@dataclass(frozen=True)
class Progress:
    """What is being done, and what is known so far."""

    doing: str
    ratio: Ratio | None = None
    lasting: bool = False
    """Whether it is worth a line of its own, as a new estimate or a change of method is."""


def is_narrow(value: float, low: float, high: float, precision: float) -> bool:
    """The rule for stopping. It never asks whether the interval holds 1, which would make false alarms add up."""
    return low > 0 and math.log(high / low) / 2 <= max(math.log1p(precision), _SHARE_OF_GAP * abs(math.log(value)))


@contextlib.contextmanager
def _as_our_own_error() -> Iterator[None]:
    """Whole runs cannot take over here, since a job that we have lost hold of may still be writing its files."""
    try:
        yield
    except OSError as error:
        raise TracediffError(f"The commands could not take turns ({error}). Try --no-turns.") from error


class Contest:
    """Two jobs, whose names differ, and the series that takes their captures.

    Both methods raise `RunFailedError`, which says whose run failed, and `StoppedError` if tracediff is asked to stop.
    """

    def __init__(
        self,
        baseline: Job,
        candidate: Job,
        series: Series,
        progress: Callable[[Progress], None] = lambda _: None,
        surveys: Surveys | None = None,
    ) -> None:
        self.pairs = 0
        self.stage = "while warming up"
        """Where it is, for a message that says when a run failed."""
        self._jobs = (baseline, candidate)
        self._series = series
        self._progress = progress
        self._known = {} if surveys is None else surveys
        self._surveys: dict[str, Survey] = {}
        self._plan = Plan()
        self._begun = self._in_turns = False
        self._why_not = ""
        self._played: list[list[Played]] = []
        self._sampled_pairs = 0
        self._ratio: Ratio | None = None
        self._read: dict[Path, Profile] = {}

    def measure(self, plan: Plan) -> Ratio:
        """Add pairs of runs until `plan` is met. A second call goes on from the pairs of the first."""
        self._plan = plan
        with _as_our_own_error():
            return self._measure(plan)

    def _measure(self, plan: Plan) -> Ratio:
        if not self._begun:
            self._warm_up()
        start = time.monotonic()
        while True:
            began = time.monotonic()
            if not self._in_turns:
                self._add_round()
            elif not self._add_pair():
                start = time.monotonic()
                continue
            if self.pairs == 1 and not self._in_turns and plan.rounds != 1:
                continue
            self._ratio, now = self._estimate(), time.monotonic()
            noun = "pair" if self._in_turns else "round"
            self._progress(Progress(f"After {self.pairs} {noun}{'s' * (self.pairs > 1)}", self._ratio, lasting=True))
            if self._is_known(self._ratio, seconds_after_another=2 * now - began - start):
                return self._ratio

    def explain(self) -> Comparison:
        """The whole comparison, after `measure`. This may run the jobs again, to see where their time goes."""
        if self._has_a_gap() and not any(job.options.sampler in _OWN_CLOCKS for job in self._jobs):
            start = time.monotonic()
            with _as_our_own_error():
                while self._in_turns and self._wants_stacks(time.monotonic() - start) and self._add_sampled_pair():
                    pass
            self._count_calls()
        return self.as_measured()

    def as_measured(self) -> Comparison:
        """The comparison from the runs that there are."""
        result = compare(*self._sides(), per=self._plan.per)
        if not self._why_not:
            return result
        reason = self._why_not if self._series.keep_private else redact_text(self._why_not)
        notice = Notice("whole_runs", f"The commands ran one after the other, and not in turns, since {reason}.")
        return dataclasses.replace(result, warnings=(*result.warnings, notice))

    def _warm_up(self) -> None:
        plan, self._begun = self._plan, True
        if plan.take_turns is False or not pausing.works():
            for job in self._jobs:
                self._progress(Progress(f"Warming up: {job.name}"))
                self._series.record(job, 0)
            if plan.take_turns is not False:
                self._give_up_turns("this system cannot pause a job safely, as Linux can")
            return
        for job in self._jobs:
            self._survey(job)
        if not any(obstacles.dangers(self._surveys)):
            for job in self._jobs:
                self._survey(job, again=obstacles.may_have_been_cold(self._surveys[job.name]))
        reason = next(obstacles.dangers(self._surveys), None)
        if not (reason or plan.take_turns):
            reason = next(obstacles.doubts(self._surveys), None)
        if reason:
            self._give_up_turns(reason)
            return
        self._in_turns = True
        for job in self._jobs:
            self._series.keep(job, self._surveys[job.name].runs, "stacks-0", {SAMPLED_TURNS: 1})
        for job, side in zip(self._jobs, self._sides(), strict=True):
            if side.mean.seconds_at(Stage.IDLE) > _MOST_IDLE * side.mean.working_seconds and self._in_turns:
                self._give_up_turns(f"the {job.name} waits for requests, and only its stacks tell that from work")

    def _survey(self, job: Job, again: bool = False) -> None:
        plan = self._plan
        key = repr((job.command, job.options, job.folder, plan.end_early))
        if (earlier := self._known.get(key)) is None or again:
            self._progress(Progress(f"Warming up: {job.name}"))
            self._known[key] = found = survey(job, self._series, plan.end_early)
            if earlier:
                found.was_warm = True
                found.footprint = Footprint(found.footprint.paths | earlier.footprint.paths)
            elif found.seconds > plan.seconds and not plan.end_early:
                self._progress(Progress(_LONG_JOB.format(job.name), lasting=True))
        self._surveys[job.name] = self._known[key]

    def _give_up_turns(self, reason: str) -> None:
        for job in self._jobs:
            self._series.forget(job)
        self._read.clear()
        self._in_turns, self.pairs, self._why_not, self._ratio = False, 0, reason, None
        if self._plan.take_turns:
            raise TracediffError(f"The commands cannot take turns, since {reason}. Leave out --turns.")
        self._progress(Progress(f"The commands will run one after the other, since {reason}.", lasting=True))

    def _add_round(self) -> None:
        self.stage = f"in round {self.pairs + 1}"
        for job in in_order(self._jobs, self.pairs + 1):
            self._progress(Progress(f"Round {self.pairs + 1}: {job.name}", self._ratio))
            if self._plan.end_early and self._surveys:
                runs = survey(job, self._series, end_early=True).runs
                self._series.keep(job, runs, f"{self.pairs + 1:03}", self._series.tag(self.pairs + 1))
            else:
                self._series.record(job, self.pairs + 1)
        self.pairs += 1

    def _add_pair(self) -> bool:
        """Returns False if turns had to be given up."""
        self._progress(Progress(f"Pair {self.pairs + 1}, in turns", self._ratio))
        pair = self._play(sampled=False)
        if isinstance(pair, str):
            self._give_up_turns(pair)
            return False
        self.pairs += 1
        self._played.append(pair)
        for job, played in zip(self._jobs, pair, strict=True):
            stalled = obstacles.stalled_share(self._surveys[job.name])
            counters = {TIMED_TURNS: round(played.turns), STALLED_PER_MILLE: round(1000 * stalled)}
            self._series.keep(job, played.runs, f"{self.pairs:03}", self._series.tag(self.pairs) | counters)
        return True

    def _add_sampled_pair(self) -> bool:
        """Returns False if it gave no stacks. Those of the runs that warmed up then have to do."""
        self._progress(Progress("Sampling both, in turns", self._ratio))
        pair = self._play(sampled=True)
        if isinstance(pair, str):
            return False
        self._sampled_pairs += 1
        for job, played in zip(self._jobs, pair, strict=True):
            self._series.keep(job, played.runs, f"stacks-{self._sampled_pairs}", {SAMPLED_TURNS: round(played.turns)})
            self._series.forget(job, "stacks-0")
        return True

    def _play(self, sampled: bool) -> list[Played] | str:
        """One pair in turns, or why it does not count."""
        entries = [
            Entry(job, job.options if sampled else job.options.with_clocks_alone(), self._surveys[job.name], work_ns)
            for job, work_ns in zip(self._jobs, self._expected_ns(), strict=True)
        ]
        try:
            pair = play(entries, self._series, (self.pairs + self._sampled_pairs) % 2, self._plan.end_early)
        except RunFailedError as error:
            return f"the {error.job.name} failed beside the other command ({error.reason.rstrip('.')})"
        except StuckError:
            return "one of them waited for something that the other held"
        for entry, played in zip(entries, pair, strict=True) if not (sampled or self._plan.take_turns) else ():
            if reason := next(obstacles.unfairness(entry.job.name, entry.survey, played), None):
                return reason
        return pair

    def _expected_ns(self) -> list[tuple[int, ...]]:
        """Each job's work, before its loop and since."""
        if self._played:
            return [
                tuple(round(statistics.mean(pair[side].work_ns[stage] for pair in self._played)) for stage in (0, 1))
                for side in (0, 1)
            ]
        first, second = (self._surveys[job.name].work_ns for job in self._jobs)
        shared = [max(both) < _SURE_RATIO * min(both) for both in zip(first, second, strict=True)]
        return [first, tuple(one if same else other for one, other, same in zip(first, second, shared, strict=True))]

    def _is_known(self, ratio: Ratio, seconds_after_another: float) -> bool:
        plan = self._plan
        if plan.rounds:
            return self.pairs >= plan.rounds
        if plan.enough and ratio.low is not None and plan.enough(ratio):
            return True
        if self.pairs < (LEAST_PAIRS if self._in_turns else _LEAST_ROUNDS):
            return False
        if ratio.low is None or ratio.high is None:
            return True
        if not self._in_turns and plan.budget_seconds is None:
            return self.pairs >= DEFAULT_ROUNDS
        narrow = is_narrow(ratio.value, ratio.low, ratio.high, plan.precision)
        return narrow or seconds_after_another > plan.seconds

    def _has_a_gap(self) -> bool:
        """Whether there is something to explain, or may well be."""
        if (ratio := self._ratio) is None:
            return False
        shown = not (ratio.low or 0) <= 1 <= (ratio.high or math.inf)
        return shown or abs(math.log(ratio.value)) >= self._plan.precision

    def _wants_stacks(self, spent_seconds: float) -> bool:
        """Whether the samples so far are too few to divide the gap, or too much at the machine's mercy."""
        if not (pairs := self._sampled_pairs) or self._ratio is None:
            return True
        if pairs >= _MOST_SAMPLED_PAIRS or spent_seconds * (pairs + 1) / pairs > self._plan.seconds:
            return False
        samples = min(max(side.mean.pooled.steady_ticks, side.mean.pooled.working_ticks) for side in self._sides())
        return samples * math.log(self._ratio.value) ** 2 < _SAMPLES_FOR_A_GAP

    def _count_calls(self) -> None:
        """Jobs with no steps have no operator window to count calls in. Each runs once more, if that is quick."""
        sides = [side.mean for side in self._sides()]
        seconds = _COUNTING_SLOWDOWN * sum(side.totals.wall_seconds for side in sides)
        if any(side.totals.steps or not job.options.operators for side, job in zip(sides, self._jobs, strict=True)):
            return
        for job in self._jobs if seconds < self._plan.seconds else ():
            self._progress(Progress(f"Counting calls: {job.name}", self._ratio))
            counting = dataclasses.replace(job, options=job.options._replace(operators=False, count_calls=True))
            try:
                calls = self._series.run(counting)[0].calls
            except RunFailedError:
                return
            # The last in order of name is one that has stacks.
            path = max((self._series.folder / job.name).glob("*.json"))
            first, *others = read_runs(path, self._series.keep_private)
            self._series.keep(job, (dataclasses.replace(first, calls=calls), *others), path.stem, {})
            del self._read[path]

    def _sides(self) -> list[Side]:
        """As `load_side` would give them. Each capture is read only once."""
        series, sides = self._series, []
        for job in self._jobs:
            folder = series.folder / job.name
            paths = sorted(folder.glob("*.json"))
            for path in set(paths) - self._read.keys():
                self._read[path] = load_side(path, rules=self._plan.rules, keep_private=series.keep_private).mean
            name = str(folder) if series.keep_private else redact_text(str(folder))
            sides.append(side_of(name, [self._read[path] for path in paths]))
        return sides

    def _estimate(self) -> Ratio:
        baseline, candidate = self._sides()
        unit, before, gap = timed(baseline, candidate, per=self._plan.per)
        low, high = (None if bound is None else 1 + bound / before for bound in (gap.low, gap.high))
        return Ratio(1 + gap.delta / before, low, high, self.pairs, before, before + gap.delta, unit)
