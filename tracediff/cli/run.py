"""`tracediff run`."""

import argparse
import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tracediff.capture.command import Command
from tracediff.capture.contest import Contest
from tracediff.capture.interleave import Job, RunFailedError, Series, StoppedError
from tracediff.capture.plan import Plan
from tracediff.capture.runner import Runner
from tracediff.capture.signals import leave_like
from tracediff.capture.turns import processes
from tracediff.cli.capture import options_of
from tracediff.cli.compare import gate
from tracediff.cli.console import say
from tracediff.cli.contenders import contenders, measure_checked
from tracediff.cli.narration import narrated
from tracediff.cli.outputs import Outputs
from tracediff.cli.proving import desk_of, write_patch
from tracediff.experiments.prove import prove
from tracediff.frameworks import rules
from tracediff.model.errors import TracediffError
from tracediff.model.results import Comparison
from tracediff.model.run import Notice
from tracediff.overlays.against import Against


def main(arguments: argparse.Namespace) -> int:
    """Measure one command against the other, compare them, and prove the cause if asked."""
    outputs, plan, options = Outputs(arguments, arguments.rules), plan_of(arguments), options_of(arguments)
    rules.load(arguments.rules)  # A mistake in them must show before the long work.
    if arguments.against and (arguments.candidate or arguments.releases):
        raise TracediffError('--against takes one command and no --with, as in `--against main "python train.py"`.')
    sides = contenders(
        arguments.baseline, arguments.baseline if arguments.against else arguments.candidate, arguments.releases
    )
    jobs = [Job(name, side.command(), options) for name, side in zip(("baseline", "candidate"), sides, strict=True)]
    series = Series(arguments.captures, arguments.keep_private)
    so_far: list[Comparison] = []
    try:
        with Runner() as runner:
            if arguments.against:
                outputs.default_to(series.folder)
                result = _against(jobs[1], series, runner, plan, arguments, so_far)
            else:
                result = measure_checked(
                    sides, jobs, lambda pair: _measure(pair, series, runner, plan, arguments, so_far)
                )
    except BaseException as error:
        if so_far and isinstance(error, StoppedError | KeyboardInterrupt | TracediffError):
            say("The report has what was known by then.")
            outputs.write(so_far[-1])
        _say_what_is_kept(series, jobs)
        if isinstance(error, StoppedError):
            return leave_like(-error.signal_number)
        raise
    outputs.write(result)
    _say_what_is_kept(series, jobs)
    return gate(result, arguments.fail_above)


def plan_of(arguments: argparse.Namespace) -> Plan:
    """How the flags ask for a pair of commands to be measured."""
    if arguments.end_early and arguments.duration is None and arguments.steps[1] is None:
        raise TracediffError("--end-early needs --duration SECONDS or --steps A:B, to say where the jobs end.")
    if arguments.end_early and not processes.can_be_watched():
        raise TracediffError("--end-early needs Linux, where tracediff can see when a job may be ended.")
    return Plan(
        budget_seconds=arguments.budget,
        precision=arguments.precision / 100,
        rounds=arguments.rounds,
        take_turns=arguments.turns,
        views=False if arguments.no_views else None,
        per=arguments.per,
        rules=arguments.rules,
        end_early=arguments.end_early,
    )


def _measure(
    jobs: Sequence[Job],
    series: Series,
    runner: Runner,
    plan: Plan,
    arguments: argparse.Namespace,
    so_far: list[Comparison],
) -> Comparison:
    """`so_far` takes each result that would be worth a report if the rest were stopped."""
    contest = Contest(jobs[0], jobs[1], series, runner)
    with _telling_of_failure(contest):
        while True:
            _explain(contest, plan, arguments, so_far)
            # Last, since what the commands leave would give later runs another start.
            with narrated() as contest.progress:
                holds, result = contest.run_for_real(), contest.with_notices(so_far[-1])
            so_far.clear()
            if holds:
                return result


def _against(
    job: Job, series: Series, runner: Runner, plan: Plan, arguments: argparse.Namespace, so_far: list[Comparison]
) -> Comparison:
    """Measure the working tree against a commit. No run is made for its outputs, so the tree stays as it is."""
    folder = runner.enter_context(tempfile.TemporaryDirectory(prefix="tracediff-", ignore_cleanup_errors=True))
    commit = Against(arguments.against, Path(folder))
    command = Command(*commit.command(job.command.words, job.command.variables), shown_as=job.command.shown)
    contest = Contest(Job("baseline", command, job.options, commit.folder), job, series, runner)
    series.hide_from_git()
    with _telling_of_failure(contest):
        with narrated() as contest.progress:
            contest.begin(plan)
        commit.check_that_it_ran(contest.files[1])
        _explain(contest, plan, arguments, so_far)
    result, names = so_far[-1], (f"commit {commit.commit[:10]}", "working tree")
    old, new = (replace(run, name=name) for run, name in zip((result.baseline, result.candidate), names, strict=True))
    message = f"Both sides ran the same build of {', '.join(commit.unbuilt[:3])}, so edits to it are not measured."
    notices = [Notice("not_rebuilt", message)] if commit.unbuilt else []
    return replace(result, baseline=old, candidate=new, warnings=(*notices, *result.warnings))


def _explain(contest: Contest, plan: Plan, arguments: argparse.Namespace, so_far: list[Comparison]) -> None:
    say("Running each command once by itself, and then measuring one against the other.")
    with narrated() as contest.progress:
        contest.measure(plan)
        so_far.append(contest.explain())

    def keep(proved: Comparison, patch: str) -> None:
        so_far.append(proved)
        write_patch(arguments, patch)

    if arguments.verify or arguments.patch:
        keep(*prove(contest, so_far[-1], desk_of(arguments), keep))


@contextlib.contextmanager
def _telling_of_failure(contest: Contest) -> Iterator[None]:
    try:
        yield
    except RunFailedError as error:
        raise TracediffError(f"The {error.job.name} failed {contest.stage}. {error}") from error


def _say_what_is_kept(series: Series, jobs: Sequence[Job]) -> None:
    if any((series.folder / job.name).is_dir() for job in jobs):
        say(f"The finished captures are in {' and '.join(str(series.folder / job.name) for job in jobs)}.")
    else:
        with contextlib.suppress(OSError):
            series.folder.rmdir()
