"""Intervals for the change in each function and each module that takes a notable part of the time."""

import dataclasses
import functools
import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from tracediff.model.parts import ModuleChange
from tracediff.model.results import CallPath, Gap, Graph, Node
from tracediff.profile.classify import within
from tracediff.stats.estimator import Estimator
from tracediff.stats.spread import Spread
from tracediff.stats.thresholds import WINDOW_DEVIATION

_LEAST_SHARE = 0.02
"""Of the time of the side that has more. A smaller part rests on too few samples for an interval to be trusted."""


def for_functions(graph: Graph, paths: Sequence[CallPath], estimator: Estimator) -> Graph:
    """`paths` has a row for each label. A native function is in none, and gets no interval."""
    least = _least_seconds(estimator)
    rows = defaultdict(list)
    for row, path in enumerate(paths):
        for node in set(path.nodes) if path.baseline or path.candidate else ():
            rows[node].append(row)

    @functools.cache  # A wrapper has the same rows as what it wraps.
    def gap(chosen: tuple[int, ...]) -> Gap:
        mask = np.zeros(len(paths), dtype=bool)
        mask[list(chosen)] = True
        return estimator.gap(mask)

    def bounded(node: Node) -> Node:
        if max(node.baseline, node.candidate) < least or node.id not in rows:
            return node
        own = gap(tuple(rows[node.id]))
        return dataclasses.replace(node, low=own.low, high=own.high)

    return Graph(tuple(map(bounded, graph.nodes)), graph.edges)


def for_modules(modules: Sequence[ModuleChange], estimator: Estimator) -> tuple[ModuleChange, ...]:
    """A module has its share of the error in the model's time, and the error of that share, which few steps gave."""
    sides = (estimator.baseline.mean, estimator.candidate.mean)
    layers = ("compute.forward", "compute.backward", "padding")
    passes = np.array([within(label.layer, *layers) for label in sides[1].labels], dtype=bool)
    model, least = estimator.gap(passes), _least_seconds(estimator)
    wholes = [float(side.ledger[passes].sum()) for side in sides]

    def bounded(row: ModuleChange) -> ModuleChange:
        times = [(one.forward or 0) + (one.backward or 0) if one else 0.0 for one in (row.baseline, row.candidate)]
        if row.delta is None or model.low is None or model.high is None or max(times) < least or not any(wholes):
            return row
        share = min(1.0, sum(times) / sum(wholes))
        # A hiccup in the window falls on a module in proportion to its time, as a sample does.
        spans = sum(seconds**2 / max(1, side.pooled.windows) for seconds, side in zip(wholes, sides, strict=True))
        division = Spread(spans * WINDOW_DEVIATION**2 * share * (1 - share)).margin()
        below, above = (math.hypot(share * (bound - model.delta), division) for bound in (model.low, model.high))
        return dataclasses.replace(row, low=row.delta - below, high=row.delta + above)

    return tuple(map(bounded, modules))


def _least_seconds(estimator: Estimator) -> float:
    return _LEAST_SHARE * max(estimator.baseline.mean.total, estimator.candidate.mean.total)
