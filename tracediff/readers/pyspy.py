"""py-spy: its Chrome traces, and what its three formats have in common."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tracediff.model.run import Column, Notice, Run, column
from tracediff.readers.events import Spans
from tracediff.readers.names import source_frame
from tracediff.readers.source import Source
from tracediff.readers.threads import COUNT_NS, ThreadSamples, loop_run
from tracediff.readers.timeline import Stacks, Timeline, distinct, nest

ROOT = re.compile(r'process \d+:".*"|thread \((?:0x)?[0-9A-Fa-f]+\)(?:: .*)?', re.DOTALL)
"""The frames that `--subprocesses` and `--threads` put under every stack."""
_PROCESS = re.compile(r'process \d+(?=:")')

CAVEAT = Notice(
    "py_spy",
    "py-spy leaves out waiting unless it ran with --idle, and pausing the process slows deep stacks the most. "
    "With --nonblocking it loses samples, and not at random.",
)
_FORKED = Notice(
    "malformed_trace",
    "py-spy's chrometrace format mixes up the stacks of forked processes, and they had to be told apart again. "
    "--format speedscope or raw is safer.",
)


def recognises(spans: Spans) -> bool:
    """Whether py-spy wrote this Chrome trace."""
    return spans.kinds[0].category == "py-spy"


def read(source: Source, spans: Spans) -> Run:
    """Rebuild the samples that py-spy turned into spans."""
    stacks = Stacks()
    frame = column([stacks.frame(source_frame(kind.name, kind.file, kind.line)) for kind in spans.kinds])[spans.kind]
    rows_of: dict[str, list[Column]] = defaultdict(list)
    for (_, tid), rows in spans.by_thread(np.arange(len(frame))).items():
        rows_of[tid].append(rows)
    threads: list[ThreadSamples] = []
    for tid, parts in rows_of.items():
        rows = np.sort(np.concatenate(parts))
        threads += _by_process(tid, nest(spans.start_ns[rows], spans.end_ns[rows], frame[rows], stacks)[0], stacks)
    forked = [_FORKED] if any(len(parts) > 1 for parts in rows_of.values()) else []
    run = loop_run(source, "py-spy", stacks, threads, *spans.notices, *forked, CAVEAT)
    weights_ns = run.samples.weight_ns
    # The file has no rate. Sample times are jittered around it, and most stacks last for a single sample.
    tick_ns = int(np.median(weights_ns)) if len(weights_ns) >= 20 else min(COUNT_NS, int(weights_ns.min()))
    total_us = sum(int(thread.weight_ns.sum()) for thread in threads) / 1000
    return replace(run, sampler="py-spy", tick_ns=tick_ns, profile_weight=total_us, complete=not spans.cut_off)


def _by_process(tid: str, timeline: Timeline, stacks: Stacks) -> Iterator[ThreadSamples]:
    """The threads that share one id. Their samples come in turn, and each holds until the next of its own process."""
    shown = np.flatnonzero(timeline.value)
    used, place = distinct(timeline.value[shown])
    owners, bare = [], []
    for frames in map(stacks.frames_of, used.tolist()):
        processes = [found[0] for frame in frames if (found := _PROCESS.match(frame.name))]
        owners.append(f" of {processes[-1]}" if processes else "")
        bare.append(stacks.of([frame for frame in frames if not ROOT.fullmatch(frame.name)]))
    names, owner = np.unique(owners, return_inverse=True)
    for number, name in enumerate(names):
        own = np.flatnonzero(owner[place] == number)
        start_ns, end_ns = timeline.edge_ns[shown[own]], timeline.edge_ns[shown[own] + 1]
        if len(names) > 1:
            end_ns[:-1] = start_ns[1:]
        yield ThreadSamples(f"thread {tid}{name}", column(bare)[place[own]], end_ns - start_ns)
