"""`tracediff capture`."""

import argparse

from tracediff.capture.attach import attach
from tracediff.capture.launch import Outcome, capture, output_path
from tracediff.capture.signals import leave_like
from tracediff.cli.console import progress, say
from tracediff.model.errors import TracediffError
from tracediff.model.units import duration
from tracediff_collectors.options import Options


def main(arguments: argparse.Namespace) -> int:
    """Exit as the command did."""
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if arguments.pid is not None:
        return _attach(arguments, command)
    if not command:
        raise TracediffError("Give a command to record, as in `tracediff capture -o a.json -- python train.py`.")
    outcome = capture(
        command, output_path(arguments.output), options_of(arguments), keep_private=arguments.keep_private
    )
    _report(outcome)
    return leave_like(outcome.status)


def _attach(arguments: argparse.Namespace, command: list[str]) -> int:
    if command:
        raise TracediffError("Give either --pid or a command, and not both.")
    if arguments.duration is None:
        raise TracediffError("--pid needs --duration SECONDS.")
    if arguments.sampler not in ("auto", "py-spy") or arguments.steps != (0, None):
        raise TracediffError("--pid samples with py-spy and sees no steps, so it takes no other --sampler or --steps.")
    with progress(f"Recording process {arguments.pid}"):
        output = output_path(arguments.output)
        outcome = attach(arguments.pid, arguments.duration, output, keep_private=arguments.keep_private)
    _report(outcome)
    return 0


def options_of(arguments: argparse.Namespace) -> Options:
    """What the flags ask of the collectors."""
    first, last = arguments.steps
    return Options(
        "",
        arguments.sampler,
        not arguments.no_operators,
        first,
        last,
        arguments.duration,
        kernels=arguments.kernels,
        own_source=arguments.source,
    )


def _report(outcome: Outcome) -> None:
    if outcome.problem:
        say(outcome.problem)
    if not outcome.runs:
        return
    for message in dict.fromkeys(notice.message for run in outcome.runs for notice in run.notices):
        say(message)
    steps = outcome.runs[0].steps
    held = f"{duration(outcome.runs[0].wall_ns / 1e9)} with no steps"
    if len(steps):
        held = f"{steps.count.sum():,} steps in {duration(int(steps.end_ns[-1] - steps.start_ns[0]) / 1e9)}"
    ranks = f", on {len(outcome.runs)} ranks" if len(outcome.runs) > 1 else ""
    say(f"Wrote {outcome.path}: {held}{ranks}.")
