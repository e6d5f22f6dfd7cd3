"""`tracediff run`."""

import argparse
import contextlib
from collections.abc import Sequence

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
from tracediff.cli.experiments import verify
from tracediff.cli.narration import narrated
from tracediff.cli.outputs import Outputs
from tracediff.frameworks import rules
from tracediff.model.errors import TracediffError
from tracediff.model.results import Comparison


def main(arguments: argparse.Namespace) -> int:
    """Measure one command against the other, compare them, and test the advice if asked."""
    outputs, plan, options = Outputs(arguments, arguments.rules), plan_of(arguments), options_of(arguments)
    rules.load(arguments.rules)  # A mistake in them must show before the long work.
    sides = contenders(arguments.baseline, arguments.candidate, arguments.releases)
    jobs = [Job(name, side.command(), options) for name, side in zip(("baseline", "candidate"), sides, strict=True)]
    series = Series(arguments.captures, arguments.keep_private)
    so_far: list[Comparison] = []
    try:
        with Runner() as runner:
            result = measure_checked(
                sides, jobs, lambda pair: _measure(pair, series, runner, plan, arguments.verify, so_far)
            )
    except BaseException as error:
        if so_far and isinstance(error, StoppedError | TracediffError):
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
    jobs: Sequence[Job], series: Series, runner: Runner, plan: Plan, verifying: bool, so_far: list[Comparison]
) -> Comparison:
    """`so_far` takes each result that would be worth a report if the rest were stopped."""
    say("Running each command once by itself, and then measuring one against the other.")
    with narrated() as progress:
        contest = Contest(jobs[0], jobs[1], series, runner, progress)
        try:
            while True:
                contest.measure(plan)
                so_far.append(contest.explain())
                if verifying:
                    so_far.append(verify(so_far[-1], series, runner, jobs[1], plan))
                # Last, since what the commands leave would give later runs another start.
                holds, result = contest.run_for_real(), contest.with_notices(so_far[-1])
                so_far.clear()
                if holds:
                    return result
        except RunFailedError as error:
            raise TracediffError(f"The {error.job.name} failed {contest.stage}. {error}") from error


def _say_what_is_kept(series: Series, jobs: Sequence[Job]) -> None:
    if any((series.folder / job.name).is_dir() for job in jobs):
        say(f"The finished captures are in {' and '.join(str(series.folder / job.name) for job in jobs)}.")
    else:
        with contextlib.suppress(OSError):
            series.folder.rmdir()
