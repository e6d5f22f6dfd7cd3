"""Probes on data loaders: when the loop asks for a batch, and when workers start."""

from __future__ import annotations

import sys
import threading
from threading import get_ident
from time import perf_counter_ns
from typing import TYPE_CHECKING, Any, Callable

from tracediff_collectors import faults
from tracediff_collectors.probes.inputs import count_rows

if TYPE_CHECKING:
    from tracediff_collectors.patching import Function
    from tracediff_collectors.recorder import Recorder

_MOST_TIMED_LAUNCHES = 1024


def attach(recorder: Recorder) -> None:
    """Probe torch's and FFCV's loaders once they are imported."""
    wrap = recorder.patches.wrap

    def on_torch(module: Any) -> None:
        wrap(module.DataLoader, "__iter__", _fetch_probe(recorder, new_epoch=True))
        wrap(module._BaseDataLoaderIter, "__next__", _fetch_probe(recorder, new_epoch=False))
        wrap(module._MultiProcessingDataLoaderIter, "__init__", _launch_probe(recorder))

    def on_worker(module: Any) -> None:
        wrap(module, "_worker_loop", _worker_probe(recorder))

    def on_ffcv(module: Any) -> None:
        wrap(module.Loader, "__iter__", _fetch_probe(recorder, new_epoch=True))
        wrap(module.EpochIterator, "__next__", _fetch_probe(recorder, new_epoch=False))

    recorder.patches.after_import("torch.utils.data.dataloader", on_torch)
    recorder.patches.after_import("torch.utils.data._utils.worker", on_worker)
    recorder.patches.after_import("ffcv.loader.loader", on_ffcv)


def _claims_loop(recorder: Recorder) -> bool:
    """A fetch on another thread is prefetching, which the loop does not wait for."""
    if not recorder.loop_thread and threading.current_thread() is threading.main_thread():
        recorder.claim_loop()
    return recorder.loop_thread == get_ident()


def _fetch_probe(recorder: Recorder, new_epoch: bool) -> Callable[[Function], Function]:
    def make(original: Function) -> Function:
        size = total = 0

        def probe(owner: Any) -> Any:
            nonlocal size, total
            if recorder.busy:
                return original(owner)
            try:
                counted = recorder.loop_thread == get_ident() or _claims_loop(recorder)
                if counted:
                    recorder.events.begin_fetch(new_epoch)
            except Exception as error:
                counted = False
                recorder.fault("Step detection", error)
            if not counted:
                return original(owner)
            try:
                recorder.busy = True
                result = original(owner)
            except StopIteration:
                recorder.events.exhausted()
                raise
            except BaseException as error:
                faults.step_out(error)
                raise
            finally:
                recorder.busy = recorder.stopped
                recorder.segments.active_ns = perf_counter_ns()
            try:
                inspection = recorder.inspection
                if new_epoch:
                    inspection.on_loader(owner, result)
                else:
                    if inspection.iterator != id(owner):
                        inspection.iterator, (size, total) = id(owner), _sizes(owner)
                    left = size and total - (owner._num_yielded - 1) * size
                    if left > 0:
                        recorder.events.fetched(size if size < left else left, True)
                    else:
                        recorder.events.fetched(count_rows(result), False)
            except Exception as error:
                recorder.fault("Reading a batch", error)
            return result

        return probe

    return make


def _sizes(iterator: Any) -> tuple[int, int]:
    """Rows in a batch and in all, from the sampler, or zeros. A tensor's first dimension may be time, or nodes."""
    sampler: Any = getattr(iterator, "_index_sampler", None)
    # A batch size of one often hides a dataset that does its own batching.
    if type(sampler).__name__ != "BatchSampler" or sampler.batch_size == 1:
        return 0, 0
    inner = sampler.sampler
    if not type(inner).__module__.startswith("torch.") or not hasattr(inner, "__len__"):
        return 0, 0
    return sampler.batch_size, len(inner)


def _launch_probe(recorder: Recorder) -> Callable[[Function], Function]:
    def make(original: Function) -> Function:
        def probe(iterator: Any, loader: Any, *args: Any, **kwargs: Any) -> None:
            start_ns = perf_counter_ns()
            original(iterator, loader, *args, **kwargs)
            try:
                facts = recorder.facts
                context = loader.multiprocessing_context or sys.modules["multiprocessing"]
                facts["start_method"] = context.get_start_method()
                facts["worker_launches"] = facts.get("worker_launches", 0) + 1
                facts["worker_starts"] = facts.get("worker_starts", 0) + len(iterator._workers)
                if facts["worker_launches"] <= _MOST_TIMED_LAUNCHES:
                    recorder.worker_launches.append([start_ns, [worker.pid for worker in iterator._workers]])
            except Exception as error:
                recorder.fault("Counting workers", error)

        return probe

    return make


def _worker_probe(recorder: Recorder) -> Callable[[Function], Function]:
    def make(original: Function) -> Function:
        def probe(*args: Any, **kwargs: Any) -> Any:
            try:
                if not recorder.stopped:
                    recorder.begin_worker()
            except Exception as error:
                recorder.fault("Sampling a worker", error)
            return original(*args, **kwargs)

        return probe

    return make
