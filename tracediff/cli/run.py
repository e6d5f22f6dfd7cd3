"""`tracediff run`."""

import argparse
import contextlib
import dataclasses
import time
from collections.abc import Sequence

from tracediff.capture.command import parse
from tracediff.capture.interleave import DEFAULT_ROUNDS, Job, RunFailedError, Series, StoppedError, turns
from tracediff.capture.signals import leave_like
from tracediff.cli.capture import options_of
from tracediff.cli.compare import gate
from tracediff.cli.console import progress, say
from tracediff.cli.outputs import Outputs
from tracediff.cli.show import load
from tracediff.engine import compare
from tracediff.findings import verification
from tracediff.frameworks import rules
from tracediff.model.errors import TracediffError
from tracediff.model.redact import redact_text
from tracediff.model.results import Comparison, Finding
from tracediff.model.units import duration

_LONGEST_QUOTE = 300


def main(arguments: argparse.Namespace) -> int:
    """Record both commands in turns, compare them, and test the advice if asked."""
    jobs = [Job(name, parse(getattr(arguments, name)), options_of(arguments)) for name in ("baseline", "candidate")]
    outputs = Outputs(arguments, arguments.rules)
    rules.load(arguments.rules)  # A mistake in them must show before the long work.
    series, rounds = Series(arguments.captures, arguments.keep_private), arguments.rounds or DEFAULT_ROUNDS
    result = None
    try:
        _record(series, jobs, rounds)
        sides = [load(series.folder / job.name, arguments) for job in jobs]
        with progress("Comparing"):
            result = compare(*sides, per=arguments.per)
        if arguments.verify:
            result = _verify(result, series, jobs[1], rounds, arguments)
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


def _record(series: Series, jobs: Sequence[Job], rounds: int) -> None:
    say(f"Running each command once to warm up, and then {rounds} more in turns.")
    start = time.monotonic()
    for done, (number, job) in enumerate([*((0, job) for job in jobs), *turns(jobs, rounds)]):
        stage = f"Round {number} of {rounds}" if number else "Warming up"
        if number and done % len(jobs) == 0:
            left = (time.monotonic() - start) / number * (rounds + 1 - number)
            say(f"{stage}, with about {_roughly(left)} to go.")
        try:
            with progress(f"{stage}: {job.name}"):
                series.record(job, number)
        except RunFailedError as error:
            when = f"in round {number}" if number else "while warming up"
            raise TracediffError(f"The {job.name} failed {when}. {error}") from error


def _verify(
    result: Comparison, series: Series, candidate: Job, rounds: int, arguments: argparse.Namespace
) -> Comparison:
    """The candidate runs again as it is, too: the machine may have changed since its first runs."""
    trials = {
        Job(f"experiment-{number}", candidate.command, candidate.options._replace(overrides=finding.override)): finding
        for number, finding in enumerate(verification.testable(result), 1)
    }
    if not trials:
        say("Nothing to verify: no finding has a setting behind it.")
        return result
    changes = "".join(f"\n  with {verification.change(finding)}" for finding in trials.values())
    say(f"To test the advice, the candidate will now run once a round as it is, and once each:{changes}")
    control = dataclasses.replace(candidate, name="control")
    jobs = list(trials)
    jobs.insert(len(jobs) // 2, control)
    tested: dict[Job, Finding] = {}
    for number, job in turns(jobs, rounds):
        if job in tested or len(tested) == len(trials):
            continue
        if job is control:
            say(f"Testing, round {number} of {rounds}.")
        try:
            with progress(f"Testing, round {number} of {rounds}: {job.name}"):
                series.record(job, number)
        except RunFailedError as error:
            what = "The unchanged candidate" if job is control else f"The run with {verification.change(trials[job])}"
            say(f"{what} failed. {error}")
            reason = ("The unchanged candidate did not run. " if job is control else "") + _quote(error, arguments)
            lost = [other for other in trials if other not in tested] if job is control else [job]
            tested |= {other: verification.failed(trials[other], reason) for other in lost}
    for job, finding in trials.items():
        if job not in tested:
            sides = [load(series.folder / name, arguments) for name in (control.name, job.name)]
            rerun = compare(*sides[::-1], per=arguments.per)
            tested[job] = verification.conclude(finding, result.unit, result.candidate.seconds_per_unit, rerun)
    replaced = {id(trials[job]): finding for job, finding in tested.items()}
    return dataclasses.replace(result, findings=tuple(replaced.get(id(old), old) for old in result.findings))


def _quote(error: RunFailedError, arguments: argparse.Namespace) -> str:
    """The reason, for a report that may be published."""
    clean = str if arguments.keep_private else redact_text
    # Redacted before it is cut, since half a secret would not be recognised.
    line = clean(error.output.rpartition("\n")[2]).strip()[:_LONGEST_QUOTE].rstrip(".")
    return clean(error.reason) + (f" Its last line was: {line}." if line else "")


def _roughly(seconds: float) -> str:
    return f"{seconds / 60:.0f} min" if seconds > 100 else duration(seconds)


def _say_what_is_kept(series: Series, jobs: Sequence[Job]) -> None:
    if any((series.folder / job.name).is_dir() for job in jobs):
        say(f"The finished captures are in {' and '.join(str(series.folder / job.name) for job in jobs)}.")
    else:
        with contextlib.suppress(OSError):
            series.folder.rmdir()
