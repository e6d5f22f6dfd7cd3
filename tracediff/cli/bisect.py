"""`tracediff bisect`."""

import argparse
import shutil
from collections.abc import Sequence

from tracediff.capture.interleave import StoppedError
from tracediff.capture.runner import Runner
from tracediff.capture.signals import leave_like
from tracediff.cli.capture import options_of
from tracediff.cli.console import progress, say
from tracediff.cli.outputs import Outputs
from tracediff.cli.proving import desk_of, write_patch
from tracediff.cli.run import plan_of
from tracediff.experiments.bisect.bench import Bench, Settings
from tracediff.experiments.bisect.commits import Commits
from tracediff.experiments.bisect.environments import Environments
from tracediff.experiments.bisect.hunt import folder_of, hunt
from tracediff.experiments.bisect.releases import Releases
from tracediff.experiments.bisect.subject import Subject
from tracediff.frameworks import rules
from tracediff.model.errors import TracediffError
from tracediff.model.units import byte_size
from tracediff.overlays import cache
from tracediff.overlays.requirements import split_requirements

_EXAMPLE = "tracediff bisect --package transformers --good 4.10.3 --bad 4.11.3 -- python job.py"


def main(arguments: argparse.Namespace) -> int:
    """Search, and write the comparison of the two neighbours."""
    words = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if arguments.clear_cache:
        say(f"Freed {byte_size(cache.clear())} in {cache.root()}.")
        if not (words or arguments.good or arguments.bad):
            return 0
    if not (words and arguments.good and arguments.bad):
        raise TracediffError(f"Give --good, --bad and a command, as in `{_EXAMPLE}`.")
    outputs, plan = Outputs(arguments, arguments.rules), plan_of(arguments)
    rules.load(arguments.rules)  # A mistake in them must show before the long work.
    with progress("Listing the versions"):
        subject = _subject(arguments, words)
    if unknown := set(arguments.skip) - {version.label for version in subject.line[1:-1]}:
        raise TracediffError(
            f"--skip takes a version between the ends, as the search shows it, and not {min(unknown)}."
        )
    say(subject.plan)
    if arguments.dry_run:
        return 0
    settings = Settings(options_of(arguments), plan, say, progress, arguments.keep_private, arguments.skip)
    folder = folder_of(subject, words, settings)
    if arguments.fresh:
        shutil.rmtree(folder, ignore_errors=True)
    runner = Runner()
    bench = Bench(folder, settings, runner)
    if bench.measured:
        say(f"Resuming, with {bench.measured} of the measurements made. --fresh would begin again.")
    try:
        with runner:
            result, patch = hunt(subject, words, bench, settings, None if arguments.no_verify else desk_of(arguments))
        outputs.write(result)
        write_patch(arguments, patch)
    except (StoppedError, KeyboardInterrupt) as stop:
        say("Stopped. The same command goes on from here.")
        if isinstance(stop, KeyboardInterrupt):
            raise
        return leave_like(-stop.signal_number)
    bench.forget()
    return 0


def _subject(arguments: argparse.Namespace, words: Sequence[str]) -> Subject:
    good, bad = arguments.good, arguments.bad
    pins = [pin for text in arguments.pin for pin in split_requirements(text)]
    if arguments.repository:
        return Commits(arguments.repository, good, bad, words, pins, arguments.build, say)
    if arguments.build:
        raise TracediffError("--build goes with --repository.")
    if arguments.package:
        return Releases(arguments.package, good, bad, words, pins, say)
    if pins:
        raise TracediffError("--pin goes with --package or --repository.")
    return Environments(good, bad, words, say)
