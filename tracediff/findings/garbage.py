"""Garbage collection. Unless someone calls `gc.collect()`, it is a symptom of allocating, or of keeping, objects."""

import dataclasses
import enum
from collections.abc import Iterable, Iterator

from tracediff.findings.case import MOSTLY, Case, Claim, Group
from tracediff.findings.explain import at_line
from tracediff.model.results import CallPath
from tracediff.profile.facts import counters
from tracediff.profile.form import Stage

ONE_COLLECTION = "One long garbage collection"
_YOUNG_FOR_EACH_FULL = 100
"""Left to itself, Python collects the young objects at least this often between full collections."""
_SAME_RATE = 1.5
"""Times. Young collections come with allocation, so with fewer than this many more, allocation has not changed much."""


class _Reason(enum.Enum):
    ASKED_FOR = enum.auto()
    ONE_FULL = enum.auto()
    MORE_ALIVE = enum.auto()
    ALLOCATION = enum.auto()
    UNKNOWN = enum.auto()


def with_collections(case: Case, claims: Iterable[Claim]) -> Iterator[Claim]:
    """The claims, with the collections that their own code sets off added to them, and one for any that are left."""
    claims = list(claims)
    taken = frozenset(row for claim in claims for row in claim.rows)
    group = dataclasses.replace(case, taken=taken).layers("gc")
    if case.grew(group) and _reason(case, group) in (_Reason.ALLOCATION, _Reason.UNKNOWN):
        added: list[set[int]] = [set() for _ in claims]
        for node, own in case.split(group, lambda path: _starter(case, path)).items():
            growth = [_growth_under(case, claim, node) for claim in claims]
            if own.delta > 0 and max(growth, default=0) > 0:
                added[growth.index(max(growth))].update(own.rows)
        # A collection starts at the allocation that tips the count, so some fall to code that allocates little.
        for rows in added:
            if case.group(rows).delta > MOSTLY * group.delta:
                rows.update(set(group.rows).difference(*added))
        claims = [_with_added(case, claim, case.group(rows)) for claim, rows in zip(claims, added, strict=True)]
        group = case.group(set(group.rows).difference(*added))
    yield from claims
    if case.grew(group):
        yield collections(case, group)


def collections(case: Case, group: Group) -> Claim:
    """A finding on this time in the collector."""
    starters = case.split(group, lambda path: _starter(case, path))
    node = next(iter(starters), None)
    one_place = node is not None and starters[node].delta > MOSTLY * group.delta
    title, evidence, advice = "Garbage collection", f"Collecting takes {case.times(group)}.", ""
    own, reason = counters(case.candidate.run), _reason(case, group)
    if reason == _Reason.ASKED_FOR:
        title = f"{case.name(node)} calls `gc.collect()`" if one_place else "Calls of `gc.collect()`"
        evidence += f" There were {own.full_collections:,} full collections, far more than Python starts by itself."
        if one_place and node and case.frames[node].origin == "script":
            advice = f"Call `gc.collect()` less often in {case.name(node)}, or not at all."
    elif reason == _Reason.ONE_FULL:
        title, node = ONE_COLLECTION, None
        evidence += " Python goes through all live objects now and then, so it may be chance that one fell here."
    elif reason == _Reason.MORE_ALIVE:
        title, node = "Garbage collections take longer", None
        evidence += " Objects are allocated about as often as before, so more of them are alive for it to go through."
        if case.paid(group) != "growing":
            advice = "Call `gc.freeze()` before the loop, so that collections skip what was loaded at start-up."
    elif node and reason == _Reason.UNKNOWN:
        evidence += f" Collections start most often in {case.name(node)}, which allocates or calls `gc.collect()`."
    elif one_place:
        title = f"Garbage collection, set off by {case.name(node)}"
        evidence += f" Python collects when many objects have been allocated, and most start in {case.name(node)}."
    elif node:
        evidence += f" Collections start wherever objects are allocated, and most often in {case.name(node)}."
    return case.claim(
        "gc", group, node, title=title, evidence=evidence, advice=advice, where=at_line(case, group, node)
    )


def _starter(case: Case, path: CallPath) -> str | None:
    """The function that was running. The standard library and comprehensions allocate on their caller's behalf."""
    callers = path.nodes[: path.anchor][::-1]
    frames = (case.frames[node] for node in callers)
    own = (
        node
        for node, frame in zip(callers, frames, strict=True)
        if frame.origin in ("script", "library") and (frame.function == "<module>" or frame.function[:1] != "<")
    )
    return next(own, callers[0] if callers else None)


def _growth_under(case: Case, claim: Claim, node: str) -> float:
    """How much of a claim is this function's own work, which is where its allocating would be."""
    if claim.finding.paid == "once" and case.basis.unit != "run":
        return 0.0
    paths = (case.paths[row] for row in claim.rows)
    own = (path for path in paths if _starter(case, dataclasses.replace(path, anchor=len(path.nodes))) == node)
    return sum(path.candidate - path.baseline for path in own)


def _with_added(case: Case, claim: Claim, added: Group) -> Claim:
    if not added.rows:
        return claim
    finding = claim.finding
    cause = "The objects that it allocates set" if _reason(case, added) == _Reason.ALLOCATION else "It sets"
    sentence = f" {cause} off garbage collection, which adds {case.per_unit(added.delta)}."
    finding = dataclasses.replace(finding, seconds=finding.seconds + added.delta, evidence=finding.evidence + sentence)
    return Claim(finding, claim.rows | {*added.rows})


def _reason(case: Case, group: Group) -> _Reason:
    """From the counts of collections. Those are the loop's, or the whole process's if it has none."""
    before, after = (counters(side.run) for side in (case.baseline, case.candidate))
    in_loop = case.group(row for row in group.rows if case.labels[row].stage == Stage.STEADY)
    young, full = after.young_collections, after.full_collections
    if not (young or full) or (after.span_steps and in_loop.delta < MOSTLY * group.delta):
        return _Reason.UNKNOWN
    if full - 1 - young / _YOUNG_FOR_EACH_FULL > MOSTLY * full:
        return _Reason.ASKED_FOR
    as_often = young * before.span_steps < _SAME_RATE * before.young_collections * after.span_steps
    if full == 1 and not before.full_collections and (as_often or young < _YOUNG_FOR_EACH_FULL):
        return _Reason.ONE_FULL
    if as_often:
        return _Reason.MORE_ALIVE
    return _Reason.ALLOCATION
