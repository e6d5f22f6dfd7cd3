"""Probes on Keras 3. Its own loops say where each batch begins and ends, alike on every backend."""

from __future__ import annotations

import functools
import sys
from _thread import _local
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Callable

from tracediff_collectors import faults
from tracediff_collectors.inputs import count_rows
from tracediff_collectors.probes import calls, tensorflow

if TYPE_CHECKING:
    from tracediff_collectors.patching import Function
    from tracediff_collectors.probes.job import Job

_MOST_TRANSFORMATIONS = 32


class _Running(_local):
    """The innermost of Keras's loops on this thread."""

    counted = False
    epochs: Any = None
    """Its iterator."""
    rows = 0
    """In a whole batch."""
    described = False


def attach(job: Job) -> None:
    """Probe Keras once it is imported."""
    probe = _Keras(job)
    for part in (probe.on_loops, probe.on_models):
        job.patches.after_import("keras", part)


class _Keras:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._running = _Running()
        self._stand_ins = {training: SimpleNamespace(training=training) for training in (False, True)}

    def on_loops(self, keras: Any) -> None:
        if not keras.__version__.startswith("3."):
            return
        wrap = self._job.patches.wrap
        for name in ("fit", "evaluate", "predict"):
            wrap(next(base for base in keras.Model.__mro__ if name in vars(base)), name, self._loop_probe)
        wrap(sys.modules["keras.src.trainers.epoch_iterator"].EpochIterator, "__iter__", self._after(self._begin_epoch))
        for kind in ("train", "test", "predict"):
            begin = functools.partial(self._begin_batch, kind == "train")
            wrap(keras.callbacks.CallbackList, f"on_{kind}_batch_begin", self._after(begin))
            wrap(keras.callbacks.CallbackList, f"on_{kind}_batch_end", self._after(self._end_batch))

    def on_models(self, keras: Any) -> None:
        """For a model that the job calls itself. On torch it is a module, and so has its probe."""
        backend = keras.backend.backend() if keras.__version__.startswith("3.") else None
        if backend not in ("jax", "tensorflow"):
            return

        def is_traced() -> bool:
            return not sys.modules["jax._src.core"].trace_state_clean() if backend == "jax" else tensorflow.is_traced()

        self._job.patches.wrap(keras.Model, "__call__", calls.forward_probe(self._job, is_traced))

    def _loop_probe(self, original: Function) -> Function:
        """While one of its loops runs, the backend's probes pass every call through."""

        def probe(*args: Any, **kwargs: Any) -> Any:
            loop, running = self._job.threads.loop, self._running
            busy, outer = loop.busy, dict(vars(running))
            try:
                running.counted, running.described, loop.busy = running.counted or not busy, False, True
                return original(*args, **kwargs)
            except BaseException as error:
                faults.step_out(error)
                raise
            finally:
                vars(running).clear()
                vars(running).update(outer)
                loop.busy = busy or loop.stopped

        return probe

    def _after(self, report: Callable[[Any], None]) -> Callable[[Function], Function]:
        job = self._job

        def make(original: Function) -> Function:
            def probe(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
                try:
                    result = original(owner, *args, **kwargs)
                except BaseException as error:
                    faults.step_out(error)
                    raise
                if self._running.counted and not job.threads.loop.stopped:
                    job.notes.attempt("Step detection", report, owner)
                return result

            return probe

        return make

    def _begin_epoch(self, epochs: Any) -> None:
        self._running.epochs, self._running.rows = epochs, _batch_size(epochs.data_adapter)
        self._job.threads.loop.begin_fetch(new_epoch=True)

    def _begin_batch(self, trains: bool, callbacks: Any) -> None:
        loop, running, model = self._job.threads.loop, self._running, callbacks.model
        if not running.described and (trains or not loop.training):
            running.described = True
            found = self._job.notes.attempt("Reading Keras's settings", _settings, callbacks, running.rows)
            self._job.notes.settings.update(found or {})
        loop.begin_fetch(new_epoch=False)
        loop.fetched(_rows(running.epochs, running.rows) if running.rows else 0, exact=True)
        # On torch the model is a module, which has a mode and can be inspected.
        loop.call_model(model if "_modules" in vars(model) else self._stand_ins[trains], (), {}, not trains)
        if trains:
            loop.begin_backward()
            loop.updated()

    def _end_batch(self, _callbacks: Any) -> None:
        self._job.threads.loop.touch()


def _batch_size(adapter: Any) -> int:
    """Keras knows it for arrays and loaders. Otherwise the source does, or the batches that Keras has peeked at."""
    size = adapter.batch_size or getattr(getattr(adapter, "py_dataset", None), "batch_size", None)
    dataset = getattr(adapter, "_dataset", None)
    for _ in range(_MOST_TRANSFORMATIONS):
        if size is None and dataset is not None:
            size, dataset = getattr(dataset, "_batch_size", None), getattr(dataset, "_input_dataset", None)
    return count_rows(getattr(adapter, "_first_batches", None)) if size is None else int(size)


def _rows(epochs: Any, size: int) -> int:
    """In the batches that are about to run. With `steps_per_execution` they are several."""
    adapter, batches = epochs.data_adapter, epochs.steps_per_execution
    beyond = epochs._steps_seen - (adapter.num_batches or sys.maxsize)
    if beyond < 0:
        return int(batches * size)
    return int((batches - beyond - 1) * size + (adapter.partial_batch_size or size))


def _settings(callbacks: Any, rows: int) -> dict[str, Any]:
    model = callbacks.model
    found = {
        "backend": sys.modules["keras"].backend.backend(),
        "batch_size": rows or None,
        "callbacks": ", ".join(sorted(type(callback).__name__ for callback in callbacks.callbacks)),
        "dtype_policy": model.dtype_policy.name,
        "jit_compile": bool(model.jit_compile),
        "run_eagerly": bool(model.run_eagerly),
        "steps_per_execution": int(model.steps_per_execution),
    }
    return {f"keras.{name}": value for name, value in found.items()}
