"""Probes on the standard library: getting out of the way of the job's signals, and seeing its processes end."""

from __future__ import annotations

import signal
from typing import TYPE_CHECKING, Any, Callable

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
                return original(*args, **kwargs)

            return probe

        return make

    def handling(original: Function) -> Function:
        def probe(signalnum: Any, handler: Any) -> Any:
            # Lightning saves every handler and puts each back, ours among them.
            ours = signalnum == signal.SIGURG and handler == recorder.sampler.tick
            if signalnum == signal.SIGURG and not ours:
                recorder.stop_using_signals("the job handles SIGURG itself")
            previous = original(signalnum, handler)
            if ours:
                signal.siginterrupt(signal.SIGURG, False)
            return previous

        return probe

    def finishing(original: Function) -> Function:
        def bootstrap(*args: Any, **kwargs: Any) -> Any:
            try:
                return original(*args, **kwargs)
            finally:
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
                lambda descriptor=-1: descriptor != -1,
            ),
            "pause": ("the job calls signal.pause(), which the timer would end", lambda: True),
        }
        for name, (reason, applies) in conflicts.items():
            recorder.patches.wrap(signal, name, give_way(reason, applies))
