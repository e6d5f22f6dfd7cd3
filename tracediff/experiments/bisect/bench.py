"""The judge that really runs the job. What it measures is written down at once, so that a search can be resumed."""

import contextlib
import dataclasses
import hashlib
import math
import pickle
import secrets
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tracediff.capture.command import Command
from tracediff.capture.contest import Contest
from tracediff.capture.interleave import Job, RunFailedError, Series
from tracediff.capture.plan import Plan, Progress, Ratio
from tracediff.capture.runner import Runner
from tracediff.capture.solo import Surveys
from tracediff.experiments.bisect.search import CannotRunError, Purpose, Rise
from tracediff.experiments.bisect.subject import Version
from tracediff.experiments.lab import Desk
from tracediff.experiments.prove import prove
from tracediff.model.errors import TracediffError
from tracediff.model.files import write_atomically
from tracediff.model.results import Comparison
from tracediff.overlays.environment import read_import_log
from tracediff.overlays.installers import NotInstallableError
from tracediff_collectors.options import Options


@dataclass(frozen=True)
class Settings:
    """What the user asked of the runs, and where to tell them how it goes."""

    options: Options
    plan: Plan
    say: Callable[[str], None]
    progress: Callable[[str], AbstractContextManager[Callable[[str], None]]]
    keep_private: bool = False
    skip: Collection[str] = ()
    """Labels of versions not to try."""


class Bench:
    """See `Judge`. The search is a function of what was measured, so to resume is to begin again with these notes."""

    def __init__(self, folder: Path, settings: Settings, runner: Runner) -> None:
        self._runner, self._plan = runner, settings.plan
        self._folder = folder
        self._settings = settings
        self._contests: dict[tuple[Version, Version, Purpose], Contest] = {}
        self._surveys: Surveys = {}
        self._told_of_method = False
        self._show: Callable[[str], None] = lambda _: None
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise TracediffError(f"Cannot create the folder {folder}: {error.strerror}.") from error

    @property
    def measured(self) -> int:
        """How many pairs of versions are written down."""
        return len(list(self._folder.glob("rise-*")))

    def __call__(self, before: Version, after: Version, purpose: Purpose, enough: Callable[[Rise], bool]) -> Rise:
        rise: Rise = self._noted(
            "rise", (before, after, purpose), lambda: self._measure(before, after, purpose, enough)
        )
        ratio, low, high = rise.ratios
        again = ", measured afresh" if purpose == "confirming" else ""
        self._settings.say(
            f"  {after.label} takes {ratio:.2f}x the time of {before.label} ({low:.2f} to {high:.2f}){again}."
        )
        return rise

    def explain(self, before: Version, after: Version, purpose: Purpose) -> Comparison:
        """The whole comparison of a pair that has been measured."""

        def compare() -> Comparison:
            if (before, after, purpose) not in self._contests:
                self._measure(before, after, purpose, lambda rise: rise.sharp)
            with self._running(before, after):
                return self._contests[before, after, purpose].explain()

        result: Comparison = self._noted("comparison", (before, after, purpose), compare)
        return result

    def prove(self, before: Version, after: Version, desk: Desk) -> tuple[Comparison, str]:
        """The comparison of two neighbours, with the function that experiments prove, and its patch."""
        if (before, after, "confirming") not in self._contests:
            self._measure(before, after, "confirming", lambda rise: rise.sharp)
        with self._running(before, after):
            result = (contest := self._contests[before, after, "confirming"]).explain()
        return prove(contest, result, desk)

    def imports(self, version: Version) -> dict[str, set[Path]]:
        """Where the job found each top-level module under `version`."""
        return read_import_log(self._import_log(version))

    def forget(self) -> None:
        """The search is over, and the next one measures for itself."""
        shutil.rmtree(self._folder, ignore_errors=True)

    def _measure(self, before: Version, after: Version, purpose: Purpose, enough: Callable[[Rise], bool]) -> Rise:
        jobs = self._job("baseline", before), self._job("candidate", after)
        series = Series(self._folder / f"runs-{secrets.token_hex(4)}", self._settings.keep_private)
        contest = self._contests[before, after, purpose] = Contest(
            *jobs, series, self._runner, self._hear, self._surveys
        )
        plan = dataclasses.replace(self._plan, enough=lambda ratio: enough(_rise(ratio)))
        with self._running(before, after):
            ratio = contest.measure(plan)
        # All pairs run alike: a version that fails in a view is broken, and a run on the real files changes the start.
        self._plan = dataclasses.replace(self._plan, views=not contest.why_no_views)
        return _rise(ratio)

    def _hear(self, news: Progress) -> None:
        if not news.lasting or news.ratio:
            self._show(news.doing)
        elif not self._told_of_method:  # A change of method, which every pair is likely to repeat.
            self._told_of_method = True
            self._settings.say(news.doing)

    def _job(self, name: str, version: Version) -> Job:
        if version.label in self._settings.skip:
            raise CannotRunError(version, "It was passed over with --skip.")
        try:
            with self._settings.progress(f"Preparing {version.label}"):
                setup = version.setup
        except NotInstallableError as error:
            raise self._failed(version, str(error)) from error
        variables = setup.environment.variables(self._import_log(version))
        return Job(
            name, Command(setup.words, variables, shown_as=setup.words), self._settings.options, shared=(self._folder,)
        )

    @contextlib.contextmanager
    def _running(self, before: Version, after: Version) -> Iterator[None]:
        pair = f"{before.label} against {after.label}"
        try:
            with self._settings.progress(pair) as show:
                self._show = lambda doing: show(f"{pair}: {doing}")
                yield
        except RunFailedError as error:
            raise self._failed(before if error.job.name == "baseline" else after, error.summary, str(error)) from error

    def _failed(self, version: Version, reason: str, details: str = "") -> CannotRunError:
        self._settings.say(f"  {version.label} cannot be measured. {reason}")
        return CannotRunError(version, reason, details or reason)

    def _noted(self, what: str, pair: tuple[Version, Version, Purpose], make: Callable[[], object]) -> Any:
        path = self._folder / f"{what}-{_digest(pair[0].key, pair[1].key, pair[2])}.pickle"
        # Notes that are missing, cut short or of other classes than today's are made again.
        with contextlib.suppress(OSError, EOFError, pickle.PickleError, AttributeError, ImportError, TypeError):
            return pickle.loads(path.read_bytes())
        made = make()
        write_atomically(path, pickle.dumps(made))
        return made

    def _import_log(self, version: Version) -> Path:
        return self._folder / f"imports-{_digest(version.key)}.log"


def _rise(ratio: Ratio) -> Rise:
    if ratio.low is None or ratio.high is None:
        raise TracediffError("One round gives no interval, and a search needs them. Give --rounds 2 or more.")
    # The side that faces 1 decides whether there is a difference at all.
    value = math.log(ratio.value)
    return Rise(value, abs(math.log(ratio.low if value > 0 and ratio.low > 0 else ratio.high) - value))


def _digest(*keys: str) -> str:
    return hashlib.sha256(ascii(keys).encode()).hexdigest()[:16]
