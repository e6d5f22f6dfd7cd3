"""Reading two large traces at once, while this process imports the libraries that compare them."""

import argparse
import functools
import importlib
import multiprocessing
import signal
import sys
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from pathlib import Path

from tracediff.cli.console import progress
from tracediff.diff.sides import Side, load_side
from tracediff.model.errors import TracediffError

_LEAST_BYTES = 10_000_000
_MOST_BYTES = 1_000_000_000
"""Two files at once need twice the memory, which beyond this matters more than the time."""
_USUAL_EXPANSION = 20


def load_both(arguments: argparse.Namespace) -> tuple[Side, Side]:
    """The baseline and the candidate."""
    paths = arguments.baseline, arguments.candidate
    # Any other way to start a process than forking takes longer than it would save.
    if sys.platform != "linux" or arguments.scheduler or not _worth_processes(paths):
        from tracediff.cli.show import load

        return load(paths[0], arguments), load(paths[1], arguments)
    task = functools.partial(load_side, rules=arguments.rules, keep_private=arguments.keep_private)
    # Ctrl-C ends the readers at once and quietly, and is this process's to report.
    with ProcessPoolExecutor(
        2, multiprocessing.get_context("fork"), signal.signal, (signal.SIGINT, signal.SIG_DFL)
    ) as pool:
        sides = pool.map(task, paths)
        with progress(f"Reading {paths[0]} and {paths[1]}"):
            importlib.import_module("tracediff.diff.engine")
            try:
                return next(sides), next(sides)
            except BrokenExecutor as error:
                raise TracediffError(
                    "A process that was reading the files died, perhaps for lack of memory."
                ) from error


def _worth_processes(paths: tuple[Path, Path]) -> bool:
    try:
        sizes = [path.stat().st_size * (_USUAL_EXPANSION if path.suffix == ".gz" else 1) for path in paths]
        return all(path.is_file() for path in paths) and _LEAST_BYTES < sum(sizes) < _MOST_BYTES
    except OSError:
        return False
