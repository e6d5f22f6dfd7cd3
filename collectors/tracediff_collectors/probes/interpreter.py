"""Probes on the standard library: getting out of the way of the job's signals, and seeing its processes end."""

from __future__ import annotations

import signal
from typing import TYPE_CHECKING, Any, Callable

from tracediff_collectors import faults

if TYPE_CHECKING:
    from tracediff_collectors.patching import Function
    from tracediff_collectors.recorder import Recorder


def attach(recorder: Recorder) -> None:
    """Probe `signal` and `multiprocessing`."""

    def give_way(reason: str, applies: Callable[..., bool]) -> Callable[[Function], Function]:
        def make(original: Function) -> Function:
            def probe(*args: Any, **kwargs: Any) -> Any:
                if applies(*args):
                    recorder.stop_using_signals(reason)
                try:
                    return original(*args, **kwargs)
                except BaseException as error:
                    faults.step_out(error)
                    raise

            return probe

        return make

    def handling(original: Function) -> Function:
        def probe(signalnum: Any, handler: Any) -> Any:
            faults.remember_handler(handler)
            sampler = recorder.sampler
            shared = signalnum == signal.SIGURG and sampler.uses_signals
            # Lightning saves every handler and puts each back. Ours does nothing that ignoring the signal would not.
            kept = shared and (handler in (signal.SIG_DFL, signal.SIG_IGN) or faults.is_ours(handler))
            if shared and not kept:
                recorder.stop_using_signals("the job handles SIGURG itself")
            try:
                previous = original(signalnum, sampler.tick if kept else handler)
            except BaseException as error:
                faults.step_out(error)
                raise
            if kept:
                signal.siginterrupt(signal.SIGURG, False)
            return previous

        return probe

    def finishing(original: Function) -> Function:
        def bootstrap(*args: Any, **kwargs: Any) -> Any:
            status = 1
            try:
                status = original(*args, **kwargs)
                return status
            finally:
                recorder.facts["crashed"] = bool(status)
                recorder.finish()  # A forked process leaves by os._exit, and runs no atexit.

        return bootstrap

    def on_processes(module: Any) -> None:
        recorder.patches.wrap(module.BaseProcess, "_bootstrap", finishing)

    recorder.patches.after_import("multiprocessing.process", on_processes)
    if hasattr(signal, "SIGURG"):
        recorder.patches.wrap(signal, "signal", handling)
        conflicts: dict[str, tuple[str, Callable[..., bool]]] = {
            "set_wakeup_fd": (
                "the job has a signal wake-up descriptor, which the timer would flood",
                lambda *args: args[:1] != (-1,),
            ),
            "pause": ("the job calls signal.pause(), which the timer would end", lambda: True),
        }
        for name, (reason, applies) in conflicts.items():
            recorder.patches.wrap(signal, name, give_way(reason, applies))
