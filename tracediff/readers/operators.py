"""Totals of a trace's operators."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from tracediff.model.run import Column, Operator
from tracediff.readers.events import Kind, Mask, Spans
from tracediff.readers.timeline import totals


def operator_totals(
    spans: Spans, chosen: Mask, self_ns: Column, identity: Callable[[Kind], tuple[str, str, str, str]]
) -> tuple[Operator, ...]:
    """Add up the chosen spans by name, shapes, dtypes and strides, which `identity` gives."""
    kind, kinds = spans.kind[chosen], len(spans.kinds)
    sums = np.column_stack(
        (
            np.bincount(kind, minlength=kinds),
            totals(kind, (spans.end_ns - spans.start_ns)[chosen], kinds),
            totals(kind, self_ns[chosen], kinds),
        )
    )
    groups: dict[tuple[str, str, str, str], list[int]] = defaultdict(list)
    for index in np.flatnonzero(sums[:, 0]).tolist():
        groups[identity(spans.kinds[index])].append(index)
    operators, rows = [], sums.tolist()
    for (name, shapes, dtypes, strides), indices in groups.items():
        count, total_ns, own_ns = map(sum, zip(*(rows[index] for index in indices), strict=True))
        operators.append(Operator(name, shapes, dtypes, count, total_ns, own_ns, strides))
    return tuple(operators)
