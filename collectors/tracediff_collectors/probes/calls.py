"""The wrappers that report forward and backward passes, for any framework.

Each takes `is_traced`, which says whether the framework is only recording the call, to make a graph of it.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, Callable

from tracediff_collectors import faults
from tracediff_collectors.clock import now_ns
from tracediff_collectors.patching import uncounted

if TYPE_CHECKING:
    from tracediff_collectors.patching import Function
    from tracediff_collectors.probes.job import Job


def forward_probe(
    job: Job, is_traced: Callable[[], bool] = bool, records: Callable[[], bool] = True.__bool__
) -> Callable[[Function], Function]:
    """Wraps a method that runs a model, such as its class's `__call__`. `records` says whether autograd is on."""
    threads, spans = job.threads, job.module_spans

    def make(original: Function) -> Function:
        # Where torch's own `__call__` only picks one of two methods, doing that here makes nested calls cost little.
        picks = getattr(getattr(original, "__code__", None), "co_names", ()) == ("_compiled_call_impl", "_call_impl")

        def probe(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            loop = threads.loop
            loop.calls += 1
            outermost, span = not (loop.busy or is_traced()), 0
            try:
                if outermost:
                    loop.busy = True
                    try:
                        loop.call_model(module, args, kwargs, not records())
                    except Exception as error:
                        job.notes.fault("Step detection", error)
                elif loop.undecided and not is_traced():
                    job.notes.attempt("Finding the batch's dimension", loop.see_part, module, args)
                if spans.on:
                    span = spans.enter(module, args, kwargs, outermost)
                if picks and module._compiled_call_impl is None:
                    return module._call_impl(*args, **kwargs)
                return original(module, *args, **kwargs)
            except BaseException as error:
                faults.step_out(error)
                raise
            finally:
                if span:
                    spans.leave(span)
                if outermost:
                    loop.busy, loop.active_ns = loop.stopped, now_ns()

        vars(probe)["stands_in"] = picks
        return probe

    return make


def function_probe(
    job: Job, function: Function, is_traced: Callable[[], bool], records: Callable[[], bool]
) -> Function:
    """Wraps a function that is itself the model, such as a compiled one."""

    def call(own: Function, /, *args: Any, **kwargs: Any) -> Any:
        return own(*args, **kwargs)

    return functools.partial(uncounted(forward_probe(job, is_traced, records)(uncounted(call))), function)


def backward_probe(
    job: Job, is_traced: Callable[[], bool] = bool, mark: Callable[..., bool] | None = None
) -> Callable[[Function], Function]:
    """Wraps the function that starts a backward pass.

    With several ranks, `mark` is given its arguments first, and says whether it may leave a marker on the stack.
    """
    threads = job.threads

    def make(original: Function) -> Function:
        def probe(*args: Any, **kwargs: Any) -> Any:
            loop = threads.loop
            nested, marked = loop.busy, False
            counted = not (loop.stopped or is_traced())
            try:
                if counted:
                    loop.busy = True
                    try:
                        if not nested or loop.in_forward:
                            loop.begin_backward()
                        if mark and not nested and job.notes.facts.get("world_size", 1) > 1:
                            marked = mark(*args)
                    except Exception as error:
                        job.notes.fault("Step detection", error)
                return original(*args, **kwargs)
            except BaseException as error:
                faults.step_out(error)
                raise
            finally:
                if counted:
                    loop.busy, loop.active_ns = nested or loop.stopped, now_ns()
                if marked:
                    job.mark_stack(loop.thread, "")

        return probe

    return make


def drain_probe(job: Job) -> Callable[[Function], Function]:
    """Wraps a call that waits for queued work. The last step is not over until that work is done."""

    def make(original: Function) -> Function:
        def probe(*args: Any, **kwargs: Any) -> Any:
            loop = job.threads.loop
            follows_step = not loop.busy and loop.just_active()
            try:
                return original(*args, **kwargs)
            except BaseException as error:
                faults.step_out(error)
                raise
            finally:
                if follows_step:
                    loop.touch()

        return probe

    return make
