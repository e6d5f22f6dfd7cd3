"""How far two runs call the same operators."""

from collections import defaultdict
from typing import NamedTuple

from tracediff.model.run import Run

SAME_WITHIN = 0.1
"""The share of operator time that may go unmatched between runs that do the same work."""


_Call = tuple[str, str, str]
"""An operator's name, shapes and types."""


class Unmatched(NamedTuple):
    """The calls that one run makes and the other does not make as often."""

    shares: tuple[float, float]
    """Of each run's operator time."""
    costliest: str
    """A clause about the costliest such operator; empty if there is none."""


def unmatched(baseline: Run, candidate: Run) -> Unmatched | None:
    """None if either run has no operators by step."""
    runs = (baseline, candidate)
    if not all(run.operator_steps and any(operator.self_ns for operator in run.operators) for run in runs):
        return None
    counts = [defaultdict[_Call, float](float) for _ in runs]
    shares = [defaultdict[_Call, float](float) for _ in runs]
    for run, calls, share in zip(runs, counts, shares, strict=True):
        total_ns = sum(operator.self_ns for operator in run.operators)
        for operator in run.operators:
            key = (operator.name, operator.shapes, operator.dtypes)
            calls[key] += operator.count / run.operator_steps
            share[key] += operator.self_ns / total_ns
    surplus = [
        {key: share[key] * (1 - other.get(key, 0) / n) for key, n in calls.items() if n > other.get(key, 0) + 1e-9}
        for calls, other, share in zip(counts, counts[::-1], shares, strict=True)
    ]
    _, name = max(((share, key[0]) for side in surplus for key, share in side.items()), default=(0, ""))
    per_step = (sum(count for key, count in calls.items() if key[0] == name) for calls in counts)
    before, after = (sum(side.values()) for side in surplus)
    return Unmatched((before, after), name and _told(name, *per_step))


def _told(name: str, before: float, after: float) -> str:
    if not (before and after):
        return f"only the {'candidate' if after else 'baseline'} calls `{name}`"
    if f"{before:,.4g}" == f"{after:,.4g}":
        return f"`{name}` takes other inputs"
    return f"`{name}` is called {before:,.4g} and {after:,.4g} times a step"


def share_an_input(baseline: Run, candidate: Run, rows: int) -> bool:
    """Whether some operator of each run takes a batch of the same shape, whose first dimension is `rows`."""
    start = f"[[{rows},"
    before, after = (
        {operator.shapes.partition("]")[0] for operator in run.operators if operator.shapes.startswith(start)}
        for run in (baseline, candidate)
    )
    return not before.isdisjoint(after)
