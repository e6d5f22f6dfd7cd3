"""`tracediff show`."""

import argparse
from pathlib import Path

from tracediff.cli.console import progress
from tracediff.cli.outputs import Outputs
from tracediff.engine import overview
from tracediff.profile.sides import Side, load_side


def main(arguments: argparse.Namespace) -> int:
    """Describe one side."""
    outputs = Outputs(arguments, [arguments.file, *arguments.rules], report=False)
    outputs.write(overview(load(arguments.file, arguments), per=arguments.per))
    return 0


def load(path: Path, arguments: argparse.Namespace) -> Side:
    """Read a side as the flags ask, showing progress."""
    with progress(f"Reading {path}") as update:
        return load_side(
            path,
            rules=arguments.rules,
            keep_private=arguments.keep_private,
            scheduler=getattr(arguments, "scheduler", None),
            progress=lambda done, of: update(f"Reading {path}" + (f", {done} of {of} files" if of > 1 else "")),
        )
