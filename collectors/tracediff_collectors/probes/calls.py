"""The wrappers that report forward and backward passes, for any framework."""

from __future__ import annotations

from threading import get_ident
from time import perf_counter_ns
from typing import TYPE_CHECKING, Any, Callable

from tracediff_collectors import faults
from tracediff_collectors.probes.inputs import count_rows

if TYPE_CHECKING:
    from tracediff_collectors.patching import Function
    from tracediff_collectors.recorder import Recorder


def begin_forward(recorder: Recorder, root: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Report a call of `root` from outside any other model."""
    try:
        if recorder.loop_thread != get_ident():
            recorder.claim_loop()
        state = getattr(root, "__dict__", {})
        segments, inspection = recorder.segments, recorder.inspection
        rows, holds_state = segments.exact_rows, True
        if not rows or segments.generating:  # Else this is the first call since a fetch, which needs neither.
            rows = count_rows(args) or count_rows(kwargs)
            holds_state = bool(state.get("_modules", True) or state.get("_parameters"))
        if recorder.events.begin_forward(id(root), rows, holds_state, state.get("training") is False):
            if segments.began_ns >= inspection.due_ns and not recorder.stopped:
                inspection.on_forward(root, args, kwargs, segments)
        elif inspection.wants_roots:
            inspection.on_later_root(root)
    except Exception as error:
        recorder.fault("Step detection", error)


def forward_probe(recorder: Recorder) -> Callable[[Function], Function]:
    """Wraps a model class's `__call__`."""

    def make(original: Function) -> Function:
        # Where torch's own `__call__` only picks one of two methods, doing that here makes nested calls cost nothing.
        picks = getattr(getattr(original, "__code__", None), "co_names", ()) == ("_compiled_call_impl", "_call_impl")

        def probe(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            if recorder.busy:
                try:
                    if picks and module._compiled_call_impl is None:
                        return module._call_impl(*args, **kwargs)
                    return original(module, *args, **kwargs)
                except BaseException as error:
                    faults.step_out(error)
                    raise
            try:
                recorder.busy = True
                begin_forward(recorder, module, args, kwargs)
                if picks and module._compiled_call_impl is None:
                    return module._call_impl(*args, **kwargs)
                return original(module, *args, **kwargs)
            except BaseException as error:
                faults.step_out(error)
                raise
            finally:
                recorder.busy = recorder.stopped
                recorder.segments.active_ns = perf_counter_ns()

        vars(probe)["stands_in"] = picks
        return probe

    return make


def backward_probe(recorder: Recorder, before: Function | None = None) -> Callable[[Function], Function]:
    """Wraps the function that starts a backward pass. With several ranks, `before` is given its arguments first."""

    def make(original: Function) -> Function:
        def probe(*args: Any, **kwargs: Any) -> Any:
            nested, marked = recorder.busy, False
            if recorder.stopped or (nested and recorder.loop_thread != get_ident()):
                return original(*args, **kwargs)
            try:
                recorder.busy = True
                try:
                    if recorder.loop_thread != get_ident():
                        recorder.claim_loop()
                    if not nested or recorder.events.in_forward:
                        recorder.events.begin_backward()
                    if before and not nested and recorder.inspection.world_size > 1:
                        marked = True
                        before(*args)
                except Exception as error:
                    recorder.fault("Step detection", error)
                return original(*args, **kwargs)
            except BaseException as error:
                faults.step_out(error)
                raise
            finally:
                recorder.busy = nested or recorder.stopped
                if marked:
                    recorder.sampler.marker = ""
                recorder.segments.active_ns = perf_counter_ns()

        return probe

    return make


def drain_probe(recorder: Recorder) -> Callable[[Function], Function]:
    """Wraps a call that waits for queued work. The last step is not over until that work is done."""

    def make(original: Function) -> Function:
        def probe(*args: Any, **kwargs: Any) -> Any:
            follows_step = not recorder.busy and recorder.segments.just_active()
            try:
                return original(*args, **kwargs)
            finally:
                if follows_step:
                    recorder.segments.touch()

        return probe

    return make
