"""Reading two large traces at once, while this process gets ready to compare them and to write the report."""

import argparse
import importlib
import multiprocessing
import signal
import sys
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path

from tracediff.cli.console import progress
from tracediff.model.errors import TracediffError
from tracediff.profile.sides import Side, load_side
from tracediff.readers import turns

_LEAST_BYTES = 10_000_000
_HUGE_BYTES = 1_000_000_000
"""Two files at once need twice the memory. Beyond this, only their decoding overlaps."""
_USUAL_EXPANSION = 20


def load_both(arguments: argparse.Namespace) -> tuple[Side, Side]:
    """The baseline and the candidate."""
    paths = arguments.baseline, arguments.candidate
    size = _expanded_bytes(paths)
    # Any other way to start a process than forking takes longer than it would save.
    if sys.platform != "linux" or arguments.scheduler or size < _LEAST_BYTES:
        from tracediff.cli.show import load

        return load(paths[0], arguments), load(paths[1], arguments)
    context = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(2, context, _prepare, (context.Lock() if size > _HUGE_BYTES else None,)) as pool:
        sides = pool.map(_load, paths, (arguments, arguments))
        with progress(f"Reading {paths[0]} and {paths[1]}"):
            importlib.import_module("tracediff.engine")
            importlib.import_module("tracediff.report.html").prepare()
            try:
                return next(sides), next(sides)
            except BrokenExecutor as error:
                raise TracediffError(
                    "A process that was reading the files died, perhaps for lack of memory."
                ) from error


def _prepare(lock: AbstractContextManager[object] | None) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends a reader quietly, and is its parent's to report.
    turns.share(lock)


def _load(path: Path, arguments: argparse.Namespace) -> Side:
    with turns.one_file():
        return load_side(path, rules=arguments.rules, keep_private=arguments.keep_private)


def _expanded_bytes(paths: tuple[Path, Path]) -> int:
    """Roughly, and 0 unless both are ordinary files."""
    try:
        sizes = [path.stat().st_size * (_USUAL_EXPANSION if path.suffix == ".gz" else 1) for path in paths]
        return sum(sizes) if all(path.is_file() for path in paths) else 0
    except OSError:
        return 0
