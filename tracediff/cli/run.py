"""`tracediff run`."""

import argparse
import contextlib
from collections.abc import Sequence

from tracediff.capture.contest import Contest, Plan
from tracediff.capture.interleave import Job, RunFailedError, Series, StoppedError
from tracediff.capture.signals import leave_like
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
    result = None
    try:
        result = measure_checked(sides, jobs, lambda pair: _measure(pair, series, plan))
        if arguments.verify:
            result = verify(result, series, jobs[1], plan)
    except StoppedError as stop:
        if result:
            say("Stopped, so the advice is untested.")
            outputs.write(result)
        _say_what_is_kept(series, jobs)
        return leave_like(-stop.signal_number)
    except BaseException:
        _say_what_is_kept(series, jobs)
        raise
    outputs.write(result)
    _say_what_is_kept(series, jobs)
    return gate(result, arguments.fail_above)


def plan_of(arguments: argparse.Namespace) -> Plan:
    """How the flags ask for a pair of commands to be measured."""
    if arguments.end_early and arguments.duration is None and arguments.steps[1] is None:
        raise TracediffError("--end-early needs --duration SECONDS or --steps A:B, to say where the jobs end.")
    if arguments.end_early and arguments.turns is False:
        raise TracediffError("--end-early cannot be used with --no-turns, under which jobs always run to their ends.")
    return Plan(
        budget_seconds=arguments.budget,
        precision=arguments.precision / 100,
        rounds=arguments.rounds,
        take_turns=arguments.turns,
        per=arguments.per,
        rules=arguments.rules,
        end_early=arguments.end_early,
    )


def _measure(jobs: Sequence[Job], series: Series, plan: Plan) -> Comparison:
    say("Running each command once by itself, and then measuring one against the other.")
    with narrated() as progress:
        contest = Contest(jobs[0], jobs[1], series, progress)
        try:
            contest.measure(plan)
            return contest.explain()
        except RunFailedError as error:
            raise TracediffError(f"The {error.job.name} failed {contest.stage}. {error}") from error


def _say_what_is_kept(series: Series, jobs: Sequence[Job]) -> None:
    if any((series.folder / job.name).is_dir() for job in jobs):
        say(f"The finished captures are in {' and '.join(str(series.folder / job.name) for job in jobs)}.")
    else:
        with contextlib.suppress(OSError):
            series.folder.rmdir()
