"""Settings as causes. The finders say where time grew, and a setting is blamed if that is where it acts."""

import ast
import dataclasses
import fnmatch
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from tracediff.findings.case import MOSTLY, Case, Claim, Group, spell
from tracediff.frameworks.advice import filled
from tracediff.frameworks.settings import Reach, reaches
from tracediff.model.results import CallPath, Difference
from tracediff.profile.classify import within

_SYMPTOMS = ("more_work", "hotspot", "fixed_overhead", "metrics", "gc", "threads", "slow_dataset")
"""Findings that say where the time went. The others already say why."""
_OPERATORS_PART = 0.3
"""Of the operators' growth. One kernel's replacement brings copies and casts with it, which go by other names."""


def blame_settings(case: Case, claims: Iterable[Claim]) -> Iterator[Claim]:
    """The claims, with those that the same settings explain made into one that names them."""
    known = [
        (change, fitting)
        for change in case.differences
        if (fitting := [own for own in reaches(change.key) if own.fits(change, case.candidate.run.settings)])
    ]
    blamed: defaultdict[tuple[Difference, ...], list[tuple[Claim, list[Reach]]]] = defaultdict(list)
    for claim in claims:
        acting = {
            change: reach
            for change, fitting in (known if claim.finding.id in _SYMPTOMS and not claim.finding.settings else ())
            if (reach := next((own for own in fitting if _acts(case, own, claim)), None))
        }
        if acting and claim.finding.paid != "once":
            blamed[tuple(acting)].append((claim, list(acting.values())))
        else:
            yield _blamed(case, tuple(acting), list(acting.values()), [claim]) if acting else claim
    for changes, found in blamed.items():
        found.sort(key=lambda item: -item[0].finding.seconds)
        yield _blamed(case, changes, found[0][1], [claim for claim, _ in found])


def _blamed(case: Case, changes: Sequence[Difference], acting: Sequence[Reach], claims: Sequence[Claim]) -> Claim:
    """`claims` has the costliest first."""
    first, rows = claims[0].finding, frozenset(row for claim in claims for row in claim.rows)
    group = case.group(rows)
    title = " and ".join(
        f"`{change.key}` is {'unset' if change.candidate is None else change.candidate}" for change in changes
    )
    node = None if first.id in ("more_work", "fixed_overhead", "slow_dataset") else first.node
    evidence = [f"{spell(changes)}.", *dict.fromkeys(reach.effect for reach in acting if reach.effect)]
    if reading := next((found for reach in acting if reach.reads and (found := _reader(case, reach, group))), None):
        node = reading
    inside = {node for reach in acting for node in _governed(case, reach, group)}
    place = node or case.leader(group, lambda path: next((one for one in path.nodes if one in inside), None))
    if first.id in ("more_work", "threads") or first.paid == "once":
        evidence.append(f"{first.title}. {first.evidence}" if first.module else first.evidence)
        if (rest := sum(claim.finding.seconds for claim in claims[1:])) > 0:
            evidence.append(f"The other code that it governs adds {case.per_unit(rest)}.")
    else:
        evidence.append(f"Where it acts, the run takes {case.times(group)}.")
    if len(changes) > 1:
        evidence.append("They act in the same place, so try one at a time.")
    advice = (
        filled(reach.advice, {"baseline": change.baseline}) for change, reach in zip(changes, acting, strict=True)
    )
    finding = dataclasses.replace(
        first,
        title=f"{title}, and {case.name(node)} takes longer" if node else title,
        evidence=" ".join(evidence),
        advice=" ".join(filter(None, advice)),
        seconds=sum(claim.finding.seconds for claim in claims),
        node=place or first.node,
        where=case.frames[place].where if place else first.where,
        settings=tuple(change.key for change in changes),
        override={},
        saving=None,
    )
    return Claim(finding, rows)


def _acts(case: Case, reach: Reach, claim: Claim) -> bool:
    group = case.group(claim.rows)
    if reach.thread or claim.finding.id == "threads":
        return bool(reach.thread) and (claim.finding.where or "").partition(" (")[0] == reach.thread

    inside = _governed(case, reach, group)
    return (
        (not reach.layers or _mostly(case, group, lambda path: within(path.layer, *reach.layers)))
        and (not reach.under or _mostly(case, group, lambda path: not inside.isdisjoint(path.nodes)))
        and (not reach.reads or _reader(case, reach, group) is not None)
        and (not reach.operators or _operators_grew(case, reach, group))
    )


def _governed(case: Case, reach: Reach, group: Group) -> set[str]:
    """The group's functions that `reach.under` names."""
    frames = {node: case.frames[node] for row in group.rows for node in case.paths[row].nodes} if reach.under else {}
    return {
        node
        for node, frame in frames.items()
        if any(_like(f"{frame.file}:{name}", reach.under) for name in (frame.name, frame.function))
    }


def _mostly(case: Case, group: Group, test: Callable[[CallPath], bool]) -> bool:
    return case.group(row for row in group.rows if test(case.paths[row])).delta > MOSTLY * group.delta > 0


def _reader(case: Case, reach: Reach, group: Group) -> str | None:
    """The innermost function that holds most of the growth and names the setting in its source."""
    growth: defaultdict[str, float] = defaultdict(float)
    depths: dict[str, int] = {}
    for path in map(case.paths.__getitem__, group.rows):
        for node, depth in {node: depth for depth, node in enumerate(path.nodes) if depth >= path.anchor}.items():
            growth[node] += path.candidate - path.baseline
            depths[node] = max(depth, depths.get(node, 0))
    holding = sorted((node for node in growth if growth[node] > MOSTLY * group.delta), key=lambda node: -depths[node])
    return next((node for node in holding if re.search(rf"\b{reach.reads}\b", _source(case, node))), None)


def _source(case: Case, node: str) -> str:
    """Empty if the capture does not hold it."""
    text = case.sources.versions(node).after
    return ast.unparse(text.definition.node) if text else ""


def _operators_grew(case: Case, reach: Reach, group: Group) -> bool:
    if not _mostly(case, group, lambda path: within(path.layer, "compute", "padding")):
        return False
    growth = [0.0, 0.0]
    for row in case.operators:
        on_device = row.candidate_device - row.baseline_device
        growth[_like(row.name, reach.operators)] += (
            on_device if case.candidate.run.device else row.candidate - row.baseline
        )
    if case.candidate.run.device and not any(growth):  # Its kernels were not timed, so it is enough that they ran.
        return any(row.candidate_count and _like(row.name, reach.operators) for row in case.operators)
    return growth[True] > _OPERATORS_PART * max(sum(growth), group.delta)


def _like(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)
