"""Costly functions that no rule knows."""

import dataclasses
from collections.abc import Iterable, Iterator

from tracediff.compare.edits import NEW
from tracediff.findings import culprit
from tracediff.findings.calls import counted, only_in_the_candidate
from tracediff.findings.case import MOSTLY, Case, Claim, Group
from tracediff.findings.changes import blamed
from tracediff.findings.pools import taken_from_the_pool
from tracediff.frameworks.rules import FAMILIES
from tracediff.model.results import CallPath

_MOST = 3
_NOTABLE = 0.15
"""Of a family's growth. A function with less is one of many."""
_NEARLY_ALL = 0.9
_ALIKE = 2
"""Times. Sampling error moves the ratio of two small times by up to this much."""
_CONCENTRATED = 0.4
"""A function with this share of a framework's growth is a cause by itself, and not part of a diffuse overhead."""


def in_frameworks(case: Case) -> Iterator[Claim]:
    """One function that stands out from a framework's overhead."""
    yield from _hotspots(case, [case.layers("framework", "hooks.dispatch", "data.transfer")], _CONCENTRATED)


def elsewhere(case: Case) -> Iterator[Claim]:
    """Whatever is still unexplained."""
    # Code that only moved between functions of a layer has not become slower.
    groups = [case.layers(family) for family in FAMILIES if family not in ("unattributed", "gc")]
    grown = [group for group in groups if case.grew(group)]
    edited = list(blamed(case, case.group(row for group in grown for row in group.rows), "script"))
    yield from edited
    taken = {row for claim in edited for row in claim.rows}
    yield from _hotspots(case, [case.group(row for row in own.rows if row not in taken) for own in grown], _NOTABLE)
    if case.estimator.verdict() == "slower":
        # A small gap that the clocks have shown can be lost among a large layer's samples, and plain in one function's.
        gap = case.candidate.total - case.baseline.total
        for group in (group for group in groups if group not in grown and group.delta > 0):
            found = _hotspots(case, [group], gap / 2 / group.delta)
            yield from (claim for claim in found if case.group(claim.rows).delta < 2 * group.delta)


def without_stacks(case: Case) -> Iterator[Claim]:
    """In a trace of spans alone, time outside any operator: under a span that has a name, and under none."""
    sides = (case.baseline, case.candidate)
    if not all(any(notice.id == "no_python_stacks" for notice in side.run.notices) for side in sides):
        return
    if not case.grew(group := case.where(lambda label: label.layer == "unattributed")):
        return
    frames = case.frames

    def span(path: CallPath) -> str:
        return next((node for node in reversed(path.nodes[path.anchor :]) if frames[node].origin == "annotation"), "")

    spans = case.split(group, span)
    # A span that only the candidate has may merely give a name to time that the baseline spends as well.
    left = group.delta
    for node, own in list(spans.items())[:_MOST]:
        if left < _NOTABLE * group.delta or not case.grew(own):
            continue
        seconds, left = min(left, own.delta), left - own.delta
        yield case.claim(
            "hotspot",
            own,
            node or None,
            seconds=seconds,
            title=f"More time in the span {case.name(node)}" if node else "More time between operators",
            evidence=f"It is {case.times(own)}. No operator runs then, and the trace has no Python stacks to say "
            "what does.",
            advice="Record both runs with `tracediff capture`, or with torch.profiler's `with_stack=True`.",
        )


def _hotspots(case: Case, groups: Iterable[Group], share: float) -> Iterator[Claim]:
    """For each function with this share of a group's growth, one claim, whichever groups its time is in."""
    places: dict[str, list[int]] = {}
    for group in groups:
        for spender, own in list(case.split(group, lambda path: _spender(case, path)).items())[:_MOST]:
            if own.delta >= share * group.delta > 0 and case.grew(own := _with_its_old_place(case, spender, own)):
                above = (node for node, rows in places.items() if _grew_along(case, own, node, case.group(rows)))
                places.setdefault(_differing(case, own) or next(above, spender), []).extend(own.rows)
    cut = any(notice.id == "partial_table" for notice in case.baseline.run.notices)
    for node, rows in places.items():
        own = case.group(rows)
        if cut and case.alignment.status[node] == "inserted":
            continue  # The baseline's table may merely leave it out.
        if own.is_new and node in taken_from_the_pool(case):
            continue  # The baseline does the same work, in other processes.
        what = "takes longer"
        if only_in_the_candidate(case, node, own):
            what = "runs only in the candidate"
        elif (counts := counted(case, node, own)) and counts.explain(case, own):
            what = "is called more often" if counts.calls.baseline else "adds work to every step"
        evidence = f"It takes {case.times(own)}.{case.blocked(own)}"
        name = _at_the_top(case, node, own) if case.frames[node].name == "<module>" else case.name(node)
        yield case.claim("hotspot", own, node, title=f"{name} {what}", evidence=evidence, advice="")


def _at_the_top(case: Case, top: str, group: Group) -> str:
    """A script's top level holds everything, so name the call in it that grew, if there is one."""

    def callee(path: CallPath) -> str | None:
        return culprit.callee_of(case, path, top) if top in path.nodes else None

    place = f"top level of {case.frames[top].file}"
    called = (node for node, own in case.split(group, callee).items() if own.delta > MOSTLY * group.delta)
    return f"Calling {case.name(node)} at the {place}" if (node := next(called, None)) else f"The {place}"


def _with_its_old_place(case: Case, spender: str, group: Group) -> Group:
    """The group, and the function's time in layers that it has left. A new caller can move it to another layer."""
    paths, layers = case.paths, {case.paths[row].layer for row in group.rows if case.paths[row].candidate}
    timed = dataclasses.replace(case, taken=frozenset(group.rows)).where(lambda label: label.layer not in layers)
    same = case.group(
        row for row in timed.rows if spender in paths[row].nodes and _spender(case, paths[row]) == spender
    )
    left = (own for own in case.split(same, lambda path: path.layer).values() if own.candidate < NEW * own.baseline)
    return case.group((*group.rows, *(row for own in left for row in own.rows)))


def _grew_along(case: Case, group: Group, caller: str, callers: Group) -> bool:
    """Whether it is called by a larger hotspot, and grew about as many times over, so that they share a cause."""
    under = culprit.total(culprit.through(culprit.paths_of(case, group), caller))
    ours, theirs = group.candidate * callers.baseline, callers.candidate * group.baseline
    return under.delta > MOSTLY * group.delta and 0 < max(ours, theirs) < _ALIKE * min(ours, theirs)


def _differing(case: Case, group: Group) -> str | None:
    """The search's answer, where counts of calls or a package's release put it apart from the function at work."""
    if not (node := culprit.locate(case, culprit.paths_of(case, group))):
        return None
    counts = counted(case, node, group)
    return node if case.sources.has_other_version(node) or (counts and counts.explain(case, group)) else None


def _spender(case: Case, path: CallPath) -> str | None:
    """The innermost of the layer's own code, or the new helper that it is a part of."""
    frames, nodes = case.frames, path.nodes[path.anchor :]
    if not nodes:
        return None
    home = frames[nodes[0]].package
    # torch's own modules are the same in every model, so what matters is who runs them.
    if path.layer == "compute.forward" and home in case.candidate.rules.neutral:
        neutral = case.candidate.rules.neutral
        user = (node for node in reversed(path.nodes) if case.is_place(node) and frames[node].package not in neutral)
        if (node := next(user, None)) and frames[node].name != "<module>":
            return node
    own = [
        depth
        for depth, node in enumerate(nodes)
        if case.is_place(node)
        if frames[node].origin in ("script", "operator") or (home and frames[node].package == home)
    ]
    named = (
        depth for depth in reversed(range(len(nodes))) if not case.candidate.rules.is_plumbing(frames[nodes[depth]])
    )
    depth = own[-1] if own else next(named, len(nodes) - 1)
    while depth > 0 and _is_only_a_helper(case, nodes[depth - 1], nodes[depth]):
        depth -= 1
    return nodes[depth]


def _is_only_a_helper(case: Case, caller: str, callee: str) -> bool:
    """Whether `caller` is new, and spends most of its time on itself and `callee`, and a fair part on itself."""
    if (
        case.alignment.status[caller] != "inserted"
        or not case.is_place(caller)
        or case.frames[caller].name == "<module>"
    ):
        return False
    data = case.graph.nodes[caller]
    whole, own, call = data["inclusive"][1], data["own"][1], case.graph.edges[caller, callee]["inclusive"][1]
    return bool(own + call > _NEARLY_ALL * whole and own > (1 - _NEARLY_ALL) * whole)
