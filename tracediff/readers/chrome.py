"""Chrome traces: the choice between their writers, and those that need no reader of their own."""

import re
from collections.abc import Iterator
from typing import Literal

import numpy as np

from tracediff.model.frames import Frame
from tracediff.model.run import Device, Notice, Run, column
from tracediff.readers import kineto, pyspy
from tracediff.readers.events import Kind, Spans, Thread, read_spans
from tracediff.readers.lenient_json import value_of
from tracediff.readers.names import labelled_frame, stable
from tracediff.readers.operators import operator_totals
from tracediff.readers.source import Source
from tracediff.readers.threads import NO_STEPS, ThreadSamples, loop_thread, per_call_notice
from tracediff.readers.timeline import Stacks, Timeline, nest

_Writer = Literal["viztracer", "mxnet", "tensorflow", "chrome"]

_DERIVED_ROW = re.compile(r"XLA |Steps|Source|TensorFlow |Framework ")
"""Device rows of TensorFlow and JAX that show the streams' time again."""
_NODE_AND_TYPE = re.compile(r"[^\s:]+:(\w+)")
_MXNET_SHAPES = re.compile(r"\s*in: \[.*")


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
    frames = [_frame(kind, writer, _on_device(spans, kind.thread)) for kind in spans.kinds]
    frame = column([stacks.frame(frame) for frame in frames])[spans.kind]
    real = spans.where(
        lambda k: not (_on_device(spans, k.thread) and _DERIVED_ROW.match(spans.row_names.get(k.thread, "")))
    )
    self_ns = np.zeros(len(frame), dtype=np.int64)
    threads: dict[Thread, Timeline] = {}
    for thread, rows in spans.by_thread(real).items():
        threads[thread], self_ns[rows] = nest(spans.start_ns[rows], spans.end_ns[rows], frame[rows], stacks)
    streams = [thread for thread in threads if _on_device(spans, thread)]
    busy = _merged([threads.pop(thread) for thread in streams])

    notices = [*spans.notices, *_notices(spans, writer)]
    if writer == "viztracer":
        samples = [_as_samples(spans, thread, timeline) for thread, timeline in threads.items() if timeline.busy_ns]
        loop, chosen = loop_thread(samples, stacks) if samples else (None, ())
        host = _merged([line for thread, line in threads.items() if loop and _name(spans, thread) == loop.name])
        notices += chosen
    else:
        host = _merged(list(threads.values()))
        if len(threads) > 1:
            message = f"The trace has {len(threads)} threads and no known loop. Each instant goes to the busiest one that is at work."
            notices.append(Notice("threads_merged", message))

    wall_ns = int(spans.end_ns.max())
    on_host = spans.where(lambda kind: writer != "viztracer" and not _on_device(spans, kind.thread))
    names = dict(zip(spans.kinds, frames, strict=True))
    return Run(
        source=writer,
        wall_ns=wall_ns,
        frames=stacks.frames,
        stacks=stacks.stacks,
        samples=busy.over(host).samples(column([0]), column([wall_ns])),
        operators=operator_totals(spans, on_host, self_ns, lambda kind: (names[kind].name, "", "", "")),
        device=Device(spans.row_names[streams[0][0], ""], busy.busy_ns, busy.busy_ns) if streams else None,
        complete=not spans.cut_off,
        notices=(*notices, NO_STEPS),
    )


def _writer(spans: Spans) -> _Writer:
    if any(kind.category.lower() == "fee" for kind in spans.kinds):
        return "viztracer"
    names = set(spans.row_names.values())
    if "cpu/0" in names:
        return "mxnet"
    return "tensorflow" if any(name.startswith(("/host:", "/device:")) for name in names) else "chrome"


def _on_device(spans: Spans, thread: Thread) -> bool:
    return spans.row_names.get((thread[0], ""), "").startswith(("/device:GPU", "/device:TPU"))


def _frame(kind: Kind, writer: _Writer, on_device: bool) -> Frame:
    if on_device:
        return Frame(stable(kind.name), origin="kernel")
    if writer == "mxnet":
        return Frame(
            _MXNET_SHAPES.sub("", kind.name), origin="operator" if kind.category == "operator" else "annotation"
        )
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


def _name(spans: Spans, thread: Thread) -> str:
    return f"{spans.row_names.get(thread, 'thread')} {thread[1]} of process {thread[0]}"


def _as_samples(spans: Spans, thread: Thread, timeline: Timeline) -> ThreadSamples:
    return ThreadSamples(_name(spans, thread), *timeline.stretches())


def _notices(spans: Spans, writer: _Writer) -> Iterator[Notice]:
    if spans.unpaired:
        yield Notice(
            "unpaired_events",
            f"{spans.unpaired:,} begin or end events have no partner. Spans that never end last to the end of the "
            "trace, and ends with no beginning were dropped.",
        )
    if writer == "viztracer":
        yield per_call_notice("VizTracer")
        metadata = value_of("viztracer_metadata", spans.header)
        if isinstance(metadata, dict) and metadata.get("overflow"):
            yield Notice("truncated", "VizTracer's buffer overflowed, so the start of the run is missing.")
    else:
        yield Notice("no_python_stacks", "The trace has no Python stacks, so time outside its spans is unattributed.")
