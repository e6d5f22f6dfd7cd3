"""One job's runs by itself. They are the measure of its work: a run that does other work is no evidence."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tracediff.capture.effort import ALONE, FOR_REAL, Effort, Tolerance, disagreement, shortfall
from tracediff.capture.interleave import Job, RunFailedError, Series
from tracediff.capture.runner import Runner
from tracediff.capture.turns import obstacles
from tracediff.capture.turns.survey import Survey, survey
from tracediff.capture.views.view import ViewError
from tracediff.model.errors import TracediffError
from tracediff_collectors.options import Options

Surveys = dict[str, list[Survey]]
"""What jobs did by themselves, first run first. Contests that share one need not get to know a job again."""


class NotRepeatableError(TracediffError):
    """A job does other work each time that it is run."""

    def __init__(self, job: Job, how: str, why_no_views: str | None) -> None:
        cause = (
            f"It may resume from a checkpoint or fill a cache, and its runs cannot be given the same start, since "
            f"{why_no_views}. Have the command remove what it leaves first, as in `rm -rf out && python train.py`, or "
            "record"
            if why_no_views
            else "Fix its seed, or record"
        )
        super().__init__(
            f"The {job.name} cannot be repeated: {how}. {cause} one run of each side with `tracediff capture`."
        )


class LeftTheViewError(RunFailedError):
    """A job needs what lies outside its private view."""

    def __init__(self, job: Job, error: ViewError, series: Series) -> None:
        super().__init__(job, f"It cannot run in a private view, since {error}.", "", series.unfinished(job)[0])
        self.clause = f"the {job.name}{str(error)[2:]}" if str(error).startswith("it ") else str(error)


@dataclass
class Solo:
    """A job, in views or on the real files. Its methods raise `RunFailedError` and `StoppedError`."""

    job: Job
    series: Series
    runner: Runner
    in_view: bool
    end_early: bool
    announce: Callable[[str], None]
    known: list[Survey] = field(default_factory=list)
    """The runs that others are held to."""

    @property
    def survey(self) -> Survey:
        """Its latest run with the sampler that was asked for."""
        return next((run for run in reversed(self.known) if run.runs[0].sampler), self.known[-1])

    def run(self, options: Options, doing: str, in_view: bool | None = None) -> Survey:
        """Run it once."""
        self.announce(f"{doing}: {self.job.name}")
        first, in_view = next(iter(self.known), None), self.in_view if in_view is None else in_view
        try:
            return survey(self.job, options, self.series, self.runner, in_view, self.end_early, first)
        except ViewError as error:
            self.series.unfinished(self.job)[0].unlink(missing_ok=True)
            raise LeftTheViewError(self.job, error, self.series) from error

    def get_to_know(self) -> None:
        """Make its first run, unless it has had one."""
        if self.known:
            return
        self.known.append(self.run(self.job.options, "Warming up"))
        if self.in_view and obstacles.may_have_been_cold(self.survey):
            self.known.append(self.run(self.job.options, "Warming up"))

    def check_that_it_repeats(self, why_no_views: str) -> None:
        """On the real files, a second run shows whether the first has left it less to do."""
        for last_try in (False, True) if len(self.known) == 1 else ():
            again = self.run(self.job.options, "Checking that it repeats")
            if not (how := disagreement(self.known[0].effort, again.effort, ALONE)):
                self.known.append(again)
                return
            if last_try:
                raise NotRepeatableError(self.job, how, why_no_views)

    def spared_in_views(self, real: Survey) -> str | None:
        """How every run in a view did less than the one on the real files, if that is so."""
        found = [shortfall(real.effort, viewed.effort, FOR_REAL) for viewed in self.known]
        if all(found):
            # The machine may have slowed down since. Then a view spares the job nothing now.
            try:
                again = self.run(self.job.options._replace(operators=False), "Once more by itself")
                found.append(shortfall(real.effort, again.effort, FOR_REAL))
            except RunFailedError:  # It may refuse to run beside its own outputs.
                self.series.tidy([self.job])
        return found[0] if all(found) else None

    def objection_to(self, effort: Effort, tolerance: Tolerance) -> str | None:
        """How a run's work differs from that of every run by itself, if it does."""
        found = [disagreement(run.effort, effort, tolerance) for run in self.known]
        if all(found) and self.in_view and all(run.runs[0].sampler for run in self.known):
            # The first run may have been the odd one. In a view, another has the same start.
            self.known.append(self.run(self.job.options.with_clocks_alone(), "Once more by itself"))
            found.append(disagreement(self.known[-1].effort, effort, tolerance))
        return found[0] if all(found) else None
