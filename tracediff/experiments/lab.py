"""Running experiments: each mixture is measured against the candidate, and counts only if it does the job's work."""

import dataclasses
import re
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from tracediff.capture.contest import Contest
from tracediff.capture.effort import Effort, Tolerance, shortfall
from tracediff.capture.interleave import RunFailedError, Series
from tracediff.capture.plan import Progress
from tracediff.capture.turns.survey import Survey, longest_run_seconds
from tracediff.experiments import judge
from tracediff.experiments.mixer import Mixer
from tracediff.experiments.patches import Texts
from tracediff.experiments.trees import Trees
from tracediff.model.changes import Change, SetSetting, SetVariable
from tracediff.model.definitions import definitions
from tracediff.model.errors import TracediffError
from tracediff.model.proof import Experiment
from tracediff.model.results import Comparison
from tracediff.report import proof as wording
from tracediff_collectors.undoing.undoing import PREFIX

_MOST_COMPLETIONS = 4
_SAME_WORK = Tolerance(steps=1.1, seconds=2.0)


@dataclass(frozen=True)
class Desk:
    """What the user allows a search, and where to tell them how it goes."""

    say: Callable[[str], None]
    progress: Callable[[str], AbstractContextManager[Callable[[str], None]]]
    agrees: Callable[[str], bool]
    """Asks whether the mixtures that the text lists may run on the real files."""
    budget_seconds: float | None = None


class OutOfTimeError(Exception):
    """The search's budget is spent."""


class Lab:
    """Experiments on the candidate of `contest`, whose comparison is `result`. `folder` takes all that they write."""

    def __init__(self, contest: Contest, result: Comparison, trees: Trees, folder: Path, desk: Desk, seconds: float):
        self.mixer = Mixer(contest.jobs, result, trees, folder, desk.say)
        self.experiments: list[Experiment] = []
        self.allowed: Sequence[Change] = ()
        """The changes that may be added to a mixture, if its error names them."""
        self.companions: dict[Change, list[Change]] = {}
        """For a change, those that are always undone with it."""
        self.followed: dict[str, set[str]] = {}
        """For a change that was undone by itself, the keys of the settings that went back with it."""
        self._contest, self._result, self._trees, self._folder, self._desk = contest, result, trees, folder, desk
        self._known: dict[frozenset[object], Experiment] = {}
        self._deadline, self._count = time.monotonic() + seconds, 0

    def measure(self, changes: Sequence[Change]) -> Experiment:
        """Undo the changes, with whatever else it takes for the job to run. Raises `OutOfTimeError`."""
        key = frozenset(change.key for change in changes)
        if key not in self._known:
            callers = (other for change in changes if change.kind == "source" for other in self._trees.callers(change))
            companions = (other for change in changes for other in self.companions.get(change, ()))
            found = self._known[key] = self._completed(
                [*{one.key: one for one in (*changes, *callers, *companions)}.values()]
            )
            self._known.setdefault(frozenset(change.key for change in found.changes), found)
            self.experiments.append(found)
            self._desk.say(f"  {wording.sentence(found)}")
        return self._known[key]

    def measure_texts(self, fix: Experiment, texts: Texts, lines: tuple[str, ...]) -> Experiment:
        """Repeat `fix` with only some of its edits to source, which are at `lines`. Raises `OutOfTimeError`."""
        key = frozenset(texts.items())
        if not all(map(definitions, texts.values())):
            return Experiment(fix.changes, "failed", lines=lines)
        if key not in self._known:
            trial = Experiment(fix.changes, "failed", lines=lines)
            try:
                self._known[key] = self._run(trial, texts)
            except RunFailedError as error:
                self._known[key] = dataclasses.replace(trial, reason=error.summary)
            self._desk.say(f"  {wording.sentence(self._known[key])}")
        return self._known[key]

    def _completed(self, undone: list[Change], completions: int = 0) -> Experiment:
        try:
            return self._run(Experiment(tuple(undone), "failed"), self.mixer.texts(undone))
        except RunFailedError as error:
            last_line = set(re.findall(r"[\w-]+", error.output.rpartition("\n")[2]))
            named = (other for other in self.allowed if other.kind != "source" and other not in undone)
            more = [other for other in named if other.name.rpartition(".")[2] in last_line]
            if any(change.kind == "source" for change in undone):
                done = {change.key for change in undone}
                more = [other for other in self._trees.asked_for(error.output, undone) if other.key not in done]
            if more and completions < _MOST_COMPLETIONS:
                return self._completed([*undone, *more], completions + 1)
            return Experiment(tuple(undone), "failed", reason=error.summary)

    def _run(self, trial: Experiment, texts: Texts) -> Experiment:
        """`trial`, with its result. Raises `RunFailedError` if the mixture fails, and `OutOfTimeError`."""
        if time.monotonic() > self._deadline:
            raise OutOfTimeError
        self._count += 1
        subject = wording.subject(trial)
        try:
            with self._desk.progress(subject) as show:
                return self._timed(trial, texts, lambda news: show(f"{subject}: {news.doing}"))
        except RunFailedError as error:
            if error.job.name == "experiment":
                raise
            raise TracediffError(f"The candidate failed when it was run again for an experiment. {error}") from error
        except _NoEvidenceError as error:
            return dataclasses.replace(trial, reason=str(error))

    def _timed(self, trial: Experiment, texts: Texts, hear: Callable[[Progress], None]) -> Experiment:
        result, sides = self._result, self._contest.surveys
        plan = dataclasses.replace(
            self._contest.plan,
            views=not self._contest.why_no_views,
            per=result.unit,
            enough=lambda ratio: judge.is_settled(ratio, result),
        )
        try:
            job = self.mixer.job(trial.changes, texts)
            job = dataclasses.replace(job, most_seconds=longest_run_seconds(max(side.seconds for side in sides)))
            contest = self._contest.against_candidate(job, Series(self._folder / str(self._count), True), hear)
            contest.begin(plan)
            mixture = contest.surveys[0]
            if not self._took_effect(trial.changes, mixture):
                return dataclasses.replace(trial, outcome="no_effect")
            if skipped := shortfall(_least_work(sides, mixture), mixture.effort, _SAME_WORK):
                return dataclasses.replace(trial, outcome="less_work", reason=skipped)
            ratio = contest.measure(plan)
            counts_all = result.candidate.counts_imports or result.candidate.counts_outside
            before, now = (
                run.wall_seconds if counts_all else run.working_seconds
                for run in (result.candidate, contest.as_measured().candidate)
            )
        except RunFailedError:
            raise
        except TracediffError as error:
            raise _NoEvidenceError(str(error)) from error
        saved = judge.saving(ratio, drift=before / now if now else 1.0)
        outcome = judge.outcome(saved, result.gap.delta)
        return dataclasses.replace(trial, outcome=outcome, saved=saved, share=judge.share(saved, result))

    def _took_effect(self, changes: Sequence[Change], mixture: Survey) -> bool:
        """Whether anything was undone. A script may set a variable or a setting itself, after we have."""
        old, new, seen = self._result.baseline.settings, self._result.candidate.settings, mixture.runs[0].settings
        back = {key for key in new if old.get(key) != new[key] and old.get(key) == seen.get(key)}
        if len(changes) == 1:
            self.followed[changes[0].key] = back

        def acted(change: Change) -> bool:
            if isinstance(undo := change.undo, SetSetting | SetVariable):
                key = undo.key if isinstance(undo, SetSetting) else f"env.{undo.name}"
                if key in new:
                    return seen.get(key) == undo.value
            return change.kind in ("argument", "variable", "package")

        marked = (key.removeprefix(PREFIX) for key in seen if key.startswith(PREFIX))
        return any(map(acted, changes)) or any(name not in new for name in marked)


class _NoEvidenceError(Exception):
    """A mixture could not be installed, or does other work each time."""


def _least_work(sides: Sequence[Survey], mixture: Survey) -> Effort:
    """The work that both sides do. Fewer steps are no less work if they take as many rows."""
    old, new = (side.effort for side in sides)
    *rows, mixed_rows = (int(survey.runs[0].steps.rows.sum()) for survey in (*sides, mixture))
    steps = 0 if 0 < min(rows) <= _SAME_WORK.steps * mixed_rows else min(old.steps, new.steps)
    faster = min(old, new, key=lambda effort: effort.seconds)
    return dataclasses.replace(faster, steps=steps, functions=old.functions & new.functions)
