"""Probes on torch: root modules, backward, optimizers, and keeping clear of torch.compile and the job's profiler."""

from __future__ import annotations

import contextlib
import functools
import sys
from time import perf_counter_ns
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, Callable, Iterator

from tracediff_collectors.probes import calls

if TYPE_CHECKING:
    from tracediff_collectors.patching import Function
    from tracediff_collectors.recorder import Recorder


def attach(recorder: Recorder) -> None:
    """Probe torch once it is imported."""
    probe = _Torch(recorder)
    patches = recorder.patches
    for part in (probe.on_modules, probe.on_backward, probe.on_optimizers, probe.on_profilers):
        patches.after_import("torch", part)
    # These remember Module.__call__ when imported, and later test whether it was patched.
    for name in ("torch._dynamo.utils", "torch.fx._symbolic_trace"):
        patches.around_import(name, probe.lifted)
    patches.after_import("torch._dynamo.eval_frame", probe.on_compiler)
    for name in ("transformers.generation.utils", "transformers.generation_utils"):
        patches.after_import(name, probe.on_generate)


class _Torch:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._module: Any = None
        self._probe: Any = None
        self._traceable: list[Callable[[], None]] = []
        """What takes off each probe that torch.compile could trace."""

    def on_modules(self, torch: Any) -> None:
        self._module = torch.nn.Module
        self._traceable.append(
            self._recorder.patches.wrap(self._module, "__call__", calls.forward_probe(self._recorder))
        )
        self._probe = self._module.__call__

    def on_backward(self, torch: Any) -> None:
        recorder = self._recorder

        def mark_reduction() -> None:
            recorder.sampler.marker = "gradient reduction"

        def queue_marker(_gradient: Any) -> None:
            torch.autograd.Variable._execution_engine.queue_callback(mark_reduction)

        def watch_reduction(losses: Any = None, *_: Any) -> None:
            # DDP waits for the other ranks inside backward, in a final callback that no stack shows.
            # Ours is queued before it, and so runs when this rank's own work is done.
            if isinstance(losses, torch.Tensor) and losses.grad_fn is not None and not losses.is_cuda:
                losses.register_hook(queue_marker)

        recorder.patches.wrap(torch.autograd, "backward", calls.backward_probe(recorder, watch_reduction))
        recorder.patches.wrap(torch.cuda, "synchronize", calls.drain_probe(recorder))

    def on_optimizers(self, torch: Any) -> None:
        recorder = self._recorder

        def updated(_optimizer: Any = None, _args: Any = None, _kwargs: Any = None) -> None:
            recorder.events.updated()
            recorder.segments.active_ns = perf_counter_ns()

        module = sys.modules["torch.optim.optimizer"]
        if hasattr(module, "register_optimizer_step_post_hook"):
            remove = module.register_optimizer_step_post_hook(updated).remove
            self._traceable.append(remove)
            recorder.patches.on_removal(remove)
            return

        def counted(original: Function) -> Function:
            def step(*args: Any, **kwargs: Any) -> Any:
                result = original(*args, **kwargs)
                updated()
                return result

            return step

        for optimizer in vars(torch.optim).values():
            if isinstance(optimizer, type) and "step" in vars(optimizer) and optimizer is not module.Optimizer:
                recorder.patches.wrap(optimizer, "step", counted)

    def on_profilers(self, torch: Any) -> None:
        recorder = self._recorder

        def give_way(original: Function) -> Function:
            def probe(*args: Any, **kwargs: Any) -> Any:
                if kwargs.get("enabled", args[1] if len(args) > 1 else True) is not False:
                    recorder.close_window()
                    recorder.window.declined = True
                return original(*args, **kwargs)

            return probe

        profilers = [getattr(torch.autograd.profiler, name, None) for name in ("profile", "emit_nvtx", "emit_itt")]
        for profiler in (*profilers, getattr(sys.modules.get("torch.profiler"), "profile", None)):
            if profiler is not None:
                recorder.patches.wrap(profiler, "__init__", give_way)

    def on_generate(self, module: Any) -> None:
        recorder = self._recorder

        def make(original: Function) -> Function:
            def generate(*args: Any, **kwargs: Any) -> Any:
                before = recorder.segments.generating
                try:
                    recorder.events.set_generating(True)
                    return original(*args, **kwargs)
                finally:
                    recorder.events.set_generating(before)

            return generate

        if module.GenerationMixin.__module__ == module.__name__:
            recorder.patches.wrap(module.GenerationMixin, "generate", make)

    @contextlib.contextmanager
    def lifted(self) -> Iterator[None]:
        """Show torch its own Module.__call__ for a while."""
        lift = self._probe is not None and self._module.__call__ is self._probe
        if lift:
            self._module.__call__ = self._probe.__wrapped__
        try:
            yield
        finally:
            if lift and self._traceable:
                self._module.__call__ = self._probe

    def on_compiler(self, eval_frame: Any) -> None:
        def make(original: Function) -> Function:
            def compile_(context: Any, function: Any, *args: Any, **kwargs: Any) -> Any:
                self._hide_from_compiler()
                if isinstance(function, MethodType) and function.__func__ is self._probe:
                    function = MethodType(vars(self._probe)["__wrapped__"], function.__self__)
                with self.lifted():
                    compiled = original(context, function, *args, **kwargs)
                # A compiled module comes here a second time, for its forward.
                return self._probe_compiled(compiled) if isinstance(compiled, FunctionType) else compiled

            return compile_

        self._recorder.patches.wrap(eval_frame.OptimizeContext, "__call__", make)

    @functools.lru_cache(maxsize=None)  # noqa: B019
    def _hide_from_compiler(self) -> None:
        """Keep our frames, the signal handler's among them, from being compiled when they run under a compiled call."""
        try:
            rules = sys.modules.get("torch._dynamo.trace_rules") or sys.modules["torch._dynamo.skipfiles"]
            rules.add("tracediff_collectors")
        except Exception as error:
            self._recorder.fault("Hiding the probes from torch.compile", error)

    def _probe_compiled(self, compiled: Function) -> Function:
        recorder = self._recorder

        @functools.wraps(compiled)
        def probe(*args: Any, **kwargs: Any) -> Any:
            if self._traceable:
                self._withdraw()
                if recorder.busy and recorder.events.in_forward and not recorder.segments.generating:
                    recorder.events.begin_forward(id(compiled), 0)  # So that its next call is seen as a repeat.
            if recorder.busy:
                return compiled(*args, **kwargs)
            try:
                recorder.busy = True
                calls.begin_forward(recorder, compiled, args, kwargs)
                return compiled(*args, **kwargs)
            finally:
                recorder.busy = recorder.stopped
                recorder.segments.touch()

        # By this, torch knows a wrapper that it may look through.
        vars(probe)["_torchdynamo_wrapper_id"] = id(probe)
        return probe

    def _withdraw(self) -> None:
        """Compiled code is about to run for the first time: from now on, probe only around it."""
        while self._traceable:
            self._traceable.pop()()
        recorder = self._recorder
        recorder.inspection.settings["torch.compiled"] = True
        root = recorder.inspection.root_type
        # An eager model with compiled parts is outside the traced code, so its own class can keep a probe.
        if recorder.busy and not recorder.stopped and root and not root.__module__.startswith("torch."):
            recorder.patches.wrap(root, "__call__", calls.forward_probe(recorder))
