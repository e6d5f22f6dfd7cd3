"""Probes on data loaders: when the loop asks for a batch, and when workers start."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, Callable

from tracediff_collectors import faults
from tracediff_collectors.clock import now_ns
from tracediff_collectors.inputs import count_rows
from tracediff_collectors.inspection import settings

if TYPE_CHECKING:
    from tracediff_collectors.loop import Loop
    from tracediff_collectors.patching import Function
    from tracediff_collectors.probes.job import Job

_MOST_TIMED_LAUNCHES = 1024
_MOST_LOADERS = 16


def attach(job: Job) -> None:
    """Probe torch's and FFCV's loaders once they are imported."""
    wrap = job.patches.wrap

    def on_torch(module: Any) -> None:
        wrap(module.DataLoader, "__iter__", fetch_probe(job, new_epoch=True))
        wrap(module._BaseDataLoaderIter, "__next__", fetch_probe(job, new_epoch=False))
        wrap(module._MultiProcessingDataLoaderIter, "__init__", _launch_probe(job))

    def on_worker(module: Any) -> None:
        wrap(module, "_worker_loop", _worker_probe(job))

    def on_ffcv(module: Any) -> None:
        wrap(module.Loader, "__iter__", fetch_probe(job, new_epoch=True))
        wrap(module.EpochIterator, "__next__", fetch_probe(job, new_epoch=False))

    job.patches.after_import("torch.utils.data.dataloader", on_torch)
    job.patches.after_import("torch.utils.data._utils.worker", on_worker)
    job.patches.after_import("ffcv.loader.loader", on_ffcv)


def fetch_probe(job: Job, new_epoch: bool) -> Callable[[Function], Function]:
    """Wraps a loader's `__iter__`, which begins an epoch, or its iterator's `__next__`."""
    threads, report = job.threads, _began_epoch if new_epoch else _fetched

    def make(original: Function) -> Function:
        def probe(owner: Any) -> Any:
            loop = threads.loop
            outermost = not loop.busy
            try:
                if outermost:
                    loop.busy = True
                    try:
                        loop.begin_fetch(new_epoch)
                    except Exception as error:
                        job.notes.fault("Step detection", error)
                result = original(owner)
            except BaseException as error:
                if outermost and isinstance(error, StopIteration):
                    loop.exhausted()
                faults.step_out(error)
                raise
            finally:
                if outermost:
                    loop.busy, loop.active_ns = loop.stopped, now_ns()
            if outermost:
                try:
                    report(loop, owner, result)
                    if new_epoch:  # With no model, no forward pass comes at which to read the loader's settings.
                        job.notes.facts["latest_loader"] = loop.loaders[id(result)]
                except Exception as error:
                    job.notes.fault("Reading a batch", error)
            return result

        return probe

    return make


def _began_epoch(loop: Loop, loader: Any, iterator: Any) -> None:
    loop.iterator = 0  # A new iterator may have an old one's address.
    if len(loop.loaders) > _MOST_LOADERS:
        loop.loaders.clear()
    loop.loaders[id(iterator)] = settings.of_loader(loader)


def _fetched(loop: Loop, iterator: Any, batch: Any) -> None:
    if loop.iterator != id(iterator):
        loop.iterator, loop.batch_sizes = id(iterator), _sizes(iterator)
    size, total = loop.batch_sizes
    left = size and total - (iterator._num_yielded - 1) * size
    if left > 0:
        loop.fetched(size if size < left else left, True)
    else:
        loop.fetched(count_rows(batch), False)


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


def _launch_probe(job: Job) -> Callable[[Function], Function]:
    def make(original: Function) -> Function:
        def probe(iterator: Any, loader: Any, *args: Any, **kwargs: Any) -> None:
            start_ns = now_ns()
            original(iterator, loader, *args, **kwargs)
            try:
                facts = job.notes.facts
                context = loader.multiprocessing_context or sys.modules["multiprocessing"]
                facts["start_method"] = context.get_start_method()
                facts["worker_launches"] = facts.get("worker_launches", 0) + 1
                facts["worker_starts"] = facts.get("worker_starts", 0) + len(iterator._workers)
                if facts["worker_launches"] <= _MOST_TIMED_LAUNCHES:
                    job.notes.rows["launches"].append([start_ns, [worker.pid for worker in iterator._workers]])
            except Exception as error:
                job.notes.fault("Counting workers", error)

        return probe

    return make


def _worker_probe(job: Job) -> Callable[[Function], Function]:
    def make(original: Function) -> Function:
        def probe(*args: Any, **kwargs: Any) -> Any:
            job.notes.attempt("Sampling a worker", job.begin_worker)
            return original(*args, **kwargs)

        return probe

    return make
