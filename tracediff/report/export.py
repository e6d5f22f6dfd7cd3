"""Runs in the formats of Perfetto and speedscope."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np

from tracediff.model.frames import Frame
from tracediff.model.run import Column, Run, Stack, StepFlag

_LOOP_THREAD = 1
_STEPS_THREAD = 2


def render(runs: Sequence[Run], format: Literal["perfetto", "speedscope"]) -> str:
    """One file with each run, as a rule a rank, in a process or profile of its own."""
    document = _speedscope(runs) if format == "speedscope" else _perfetto(runs)
    return json.dumps(document, separators=(",", ":")) + "\n"


def _title(run: Run) -> str:
    return f"rank {run.rank}" if run.world_size > 1 else "main process"


def _speedscope(runs: Sequence[Run]) -> dict[str, Any]:
    frames: dict[Frame, int] = {}
    profiles = []

    def add(name: str, stacks: Sequence[Sequence[Frame]], weights: Sequence[int], unit: str) -> None:
        samples = [[frames.setdefault(frame, len(frames)) for frame in stack] for stack in stacks]
        bounds = {"startValue": 0, "endValue": sum(weights)}
        profiles.append(
            {"type": "sampled", "name": name, "unit": unit, **bounds, "samples": samples, "weights": weights}
        )

    for run in runs:
        stacks = [[run.frames[index] for index in stack] for stack in run.stacks]
        unit, per_unit = ("none", run.tick_ns or 1) if run.clock == "count" else ("nanoseconds", 1)
        weights = [_divided(weight, per_unit) for weight in run.samples.weight_ns.tolist()]
        add(_title(run), [stacks[index] for index in run.samples.stack.tolist()], weights, unit)
        if run.workers and len(run.workers.stack):
            owner = "DataLoader" if run.loader_workers else "pool"
            in_workers = [stacks[index] for index in run.workers.stack.tolist()]
            add(f"{_title(run)}: {owner} workers", in_workers, run.workers.weight_ns.tolist(), "nanoseconds")
    return {
        "$schema": "https://www.speedscope.app/file-format-schema.json",
        "exporter": "tracediff",
        "shared": {"frames": [_speedscope_frame(frame) for frame in frames]},
        "profiles": profiles,
    }


def _divided(weight: int, divisor: int) -> Any:
    return weight / divisor if weight % divisor else weight // divisor


def _speedscope_frame(frame: Frame) -> dict[str, Any]:
    return {key: value for key in ("name", "file", "line") if (value := getattr(frame, key)) or key == "name"}


def _perfetto(runs: Sequence[Run]) -> dict[str, Any]:
    events: list[dict[str, Any]] = []
    for pid, run in enumerate(runs, 1):
        events.append({"ph": "M", "name": "process_name", "pid": pid, "tid": 0, "args": {"name": _title(run)}})
        for tid, name, spans in ((_STEPS_THREAD, "steps", _step_spans), (_LOOP_THREAD, "loop", _stack_spans)):
            events.append({"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": name}})
            events += [{"ph": "X", "pid": pid, "tid": tid, **span} for span in spans(run)]
    return {"traceEvents": events, "displayTimeUnit": "ms"}


def _span(name: str, category: str, start_ns: int, end_ns: int) -> dict[str, Any]:
    return {"name": name, "cat": category, "ts": start_ns / 1000, "dur": (end_ns - start_ns) / 1000}


def _step_spans(run: Run) -> Iterator[dict[str, Any]]:
    """Trace tools take each `ProfilerStep` for one typical step, so only those get that name and category."""
    steps, number = run.steps, 0
    all_single = bool((steps.count == 1).all())
    columns = (steps.start_ns, steps.end_ns, steps.count, steps.rows, steps.flags)
    for start_ns, end_ns, count, rows, flags in zip(*(column.tolist() for column in columns), strict=True):
        name = f"step {number}" if count == 1 else f"steps {number} to {number + count - 1}"
        if flags & StepFlag.UNTIMED:
            name += ", untimed"
        elif all_single:
            name = f"ProfilerStep#{number}"
        args = {"rows": rows, "epoch_start": bool(flags & StepFlag.EPOCH_START)}
        category = "user_annotation" if name.startswith("ProfilerStep") else "steps"
        yield {**_span(name, category, start_ns, end_ns), "args": args}
        number += count


def _stack_spans(run: Run) -> list[dict[str, Any]]:
    """A span for as long as a frame stays on the stack from one sample to the next. Callers come first."""
    order = np.argsort(run.samples.time_ns, kind="stable")
    starts = _earliest_starts(run)[order].tolist()
    spans: list[list[int]] = []
    open_spans: list[list[int]] = []
    previous: Stack = ()
    end_ns = 0
    for earliest, index, weight_ns in zip(
        starts, run.samples.stack[order].tolist(), run.samples.weight_ns[order].tolist(), strict=True
    ):
        stack = run.stacks[index]
        # A sample comes a little after its tick, and that delay is no gap in the work.
        adjacent = earliest - end_ns <= run.tick_ns
        start_ns = end_ns if adjacent else earliest
        end_ns = start_ns + weight_ns
        del open_spans[_common_depth(previous, stack) if adjacent else 0 :]
        entered = [[frame, start_ns, 0] for frame in stack[len(open_spans) :]]
        spans += entered
        open_spans += entered
        for span in open_spans:
            span[2] = end_ns
        previous = stack
    labels = [_label(frame) for frame in run.frames]
    return [_span(*labels[frame], start, end) for frame, start, end in spans if end > start]


def _label(frame: Frame) -> tuple[str, str]:
    """A name and category as torch.profiler writes them. No span is an operator, since its count would mislead."""
    if frame.file:
        return f"{frame.file}({frame.line}): {frame.name}", "python_function"
    return frame.name, "user_annotation"


def _earliest_starts(run: Run) -> Column:
    """A sampler's weight is the time before its sample. Totals of spans are laid out from the start of their step."""
    samples, steps = run.samples, run.steps
    if run.source == "capture":
        return samples.time_ns - samples.weight_ns
    return np.append(0, steps.start_ns)[np.searchsorted(steps.start_ns, samples.time_ns, side="right")]


def _common_depth(first: Stack, second: Stack) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((depth for depth, (one, other) in pairs if one != other), min(len(first), len(second)))
