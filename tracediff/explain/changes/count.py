"""Work that the candidate does more often: the model's passes in a phase, and updates of the weights."""

import math
from collections.abc import Iterator

from tracediff.explain.changes.shape import token_shapes
from tracediff.explain.claims import Claim, acting
from tracediff.explain.growth import MORE, Growth
from tracediff.explain.locate import Place
from tracediff.model.causes import Fact
from tracediff.model.changes import Change


def claims(growth: Growth) -> Iterator[Claim]:
    """Each count predicts a factor, at the baseline's price."""
    yield from _passes(growth)
    yield from _updates(growth)


def _passes(growth: Growth) -> Iterator[Claim]:
    for phase in growth.phases:
        old, new = phase.baseline_count or 0, phase.candidate_count or 0
        before, after = old / growth.baseline.units, new / growth.candidate.units
        if phase.counts == "visits" or not phase.in_gap or not after or after < MORE * before:
            continue
        # With other batches, a count of steps follows from their size.
        if phase.counts == "steps" and (growth.basis.unit != "run" or not before):
            continue
        time = growth.gap.where(lambda row: row.label.phase == phase.name)  # noqa: B023
        functions = (node for row in time for node in row.nodes if phase.name.endswith(f"({growth.name(node)})"))
        causes = (*token_shapes(growth), *_accumulation(growth)) if phase.counts == "steps" else ()
        yield acting(
            "more_passes",
            time,
            "more_work",
            (Change("count", phase.name, old, new, trait=phase.counts), *causes),
            facts=(Fact("each_pass", phase.baseline / old if old else None, phase.candidate / new),),
            factor=after / before if before else math.inf,
            at_most=True,
            place=Place(next(functions, None), time),
            values={"counts": phase.counts, "phase": phase.name},
        )


def _accumulation(growth: Growth) -> Iterator[Change]:
    """The batches for each update, if that plainly differs."""
    sides = zip(growth.counters, growth.sides, strict=True)
    each = [side.totals.steps / counts.updates for counts, side in sides if counts.updates]
    if len(each) == 2 and max(each) > MORE * min(each):
        yield Change("count", "batches_per_update", round(each[0], 2), round(each[1], 2))


def _updates(growth: Growth) -> Iterator[Claim]:
    sides = zip(growth.counters, growth.sides, strict=True)
    before, after = (counts.updates / (side.totals.steps or 1) for counts, side in sides)
    optimizer, around = growth.gap.layers("compute.optimizer"), growth.gap.layers("framework", "hooks.dispatch")
    if not before or after <= MORE * before or not growth.grew(optimizer):
        return
    kind, change = "less_accumulation", next(_accumulation(growth))
    if before * MORE > 1:  # Several optimizers, or several updates by one.
        kind, change = "more_updates", Change("count", "updates_per_batch", round(before, 2), round(after, 2))
    time = optimizer | around if 0 < around.delta < around.baseline * after / before else optimizer
    node = optimizer.leader(lambda row: next((n for n in row.nodes[::-1] if growth.frames[n].function == "step"), None))
    values = {"wanted": round(1 / before)}
    yield acting(kind, time, "batching", (change,), factor=after / before, place=Place(node), values=values)
