"""The trace of a capture's operator window."""

from dataclasses import replace

import numpy as np

from tracediff.model.errors import TracediffError
from tracediff.model.run import Notice, Run
from tracediff.readers import kineto
from tracediff.readers.events import read_spans
from tracediff.readers.kineto.names import meaning
from tracediff.readers.source import opened
from tracediff.readers.spool.modules import ours, read_modules
from tracediff.readers.spool.process import Process

_UNREAD = Notice("no_operators", "The operator window's trace could not be read, so operators are missing.")


def with_operators(run: Run, process: Process) -> Run:
    """`run` with the operators of the window's whole steps, and their kernels if those were asked for."""
    steps = len(process.state.get("window_ns", ())) - 1
    if steps < 1 or not len(run.steps):
        return run
    try:
        with opened(process.file("operators")) as source:
            spans = read_spans(source)
    except TracediffError:
        return replace(run, notices=(*run.notices, _UNREAD))
    ends_ns = np.sort(spans.end_ns[spans.where(lambda kind: meaning(kind) == "step")])
    if len(ends_ns) < steps:
        return replace(run, notices=(*run.notices, _UNREAD))
    # The window may have closed in the middle of a later step. A device does the whole ones' work after they end.
    kept = (spans.start_ns < ends_ns[steps - 1]) | spans.where(lambda kind: meaning(kind) == "device")
    table = process.tables.get("modules", [[]])[-1]
    run = replace(run, modules=read_modules(spans, table, ends_ns[:steps], "device" in process.state))
    kept &= ~ours(spans)
    columns = {name: getattr(spans, name)[kept] for name in ("kind", "start_ns", "end_ns", "correlation")}
    window = kineto.read(replace(spans, **columns))
    device = replace(window.device, syncs=()) if window.device else None
    return replace(run, operators=window.operators, operator_steps=steps, device=device)
