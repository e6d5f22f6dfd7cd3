"""`tracediff export`."""

import argparse

from tracediff.cli.console import progress, say
from tracediff.cli.outputs import check_targets, write_rendered
from tracediff.profile.sides import read_runs
from tracediff.report.export import render


def main(arguments: argparse.Namespace) -> int:
    """Convert one file."""
    check_targets([arguments.output], [arguments.file])
    with progress(f"Converting {arguments.file}"):
        runs = read_runs(arguments.file, keep_private=True)
    write_rendered(arguments.output, runs, lambda shown: render(shown, arguments.format))
    if arguments.output != "-":
        say(f"Wrote {arguments.output}.")
    return 0
