"""Probes on TensorFlow 2: `tf.function` and its tracing, gradient tapes, and `tf.data`."""

from __future__ import annotations

import sys
import weakref
from typing import TYPE_CHECKING, Any

from tracediff_collectors import faults
from tracediff_collectors.loop import Compiled
from tracediff_collectors.probes import calls, loaders
from tracediff_collectors.probes.compiled import Functions

if TYPE_CHECKING:
    from tracediff_collectors.patching import Function
    from tracediff_collectors.probes.job import Job

_FUNCTIONS = "tensorflow.python.eager.polymorphic_function."


def attach(job: Job) -> None:
    """Probe TensorFlow once it is imported."""
    probe = _TensorFlow(job)
    for part in (probe.on_functions, probe.on_tracer, probe.on_tapes, probe.on_data):
        job.patches.after_import("tensorflow", part)


def is_traced() -> bool:
    """Whether a graph is being built."""
    return not sys.modules["tensorflow.python.eager.context"].executing_eagerly()


class _TensorFlow:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._functions = Functions()
        self._models: weakref.WeakKeyDictionary[Any, Compiled] = weakref.WeakKeyDictionary()
        self._traced_gradients = 0

    def on_functions(self, _tf: Any) -> None:
        self._job.patches.wrap(sys.modules[_FUNCTIONS + "polymorphic_function"].Function, "__call__", self._call_probe)
        concrete = sys.modules[_FUNCTIONS + "concrete_function"].ConcreteFunction
        self._job.patches.wrap(concrete, "__call__", self._call_probe)

    def on_tracer(self, tf: Any) -> None:
        job = self._job

        def compare(options: Any, traced: Any) -> None:
            args, kwargs = traced.structured_input_signature
            self._functions.note_trace(job.notes, options.python_function, args, kwargs, tf.nest.flatten)

        def make(original: Function) -> Function:
            def probe(*args: Any, **kwargs: Any) -> Any:
                loop = job.threads.loop
                busy, loop.busy = loop.busy, True
                try:
                    result = original(*args, **kwargs)
                except BaseException as error:
                    faults.step_out(error)
                    raise
                finally:
                    loop.busy = busy or loop.stopped
                if name := job.notes.attempt("Counting traces", lambda: str(result.graph.name)):
                    job.notes.rows["compilations"].append(name)
                    job.notes.attempt("Comparing traces", compare, args[-1], result)
                return result

            return probe

        job.patches.wrap(sys.modules[_FUNCTIONS + "tracing_compilation"], "_create_concrete_function", make)

    def on_tapes(self, tf: Any) -> None:
        def is_traced_gradient() -> bool:
            traced = is_traced()
            self._traced_gradients += traced
            if not traced and "tensorflow.compiled" not in self._job.notes.settings:
                self._job.notes.attempt("Reading TensorFlow's settings", self._read_settings, None)
            return traced

        self._job.patches.wrap(tf.GradientTape, "gradient", calls.backward_probe(self._job, is_traced_gradient))

    def on_data(self, tf: Any) -> None:
        iterator = sys.modules["tensorflow.python.data.ops.iterator_ops"].OwnedIterator
        self._job.patches.wrap(tf.data.Dataset, "__iter__", loaders.fetch_probe(self._job, new_epoch=True))
        self._job.patches.wrap(iterator, "__next__", loaders.fetch_probe(self._job, new_epoch=False))

    def _call_probe(self, original: Function) -> Function:
        job = self._job

        def probe(function: Any, /, *args: Any, **kwargs: Any) -> Any:
            loop, gradients, model = job.threads.loop, self._traced_gradients, None
            outermost = not (loop.busy or is_traced())
            try:
                if outermost:
                    loop.busy = True
                    model = job.notes.attempt("Step detection", self._begin, function, args, kwargs)
                return original(function, *args, **kwargs)
            except BaseException as error:
                faults.step_out(error)
                raise
            finally:
                if outermost:
                    loop.busy = loop.stopped
                    if model and not loop.stopped:
                        # Whether it trains is known once it has been traced, which its first call does.
                        model.trains = model.trains or self._traced_gradients > gradients
                        if model.trains:
                            job.notes.attempt("Step detection", loop.begin_backward)
                    loop.touch()

        return probe

    def _begin(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Compiled:
        model = self._models.get(function)
        if model is None:
            python = getattr(function, "python_function", None)
            # Every function of a saved model runs the same code of TensorFlow's.
            own = python and not str(getattr(python, "__module__", "")).startswith("tensorflow.")
            model = self._models[function] = self._functions.standing_for(python) if own else Compiled()
            self._read_settings(function)
        self._job.threads.loop.call_compiled(model, (*args, *kwargs.values()))
        return model

    def _read_settings(self, function: Any) -> None:
        config = sys.modules["tensorflow"].config
        self._job.notes.settings.update(
            {
                "tensorflow.compiled": function is not None and not config.functions_run_eagerly(),
                "tensorflow.jit_compile": bool(getattr(function, "_jit_compile", False)),
                "tensorflow.intra_op_threads": config.threading.get_intra_op_parallelism_threads(),
                "tensorflow.inter_op_threads": config.threading.get_inter_op_parallelism_threads(),
            }
        )
