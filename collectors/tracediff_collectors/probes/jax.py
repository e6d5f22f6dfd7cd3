"""Probes on JAX. A jitted function stays the object that JAX made: its calls are heard of through JAX's own hook."""

from __future__ import annotations

import contextlib
import functools
import weakref
from typing import TYPE_CHECKING, Any, Callable, NamedTuple

from tracediff_collectors import faults, patching
from tracediff_collectors.inputs import first_array
from tracediff_collectors.probes.compiled import Functions, name_of, unwrapped
from tracediff_collectors.probes.jax_hook import CallHook

if TYPE_CHECKING:
    from types import FrameType

    from tracediff_collectors.loop import Compiled
    from tracediff_collectors.patching import Function
    from tracediff_collectors.probes.job import Job

_FLAGS = """
    enable_x64 disable_jit debug_nans debug_infs enable_checks default_matmul_precision default_prng_impl
    enable_compilation_cache cpu_enable_async_dispatch
"""
_COMPILED = "/jax/core/compile/backend_compile_duration"
_NO_MODELS = ("jax", "optax")
"""The functions that these packages jit themselves are single operations and parts of an optimizer."""
_PARAMETERS = {"_run_python_pjit": "p args_flat fun args kwargs", "_python_pjit_helper": "fun jit_info args kwargs"}
"""Of the private function that makes a first call. With any others it is not the one that we know."""
_MOST_FUNCTIONS = 8192
_MOST_HELD_BYTES = 1 << 20
"""A larger result is not kept alive for the sake of asking whether it is ready."""


class _Known(NamedTuple):
    """What a jitted function's first call showed."""

    marker: str
    model: Compiled | None = None
    """None for JAX's own, such as `jnp.add`."""
    batch: int | str | None = None
    """The position or the keyword of the argument that holds the batch."""
    smallest: int = 0
    """The position of its smallest result."""


def attach(job: Job) -> None:
    """Probe JAX once it is imported."""
    probe = _Jax(job)
    for part in (probe.on_calls, probe.on_compiler):
        job.patches.after_import("jax", part)


class _Jax:
    _hook: CallHook

    def __init__(self, job: Job) -> None:
        self._job = job
        self._functions = Functions()
        self._known: dict[int, _Known] = {}
        """By the address of the Python function. A new one at an old one's address must be compiled, and so is met."""
        self._leaves: Callable[[Any], list[Any]] = list

    def on_compiler(self, jax: Any) -> None:
        def heard(event: str, _seconds: float, **details: Any) -> None:
            if event == _COMPILED and not self._job.threads.loop.stopped:
                name = str(details.get("fun_name", ""))
                self._job.notes.rows["compilations"].append(name.partition("(")[2][:-1] or name or "a function")

        def unregister() -> None:
            # Older releases cannot, and the job may have cleared the list.
            with contextlib.suppress(AttributeError, AssertionError, ValueError):
                jax.monitoring.unregister_event_duration_listener(heard)

        jax.monitoring.register_event_duration_secs_listener(heard)
        self._job.patches.on_removal(unregister)

    def on_calls(self, jax: Any) -> None:
        patches, inner = self._job.patches, jax._src
        probes = {"_run_python_pjit": self._first_call_probe, "_python_pjit_helper": self._older_first_call_probe}
        name = next((name for name in probes if _parameters(inner.pjit, name) == _PARAMETERS[name]), None)
        if name is None:
            self._job.notes.notice(
                "probe_off",
                f"The calls of jitted functions cannot be followed in JAX {jax.__version__}, so they are not counted "
                "as steps. `tracediff_collectors.step()` marks steps by hand.",
            )
            return
        self._leaves = jax.tree_util.tree_leaves
        # JAX's messages point to the innermost frame that is not a library's, which must stay the job's.
        inner.source_info_util.register_exclusion(patching.UNCOUNTED_FILE_NAME)
        inner.traceback_util.register_exclusion(patching.UNCOUNTED_FILE_NAME)
        self._hook = CallHook(inner.api, patches, self._after_cached_call)
        patches.wrap(inner.pjit, name, functools.partial(probes[name], jax))

    def _first_call_probe(self, jax: Any, original: Function) -> Function:
        """The way of a call that has just been traced, and of each call of a function that has side effects."""
        job, untraced = self._job, jax._src.core.trace_state_clean

        def report(traced: Any, function: Any, args: Any, kwargs: Any) -> _Known:
            return self._meet(jax, traced.params["jaxpr"], function, args, kwargs)

        def probe(traced: Any, flat: Any, function: Any, args: Any, kwargs: Any) -> Any:
            known = None
            if untraced() and not job.threads.loop.stopped:
                known = job.notes.attempt("Step detection", report, traced, function, args, kwargs)
            try:
                result = original(traced, flat, function, args, kwargs)
            except BaseException as error:
                faults.step_out(error)
                raise
            if known and known.model:
                job.notes.attempt("Following dispatched work", self._dispatched, known, result[1])
            return result

        return probe

    def _older_first_call_probe(self, jax: Any, original: Function) -> Function:
        """In older releases one function traces and calls, so the call is reported when it has returned."""
        job, untraced = self._job, jax._src.core.trace_state_clean

        def report(function: Any, args: Any, kwargs: Any, result: Any) -> None:
            if (known := self._meet(jax, result[4], function, args, kwargs)).model:
                self._dispatched(known, result[1])

        def probe(function: Any, options: Any, /, *args: Any, **kwargs: Any) -> Any:
            try:
                result = original(function, options, *args, **kwargs)
            except BaseException as error:
                faults.step_out(error)
                raise
            if untraced() and not job.threads.loop.stopped:
                job.notes.attempt("Step detection", report, function, args, kwargs, result)
            return result

        return probe

    def _meet(self, jax: Any, jaxpr: Any, function: Any, args: Any, kwargs: Any) -> _Known:
        self._hook.renew()
        known = self._learn(function, args, kwargs, jaxpr.out_avals, functools.partial(_trains, jax, jaxpr.jaxpr))
        if known.model:
            notes = self._job.notes
            notes.settings.update(_settings(jax))
            notes.attempt("Comparing traces", self._functions.note_trace, notes, function, args, kwargs, self._leaves)
            self._report(known, known.model, args, kwargs)
        return known

    def _after_cached_call(self, jitted: Any, args: Any, kwargs: Any, output: Any, caller: FrameType) -> None:
        job = self._job
        try:
            function = getattr(jitted, "_fun", jitted)
            if function is jitted and caller.f_globals.get("__name__") == "jax._src.pjit":
                return  # Outside jit, a gradient runs the pieces that JAX has cut a jitted function into.
            # It may have been compiled before the recording began.
            known = self._known.get(id(function)) or self._learn(function, args, kwargs, self._leaves(output), bool)
            job.name_native_call(caller, known.marker)
            if known.model and not job.threads.loop.stopped:
                self._report(known, known.model, args, kwargs)
                self._dispatched(known, self._leaves(output))
        except Exception as error:
            job.notes.fault("Step detection", error)

    def _learn(self, function: Any, args: Any, kwargs: Any, results: list[Any], trains: Callable[[], bool]) -> _Known:
        known = _Known(f"jitted {name_of(function)}")
        if str(getattr(unwrapped(function), "__module__", "")).partition(".")[0] not in _NO_MODELS:
            model = self._functions.standing_for(function, trains())
            arguments = {key: self._leaves(value) for key, value in (*enumerate(args), *kwargs.items())}
            smallest = min(range(len(results)), key=lambda at: getattr(results[at], "size", 0), default=0)
            known = _Known(known.marker, model, find_batch(arguments, results, model.trains), smallest)
        if len(self._known) == _MOST_FUNCTIONS:
            self._known.clear()
        self._known[id(function)] = known
        return known

    def _report(self, known: _Known, model: Compiled, args: Any, kwargs: Any) -> None:
        loop, key = self._job.threads.loop, known.batch
        if not loop.busy:
            batch = args[key : key + 1] if isinstance(key, int) else (kwargs.get(key),)
            loop.call_compiled(model, batch if first_array(batch) is not None else tuple(self._leaves(batch)))
            if model.trains:
                loop.begin_backward()

    def _dispatched(self, known: _Known, results: list[Any]) -> None:
        loop = self._job.threads.loop
        loop.touch()
        if results and hasattr(result := results[min(known.smallest, len(results) - 1)], "is_ready"):
            held = (lambda: result) if result.nbytes <= _MOST_HELD_BYTES else weakref.ref(result)
            self._job.dispatched.add(loop.thread, loop.began_ns, functools.partial(_is_done, held))


def _parameters(module: Any, name: str) -> str:
    import inspect  # The library has imported it by now. At start-up it would slow every process of the job.

    return " ".join(inspect.signature(getattr(module, name, lambda: None)).parameters)


def find_batch(arguments: dict[Any, list[Any]], results: list[Any], trains: bool) -> Any:
    """The key of the argument that holds the batch, given each one's arrays. None if that is in doubt.

    Weights and random keys are arguments too. A batch's arrays are all of one length, and weights come back changed.
    """
    shapes = {key: [tuple(leaf.shape) for leaf in leaves if _has_rows(leaf)] for key, leaves in arguments.items()}
    rows = {key: own[0][0] for key, own in shapes.items() if len({shape[0] for shape in own}) == 1}
    returned = {tuple(result.shape) for result in results if _has_rows(result)}

    def from_the_host(key: Any) -> bool:
        return any(type(leaf).__module__ == "numpy" for leaf in arguments[key] if _has_rows(leaf))

    def fits_the_results(key: Any) -> bool:
        return not returned.issuperset(shapes[key]) if trains else any(shape[0] == rows[key] for shape in returned)

    keys = list(rows)
    for test in (from_the_host, fits_the_results):
        keys = list(filter(test, keys)) or keys
    if trains and not any(map(from_the_host, keys)) and not any(map(fits_the_results, keys)):
        return None
    return keys[0] if len({rows[key] for key in keys}) == 1 else None


def _has_rows(leaf: Any) -> bool:
    """A random key is a pair of 32-bit words, or has a type of its own."""
    dtype = str(getattr(leaf, "dtype", "key"))
    shape = () if dtype.startswith("key") else tuple(leaf.shape)
    return bool(shape) and (dtype, shape) != ("uint32", (2,))


def _trains(jax: Any, jaxpr: Any) -> bool:
    """JAX names the operations of a backward pass for the transposition that made them."""
    names = (scope.name for equation in jaxpr.eqns for scope in equation.source_info.name_stack.stack)
    return "transpose" in names or any(_trains(jax, inner) for inner in jax._src.core.subjaxprs(jaxpr))


def _is_done(held: Callable[[], Any]) -> bool | None:
    result = held()
    try:
        return None if result is None or result.is_deleted() else bool(result.is_ready())
    except RuntimeError:  # It was given to a later call just now.
        return None


def _settings(jax: Any) -> dict[str, Any]:
    flags = ((name, getattr(jax.config, f"jax_{name}", None)) for name in _FLAGS.split())
    found = {f"jax.{name}": value for name, value in flags if isinstance(value, (bool, str))}
    return {**found, "jax.backend": jax.default_backend(), "jax.devices": jax.local_device_count()}
