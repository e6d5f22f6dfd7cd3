"""py-spy: its Chrome traces, and what its three formats have in common."""

import re
from dataclasses import replace

import numpy as np

from tracediff.model.run import Notice, Run, column
from tracediff.readers.events import Spans
from tracediff.readers.names import source_frame
from tracediff.readers.source import Source
from tracediff.readers.threads import COUNT_NS, ThreadSamples, loop_run
from tracediff.readers.timeline import Stacks, nest

ROOT = re.compile(r'process \d+:".*"|thread \((?:0x)?[0-9A-Fa-f]+\)(?:: .*)?', re.DOTALL)
"""The frames that `--subprocesses` and `--threads` put under every stack."""

CAVEAT = Notice(
    "py_spy",
    "py-spy leaves out waiting unless it ran with --idle, and pausing the process slows deep stacks the most. "
    "With --nonblocking it loses samples, and not at random.",
)
_FORKED = Notice(
    "malformed_trace",
    "py-spy's chrometrace format mixes up the stacks of forked processes, and this file shows it. "
    "Record with --format speedscope or raw instead.",
)


def recognises(spans: Spans) -> bool:
    """Whether py-spy wrote this Chrome trace."""
    return spans.kinds[0].category == "py-spy"


def read(source: Source, spans: Spans) -> Run:
    """Rebuild the samples that py-spy turned into spans."""
    stacks = Stacks()
    frame = column([stacks.frame(source_frame(kind.name, kind.file, kind.line)) for kind in spans.kinds])[spans.kind]
    threads = []
    for (pid, tid), rows in spans.by_thread(spans.where(lambda kind: not ROOT.fullmatch(kind.name))).items():
        timeline, _ = nest(spans.start_ns[rows], spans.end_ns[rows], frame[rows], stacks)
        threads.append(ThreadSamples(f"thread {tid} of process {pid}", *timeline.stretches()))
    tids = [tid for _, tid in {kind.thread for kind in spans.kinds}]
    forked = [_FORKED] if len(set(tids)) < len(tids) else []
    run = loop_run(source, "py-spy", stacks, threads, *spans.notices, *forked, CAVEAT)
    weights_ns = run.samples.weight_ns
    # The file has no rate. Sample times are jittered around it, and most stacks last for a single sample.
    tick_ns = int(np.median(weights_ns)) if len(weights_ns) >= 20 else min(COUNT_NS, int(weights_ns.min()))
    total_us = sum(int(thread.weight_ns.sum()) for thread in threads) / 1000
    return replace(run, sampler="py-spy", tick_ns=tick_ns, profile_weight=total_us, complete=not spans.cut_off)
