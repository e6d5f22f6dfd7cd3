"""`tracediff reproduce`."""

import argparse
import dataclasses
import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tracediff.capture.contest import Contest
from tracediff.capture.interleave import Job, RunFailedError, Series, StoppedError
from tracediff.capture.runner import Runner
from tracediff.capture.signals import leave_like
from tracediff.capture.solo import Solo
from tracediff.capture.views.view import ViewError
from tracediff.cli.capture import options_of
from tracediff.cli.console import progress, say
from tracediff.cli.contenders import contenders, measure_checked
from tracediff.cli.narration import narrated
from tracediff.cli.outputs import Outputs, check_targets, write_source
from tracediff.cli.run import plan_of
from tracediff.frameworks import rules
from tracediff.model.errors import TracediffError
from tracediff.model.files import check_not_an_input
from tracediff.model.results import Comparison, Reproducer
from tracediff.model.units import duration
from tracediff.reproduce import recording, search

_PLAIN_RATIO, _LEAST_SAMPLES = 2.5, 100


def main(arguments: argparse.Namespace) -> int:
    """Measure one command against the other, and write a script that shows the same slowdown."""
    if not hasattr(os, "fork"):
        raise TracediffError("`reproduce` needs Linux or macOS.")
    outputs = Outputs(arguments, arguments.rules, report=False)
    plan, options = plan_of(arguments), options_of(arguments)
    reports = (arguments.output, arguments.markdown, arguments.json, arguments.image)
    options = options._replace(operators=options.operators and any(reports))  # Only a report has use for them.
    check_targets([arguments.script, *filter(None, reports)], arguments.rules)
    check_not_an_input(Path(arguments.script), [arguments.baseline, arguments.candidate or ""])
    rules.load(arguments.rules)
    sides = contenders(arguments.baseline, arguments.candidate, arguments.releases)
    jobs = [Job(name, side.command(), options) for name, side in zip(("baseline", "candidate"), sides, strict=True)]
    series = Series(Path(tempfile.mkdtemp(prefix="tracediff-")), arguments.keep_private)
    contests: list[Contest] = []

    def measure(pair: Sequence[Job]) -> Comparison:
        with narrated() as narrate:
            contests.append(contest := Contest(pair[0], pair[1], series, runner, narrate))
            try:
                contest.begin(plan)
                # A script has a check of its own, so for a large gap only a report needs more than the first runs.
                may_stop = not (any(reports) or plan.rounds) and any(series.folder.glob("*/*.json"))
                if may_stop and _is_plain(first := contest.as_measured()):
                    return first
                contest.measure(plan)
                return contest.explain()
            except RunFailedError as error:
                raise TracediffError(f"The {error.job.name} failed {contest.stage}. {error}") from error

    try:
        with Runner() as runner:
            result = measure_checked(sides, jobs, measure)
            declared = {*arguments.libraries, *(name for side in sides for name in side.packages)}
            in_view, name = not contests[0].why_no_views, Path(arguments.script).name
            with progress("") as update:
                known = zip(jobs, contests[0].surveys, strict=True)
                solos = [Solo(job, series, runner, in_view, plan.end_early, update, [first]) for job, first in known]
                found = _reproduce(result, solos, declared, name, plan.seconds)
    except ViewError as error:
        raise TracediffError(f"No script was written: a run left its private view, since {error}.") from error
    except StoppedError as error:
        return leave_like(-error.signal_number)
    finally:
        if not any(series.folder.glob("*.log")):  # A message has named the output of a run that failed.
            shutil.rmtree(series.folder, ignore_errors=True)
    write_source(arguments.script, found.script)
    if any(reports):
        outputs.write(dataclasses.replace(result, reproducer=found))
    times = (
        f"{duration(found.baseline_seconds)} as the baseline and {duration(found.candidate_seconds)} as the candidate"
    )
    say(f"Wrote {arguments.script}, which takes {times}. Its data is made up, but read it before you share it.")
    return 0


def _is_plain(result: Comparison) -> bool:
    fast, slow = sorted((result.baseline, result.candidate), key=lambda run: run.seconds_per_unit)
    is_large = slow.seconds_per_unit > _PLAIN_RATIO * fast.seconds_per_unit and slow.stack_samples >= _LEAST_SAMPLES
    return is_large and result.verdict in ("slower", "faster")


def _reproduce(result: Comparison, solos: Sequence[Solo], declared: set[str], name: str, seconds: float) -> Reproducer:
    slow, sides = search.slow_side(result), []
    environments = [recording.environment_of(solo.job) for solo in solos]
    first, second = (environment.inventory.packages for environment in environments)
    # To compare two releases of a package is to say that it is the subject.
    subjects = {
        package for package in first.keys() & second.keys() if first[package].version != second[package].version
    }
    libraries = [recording.libraries_of(environment, declared | subjects) for environment in environments]
    culprit = search.culprit_of(result, lambda package: package in libraries[slow] or package in declared)
    for solo, environment, known in zip(solos, environments, libraries, strict=True):
        folders = {module: str(package.folder.absolute()) for module, package in known.items()}
        log = recording.record(solo, folders | dict.fromkeys(declared, ""))
        sides.append(search.Side(solo.job.command, environment, known, log))
    return search.reproduce(sides, slow, culprit, name, solos[0].runner.bytecode, seconds, solos[0].announce)
