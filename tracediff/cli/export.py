"""`tracediff export`."""

import argparse

from tracediff.cli.console import progress, say
from tracediff.cli.outputs import check_targets, write_text
from tracediff.profile.sides import read_runs
from tracediff.report.export import render


def main(arguments: argparse.Namespace) -> int:
    """Convert one file."""
    check_targets([arguments.output], [arguments.file])
    with progress(f"Converting {arguments.file}"):
        text = render(read_runs(arguments.file, arguments.keep_private), arguments.format)
    write_text(arguments.output, text)
    if arguments.output != "-":
        say(f"Wrote {arguments.output}.")
    return 0
