"""Measuring one command against another, until the answer is known.

Each first runs by itself in a private view. Then pairs of them take turns, or else whole runs follow each other, always
with no sampler. Last, each may run once on the real files. Where views cannot be had, every run is on the real files.
"""

import dataclasses
import math
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tracediff.capture import pyspy
from tracediff.capture.effort import ALONE, FOR_REAL, IN_TURNS, effort_of, shortfall
from tracediff.capture.interleave import Job, RunFailedError, Series, in_order
from tracediff.capture.plan import DEFAULT_BUDGET_SECONDS, DEFAULT_ROUNDS, Plan, Progress, Ratio, is_narrow
from tracediff.capture.runner import Runner
from tracediff.capture.solo import LeftTheViewError, NotRepeatableError, Solo, Surveys
from tracediff.capture.turns import obstacles, processes
from tracediff.capture.turns.referee import Entry, Played, StuckError, play
from tracediff.capture.turns.survey import Survey
from tracediff.capture.views import view
from tracediff.engine import compare, timed
from tracediff.explain.native import may_be_native
from tracediff.model.errors import TracediffError
from tracediff.model.redact import redact_text
from tracediff.model.results import Comparison
from tracediff.model.run import SET_DURATION, Notice, Run
from tracediff.profile.form import Profile, Stage
from tracediff.profile.native import with_native_aside
from tracediff.profile.sides import Side, load_side, read_runs, side_of
from tracediff.profile.turns import SAMPLED_TURNS, STALLED_PER_MILLE, TIMED_TURNS

LEAST_PAIRS, _LEAST_ROUNDS = 2, 3
_SURE_RATIO = 1.5
"""Runs that were made one after the other and differ by less may well take the same time."""
_SAMPLES_FOR_A_GAP, _MOST_SAMPLED_PAIRS = 8, 4
"""A function that holds a gap of `g` stands out from the sampling with about this number over `g` squared samples."""
_LEAST_SAMPLES = 200
"""Of the slower side, however large the gap: they have to tell its functions apart."""
_COUNTING_SLOWDOWN = 2
"""About what counting every call does to a job in plain Python."""
_NATIVE_SLOWDOWN, _NATIVE_SECONDS = 3, 5
"""About what py-spy's unwinding does to a job, and how much of a loop it samples."""
_MOST_IDLE = 0.05
_OWN_CLOCKS = ("py-spy", "pyinstrument", "none")
"""With these samplers, a run in turns would give no stacks, or would count its pauses."""
_LONG_JOB = "The {} is a long job. If it has steps, `--duration 10 --end-early` measures a part and kills it there."


class Contest:
    """Two jobs, whose names differ, and the series that takes their captures.

    Its methods raise `RunFailedError`, which says whose run failed, and `StoppedError` if tracediff is asked to stop.
    """

    def __init__(
        self,
        baseline: Job,
        candidate: Job,
        series: Series,
        runner: Runner,
        progress: Callable[[Progress], None] = lambda _: None,
        surveys: Surveys | None = None,
    ) -> None:
        self.pairs = 0
        self.stage = "while warming up"
        """Where it is, for a message that says when a run failed."""
        self.why_no_views: str | None = None
        """Once it has begun, why its runs are on the real files, if they are."""
        self.jobs = (baseline, candidate)
        self._series, self._runner, self.progress = series, runner, progress
        self._known = {} if surveys is None else surveys
        self._solos: list[Solo] = []
        self.plan = Plan()
        self._in_turns = self._timed_with_stacks = False
        self._notices: dict[str, str] = {}
        self._played: list[list[Played]] = []
        self._sampled_pairs = 0
        self._ratio: Ratio | None = None
        self._read: dict[Path, Profile] = {}

    @property
    def surveys(self) -> list[Survey]:
        """Once it has begun, each job's run by itself."""
        return [solo.survey for solo in self._solos]

    @property
    def files(self) -> list[dict[str, Path]]:
        """Once it has been measured, where the files are that each job imports."""
        return [self._series.files.get(job.name, {}) for job in self.jobs]

    def against_candidate(self, job: Job, series: Series, progress: Callable[[Progress], None]) -> "Contest":
        """A contest in which `job` is the baseline. The candidate need not run by itself again."""
        return Contest(job, self.jobs[1], series, self._runner, progress, self._known)

    def begin(self, plan: Plan) -> None:
        """Run each job by itself, unless that was done."""
        self.plan = plan
        if not self._solos:
            self._begin()

    def measure(self, plan: Plan) -> Ratio:
        """Add pairs of runs until `plan` is met. A second call goes on from the pairs of the first."""
        self.begin(plan)
        start = time.monotonic()
        while True:
            began, most = time.monotonic(), plan.seconds - (time.monotonic() - start)
            self._say(f"Pair {self.pairs + 1}, in turns" if self._in_turns else "", most_seconds=most)
            if not (self._add_pair() if self._in_turns else self._add_round()):
                start = time.monotonic()
                continue
            if self.pairs == 1 and not self._in_turns and plan.rounds != 1:
                continue
            self._ratio, now = self._estimate(), time.monotonic()
            noun = "pair" if self._in_turns else "round"
            self.progress(Progress(f"After {self.pairs} {noun}{'s' * (self.pairs > 1)}", self._ratio, lasting=True))
            if self._is_known(self._ratio, seconds_after_another=2 * now - began - start):
                return self._ratio

    def explain(self) -> Comparison:
        """The whole comparison, after `measure`. This may run the jobs again, to see where their time goes."""
        if self._has_a_gap() and not any(job.options.sampler in _OWN_CLOCKS for job in self.jobs):
            start = time.monotonic()
            while not self._timed_with_stacks and self._wants_stacks(time.monotonic() - start) and self._add_stacks():
                pass
            self._count_calls()
            if not (may_be_native(result := self.as_measured()) and self._sample_native_code()):
                return self.with_notices(result)
        return self.as_measured()

    def as_measured(self) -> Comparison:
        """The comparison from the runs that there are."""
        return self.with_notices(compare(*self._sides(), per=self.plan.per))

    def with_notices(self, result: Comparison) -> Comparison:
        """`result`, with what a reader must know of how the commands were run."""
        clean = str if self._series.keep_private else redact_text
        others = [notice for notice in result.warnings if notice.id not in self._notices]
        return dataclasses.replace(
            result, warnings=(*others, *(Notice(key, clean(text)) for key, text in self._notices.items()))
        )

    def run_for_real(self) -> bool:
        """Run each command once on the real files, so that its outputs are there, if no run has been yet.

        Returns False if the views turn out to have spared a job some of its time. `measure` then starts again without.
        """
        if self.why_no_views or self.plan.end_early:
            return True
        self.stage = "in its last run, the one on the real files"
        real = [
            solo.run(solo.job.options._replace(operators=False), "Once on the real files", in_view=False)
            for solo in self._solos
        ]
        for solo, run in zip(self._solos, real, strict=True):
            if how := solo.spared_in_views(run) or obstacles.extra_waiting(solo.survey, run):
                self._leave_views(f"in a private view the {solo.job.name} {how} on the real files")
                for again, first in zip(self._solos, real, strict=True):
                    again.known[:] = [first]
                self._get_to_know()
                return False
            if all(skipped := [shortfall(viewed.effort, run.effort, FOR_REAL) for viewed in solo.known]):
                self._notices["real_run_differs"] = (
                    f"On the real files, the {solo.job.name} {skipped[0]} in its timed runs. It may have used what "
                    "the other command had written. Every timed run began from the files as they were before."
                )
        return True

    def _begin(self) -> None:
        self._solos = [self._solo(job, in_view=True) for job in self.jobs]
        if self.plan.views is False:
            self._leave_views("they run on the real files", expected=True)
        elif reason := view.why_unavailable() or (None if processes.can_be_watched() else "this system hides /proc"):
            self._leave_views(reason)
        try:
            self._get_to_know()
        except RunFailedError as error:
            if self.why_no_views or self.plan.views:
                raise
            failed = f"the {error.job.name} failed in a private view of the files ({error.reason.rstrip('.')})"
            self._leave_views(error.clause if isinstance(error, LeftTheViewError) else failed)
            self._get_to_know()

    def _solo(self, job: Job, in_view: bool) -> Solo:
        key = repr((job.command, job.options, job.folder, self.plan.end_early, in_view))
        known = self._known.setdefault(key, [])
        return Solo(job, self._series, self._runner, in_view, self.plan.end_early, self._say, known)

    def _leave_views(self, reason: str, expected: bool = False) -> None:
        if self.plan.views:
            raise TracediffError(f"The commands cannot run in private views, since {reason}.")
        self.why_no_views = reason
        self._solos = [self._solo(job, in_view=False) for job in self.jobs]
        self._give_up_turns(reason, "on the real files, " * (not expected), expected)

    def _get_to_know(self) -> None:
        plan = self.plan
        for solo in self._solos:
            is_new = not solo.known
            solo.get_to_know()
            if is_new and solo.survey.seconds > plan.seconds and not plan.end_early:
                self.progress(Progress(_LONG_JOB.format(solo.job.name), lasting=True))
        for solo in self._solos if self.why_no_views else ():
            solo.check_that_it_repeats(self.why_no_views or "")
        self._start_afresh()
        surveys = {solo.job.name: solo.survey for solo in self._solos}
        reason = self._why_stacks_are_needed()
        self._timed_with_stacks = bool(reason)
        self._in_turns = not self.why_no_views and plan.take_turns is not False
        reason = reason or next(obstacles.dangers(surveys), None)
        if not (reason or plan.take_turns):
            reason = next(obstacles.doubts(surveys), None)
        if self._timed_with_stacks:
            self._start_afresh()
        if reason and self._in_turns:
            self._give_up_turns(reason)

    def _why_stacks_are_needed(self) -> str | None:
        """Why the clocks alone cannot time a job, if they cannot."""
        for solo, side in zip(self._solos, self._sides(), strict=True):
            if side.mean.seconds_at(Stage.IDLE) > _MOST_IDLE * side.mean.working_seconds:
                return f"the {solo.job.name} waits for requests, and only its stacks tell that from work"
            if any(notice.id == SET_DURATION for notice in side.mean.run.notices):
                return f"the {solo.job.name} has no steps and is recorded for a set time"
        return None

    def _start_afresh(self) -> None:
        """Drop the timed runs. The stacks of the runs by themselves stand until there are better."""
        self.pairs, self._sampled_pairs, self._ratio, self._played = 0, 0, None, []
        self._read.clear()
        for solo in self._solos:
            self._series.forget(solo.job)
            if solo.known and not self._timed_with_stacks:
                self._series.keep(solo.job, solo.survey.runs, "stacks-0", {SAMPLED_TURNS: 1})

    def _give_up_turns(self, reason: str, where: str = "", expected: bool = False) -> None:
        self._in_turns = False
        self._start_afresh()
        if self.plan.take_turns:
            raise TracediffError(f"The commands cannot take turns, since {reason}. Leave out --turns.")
        if self.plan.take_turns is None:
            self._notices["whole_runs"] = f"The commands ran one after the other, and not in turns, since {reason}."
        if not expected:
            self.progress(Progress(f"The commands will run {where}one after the other, since {reason}.", lasting=True))

    def _add_round(self) -> bool:
        self.stage = f"in round {self.pairs + 1}"
        for solo in in_order(self._solos, self.pairs + 1):
            job, counters = solo.job, self._series.tag(self.pairs + 1)
            options = job.options if self._timed_with_stacks else job.options.with_clocks_alone()
            for last_try in (False, True):
                run = solo.run(options, f"Round {self.pairs + 1}")
                if not (how := solo.objection_to(run.effort, ALONE)):
                    break
                if last_try:
                    raise NotRepeatableError(job, how, self.why_no_views)
            counters |= {} if self._timed_with_stacks else {TIMED_TURNS: 0}
            self._series.keep(job, run.runs, f"{self.pairs + 1:03}", counters)
        self.pairs += 1
        return True

    def _add_pair(self) -> bool:
        """Returns False if turns had to be given up. One odd pair is put down to the machine."""
        pair = self._play(sampled=False)
        if isinstance(pair, str) and isinstance(pair := self._play(sampled=False), str):
            self._give_up_turns(pair)
            return False
        self.pairs += 1
        self._played.append(pair)
        for solo, played in zip(self._solos, pair, strict=True):
            stalled = obstacles.stalled_share(solo.survey)
            counters = {TIMED_TURNS: round(played.turns), STALLED_PER_MILLE: round(1000 * stalled)}
            self._series.keep(solo.job, played.runs, f"{self.pairs:03}", self._series.tag(self.pairs) | counters)
        return True

    def _add_stacks(self) -> bool:
        """Sample one more run of each. Returns False if that gave no stacks."""
        name = f"stacks-{self._sampled_pairs + 1}"
        if self._in_turns:
            self._say("Sampling both, in turns")
            if isinstance(pair := self._play(sampled=True), str):
                return False
            for job, played in zip(self.jobs, pair, strict=True):
                self._series.keep(job, played.runs, name, {SAMPLED_TURNS: round(played.turns)})
                self._series.forget(job, "stacks-0")
        else:
            for solo in self._solos:
                run = solo.run(solo.job.options, "Sampling")
                if solo.objection_to(run.effort, ALONE):
                    return False
                self._series.keep(solo.job, run.runs, name, {SAMPLED_TURNS: 1})
        self._sampled_pairs += 1
        return True

    def _play(self, sampled: bool) -> list[Played] | str:
        """One pair in turns, or why it does not count. A pair that is thrown away has left nothing behind."""
        entries = [
            Entry(solo.job, solo.job.options if sampled else solo.job.options.with_clocks_alone(), solo.survey, work_ns)
            for solo, work_ns in zip(self._solos, self._expected_ns(), strict=True)
        ]
        first = (self.pairs + self._sampled_pairs) % 2
        try:
            pair = play(entries, self._series, self._runner, first, self.plan.end_early)
        except RunFailedError as error:
            return f"the {error.job.name} failed when it was paused now and then ({error.reason.rstrip('.')})"
        except view.ViewError as error:
            return f"one of them acts otherwise when it is paused now and then: {error}"
        except StuckError:
            return "they took far longer in turns than by themselves"
        finally:
            self._series.tidy(self.jobs)
        for solo, played in zip(self._solos, pair, strict=True):
            busy_seconds = played.cpu_seconds + min(played.waiting_ns, solo.survey.sleeping_ns) / 1e9
            how = solo.objection_to(effort_of(played.runs, busy_seconds), ALONE if self.plan.take_turns else IN_TURNS)
            if how:
                return f"the {solo.job.name} does other work in turns, and may go by the clock: {how}"
            unfair = next(obstacles.unfairness(solo.job.name, solo.survey, played), None)
            if unfair and not (sampled or self.plan.take_turns):
                return unfair
        return pair

    def _expected_ns(self) -> list[tuple[int, ...]]:
        """Each job's time, divided as `LiveJob.work_ns` is."""
        if self._played:
            return [
                tuple(round(statistics.mean(part)) for part in zip(*(played.work_ns for played in side), strict=True))
                for side in zip(*self._played, strict=True)
            ]
        first, second = (solo.survey.unhindered_ns for solo in self._solos)
        shared = [max(both) < _SURE_RATIO * min(both) for both in zip(first, second, strict=True)]
        return [first, tuple(one if same else other for one, other, same in zip(first, second, shared, strict=True))]

    def _is_known(self, ratio: Ratio, seconds_after_another: float) -> bool:
        plan = self.plan
        if plan.rounds:
            return self.pairs >= plan.rounds
        if plan.enough and ratio.low is not None and plan.enough(ratio):
            return True
        if self.pairs < self._least_pairs():
            return False
        if ratio.low is None or ratio.high is None or is_narrow(ratio.value, ratio.low, ratio.high, plan.precision):
            return True
        if not self._in_turns and plan.budget_seconds is None:
            return self.pairs >= DEFAULT_ROUNDS
        return seconds_after_another > plan.seconds

    def _least_pairs(self) -> int:
        """One pair is enough for a large gap, since the runs by themselves have shown it too."""
        return self.plan.rounds or ((1 if self._is_plain() else LEAST_PAIRS) if self._in_turns else _LEAST_ROUNDS)

    def _is_plain(self) -> bool:
        before, after = (max(1e-9, solo.survey.effort.seconds) for solo in self._solos)
        ratios = after / before, self._ratio.value if self._ratio else after / before
        return min(ratios) > _SURE_RATIO or max(ratios) < 1 / _SURE_RATIO

    def _say(self, doing: str, most_seconds: float = 0.0) -> None:
        """Show what is being done. What is left is known once each job has run."""
        left = None
        if all(solo.known for solo in self._solos):
            pair_seconds = sum(solo.survey.seconds for solo in self._solos)
            least = max(1, self._least_pairs() - self.pairs) * pair_seconds
            left = least, max(least, most_seconds)
        if doing:
            self.progress(Progress(doing, self._ratio, seconds_left=left))

    def _has_a_gap(self) -> bool:
        """Whether there is something to explain, or may well be."""
        if (ratio := self._ratio) is None:
            return False
        shown = not (ratio.low or 0) <= 1 <= (ratio.high or math.inf)
        return shown or abs(math.log(ratio.value)) >= self.plan.precision

    def _wants_stacks(self, spent_seconds: float) -> bool:
        """Whether the samples so far are too few to divide the gap, or too much at the machine's mercy."""
        pairs = self._sampled_pairs
        if self._ratio is None or not (pairs or self._is_plain()):
            return True
        if pairs and (pairs >= _MOST_SAMPLED_PAIRS or spent_seconds * (pairs + 1) / pairs > self.plan.seconds):
            return False
        samples = [max(side.mean.pooled.steady_ticks, side.mean.pooled.working_ticks) for side in self._sides()]
        return max(samples) < _LEAST_SAMPLES or min(samples) * math.log(self._ratio.value) ** 2 < _SAMPLES_FOR_A_GAP

    def _count_calls(self) -> None:
        """The operator window counts calls only in steps. For a gap elsewhere, each job runs once more, if short."""
        if not (self._ratio and self._ratio.unit == "run" and all(job.options.operators for job in self.jobs)):
            return
        for solo in self._solos if self._has_time_for(_COUNTING_SLOWDOWN) else ():
            if not (run := self._further_run(solo, "Counting calls", count_calls=True)):
                return
            self._add_to_capture(solo, calls=run.calls)

    def _sample_native_code(self) -> bool:
        """Each job runs once more under py-spy, which pauses it to unwind. Returns whether that gave native stacks."""
        if not all(job.options.operators for job in self.jobs):
            return False
        # In a view nothing is lost by ending a job early, and a few seconds of its steps are enough.
        partly = bool(self._ratio and self._ratio.unit != "run" and not self.why_no_views)
        obstacle = pyspy.why_no_native_frames()
        if not (obstacle or partly or self._has_time_for(_NATIVE_SLOWDOWN)):
            obstacle = f"the jobs are long. A `--budget` of {_NATIVE_SLOWDOWN} times their length allows it"
        for solo in () if obstacle else self._solos:
            options = solo.job.options
            changes: dict[str, Any] = {
                "sampler": "py-spy",
                "native_sampler": pyspy.native_command(solo.survey.working_ns),
            }
            if partly:  # From the second step on, which spares py-spy the imports.
                changes |= {"first_step": options.first_step or 1, "duration_seconds": _NATIVE_SECONDS}
            ending = dataclasses.replace(solo, end_early=solo.end_early or partly)
            run = self._further_run(ending, "Sampling native code", **changes)
            if not (native := run and with_native_aside(run).native):
                obstacle = pyspy.why_it_failed(run)
                break
            self._add_to_capture(solo, native=native)
        if obstacle:
            self._notices["no_native_frames"] = f"The cause may lie in native code, which was not sampled: {obstacle}."
        return not obstacle

    def _has_time_for(self, slowdown: float) -> bool:
        longest = max(solo.survey.seconds for solo in self._solos)
        return slowdown * longest <= max(self.plan.seconds, DEFAULT_BUDGET_SECONDS)

    def _further_run(self, solo: Solo, doing: str, **changes: Any) -> Run | None:
        """A run whose times mean nothing. None if it failed."""
        try:
            return solo.run(solo.job.options._replace(operators=False, **changes), doing).runs[0]
        except RunFailedError:
            self._series.tidy(self.jobs)
            return None

    def _add_to_capture(self, solo: Solo, **fields: Any) -> None:
        # The last in order of name is one that has stacks.
        path = max((self._series.folder / solo.job.name).glob("*.json"))
        first, *others = read_runs(path, self._series.keep_private)
        self._series.keep(solo.job, (dataclasses.replace(first, **fields), *others), path.stem, {})
        self._read.pop(path, None)

    def _sides(self) -> list[Side]:
        """As `load_side` would give them. Each capture is read only once."""
        series, sides = self._series, []
        for job in self.jobs:
            folder = series.folder / job.name
            paths = sorted(folder.glob("*.json"))
            for path in set(paths) - self._read.keys():
                self._read[path] = load_side(path, rules=self.plan.rules, keep_private=series.keep_private).mean
            name = str(folder) if series.keep_private else redact_text(str(folder))
            sides.append(side_of(name, [self._read[path] for path in paths]))
        return sides

    def _estimate(self) -> Ratio:
        baseline, candidate = self._sides()
        unit, before, gap = timed(baseline, candidate, per=self.plan.per)
        low, high = (None if bound is None else 1 + bound / before for bound in (gap.low, gap.high))
        return Ratio(1 + gap.delta / before, low, high, self.pairs, before + gap.delta, unit)
