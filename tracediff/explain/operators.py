"""A model that runs more operators, or larger ones, for no reason that a change shows."""

from collections import defaultdict
from collections.abc import Iterator

from tracediff.compare.ledger import same_model_work
from tracediff.explain.aftermath import MOST_TIMES_FORWARD
from tracediff.explain.claims import Claim, Grounds
from tracediff.explain.growth import Growth, Row, Time
from tracediff.explain.locate import Place, locate
from tracediff.model.causes import Fact
from tracediff.model.results import OperatorChange

_OPERATORS_PART = 0.3
"""Of the growth. The window's times are rough, but added operators that explain less are not the cause."""
_MORE_CALLS = 0.1
"""A smaller change in an operator's count comes from where the window fell."""
_NEARLY_ALL = 0.9
_MOST_NAMED, _QUOTED_SHAPES = 3, 60


def other_operators(growth: Growth, free: Time) -> Iterator[Claim]:
    """The claim is on the narrowest part of the model's time that holds the growth."""
    whole, update = growth.model & free, growth.model.layers("compute.optimizer") & free
    # The drift that could hide growth in the whole cannot hide an optimizer that takes several times as long.
    if not (time := next(filter(growth.agrees, (whole, update)), None)):
        return
    same = same_model_work(*growth.sides, growth.basis)
    if same is False or (not growth.candidate.totals.steps and all(run.operators for run in growth.runs)):
        facts, added = _largest_changes(growth)
    else:
        facts, added = _larger_graph(growth, time) if same is None else ((), 0.0)
    if added < _OPERATORS_PART * time.delta:
        return
    kind, backward = "operators", time.layers("compute.backward")
    if time.is_mostly(update):
        kind, time = "update_operators", update
    elif time.is_mostly(time.layers("user")):
        kind, time = "script_operators", time.layers("user")
    elif backward.delta > _NEARLY_ALL * time.delta:
        kind, time = "backward_operators", backward

    def spender(row: Row) -> str | None:
        node = growth.innermost(row, "operator", "script", "library")
        if node and growth.frames[node].file.startswith("torch/autograd/"):  # Every backward pass waits there.
            return next((up for up in reversed(row.nodes) if growth.frames[up].origin == "script"), node)
        return node

    # A backward pass has no stacks of its own, and follows from the forward pass.
    forward = time.layers("compute.forward")
    place = locate(growth, forward if backward.delta < MOST_TIMES_FORWARD * forward.delta else time)
    if not (place.sure or forward.is_mostly(place.time)):
        place = Place(time.leader(spender), time)
    yield Claim(kind, time, Grounds.OPERATORS, "more_work", facts=facts, holds=growth.agrees, place=place)


def _larger_graph(growth: Growth, time: Time) -> tuple[tuple[Fact, ...], float]:
    """For steps too large for the operator window: autograd's own count, and the time that it explains."""
    sides = zip(growth.counters, growth.sides, strict=True)
    before, after = (c.graph_nodes / (c.span_steps * side.per_step) if c.span_steps else 0.0 for c, side in sides)
    if not before or after - before < _MORE_CALLS * before:
        return (), 0.0
    return (Fact("graph_nodes", before, after),), time.baseline * (after / before - 1)


def _largest_changes(growth: Growth) -> tuple[tuple[Fact, ...], float]:
    """The operators that gained most, and the time in calls that the baseline does not make."""
    by_name, added = defaultdict(list), 0.0
    cut = any(notice.id == "partial_table" for notice in growth.baseline.run.notices)
    # A kernel with no operator has no count, and a row that the baseline's table leaves out need not be new.
    for row in (row for row in growth.operators if row.baseline_count or (row.candidate_count and not cut)):
        by_name[row.name].append(row)
        unmatched = 1 - min(1.0, row.baseline_count / row.candidate_count) if row.candidate_count else 1.0
        added += unmatched * max(row.candidate, row.candidate_device)

    def delta(row: OperatorChange) -> float:
        return (
            row.candidate_device - row.baseline_device if growth.candidate.run.device else row.candidate - row.baseline
        )

    facts = []
    for name, rows in sorted(by_name.items(), key=lambda item: -sum(map(delta, item[1])))[:_MOST_NAMED]:
        before, after = sum(row.baseline_count for row in rows), sum(row.candidate_count for row in rows)
        gone = max((row for row in rows if not row.candidate_count), key=lambda row: row.baseline, default=None)
        come = max((row for row in rows if not row.baseline_count), key=lambda row: row.candidate, default=None)
        if after - before > _MORE_CALLS * before:
            facts.append(Fact("operator_calls", before, after, name))
        elif gone and come:
            facts.append(Fact("operator_inputs", gone.shapes[:_QUOTED_SHAPES], come.shapes[:_QUOTED_SHAPES], name))
    return tuple(facts), added
