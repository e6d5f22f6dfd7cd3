"""Chrome traces: the choice between their writers, and those that need no reader of their own."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np

from tracediff.model.frames import Frame
from tracediff.model.run import Device, Notice, Run, Steps, column
from tracediff.readers import kineto, pyspy
from tracediff.readers.events import Kind, Mask, Spans, Thread, read_spans
from tracediff.readers.names import labelled_frame, source_frame, stable
from tracediff.readers.operators import operator_totals
from tracediff.readers.source import Source
from tracediff.readers.threads import NO_DEVICE, NO_STEPS, ThreadSamples, loop_thread, per_call_notice
from tracediff.readers.timeline import IDLE, Stacks, Timeline, nest

_Writer = Literal["viztracer", "mxnet", "tensorflow", "onnxruntime", "chrome"]

_DERIVED_ROW = re.compile(r"XLA |Steps|Source|TensorFlow |Framework ")
"""Device rows of TensorFlow and JAX that show the streams' time again."""
_NODE_AND_TYPE = re.compile(r"[^\s:]+:(\w+)")
_MXNET_SHAPES = re.compile(r"\s*in: \[.*")
_PYTHON_SPAN = re.compile(r"\$(\S+\.py):(\d{1,9}) (.+)")
"""What the Python tracer of JAX and TensorFlow writes, such as `$api.py:3154 block_until_ready`."""
_JAX_RUNTIME = re.compile(r"PjitFunction\(|\$api\.py:\d+ (?:block_until_ready|try_to_block)")


def recognises(source: Source) -> bool:
    """Whether this is JSON. The events may come after any amount of other things, so only reading can tell more."""
    return source.json_start is not None


def read(source: Source) -> Run:
    """Read with the rules of whichever tool wrote the events."""
    spans = read_spans(source)
    if pyspy.recognises(spans):
        return pyspy.read(source, spans)
    run = kineto.read(spans) if kineto.recognises(spans) else _read_other(spans)
    if not len(run.samples):
        raise source.error("is a Chrome trace whose spans have no length, so there is nothing to compare.")
    return run


def _read_other(spans: Spans) -> Run:
    writer = _writer(spans)
    stacks = Stacks()
    frames = {kind: _frame(kind, writer, _on_device(spans, kind.thread)) for kind in spans.kinds}
    # With a device, JAX's time on the host is dispatch. Without one, it is the work itself.
    role = "framework.jax" if any(frame.origin == "kernel" for frame in frames.values()) else "compute"
    frames |= {kind: replace(frames[kind], role=role) for kind in frames if _JAX_RUNTIME.match(kind.name)}
    frame = column([stacks.frame(frames[kind]) for kind in spans.kinds])[spans.kind]
    self_ns = np.zeros(len(frame), dtype=np.int64)
    threads: dict[Thread, Timeline] = {}
    for thread, rows in spans.by_thread(spans.where(lambda kind: not _is_derived(spans, kind.thread))).items():
        threads[thread], self_ns[rows] = nest(spans.start_ns[rows], spans.end_ns[rows], frame[rows], stacks)
    streams = [thread for thread in threads if _on_device(spans, thread)]
    busy = _merged([threads.pop(thread) for thread in streams])
    working = {thread: timeline for thread, timeline in threads.items() if timeline.busy_ns}
    host, choice = _loop_only(spans, working, stacks) if writer == "viztracer" else _all_threads(working, stacks)

    wall_ns = int(spans.end_ns.max())
    on_host = spans.where(lambda kind: writer != "viztracer" and not _on_device(spans, kind.thread))
    steps = _steps(spans, spans.where(lambda kind: writer == "onnxruntime" and kind.name == "model_run"))
    if len(steps):
        on_host &= spans.where(lambda kind: frames[kind].origin == "operator")
    bounds = (steps.start_ns, steps.end_ns) if len(steps) else (column([0]), column([wall_ns]))
    has_python = any(frame.file for frame in frames.values())
    return Run(
        source=writer,
        wall_ns=wall_ns,
        frames=stacks.frames,
        stacks=stacks.stacks,
        samples=busy.over(host).samples(*bounds),
        steps=steps,
        operators=operator_totals(spans, on_host, self_ns, lambda kind: (frames[kind].name, _shapes(kind), "", "")),
        operator_steps=len(steps),
        device=Device(spans.row_names[streams[0][0], ""], busy.busy_ns, busy.busy_ns) if streams else None,
        complete=not spans.cut_off,
        notices=(*spans.notices, *_notices(spans, writer, has_python), *choice, *[NO_STEPS] * (not len(steps))),
    )


def _steps(spans: Spans, marks: Mask) -> Steps:
    """Where marks on several threads overlap, a step lasts until the next begins."""
    order = np.argsort(spans.start_ns[marks], kind="stable")
    start_ns, end_ns = spans.start_ns[marks][order], spans.end_ns[marks][order]
    end_ns[:-1] = np.minimum(end_ns[:-1], start_ns[1:])
    zeros = np.zeros_like(start_ns)
    return Steps(start_ns, end_ns, zeros + 1, zeros, zeros)


def _shapes(kind: Kind) -> str:
    """ONNX Runtime's `[{"float": [8, 64]}]` as `[[8,64]]`."""
    shapes = re.findall(r"\[[\d,]*\](?=\})", "".join(kind.inputs[0].split()))
    return f"[{','.join(shapes)}]" if shapes else ""


def _loop_only(spans: Spans, threads: dict[Thread, Timeline], stacks: Stacks) -> tuple[Timeline, tuple[Notice, ...]]:
    if not threads:
        return _merged([]), ()
    named = {f"{spans.row_names.get(key, 'thread')} {key[1]} of process {key[0]}": threads[key] for key in threads}
    loop, choice = loop_thread([ThreadSamples(name, *timeline.stretches()) for name, timeline in named.items()], stacks)
    return named[loop.name], choice


def _all_threads(threads: dict[Thread, Timeline], stacks: Stacks) -> tuple[Timeline, tuple[Notice, ...]]:
    """These frameworks run operators on a pool while the caller waits in some long span, so operators come first."""
    operators = {index for index, frame in enumerate(stacks.frames) if frame.origin == "operator"}
    if_operating = column([IDLE if operators.isdisjoint(stack) else index for index, stack in enumerate(stacks.stacks)])
    operating = _merged([Timeline(timeline.edge_ns, if_operating[timeline.value]) for timeline in threads.values()])
    located = {index for index, frame in enumerate(stacks.frames) if frame.file}
    in_python = np.array([not located.isdisjoint(stack) for stack in stacks.stacks])
    python = _merged([timeline for timeline in threads.values() if in_python[timeline.value].any()])
    message = (
        f"The trace has {len(threads)} threads and no known loop. Each instant goes to one that is running an "
        "operator, or else to one that runs Python, or else to the busiest one that is in any span."
    )
    notices = (Notice("threads_merged", message),) if len(threads) > 1 else ()
    return operating.over(python).over(_merged(list(threads.values()))), notices


def _writer(spans: Spans) -> _Writer:
    if any(kind.category.lower() == "fee" for kind in spans.kinds):
        return "viztracer"
    if any(kind.category == "Session" and kind.name in ("model_run", "session_initialization") for kind in spans.kinds):
        return "onnxruntime"
    names = set(spans.row_names.values())
    if "cpu/0" in names:
        return "mxnet"
    return "tensorflow" if any(name.startswith(("/host:", "/device:")) for name in names) else "chrome"


def _on_device(spans: Spans, thread: Thread) -> bool:
    return spans.row_names.get((thread[0], ""), "").startswith(("/device:GPU", "/device:TPU"))


def _is_derived(spans: Spans, thread: Thread) -> bool:
    return _on_device(spans, thread) and bool(_DERIVED_ROW.match(spans.row_names.get(thread, "")))


def _frame(kind: Kind, writer: _Writer, on_device: bool) -> Frame:
    if on_device:
        return Frame(stable(kind.name), origin="kernel")
    if writer == "mxnet":
        working = kind.category == "operator" and kind.name != "WaitForVar"
        return Frame(_MXNET_SHAPES.sub("", kind.name), origin="operator" if working else "annotation")
    if writer == "onnxruntime" and kind.category == "Node":
        return Frame(stable(kind.name.removesuffix("_kernel_time")), origin="operator", role="compute.forward")
    if writer == "onnxruntime":
        return Frame(stable(kind.name), origin="annotation", role="framework.onnxruntime")
    if writer == "tensorflow" and (found := _PYTHON_SPAN.fullmatch(kind.name)):
        return source_frame(found[3], found[1], int(found[2]))
    if writer == "tensorflow" and (found := _NODE_AND_TYPE.fullmatch(kind.name)):
        # Node names are numbered as the graph is built, so only the type matches between runs.
        gradient = kind.name.startswith(("gradient_tape/", "gradients/"))
        return Frame(found[1], origin="operator", role="compute.backward" if gradient else "")
    frame = labelled_frame(kind.name)
    return frame if frame.file else Frame(frame.name, origin="builtin" if writer == "viztracer" else "annotation")


def _merged(timelines: list[Timeline]) -> Timeline:
    """At each instant, the busiest of these that is not idle."""
    timelines = sorted(timelines, key=lambda timeline: timeline.busy_ns, reverse=True)
    while len(timelines) > 1:  # In pairs, so that thousands of rows do not take quadratic time.
        odd = timelines[-1:] if len(timelines) % 2 else []
        timelines = [top.over(below) for top, below in zip(timelines[::2], timelines[1::2], strict=False)] + odd
    return timelines[0] if timelines else Timeline(column(), column())


def _notices(spans: Spans, writer: _Writer, has_python: bool) -> Iterator[Notice]:
    if spans.unpaired:
        yield Notice(
            "unpaired_events",
            f"{spans.unpaired:,} begin or end events have no partner. Spans that never end last to the end of the "
            "trace, and ends with no beginning were dropped.",
        )
    if writer == "viztracer":
        yield per_call_notice("VizTracer")
        yield NO_DEVICE
        metadata = spans.header.get("viztracer_metadata")
        if isinstance(metadata, dict) and metadata.get("overflow"):
            yield Notice("truncated", "VizTracer's buffer overflowed, so the start of the run is missing.")
    elif has_python and writer == "tensorflow":
        yield per_call_notice("The profiler's Python tracer")
    else:
        yield Notice("no_python_stacks", "The trace has no Python stacks, so time outside its spans is unattributed.")
