"""Leaving out a part that a library runs for the job: a trainer's plug-in, a metric, or checkpointing."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from tracediff_collectors.undoing.undoing import LIGHTNING_TRAINERS, Undoing

if TYPE_CHECKING:
    from tracediff_collectors.patching import Function

_CHECKPOINT_OPTIONS = ("use_reentrant", "preserve_rng_state", "context_fn", "determinism_check", "debug", "early_stop")


def leave_out(undoing: Undoing, kind: str) -> None:
    """Run without the part whose class is `undoing.name`."""
    if kind == "gradient_checkpointing":
        undoing.intercept("torch.utils.checkpoint:checkpoint", functools.partial(_call_directly, undoing))
    elif kind == "metric":
        undoing.intercept("torchmetrics.metric:Metric.__init__", functools.partial(_with_first_results, undoing))
    else:
        for target in LIGHTNING_TRAINERS:
            undoing.intercept(target, functools.partial(_without_plugin, undoing))
        handler = "transformers.trainer_callback:CallbackHandler"
        undoing.intercept(f"{handler}.add_callback", functools.partial(_add_unless_named, undoing))


def _call_directly(undoing: Undoing, _original: Function, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    undoing.acted()
    return function(*args, **{name: value for name, value in kwargs.items() if name not in _CHECKPOINT_OPTIONS})


def _with_first_results(undoing: Undoing, original: Function, metric: Any, /, *args: Any, **kwargs: Any) -> None:
    """The job goes on using a metric's results, so each method does its work once and then repeats its answer."""

    def make(method: Function) -> Function:
        results: dict[int, Any] = {}

        def once(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            if id(self) not in results:
                results[id(self)] = method(self, *args, **kwargs)
            return results[id(self)]

        return once

    kind = type(metric)
    if kind.__name__ == undoing.name and "_left_out" not in vars(kind):
        kind._left_out = True
        for name in ("forward", "update", "compute"):
            undoing.patches.wrap(kind, name, make)
        undoing.acted()
    original(metric, *args, **kwargs)


def _without_plugin(undoing: Undoing, original: Function, trainer: Any, /, *args: Any, **kwargs: Any) -> None:
    original(trainer, *args, **kwargs)  # First, since a Lightning trainer adds plug-ins of its own.
    for name in ("callbacks", "loggers"):
        plugins = getattr(trainer, name, ())
        kept = [plugin for plugin in plugins if type(plugin).__name__ != undoing.name]
        if len(kept) < len(plugins):
            setattr(trainer, name, kept)
            undoing.acted()


def _add_unless_named(undoing: Undoing, original: Function, handler: Any, callback: Any) -> None:
    if (callback if isinstance(callback, type) else type(callback)).__name__ == undoing.name:
        undoing.acted()
    else:
        original(handler, callback)
