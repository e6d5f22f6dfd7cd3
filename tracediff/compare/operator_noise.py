"""Telling which operators really changed. Their times come from a few steps under a profiler, and have no interval."""

import dataclasses
from collections.abc import Sequence

from tracediff.model.results import LayerChange, OperatorChange
from tracediff.profile.classify import within

_SAME_WITHIN = 0.1
"""A count, a kernel's time, or a layer's time with no interval, that moves by less than this share has not changed."""
_LEAST_SHARE_OF_CHANGE = 0.1
"""Of what the model's time moved. Among many operators with less, some have only drifted along."""
_MOST_SHARE_OF_CHANGE = 2
"""The profiler stretches an operator's time, but one that moved more than this many times as much met a hiccup."""


def with_noise_marked(operators: Sequence[OperatorChange], layers: Sequence[LayerChange]) -> tuple[OperatorChange, ...]:
    """With `within_noise` set, and such rows last. A change needs a count, a kernel or the clocks to vouch for it."""
    moved = [layer.delta for layer in layers if within(layer.id, "compute", "padding") and _moved(layer)]
    gained, lost = sum(delta for delta in moved if delta > 0), sum(delta for delta in moved if delta < 0)

    def is_real(row: OperatorChange) -> bool:
        change = row.candidate - row.baseline
        if _differ(row.baseline_device, row.candidate_device):
            return True
        if (
            _differ(row.baseline_count, row.candidate_count)
            and change * (row.candidate_count - row.baseline_count) >= 0
        ):
            return True
        room = gained if change > 0 else lost
        plausible = bool(room) and _LEAST_SHARE_OF_CHANGE <= change / room <= _MOST_SHARE_OF_CHANGE
        return plausible and _differ(row.baseline, row.candidate)

    marked = (dataclasses.replace(row, within_noise=not is_real(row)) for row in operators)
    return tuple(sorted(marked, key=lambda row: row.within_noise))


def _differ(before: float, after: float) -> bool:
    return abs(after - before) > _SAME_WITHIN * min(before, after)


def _moved(layer: LayerChange) -> bool:
    if layer.low is None or layer.high is None:
        return _differ(layer.baseline, layer.candidate)
    return not layer.low <= 0 <= layer.high
