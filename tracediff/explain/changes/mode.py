"""Modes of autograd that slow every operator."""

from collections.abc import Iterator

from tracediff.explain.changes.shape import at_the_model
from tracediff.explain.claims import Claim, acting, settings_changed
from tracediff.explain.growth import Growth


def claims(growth: Growth) -> Iterator[Claim]:
    """Anomaly detection, and a graph that is recorded for backward passes which never come."""
    place = at_the_model(growth, growth.model)
    changes = settings_changed(growth, "torch.anomaly_mode")
    if growth.setting("torch.anomaly_mode") and (changes or growth.alone):
        # Its stack traces are taken wherever an operator runs, in the framework's code too.
        time = growth.gap & growth.under(lambda frame: frame.file == "traceback.py")
        time = time if growth.alone else time | growth.model
        yield acting("anomaly_mode", time, "anomaly_mode", changes, holds=growth.agrees, place=place)
    changes = settings_changed(growth, "torch.grad_enabled")
    if changes and growth.setting("torch.grad_enabled") and not growth.counters[1].backwards:
        yield acting("autograd", growth.model, "autograd", changes, holds=growth.agrees, place=place)
