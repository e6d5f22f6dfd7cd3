"""The capture file: one versioned JSON document that holds a run for each rank."""

import gzip
import typing
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final, Literal

import msgspec
import numpy as np

from tracediff.model.errors import TracediffError
from tracediff.model.files import write_atomically
from tracediff.model.run import Amount, Column, Run, column

FORMAT: Final = "tracediff.capture"
VERSION = 1


@dataclass(frozen=True)
class _Header:
    format: Literal["tracediff.capture"]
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
        return column(msgspec.convert(values, list[Amount]))
    except msgspec.ValidationError as error:  # Only to another kind of error does msgspec add the column's own path.
        raise ValueError(str(error).partition(" - at ")[0]) from error


def _check(run: Run) -> None:
    """Refuse fields that contradict each other. The schema has already checked each by itself."""
    steps, samples = run.steps, run.samples
    tables = [
        tuple(vars(run.passes).values()),
        (steps.start_ns, steps.end_ns, steps.count, steps.rows, steps.flags),
        (samples.time_ns, samples.stack, samples.weight_ns, *([samples.blocked] if len(samples.blocked) else [])),
    ]
    tables += [(own.time_ns, own.used_bytes) for own in (run.memory, run.device_memory) if own]
    used = [samples.stack]
    for own in (thread.samples for thread in run.threads):
        tables.append((own.time_ns, own.stack, own.weight_ns, *([own.blocked] if len(own.blocked) else [])))
        used.append(own.stack)
    if run.workers:
        tables.append((run.workers.stack, run.workers.weight_ns))
        used.append(run.workers.stack)
    if run.device:
        used.append(column([sync.stack for sync in run.device.syncs]))
        used.append(column([(launch.stack, launch.caller) for launch in run.device.launches]))
        used.append(column([exposure.stack for exposure in run.device.exposures]))
    if any(len({len(values) for values in table}) > 1 for table in tables):
        raise ValueError("columns differ in length")
    if any(max(stack) >= len(run.frames) for stack in run.stacks if stack):
        raise ValueError("a stack names a frame that is missing")
    if (native := run.native) and (
        len(native.stacks) != len(native.counts)
        or any(max(stack, default=0) >= len(native.frames) for stack in native.stacks)
    ):
        raise ValueError("the native stacks do not fit their frames or counts")
    if any((stacks >= len(run.stacks)).any() for stacks in used):
        raise ValueError("a sample names a stack that is missing")
    for rows in (steps, run.passes):
        if (rows.end_ns < rows.start_ns).any() or (rows.start_ns[1:] < rows.end_ns[:-1]).any():
            raise ValueError("steps are out of order")
    if (steps.count < 1).any() or (len(steps) and steps.end_ns[-1] > run.wall_ns):
        raise ValueError("steps do not fit the recording")
    if run.padding and not run.padding.real <= run.padding.longest <= run.padding.positions:
        raise ValueError("padding counts contradict each other")
