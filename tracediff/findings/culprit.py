"""The search for the function at which two runs part ways. Every layer's finding uses it.

Going down the stacks that grew, the culprit is the deepest function that still holds most of the growth and for which
something differs. `changed` goes by the source and by counts of calls. `locate` goes by the stacks alone.
"""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass

from tracediff.compare.edits import NEW, Bearing, Edit, Pairing
from tracediff.compare.leads import Lead, leads
from tracediff.compare.sources import Paths
from tracediff.findings.calls import counted
from tracediff.findings.case import MOSTLY, Case, Group
from tracediff.model.results import CallPath
from tracediff.profile.classify import within

_NOTABLE = 0.15
"""Of the growth. A function with less is one of many."""
_FEW_TICKS = 4
"""A function with no more samples than this may be missing from the other run by chance."""
_SERVICES = (
    "logging",
    "checkpoint",
    "compile",
    "hooks.callback",
    "hooks.module",
    "hooks.tensor",
    "data.worker_startup",
)
"""Where the baseline has no such work, what matters is who was asked for it, and not how they go about it."""


@dataclass(frozen=True, eq=False)
class Culprit:
    """A function whose source, or whose neighbour's, differs in a way that leads to the growth."""

    node: str
    paths: Paths
    """Those through it, and those of the baseline whose place they take."""
    edit: Edit
    lost: str | None = None
    """The function that the baseline goes through instead, and that the candidate's source lacks."""
    lead: Lead | None = None
    """The code that changed, where this function did not."""
    rival: str | None = None
    """A caller whose edit could explain the growth as well."""

    @property
    def time(self) -> Group:
        """Of its paths."""
        return total(self.paths)


def total(paths: Paths) -> Group:
    """Their time."""
    return Group(
        tuple(paths), sum(own.baseline for own in paths.values()), sum(own.candidate for own in paths.values())
    )


def paths_of(case: Case, group: Group) -> dict[int, CallPath]:
    """From the ledger."""
    return {row: case.paths[row] for row in group.rows}


def through(paths: Paths, node: str) -> dict[int, CallPath]:
    """Those that have this function."""
    return {row: path for row, path in paths.items() if node in path.nodes}


def holders(case: Case, paths: Paths, share: float = MOSTLY) -> list[str]:
    """The functions that hold over this share of the growth, outermost first."""
    growth: defaultdict[str, float] = defaultdict(float)
    depth: defaultdict[str, float] = defaultdict(float)
    weight: defaultdict[str, float] = defaultdict(float)
    for path in paths.values():
        for node, place in {node: place for place, node in enumerate(path.nodes)}.items():
            growth[node] += path.candidate - path.baseline
            depth[node] += path.candidate * place
            weight[node] += path.candidate
    least = max(0.0, share * total(paths).delta)
    return sorted(
        (node for node in growth if growth[node] > least), key=lambda node: (depth[node] / weight[node], node)
    )


def locate(case: Case, paths: Paths) -> str | None:
    """Within a layer: the innermost function that may differ, or else of the job's own, or of the layer's library."""
    inside = {row: dataclasses.replace(path, nodes=path.nodes[path.anchor :]) for row, path in paths.items()}
    named = [node for node in holders(case, inside) if case.is_place(node)]
    layer = _leader(paths, lambda path: path.layer) or ""
    if not named or (within(layer, *_SERVICES) and total(paths).is_new):
        return _leader(paths, case.entry)
    frames, neutral = case.frames, case.candidate.rules.neutral
    home = next((frames[node].package for node in named if frames[node].package not in ("", *neutral)), None)
    # A function of another release may have changed, unless its source shows that it has not.
    sources = case.sources
    own = [node for node in named if sources.has_other_version(node) and sources.change(node) != "same"]
    jobs = [node for node in named if frames[node].origin in ("script", "operator")]
    if jobs and not own and sources.change(jobs[-1]) == "same":
        own = [node for node in named[named.index(jobs[-1]) :] if sources.has_other_version(node)][:1]
    own = own or jobs or [node for node in named if frames[node].package == home] or named[:1]
    return next((node for node in own if _is_called_more_often(case, paths, node)), own[-1])


def _is_called_more_often(case: Case, paths: Paths, node: str) -> bool:
    time = total(through(paths, node))
    if not (counts := counted(case, node, time)) or not counts.explain(case, time):
        return False
    # One that the baseline never calls may be only another way into the same work.
    whole = case.graph.nodes[node]["inclusive"][1] if node in case.graph else 0.0
    return bool(counts.calls.baseline) or time.candidate > MOSTLY * whole


def caller(case: Case, paths: Paths, node: str, test: Callable[[str], bool] | None = None) -> str | None:
    """The nearest function above it that passes the test, on the stacks that hold most of its growth."""

    def above(path: CallPath) -> str | None:
        callers = reversed(path.nodes[: path.nodes.index(node)])
        return next((own for own in callers if case.is_place(own) and (test is None or test(own))), None)

    return _leader(through(paths, node), above)


def parting(case: Case, paths: Paths) -> tuple[str, str, str] | None:
    """For new work: the last function that both runs go through, what it calls now, and what it called instead."""
    if not total(paths).is_new:
        return None
    graph = case.graph.nodes
    shared = (node for node in reversed(holders(case, paths)) if node in graph and graph[node]["inclusive"][0])
    if not (parent := next(filter(case.is_place, shared), None)) or case.frames[parent].name == "<module>":
        return None
    under = through(dict(enumerate(case.paths)), parent)
    if not (now := _leader(through(paths, parent), lambda path: callee_of(case, path, parent))):
        return None
    for before, branch in _split(under, lambda path: callee_of(case, path, parent)).items():
        time = total(branch)
        if not time.candidate and time.baseline > max(MOSTLY * total(under).baseline, _FEW_TICKS * case.baseline.tick):
            return parent, now, before
    return None


def changed(case: Case, paths: Paths, grew: Callable[[Group], bool], origins: Container[str]) -> Culprit | None:
    """The culprit with the most growth among functions of these origins, if their source shows one."""
    if not case.sources.differ:
        return None
    wanted = (node for node in holders(case, paths, _NOTABLE) if case.frames[node].origin in origins)
    found = [one for node in wanted if (one := _suspect(case, paths, node, grew))]
    if not found:
        return _new_decorator(case, paths, grew, origins) or _by_a_lead(case, paths, grew, origins)
    left = [one for one in found if not _passes_the_blame(case, one, found, grew)]
    # Functions that call each other may pass it round.
    left = left or [one for one in found if one.edit.bearing >= Bearing.REACHED][-1:]
    if not left:
        return None
    best = max(reversed(left), key=lambda one: one.time.delta)
    upper = [one for one in found[: found.index(best)] if _shared(one, best) > MOSTLY * best.time.delta]
    best = _or_its_caller(case, best, upper[::-1])
    if best.edit.bearing > Bearing.INPUTS:
        return best
    # Many functions of a release have some edit ahead of their costly line. That explains no small part of the growth,
    # and none that lies in a deeper function whose source cannot be compared.
    deeper = itertools.takewhile(lambda node: node != best.node, reversed(holders(case, best.paths)))
    hidden = (node for node in deeper if case.is_place(node) and case.sources.has_other_version(node))
    if best.time.delta < total(paths).delta / 2 or any(case.sources.change(node) == "unknown" for node in hidden):
        return None
    return best


def _or_its_caller(case: Case, lower: Culprit, upper: Sequence[Culprit]) -> Culprit:
    """An edit gives way to one above it that decides what it is given, or that it runs at all. Nearest comes first."""
    if lower.edit.bearing == Bearing.INPUTS:
        for one in upper:
            if keywords := one.edit.keywords & lower.edit.reads:
                edit = dataclasses.replace(one.edit, bearing=Bearing.ARGUMENTS, keywords=keywords)
                return dataclasses.replace(one, edit=edit)
            if one.edit.bearing == Bearing.WRITTEN and caller(case, lower.paths, lower.node) == one.node:
                return one
    own = total(through(lower.paths, lower.node))
    if own.baseline or case.sources.change(lower.node) != "changed" or counted(case, lower.node, own):
        return lower
    # The baseline may never have called it, and then its edit is beside the point.
    callers = [
        one for one in upper if one.edit.bearing >= Bearing.REACHED and case.sources.change(one.node) == "changed"
    ]
    inserting = next((one for one in callers if one.edit.inserted), None)
    return inserting or dataclasses.replace(lower, rival=callers[0].node if callers else None)


def _new_decorator(case: Case, paths: Paths, grew: Callable[[Group], bool], origins: Container[str]) -> Culprit | None:
    """A wrapper that another release puts around a function, and whose own lines hold the growth."""
    for node in holders(case, paths):
        frame, own = case.frames[node], through(paths, node)
        wraps = frame.origin in origins and case.candidate.rules.is_plumbing(frame)
        if wraps and case.sources.has_other_version(node) and not total(own).baseline:
            own |= _replaced(case, paths, node)
            if (text := case.sources.versions(node).after) and grew(total(own)):
                edit = Pairing(None, text.definition).edit({}, case.sources.lines(node, own, 1))
                if edit.bearing == Bearing.WRITTEN:
                    return Culprit(node, own, Edit(Bearing.NONE, edit.costly))
    return None


def _by_a_lead(case: Case, paths: Paths, grew: Callable[[Group], bool], origins: Container[str]) -> Culprit | None:
    for node in reversed(holders(case, paths)):
        if case.frames[node].origin not in origins or not case.is_place(node) or case.sources.has_same_file(node):
            continue
        own, text = through(paths, node), case.sources.versions(node).after
        lines = case.sources.lines(node, own, 1)
        if text and lines and grew(total(own)) and not _only_calls_the_jobs_work(case, own, node):
            # A helper that is itself on these stacks has been judged by its own lines.
            sampled = {case.frames[one].name for one in holders(case, own, _NOTABLE)}
            found = leads(case.sources, text, max(lines, key=lines.__getitem__))
            if lead := next((one for one in found if one.after.definition.name not in sampled - {"<module>"}), None):
                return Culprit(node, own, Edit(Bearing.INPUTS, behind=lead.statements), lead=lead)
    return None


def _suspect(case: Case, paths: Paths, node: str, grew: Callable[[Group], bool]) -> Culprit | None:
    if case.frames[node].name.endswith(">") and case.frames[node].name != "<module>":
        return None  # A comprehension or a lambda is a part of the function around it.
    own, change = through(paths, node), case.sources.change(node)
    if change not in ("changed", "added", "unloaded"):
        return _stands_in(case, paths, node, grew) if case.is_place(node) else None
    replaced = _replaced(case, paths, node) if total(own).is_new else {}
    if not grew(time := total(own | replaced)) or (change == "unloaded" and not case.sources.has_other_version(node)):
        return None
    versions = case.sources.versions(node)
    if change == "changed":
        recursive = total({row: path for row, path in own.items() if path.nodes.count(node) > 1})
        counts = counted(case, node, total(own))
        if counts and counts.explain(case, total(own)) and recursive.delta < time.delta / 2:
            return None  # Whatever changed in it, the cause is with whoever calls it so often.
    if versions.after and (versions.before or change != "changed"):
        pairing = Pairing(versions.before.definition if versions.before else None, versions.after.definition)
        edit = pairing.edit(case.sources.lines(node, own, 0), case.sources.lines(node, own, 1))
    else:
        edit = Edit(Bearing.UNKNOWN if change == "changed" else Bearing.WRITTEN)
    if replaced and not time.is_new:
        edit = dataclasses.replace(edit, bearing=min(edit.bearing, Bearing.INPUTS))  # Old work, in a new place.
    least = Bearing.UNKNOWN if case.is_place(node) else Bearing.REACHED
    if edit.bearing < least or (edit.bearing == Bearing.UNKNOWN and _is_far_from_the_cost(case, own, node)):
        return None
    return None if _only_calls_the_jobs_work(case, own | replaced, node) else Culprit(node, own | replaced, edit)


def _stands_in(case: Case, paths: Paths, node: str, grew: Callable[[Group], bool]) -> Culprit | None:
    """An unchanged caller falls back on this function, since the one that it used to call is gone."""
    if not (parent := caller(case, paths, node)):
        return None
    branches = _split(through(paths, parent), lambda path: callee_of(case, path, parent))
    if not total(own := branches.get(node, {})).is_new:
        return None
    for lost, old in branches.items():
        was_its_work = total(old).baseline > MOSTLY * total(through(paths, parent)).baseline
        if was_its_work and case.alignment.status[lost] == "removed" and case.sources.change(lost) == "removed":
            fits = case.sources.change(parent) == "same" and grew(total(own | old))
            return Culprit(node, own | old, Edit(Bearing.REACHED), lost) if fits else None
    return None


def _replaced(case: Case, paths: Paths, node: str) -> dict[int, CallPath]:
    """What the nearest caller that both runs have no longer does. A function that was renamed has not grown."""
    own = through(paths, node)
    above = (one for one in reversed(holders(case, _above(own, node))) if case.is_place(one))
    if (parent := next((one for one in above if total(through(paths, one)).baseline), None)) is None:
        return {}
    beside = {row: path for row, path in through(paths, parent).items() if row not in own}
    branches = _split(beside, lambda path: callee_of(case, path, parent) or parent)
    replaced: dict[int, CallPath] = {}
    for callee, branch in branches.items():
        # Work that the candidate still does, by way of some other function, is that one's to answer for.
        still = through(paths, callee) if callee != parent else {}
        moved_elsewhere = total(still).candidate > 2 * total(through(still, node)).candidate
        if total(branch).candidate < NEW * total(branch).baseline and not moved_elsewhere:
            replaced |= branch
    return replaced if total(replaced).baseline > _NOTABLE * total(own).candidate else {}


def _above(paths: Paths, node: str) -> dict[int, CallPath]:
    return {row: dataclasses.replace(own, nodes=own.nodes[: own.nodes.index(node)]) for row, own in paths.items()}


def callee_of(case: Case, path: CallPath, node: str) -> str | None:
    """The next function on the path, plumbing aside."""
    return next(filter(case.is_place, path.nodes[_depth(path, node) + 1 :]), None)


def _is_far_from_the_cost(case: Case, paths: Paths, node: str) -> bool:
    """With no lines to go by, an edit is blamed only in the function that spends the time or in its caller."""
    own = [
        one
        for one in holders(case, paths)
        if case.is_place(one) and case.frames[one].package == case.frames[node].package
    ]
    return node not in own[-1 if case.frames[node].name == "<module>" else -2 :]


def _only_calls_the_jobs_work(case: Case, paths: Paths, node: str) -> bool:
    """Whether the growth is in the model or the job's own code, which it runs as the baseline does, and as often."""

    def begins(path: CallPath) -> str | None:
        depth = _depth(path, node)
        if within(path.layer, "compute") and path.anchor > depth:
            first = path.nodes[path.anchor]
            if path.layer != "compute.forward" or not case.is_place(first):
                return case.entry(path)
        is_library = case.frames[node].origin == "library"
        return next(
            (one for one in path.nodes[depth + 1 :] if is_library and case.frames[one].origin == "script"), None
        )

    everywhere = case.graph.nodes
    held = 0.0
    for first, own in _split(through(paths, node), begins).items():
        before, after = everywhere[first]["inclusive"] if first in everywhere else (0.0, 0.0)
        counts = counted(case, first, total(own))
        if before >= NEW * after > 0 and not (counts and counts.rose):
            held += total(own).delta
    return held > total(paths).delta / 2


def _passes_the_blame(case: Case, suspect: Culprit, others: Iterable[Culprit], grew: Callable[[Group], bool]) -> bool:
    """Whether deeper suspects hold most of its growth. Several new helpers of a rewritten function are its own work."""
    deeper = {one: paths for one in others if one is not suspect and (paths := _below(one, suspect))}
    most, rewritten = MOSTLY * suspect.time.delta, suspect.edit.bearing >= Bearing.REACHED
    if any(total(paths).delta > most for paths in deeper.values()):
        return True
    rivals = list(deeper)
    if rewritten:
        rivals = [
            one for one in deeper if one.edit.bearing > Bearing.INPUTS and case.sources.change(one.node) == "changed"
        ]
    taken = {row for one in rivals for row in deeper[one]}
    rest = total({row: path for row, path in suspect.paths.items() if row not in taken})
    return bool(taken) and (suspect.time.delta - rest.delta > most or not grew(rest))


def _below(one: Culprit, other: Culprit) -> Paths:
    """The other's paths that end under this one. Nested layers of a model are each both above and below the other."""
    shared = {row: path for row, path in one.paths.items() if row in other.paths}
    both = through(through(shared, one.node), other.node)
    below = {row: path for row, path in both.items() if _depth(path, one.node) > _depth(path, other.node)}
    below |= {row: path for row, path in shared.items() if below and row not in both}
    return below if total(below).delta > 0 else {}


def _shared(one: Culprit, other: Culprit) -> float:
    return total({row: path for row, path in one.paths.items() if row in other.paths}).delta


def _depth(path: CallPath, node: str) -> int:
    """Of its innermost call."""
    return len(path.nodes) - 1 - path.nodes[::-1].index(node)


def _split(paths: Paths, key: Callable[[CallPath], str | None]) -> dict[str, dict[int, CallPath]]:
    found: defaultdict[str, dict[int, CallPath]] = defaultdict(dict)
    for row, path in paths.items():
        if name := key(path):
            found[name][row] = path
    return found


def _leader(paths: Paths, key: Callable[[CallPath], str | None]) -> str | None:
    groups = _split(paths, key)
    return max(groups, key=lambda name: total(groups[name]).delta, default=None)
