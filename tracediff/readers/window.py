"""Joining what the device did in a capture's operator window to the capture's own stack samples."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tracediff.model.builder import StackTable
from tracediff.model.run import Column, Exposure, Launch, Run, Stack, column
from tracediff.readers import kineto
from tracediff.readers.events import read_spans
from tracediff.readers.kineto import syncs
from tracediff.readers.kineto.device import UNLAUNCHED
from tracediff.readers.source import opened
from tracediff.readers.timeline import IDLE, distinct, map_pairs, totals

_NEIGHBOUR_NS = 3_000_000
"""Samples further apart than this say nothing about what ran between them."""


def with_device(run: Run, trace: Path, step_starts_ns: Sequence[int]) -> Run:
    """`run` with its `device` filled from the window's trace, whose steps opened at these times of the capture."""
    with opened(trace) as source:
        spans = read_spans(source)
    if not kineto.recognises(spans):
        return run
    window = kineto.analyse(spans)
    device = window.device()
    if device is None or not len(window.work.rows):
        return run
    joiner = _Joiner(run, window, step_starts_ns)
    device = replace(
        device,
        syncs=syncs.by_site(window.waits(), joiner.call_site),
        launches=joiner.launches(),
        exposures=joiner.exposures(),
    )
    return replace(run, frames=joiner.table.frames, stacks=joiner.table.stacks, device=device)


class _Joiner:
    """Holds the window's samples on the trace's clock."""

    def __init__(self, run: Run, window: kineto.Trace, step_starts_ns: Sequence[int]) -> None:
        self.table = StackTable(run.frames, run.stacks)
        self._stacks = run.stacks
        self._window = window
        host = window.host
        marks = min(len(step_starts_ns), len(host.step_start_ns))
        # A mark is read just before or after its step opens, so the offsets differ by microseconds at most.
        offsets_ns = np.sort(column(step_starts_ns[:marks]) - host.step_start_ns[:marks])
        time_ns = run.samples.time_ns - (offsets_ns[marks // 2] if marks else 0)
        inside = (
            np.flatnonzero((time_ns >= host.step_start_ns[0]) & (time_ns <= host.step_end_ns[-1]))
            if marks
            else column()
        )
        inside = inside[np.argsort(time_ns[inside], kind="stable")]
        self._time_ns, self._stack, self._weight_ns = (
            time_ns[inside],
            run.samples.stack[inside],
            run.samples.weight_ns[inside],
        )

    def launches(self) -> tuple[Launch, ...]:
        """The steps' busy time, by the stack that launched the work."""
        window, work = self._window, self._window.work
        held = work.holder.samples(window.start_ns, window.end_ns)
        item, busy_ns = held.stack[held.stack != IDLE] - 1, held.weight_ns[held.stack != IDLE]
        launch = work.launch[item]
        # Work with no launch is looked up before the first sample, where nothing is known.
        caller = self._caller_at(np.where(launch == UNLAUNCHED, -1, window.host.spans.start_ns[launch]))
        base = int(caller.max(initial=0)) + 1
        keys, group = distinct(work.stack[item] * base + caller)
        return tuple(
            Launch(self._imported((), key // base), total_ns, key % base)
            for key, total_ns in zip(keys.tolist(), totals(group, busy_ns, len(keys)).tolist(), strict=True)
        )

    def exposures(self) -> tuple[Exposure, ...]:
        """For each sampled stack, how much of its time the device stood idle. A sample covers the time before it."""
        window = self._window
        # Before the first step's bound, the device may be busy with work that the trace does not show.
        from_ns = np.maximum(self._time_ns - self._weight_ns, window.host.step_start_ns[:1].sum())
        shown_ns = np.clip(window.start_ns[0], from_ns, self._time_ns)
        exposed_ns = self._time_ns - shown_ns - window.work.holder.busy_within(shown_ns, self._time_ns)
        stacks, group = distinct(self._stack)
        sums = (totals(group, values, len(stacks)).tolist() for values in (self._time_ns - from_ns, exposed_ns))
        return tuple(Exposure(*row) for row in zip(stacks.tolist(), *sums, strict=True))

    def call_site(self, wait: syncs.Wait) -> int:
        """The Python stack that waited, under the operator that did, as far as the samples show it."""
        # A wait delays the sampler, so its sample can come just after it.
        near = slice(*np.searchsorted(self._time_ns, [wait.start_ns, wait.end_ns + _NEIGHBOUR_NS]))
        time_ns, weight_ns = self._time_ns[near], self._weight_ns[near]
        shared_ns = np.minimum(time_ns, wait.end_ns) - np.maximum(time_ns - weight_ns, wait.start_ns)
        if not (2 * shared_ns > weight_ns).any():
            return self._imported((), wait.stack)
        return self._imported(self._stacks[self._stack[near][shared_ns.argmax()]], wait.stack)

    def _caller_at(self, time_ns: Column) -> Column:
        """What the samples before and after each time have in common, if they are close and in one step."""
        step = np.searchsorted(self._window.host.step_start_ns, self._time_ns, side="right")
        close = (np.diff(self._time_ns) <= _NEIGHBOUR_NS) & (np.diff(step) == 0)
        shared = map_pairs(self._stack[:-1], self._stack[1:], self._common_stack)
        nothing = self.table.stack(())
        between = np.concatenate(([nothing], np.where(close, shared, nothing), [nothing]))
        return column(between[np.searchsorted(self._time_ns, time_ns)])

    def _common_stack(self, first: int, second: int) -> int:
        pairs = zip(self._stacks[first], self._stacks[second], strict=False)
        return self.table.stack(frame for frame, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))

    def _imported(self, callers: Stack, stack: int) -> int:
        """A stack of the trace as one of the run, under these callers."""
        return self.table.stack((*callers, *map(self.table.frame, self._window.host.stacks.frames_of(stack))))
