"""The capture file: one versioned JSON document that holds a run for each rank."""

import gzip
import typing
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from tracediff.model.errors import TracediffError
from tracediff.model.files import write_atomically
from tracediff.model.run import Column, Run, column

FORMAT = "tracediff.capture"
VERSION = 1


@dataclass(frozen=True)
class _Header:
    format: str
    version: int


@dataclass(frozen=True)
class _Document(_Header):
    runs: tuple[Run, ...]


def write_capture(path: Path, runs: Sequence[Run]) -> None:
    """Write the file whole or not at all, gzipped when its name ends in `.gz`."""
    data = msgspec.json.encode(_Document(FORMAT, VERSION, tuple(runs)), enc_hook=np.ndarray.tolist)
    write_atomically(path, gzip.compress(data, 6, mtime=0) if path.suffix == ".gz" else data)


def decode_capture(data: bytes, name: str) -> tuple[Run, ...]:
    """Decode a capture from clean UTF-8 JSON. `name` is the file's, for errors."""
    try:
        header = msgspec.json.decode(data, type=_Header)
        if header.version > VERSION:
            raise TracediffError(
                f"{name} has capture format version {header.version}, and this tracediff reads up to {VERSION}. "
                "Upgrade tracediff."
            )
        runs = msgspec.json.decode(data, type=_Document, dec_hook=_decode_column).runs
        if not runs:
            raise ValueError("it holds no run")
        for run in runs:
            _check(run)
    except (msgspec.MsgspecError, ValueError, RecursionError) as error:
        cause = "cut off" if "truncated" in str(error) else f"damaged ({error})"
        raise TracediffError(f"{name} is a tracediff capture, but it is {cause}. Copy or capture it again.") from error
    return runs


def _decode_column(wanted: Any, values: Any) -> Column:
    if typing.get_origin(wanted) is None and wanted is not np.ndarray:
        raise NotImplementedError
    try:
        return column(msgspec.convert(values, list[int]))
    except OverflowError as error:
        raise ValueError("a number is out of range") from error


def _check(run: Run) -> None:
    """Refuse what would make the engine index out of range or add up nonsense."""
    steps, samples = run.steps, run.samples
    tables = [
        (steps.start_ns, steps.end_ns, steps.count, steps.rows, steps.flags),
        (samples.time_ns, samples.stack, samples.weight_ns, *([samples.blocked] if len(samples.blocked) else [])),
    ]
    used = [samples.stack]
    if run.workers:
        tables.append((run.workers.stack, run.workers.weight_ns))
        used.append(run.workers.stack)
    if run.device:
        used.append(column([sync.stack for sync in run.device.syncs]))
        used.append(column([(launch.stack, launch.caller) for launch in run.device.launches]))
        used.append(column([exposure.stack for exposure in run.device.exposures]))
    if any(len({len(values) for values in table}) > 1 for table in tables):
        raise ValueError("columns differ in length")
    if any((values < 0).any() for table in tables for values in table) or min(run.wall_ns, run.tick_ns) < 0:
        raise ValueError("a time or count is negative")
    if any(not (0 <= from_ns < 2**63 and 0 < period_ns < 2**60) for from_ns, period_ns in run.periods):
        raise ValueError("a sampling period is out of range")
    if any(not 0 <= frame < len(run.frames) for stack in run.stacks for frame in stack):
        raise ValueError("a stack names a frame that is missing")
    if any(((stacks < 0) | (stacks >= len(run.stacks))).any() for stacks in used):
        raise ValueError("a sample names a stack that is missing")
    if (steps.end_ns < steps.start_ns).any() or (steps.start_ns[1:] < steps.end_ns[:-1]).any():
        raise ValueError("steps are out of order")
    if (steps.count < 1).any() or (len(steps) and steps.end_ns[-1] > run.wall_ns):
        raise ValueError("steps do not fit the recording")
    if run.padding and not 0 <= run.padding.real <= run.padding.longest <= run.padding.positions:
        raise ValueError("padding counts contradict each other")
