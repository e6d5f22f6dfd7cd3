"""Probes on torch's devices: calls that wait for one, and the job's own graphs, whose replays are steps."""

from __future__ import annotations

import sys
import weakref
from typing import TYPE_CHECKING, Any

from tracediff_collectors import faults
from tracediff_collectors.loop import Loop
from tracediff_collectors.probes import calls
from tracediff_collectors.segments import COLUMNS

if TYPE_CHECKING:
    from tracediff_collectors.patching import Function
    from tracediff_collectors.probes.job import Job

_GRAPHS = {"torch.cuda": "CUDAGraph", "torch.xpu": "XPUGraph", "torch.accelerator": "Graph"}


def attach(job: Job) -> None:
    """Probe each kind of device once torch is imported."""

    def on_torch(_torch: Any) -> None:
        for name in ("torch.cuda", "torch.xpu", "torch.mps", "torch.accelerator"):
            module = sys.modules.get(name)
            if hasattr(module, "synchronize"):
                job.patches.wrap(module, "synchronize", calls.drain_probe(job))
            if graph := getattr(module, _GRAPHS.get(name, ""), None):
                _Graphs(job).probe(graph)

    job.patches.after_import("torch", on_torch)


class _Graphs:
    """While a graph is captured nothing runs, so its calls go to a loop of its own. Each replay then repeats them."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._set_aside: dict[int, Loop] = {}
        self._counts: weakref.WeakKeyDictionary[Any, dict[str, int]] = weakref.WeakKeyDictionary()

    def probe(self, graph: type) -> None:
        for name, before, after in (
            ("capture_begin", self._begin, None),
            ("capture_end", None, self._end),
            ("replay", self._replay, self._replayed),
        ):
            self._job.patches.wrap(graph, name, lambda own, a=before, b=after: self._between(a, own, b))  # type: ignore[misc]

    def _between(self, before: Function | None, original: Function, after: Function | None) -> Function:
        def probe(graph: Any, /, *args: Any, **kwargs: Any) -> Any:
            try:
                if before:
                    self._job.notes.attempt("Following a graph", before, graph)
                return original(graph, *args, **kwargs)
            except BaseException as error:
                faults.step_out(error)
                self._end(graph)  # A capture that could not begin will never be ended.
                raise
            finally:
                if after:
                    self._job.notes.attempt("Following a graph", after, graph)

        return probe

    def _begin(self, graph: Any) -> None:
        threads = self._job.threads
        self._job.leave_device(True)
        self._set_aside[id(graph)], threads.loop = threads.loop, Loop()

    def _end(self, graph: Any) -> None:
        threads = self._job.threads
        if id(graph) in self._set_aside:
            captured, threads.loop = threads.loop, self._set_aside.pop(id(graph))
            self._counts[graph] = dict(zip(COLUMNS, captured.row or ()))
            self._job.leave_device(bool(self._set_aside))

    def _replay(self, graph: Any) -> None:
        loop, counts = self._job.threads.loop, self._counts.get(graph, {})
        if not loop.busy:
            if counts.get("backwards"):
                loop.end_trained_pass()
            loop.exact_rows = loop.exact_rows or counts.get("forward_rows", 0)
            loop.call_model(graph, (), {})
            loop.exact_rows = 0
            if counts.get("backwards"):
                loop.begin_backward()
            if counts.get("updates"):
                loop.updated()

    def _replayed(self, _graph: Any) -> None:
        self._job.threads.loop.touch()
