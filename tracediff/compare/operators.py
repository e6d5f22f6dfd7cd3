"""How far two runs call the same operators."""

from collections import Counter

from tracediff.model.run import Run

SAME_WITHIN = 0.1
"""The share of operator time that may go unmatched between runs that do the same work."""


def unmatched_shares(baseline: Run, candidate: Run) -> tuple[float, float] | None:
    """The share of each side's operator time in calls that the other does not make as often; None if unknown."""
    tables = []
    for run in (baseline, candidate):
        counts: Counter[tuple[str, str, str]] = Counter()
        times: Counter[tuple[str, str, str]] = Counter()
        for operator in run.operators:
            key = (operator.name, operator.shapes, operator.dtypes)
            counts[key] += operator.count
            times[key] += operator.self_ns
        if not times.total() or not run.operator_steps:
            return None
        tables.append(({key: count / run.operator_steps for key, count in counts.items()}, times))
    before, after = (
        1 - sum(ns * min(1.0, other.get(key, 0) / own[key]) for key, ns in times.items() if own[key]) / times.total()
        for (own, times), (other, _) in (tables, tables[::-1])
    )
    return before, after


def share_an_input(baseline: Run, candidate: Run, rows: int) -> bool:
    """Whether some operator of each run takes a batch of the same shape, whose first dimension is `rows`."""
    start = f"[[{rows},"
    before, after = (
        {operator.shapes.partition("]")[0] for operator in run.operators if operator.shapes.startswith(start)}
        for run in (baseline, candidate)
    )
    return not before.isdisjoint(after)
