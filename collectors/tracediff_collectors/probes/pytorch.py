"""Probes on torch: root modules, backward and optimizers, and keeping clear of its tracers and the job's profiler."""

from __future__ import annotations

import contextlib
import functools
import sys
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, Callable, ContextManager

from tracediff_collectors import patching, unseen
from tracediff_collectors.clock import now_ns
from tracediff_collectors.probes import calls

if TYPE_CHECKING:
    from tracediff_collectors.patching import Function, Patch
    from tracediff_collectors.probes.job import Job


def attach(job: Job) -> None:
    """Probe torch once it is imported."""
    probe = _Torch(job)
    patches = job.patches
    for part in (probe.on_modules, probe.on_backward, probe.on_optimizers, probe.on_profilers):
        patches.after_import("torch", part)
    # These remember Module.__call__ when imported, and later test whether it was patched.
    for name in ("torch._dynamo.utils", "torch.fx._symbolic_trace"):
        patches.around_import(name, probe.lifted)
    patches.after_import("torch._dynamo.eval_frame", probe.on_compiler)
    patches.after_import("torch._dynamo.symbolic_convert", probe.on_tracer)


class _Torch:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._is_traced: Callable[[], bool] = bool
        self._records: Callable[[], bool] = bool
        self._module_call: Patch | None = None
        self._traceable: list[Callable[[], None]] = []
        """What takes off each probe that torch.compile could trace."""

    def on_modules(self, torch: Any) -> None:
        self._is_traced, self._records = unseen.tracing_test(torch), torch.is_grad_enabled
        probe = calls.forward_probe(self._job, self._is_traced, self._records)
        self._module_call = self._job.patches.wrap(torch.nn.Module, "__call__", probe)
        self._traceable.append(self._module_call.remove)

    def on_backward(self, torch: Any) -> None:
        job = self._job

        def watch_reduction(losses: Any = None, *_: Any) -> bool:
            # DDP waits for the other ranks inside backward, in a final callback that no stack shows.
            # Ours is queued before it, and so runs when this rank's own work is done.
            mark = functools.partial(job.mark_stack, job.threads.loop.thread, "gradient reduction")
            with unseen.unseen():
                node = losses.grad_fn if isinstance(losses, torch.Tensor) else None
            compiled = getattr(sys.modules.get("torch._dynamo.compiled_autograd"), "compiled_autograd_enabled", False)
            if node is None or compiled:
                return False
            # On the graph and not on the tensor, which the job may save.
            node.register_hook(lambda *_: torch.autograd.Variable._execution_engine.queue_callback(mark))
            return True

        original = torch.autograd.backward
        patch = job.patches.wrap(
            torch.autograd, "backward", calls.backward_probe(job, self._is_traced, watch_reduction)
        )
        # TorchScript knows this function by its identity. It builds its table when first asked, from what it then sees.
        builtins = torch.jit._builtins
        with patch.lifted():
            builtins._register_builtin(patch.probe, builtins._find_builtin(original))

    def on_optimizers(self, torch: Any) -> None:
        job, threads = self._job, self._job.threads

        def updated(_optimizer: Any = None, _args: Any = None, _kwargs: Any = None) -> None:
            loop = threads.loop
            loop.updated()
            loop.active_ns = now_ns()

        module = sys.modules["torch.optim.optimizer"]
        if hasattr(module, "register_optimizer_step_post_hook"):
            remove = module.register_optimizer_step_post_hook(updated).remove
            self._traceable.append(remove)
            job.patches.on_removal(remove)
            return

        def counted(original: Function) -> Function:
            def step(*args: Any, **kwargs: Any) -> Any:
                result = original(*args, **kwargs)
                updated()
                return result

            return step

        for optimizer in vars(torch.optim).values():
            if isinstance(optimizer, type) and "step" in vars(optimizer) and optimizer is not module.Optimizer:
                job.patches.wrap(optimizer, "step", counted)

    def on_profilers(self, torch: Any) -> None:
        job = self._job

        def give_way(original: Function) -> Function:
            def probe(*args: Any, **kwargs: Any) -> Any:
                if kwargs.get("enabled", args[1] if len(args) > 1 else True) is not False:
                    job.leave_profiler()
                return original(*args, **kwargs)

            return probe

        profilers = [getattr(torch.autograd.profiler, name, None) for name in ("profile", "emit_nvtx", "emit_itt")]
        for profiler in (*profilers, getattr(sys.modules.get("torch.profiler"), "profile", None)):
            if profiler is not None:
                job.patches.wrap(profiler, "__init__", give_way)

    def lifted(self) -> ContextManager[None]:
        """Show torch its own Module.__call__ for a while."""
        return self._module_call.lifted() if self._module_call else contextlib.nullcontext()

    def on_compiler(self, eval_frame: Any) -> None:
        def make(original: Function) -> Function:
            def compile_(context: Any, function: Any, *args: Any, **kwargs: Any) -> Any:
                self._hide_from_compiler()
                patch = self._module_call
                if patch and isinstance(function, MethodType) and function.__func__ is patch.probe:
                    function = MethodType(vars(patch.probe)["__wrapped__"], function.__self__)
                with self.lifted():
                    compiled = original(context, function, *args, **kwargs)
                # A compiled module comes here a second time, for its forward.
                return self._probe_compiled(compiled) if isinstance(compiled, FunctionType) else compiled

            return compile_

        self._job.patches.wrap(eval_frame.OptimizeContext, "__call__", make)

    def on_tracer(self, symbolic_convert: Any) -> None:
        """Dynamo also traces for `torch.export` and others, which never call a compiled function."""

        def make(original: Function) -> Function:
            def run(*args: Any, **kwargs: Any) -> Any:
                with self.lifted():
                    return original(*args, **kwargs)

            return run

        self._job.patches.wrap(symbolic_convert.InstructionTranslator, "run", make)

    @functools.lru_cache(maxsize=None)  # noqa: B019
    def _hide_from_compiler(self) -> None:
        """Keep our frames, the signal handler's among them, from being compiled when they run under a compiled call."""
        try:
            rules: Any = sys.modules.get("torch._dynamo.trace_rules") or sys.modules["torch._dynamo.skipfiles"]
            rules.SKIP_DIRS += [patching.FILE_NAME, patching.UNCOUNTED_FILE_NAME]
            rules.add("tracediff_collectors")
        except Exception as error:
            self._job.notes.fault("Hiding the probes from torch.compile", error)

    def _probe_compiled(self, compiled: Function) -> Function:
        counted = calls.function_probe(self._job, compiled, self._is_traced, self._records)

        def withdrawing(*args: Any, **kwargs: Any) -> Any:
            if self._traceable:
                self._withdraw(compiled)
            return counted(*args, **kwargs)

        probe = functools.wraps(compiled)(patching.left_out_of_pickles(withdrawing, compiled))
        # By this, torch knows a wrapper that it may look through.
        vars(probe)["_torchdynamo_wrapper_id"] = id(probe)
        return probe

    def _withdraw(self, compiled: Function) -> None:
        """Compiled code is about to run for the first time: from now on, probe only around it."""
        while self._traceable:
            self._traceable.pop()()
        job, loop = self._job, self._job.threads.loop
        job.notes.settings["torch.compiled"] = True
        if not loop.busy or loop.stopped:
            return
        if loop.in_forward and not loop.generating:
            loop.joins_pass(id(compiled), True)  # So that its next call is seen as a repeat.
        # An eager model with compiled parts is outside the traced code, so its own class can keep a probe.
        if loop.model_type and not loop.model_type.__module__.startswith("torch."):
            make = calls.forward_probe(job, self._is_traced, self._records)
            job.patches.wrap(loop.model_type, "__call__", lambda own: patching.left_out_of_pickles(make(own), own))
