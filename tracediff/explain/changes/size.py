"""Larger inputs in another tool's trace that shows no token ids, as when a graph hides them or no shapes were kept."""

import re
import statistics
from collections import Counter
from collections.abc import Iterator

from tracediff.explain.changes.shape import at_the_model, token_shapes
from tracediff.explain.claims import Claim, acting
from tracediff.explain.growth import Growth
from tracediff.model.causes import Fact
from tracediff.model.changes import Change
from tracediff.model.run import Run

_FEWEST_OPERATORS = 3
_LARGER = 4
"""Times. A wider type of number can double a grid, and the lengths of sparse inputs vary as much by chance."""
_WEIGHTED = re.compile(r"aten::(?:linear|conv\w*|embedding)$")


def claims(growth: Growth) -> Iterator[Claim]:
    """From the operators' shapes, or else from the kernels' grids."""
    if growth.candidate.run.source == "capture" or not growth.candidate.run.device or token_shapes(growth):
        return
    facts: tuple[Fact, ...] = ()
    if rows := _rows(*growth.runs):
        kind, change, factor = "more_rows", Change("shape", "rows", *rows), rows[1] / rows[0]
    else:
        before, after = (run.counters for run in growth.runs)
        ratios = [after[key] / before[key] for key in after if key.startswith("blocks.") and before.get(key)]
        if len(ratios) < _FEWEST_OPERATORS or (factor := statistics.median(ratios)) < _LARGER:
            return
        rises = bool(after.get("blocks_rising"))
        kind, change = "no_cache" if rises else "more_rows", Change("shape", "relative_size", 1, round(factor))
        facts = (Fact("from_grids"), *[Fact("rising_grids")] * rises)
    place = at_the_model(growth, growth.model)
    yield acting(
        kind, growth.model, "more_work", (change,), facts=facts, factor=factor, holds=growth.agrees, place=place
    )


def _rows(baseline: Run, candidate: Run) -> tuple[int, int] | None:
    """The commonest first dimension among the operators that launch work, if it grew and the model did not."""
    counts, weights = [Counter[int](), Counter[int]()], [set[str](), set[str]()]
    for run, rows, own in zip((baseline, candidate), counts, weights, strict=True):
        for kernel in run.device.kernels if run.device else ():
            if found := re.match(r"\[\[([1-9]\d{0,11})", kernel.shapes):
                rows[int(found[1])] += kernel.count
        for operator in (operator for operator in run.operators if _WEIGHTED.match(operator.name)):
            own.update(re.findall(r"\[[\d,]+\]", operator.shapes)[operator.name != "aten::embedding" :][:1])
    (old, before), (new, after) = (
        max(sorted(rows.items()), key=lambda item: item[1], default=(0, 0)) for rows in counts
    )
    is_same_model = any(weights) and (weights[0] <= weights[1] or weights[1] <= weights[0])
    return (old, new) if is_same_model and min(before, after) >= _FEWEST_OPERATORS and new >= _LARGER * old else None
