"""Costly functions that no rule knows."""

from collections.abc import Iterator

from tracediff.findings.case import Case, Claim, Group
from tracediff.frameworks.rules import FAMILIES
from tracediff.model.results import CallPath

_MOST = 3
_NOTABLE = 0.15
"""Of a family's growth. A function with less is one of many."""
_NEARLY_ALL = 0.9
_CONCENTRATED = 0.4
"""A function with this share of a framework's growth is a cause by itself, and not part of a diffuse overhead."""


def in_frameworks(case: Case) -> Iterator[Claim]:
    """One function that stands out from a framework's overhead."""
    group = case.layers("framework", "hooks.dispatch", "data.transfer")
    yield from _hotspots(case, group, _CONCENTRATED * group.delta)


def elsewhere(case: Case) -> Iterator[Claim]:
    """Whatever is still unexplained."""
    for family in FAMILIES:
        # Code that only moved between functions of a layer has not become slower.
        if family not in ("unattributed", "gc") and case.grew(group := case.layers(family)):
            yield from _hotspots(case, group, _NOTABLE * group.delta)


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


def _hotspots(case: Case, group: Group, least: float) -> Iterator[Claim]:
    if group.delta <= 0:
        return
    found = [item for item in case.split(group, lambda path: _culprit(case, path)).items() if item[1].delta >= least]
    for node, own in found[:_MOST]:
        if not case.grew(own):
            continue
        caller = case.leader(own, lambda path, node=node: _caller(case, path, node))  # type: ignore[misc]
        inner = case.leader(own, lambda path: path.nodes[-1])
        evidence = f"It takes {case.times(own)}."
        evidence += f" It is called from {case.name(caller)}." if caller else ""
        evidence += f" The largest part is in {case.name(inner)}." if inner != node else ""
        cut = any(notice.id == "partial_table" for notice in case.baseline.run.notices)
        new = case.alignment.status[node] == "inserted"
        if new and cut:
            continue  # The baseline's table may merely leave it out.
        yield case.claim(
            "hotspot",
            own,
            node,
            title=f"{case.name(node)} {'runs only in the candidate' if new else 'takes longer'}",
            evidence=evidence + case.blocked(own),
            advice="Call it less often, or move it out of the loop, and measure again."
            if new
            else "Compare what it does, and how often it is called, in the two runs.",
        )


def _culprit(case: Case, path: CallPath) -> str | None:
    """The function to name: the innermost of the layer's own code, or the new helper that it is a part of."""
    frames, nodes = case.frames, path.nodes[path.anchor :]
    if not nodes:
        return None
    home = frames[nodes[0]].package
    own = [
        depth
        for depth, node in enumerate(nodes)
        if not frames[node].name.startswith("<") or frames[node].name == "<module>"
        if frames[node].origin in ("script", "operator") or (home and frames[node].package == home)
    ]
    depth = own[-1] if own else len(nodes) - 1
    while depth > 0 and _is_only_a_helper(case, nodes[depth - 1], nodes[depth]):
        depth -= 1
    return nodes[depth]


def _is_only_a_helper(case: Case, caller: str, callee: str) -> bool:
    """Whether `caller` is new, and spends most of its time on itself and `callee`, and a fair part on itself."""
    if case.alignment.status[caller] != "inserted" or case.frames[caller].name == "<module>":
        return False
    data = case.graph.nodes[caller]
    whole, own, call = data["inclusive"][1], data["own"][1], case.graph.edges[caller, callee]["inclusive"][1]
    return bool(own + call > _NEARLY_ALL * whole and own > (1 - _NEARLY_ALL) * whole)


def _caller(case: Case, path: CallPath, node: str) -> str | None:
    callers = reversed(path.nodes[: path.nodes.index(node)])
    return next((caller for caller in callers if case.frames[caller].origin != "stdlib"), None)
