"""Costs that follow from others, and have no stacks to show it: garbage collections, and the backward pass."""

import dataclasses
from collections.abc import Iterator

from tracediff.explain.assign import Charge
from tracediff.explain.claims import Claim, Grounds
from tracediff.explain.growth import MORE, MOSTLY, Growth, Row, Time
from tracediff.explain.locate import Place, locate
from tracediff.model.causes import Fact
from tracediff.profile.form import Stage

_YOUNG_FOR_EACH_FULL = 100
"""Left to itself, Python collects the young objects at least this often between full collections."""
MOST_TIMES_FORWARD = 4
"""An operator's gradients cost about twice as much as it does. Far more than that needs a cause of its own."""


def with_backward_passes(growth: Growth, charges: list[Charge], same_job: bool) -> list[Charge]:
    """Add the backward pass's other operators to the edit that holds most of the forward pass's growth."""
    forward = growth.gap.layers("compute.forward")
    effect = next((charge for charge in charges if charge.claim.kind in ("operators", "backward_operators")), None)
    edits = (charge for charge in charges if charge.claim.grounds == Grounds.EDIT)
    cause = next((charge for charge in edits if forward.is_mostly(charge.time)), None)
    if not (effect and cause and same_job):
        return charges
    backward = effect.time.layers("compute.backward")
    if (
        growth.grew(effect.time - backward)
        or not 0 < backward.delta <= MOST_TIMES_FORWARD * (forward & cause.time).delta
    ):
        return charges
    return [
        _with(charge, backward, "backward") if charge is cause else charge for charge in charges if charge is not effect
    ]


def with_collections(growth: Growth, charges: list[Charge]) -> Iterator[Charge]:
    """Add to each charge the collections that its own code sets off, and make one for any that are left."""
    left = growth.gap.layers("gc") - Time(row for charge in charges for row in charge.time)
    added = dict.fromkeys(charges, Time())
    if growth.grew(left) and _reason(growth, left) == "collections":
        allocating = {c: (c.time & growth.gap).split(lambda row: _running(growth, row.nodes)) for c in charges}
        for node, time in left.split(lambda row: _running(growth, row.callers)).items():
            grown = {charge: parts[node].delta for charge, parts in allocating.items() if node in parts}
            if time.delta > 0 and max(grown.values(), default=0) > 0:
                added[max(grown, key=grown.__getitem__)] |= time
        # A collection starts at the allocation that tips the count, so some fall to code that allocates little.
        strays = left - Time(row for time in added.values() for row in time)
        added = {charge: time | strays if left.is_mostly(time) else time for charge, time in added.items()}
        left -= Time(row for time in added.values() for row in time)
    yield from (_with(charge, time, "set_off_collections") if time else charge for charge, time in added.items())
    if growth.grew(left):
        kind = _reason(growth, left)
        starter = left.leader(lambda row: _running(growth, row.callers))
        starter = starter if kind in ("collections", "asked_collections") else None
        before, after = (counts.full_collections for counts in growth.counters)
        facts = [Fact("full_collections", before, after)] * (kind == "asked_collections")
        facts += [Fact("collections_start", subject=growth.name(starter))] * bool(starter)
        values = {"own_call": bool(starter and not growth.frames[starter].package)}
        place = Place(starter, left, fork=_fork(growth, left) if starter else None)
        claim = Claim(kind, left, Grounds.LAYER, "gc", facts=tuple(facts), place=place, values=values)
        yield Charge(claim, left, left.delta)


def _fork(growth: Growth, collections: Time) -> tuple[str, str, str | None] | None:
    """Where the runs part on the way to these. Only the time outside collections shows what the baseline calls."""
    fork = None if growth.alone else locate(growth, growth.gap).fork
    return fork if fork and collections.is_mostly(collections.through(fork[1])) else None


def _with(charge: Charge, time: Time, kind: str) -> Charge:
    claim = dataclasses.replace(charge.claim, facts=(*charge.claim.facts, Fact(kind, time.baseline, time.candidate)))
    return Charge(claim, charge.time | time, charge.seconds + time.delta)


def _running(growth: Growth, nodes: tuple[str, ...]) -> str | None:
    """The innermost function. The standard library and comprehensions allocate on their caller's behalf."""
    for node in reversed(nodes):
        frame = growth.frames[node]
        if frame.origin in ("script", "library") and (frame.function == "<module>" or frame.function[:1] != "<"):
            return node
    return nodes[-1] if nodes else None


def _reason(growth: Growth, time: Time) -> str:
    """The kind of cause, from the counts of collections. Those are the loop's, or the process's if it has no loop."""
    before, after = growth.counters
    young, full = after.young_collections, after.full_collections

    def in_loop(row: Row) -> bool:
        return row.label.stage == Stage.STEADY

    if not (young or full) or (after.span_steps and not time.is_mostly(time.where(in_loop))):
        return "collections"
    if full - 1 - young / _YOUNG_FOR_EACH_FULL > MOSTLY * full:
        return "asked_collections"
    # Young collections come with allocation.
    as_often = young * before.span_steps < MORE * before.young_collections * after.span_steps
    if full == 1 and not before.full_collections and (as_often or young < _YOUNG_FOR_EACH_FULL):
        return "one_collection"
    return "slower_collections" if as_often else "collections"
