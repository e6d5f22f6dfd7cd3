"""The one search for the place of some growth.

It goes down the functions that hold most of the growth, for as long as both runs make the same calls. The last one that
they share is where they part ways. An edit there is the likely cause, and an edit elsewhere on the way only a suspect.
"""

import dataclasses
import enum
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tracediff.compare.edits import NEW, Bearing, Edit, Pairing
from tracediff.compare.leads import Lead, leads
from tracediff.explain.calls import Counted, counted, never_in_baseline
from tracediff.explain.growth import MOSTLY, NOTABLE, Growth, Time
from tracediff.profile.classify import within

HOOKS = {"hooks.callback": "callback", "hooks.module": "module_hook", "hooks.tensor": "tensor_hook"}
_FEW_TICKS = 4
"""A function with no more samples than this may be missing from the other run by chance."""
_ALIKE = 2
"""Times. Sampling error moves the ratio of two small times by up to this much."""
_SERVICES = ("logging", "checkpoint", "compile", "data.worker_startup", *HOOKS)
"""Where the baseline has no such work, what matters is who was asked for it, and not how they go about it."""


class Clue(enum.IntEnum):
    """What ties an edited function to the growth, the weakest first. Of equal clues, the deepest counts."""

    UPSTREAM = 1
    """Higher up, an edit prepares the inputs of a call that both runs make."""
    UNCALLED = 2
    """The edit is in a function that the baseline hardly calls, so it may be beside the point."""
    CALL = 3
    """Higher up, a call that both runs make is written otherwise."""
    HELPER = 4
    """The costly line depends on a helper, an attribute or a constant that changed."""
    INPUTS = 5
    """Where the runs part, the costly line is the same, and depends on lines that changed."""
    ARGUMENTS = 6
    """Where the runs part, the costly line is given other arguments."""
    LOOP = 7
    """Higher up, a new line, a loop or a lost function leads to the growth, and no count shows the same calls."""
    DISPATCH = 8
    """An unchanged caller ends up in a function that only one run has."""
    PARTING = 9
    """Where the runs part, the costly line is new, or is reached only through the edit."""
    CACHE = 10
    """The function is entered more often since its own decorators changed."""


@dataclass(frozen=True, eq=False)
class Place:
    """Where some growth lies, and the edit that leads to it if the source shows one."""

    node: str | None = None
    time: Time = dataclasses.field(default_factory=Time)
    edited: str | None = None
    """The function that differs. It is not `node` if that is new code which it calls, or stands in for it."""
    clue: Clue | None = None
    edit: Edit = dataclasses.field(default_factory=lambda: Edit(Bearing.NONE))
    lead: Lead | None = None
    """The code that differs, if that was never on the stack."""
    rivals: tuple[str, ...] = ()
    """Other edited functions on the way, likeliest first."""
    sure: bool = False
    """Whether the runs are seen to part ways at the edit, and no rival has as good a claim."""
    fork: tuple[str, str, str | None] | None = None
    """The last function that both runs call alike, what it calls in the candidate, and what it calls instead."""


class _Link(NamedTuple):
    node: str
    time: Time
    counts: Counted | None
    shared: bool | None
    """Whether the baseline makes this call too, about as often. None if nothing tells."""


def locate(growth: Growth, time: Time) -> Place:
    """The place with the most growth. Where that divides among callees, the search goes on in the largest."""
    best = None
    part, is_one_new_call = time, False
    while True:
        chain = _chain(growth, part)
        parted = _parting(growth, chain)
        found = _edited(growth, chain, parted) or _unedited(growth, part, chain, parted)
        is_the_same_edit = best and found.edited and (found.edited, found.clue) == (best.edited, best.clue)
        # The parts of a call that costs the baseline nothing have no causes of their own, unless an edit says so.
        is_telling = found.clue or not is_one_new_call
        if best is None or ((found.clue or 0) >= (best.clue or 0) and is_telling and not is_the_same_edit):
            best = found
        is_one_new_call |= any(not link.time.recorded and growth.name(link.node) != "<module>" for link in chain[-1:])
        if (best.clue or 0) >= Clue.DISPATCH or parted < len(chain):
            return best
        seen = {link.node for link in chain}
        inner = [node for node in holders(part, NOTABLE * time.delta) if node not in seen and growth.is_place(node)]
        branch = max((part.through(node) for node in inner), key=lambda branch: branch.delta, default=None)
        if branch is None or len(branch) == len(part) or (not best.clue and _grew_alike(growth, best, branch)):
            return best
        part = branch


def holders(time: Time, least: float | None = None) -> list[str]:
    """The functions that hold more growth than `least`, or else most of it, outermost first."""
    totals: defaultdict[str, list[float]] = defaultdict(lambda: [0.0, 0.0, 0.0])
    for row in time:
        for node, depth in {node: depth for depth, node in enumerate(row.nodes)}.items():
            total = totals[node]
            total[0] += row.candidate - row.baseline
            total[1] += row.candidate * (len(row.nodes) - depth)
            total[2] += row.candidate
    least = max(0.0, MOSTLY * time.delta if least is None else least)
    held = {node for node, total in totals.items() if total[0] > least}
    # A function's rank is how many of the others lie above it, since depths differ from stack to stack.
    ranks: defaultdict[str, float] = defaultdict(float)
    for row in time:
        for rank, node in enumerate(reversed(dict.fromkeys(node for node in reversed(row.nodes) if node in held))):
            ranks[node] += row.candidate * rank / totals[node][2]
    return sorted(held, key=lambda node: (ranks[node], node))


def _chain(growth: Growth, time: Time) -> list[_Link]:
    chain: list[_Link] = []
    for node in holders(time):
        frame, through = growth.frames[node], time.through(node)
        if not growth.is_place(node) and (frame.name.endswith(">") or frame.origin not in ("script", "library")):
            continue
        counts = counted(growth, node, through)
        shared = not counts.explain if counts else bool(through.recorded) or None
        # A call with no samples in the baseline may only be quick there, unless the caller did something else instead.
        if shared is None and frame.name != "<module>":
            instead = _replaced(growth, chain[-1], through).recorded if chain else 0.0
            shared = False if instead > _FEW_TICKS * growth.baseline.tick or never_in_baseline(growth, node) else None
        chain.append(_Link(node, through, counts, shared))
    return chain


def _parting(growth: Growth, chain: list[_Link]) -> int:
    """How many links both runs share. Runs that part and meet again, as around a new wrapper, have not parted."""
    parted = None
    for at, link in enumerate(chain):
        if parted is None:
            is_new_call = link.shared is None and at and _edit(growth, chain[at - 1]).inserted
            parted = at if link.shared is False or is_new_call else None
        elif link.shared:
            before = chain[parted - 1].time.recorded if parted else 0.0
            is_sampled = before > _FEW_TICKS * growth.baseline.tick
            if link.time.recorded > before / 2 if is_sampled or not link.counts else link.counts.stayed:
                parted = None
    return len(chain) if parted is None else parted


def _edit(growth: Growth, link: _Link) -> Edit:
    """How the function's edit bears on the lines at which it grew."""
    sources = growth.sources
    change = sources.change(link.node) if sources.differ else "same"
    is_new = change == "added" or (change == "unloaded" and sources.has_other_version(link.node))
    if change != "changed" and not is_new:
        return Edit(Bearing.NONE)
    versions = sources.versions(link.node)
    if not versions.after or not (versions.before or is_new):
        return Edit(Bearing.WRITTEN if is_new else Bearing.UNKNOWN)
    pairing = Pairing(versions.before.definition if versions.before else None, versions.after.definition)
    return pairing.edit(lines(growth, link.node, link.time, 0), lines(growth, link.node, link.time, 1))


def lines(growth: Growth, node: str, time: Time, side: int) -> dict[int, float]:
    """One side's time at each line of the function, as recorded."""
    rows = {row.index: (row.nodes, row.candidate if side else row.recorded) for row in time}
    return growth.sources.lines(node, rows, side)


def _edited(growth: Growth, chain: list[_Link], parted: int) -> Place | None:
    if not growth.sources.differ:
        return None
    found = sorted(_clues(growth, chain, parted), key=lambda place: -(place.clue or 0))
    if not found:
        return None
    best, *others = found
    rivals = tuple(dict.fromkeys(other.edited for other in others if other.edited not in (None, best.edited)))
    contested = any((other.clue or 0) >= Clue.LOOP and other.edited in rivals for other in others)
    sure = (best.clue or 0) >= Clue.DISPATCH and not contested
    return dataclasses.replace(best, rivals=tuple(filter(None, rivals)), sure=sure, fork=_fork(growth, chain, parted))


def _clues(growth: Growth, chain: list[_Link], parted: int) -> Iterator[Place]:
    """Each edit on the way that bears on the growth, deepest first."""
    sources, frames, shared, rest = growth.sources, growth.frames, chain[:parted], chain[parted:]
    # A library that runs the job's own code as the baseline does is not to blame for that code's time.
    jobs = [at for at, link in enumerate(shared) if _is_the_jobs_work(growth, link)]
    suspects = [link for at, link in enumerate(shared) if at >= max(jobs, default=0) or not frames[link.node].package]
    # The runs may part in a library that is the same in both, because of what its caller gives it.
    while suspects and frames[suspects[-1].node].package and not _may_differ(growth, suspects[-1].node):
        suspects.pop()
    new_code = _new_code(growth, rest)
    if rest:
        yield from _in_the_callee(growth, shared, rest, new_code)
    reads: frozenset[str] = frozenset()
    for distance, link in enumerate(reversed(suspects)):
        edit, frame, clue = _edit(growth, link), frames[link.node], None
        callee = next(iter(chain[chain.index(link) + 1 :]), None)
        if edit.bearing == Bearing.UNKNOWN:  # With no lines to go by, only the spender or its caller is blamed.
            clue = None if frame.name == "<module>" or distance > 1 else Clue.CALL if distance else Clue.INPUTS
        elif edit.bearing < (Bearing.INPUTS if growth.is_place(link.node) else Bearing.REACHED):
            pass
        elif not distance:
            clue = {Bearing.INPUTS: Clue.INPUTS, Bearing.ARGUMENTS: Clue.ARGUMENTS}.get(edit.bearing, Clue.PARTING)
        elif keywords := edit.keywords & reads:
            edit, clue = dataclasses.replace(edit, bearing=Bearing.ARGUMENTS, keywords=keywords), Clue.LOOP
        elif edit.bearing >= Bearing.REACHED and callee and not callee.counts:
            clue = Clue.LOOP if edit.bearing == Bearing.REACHED or not callee.shared or distance == 1 else Clue.CALL
        else:
            clue = Clue.CALL if edit.bearing > Bearing.INPUTS else Clue.UPSTREAM
        reads |= edit.reads
        if callee and not (clue or callee.counts) and (lost := _lost_way(growth, link, callee)):
            yield Place(callee.node, callee.time, lost, Clue.LOOP)
        if clue:
            node = new_code.node if new_code and link is shared[-1] and clue == Clue.PARTING else link.node
            yield Place(node, link.time, link.node, clue, edit)
        text = None if distance > 1 or not growth.is_place(link.node) else sources.versions(link.node).after
        if text and (costs := lines(growth, link.node, link.time, 1)):
            on_the_way = {frames[other.node].name for other in chain} - {"<module>"}
            found = leads(sources, text, max(costs, key=costs.__getitem__))
            if lead := next((lead for lead in found if lead.after.definition.name not in on_the_way), None):
                yield Place(link.node, link.time, None, Clue.HELPER, Edit(Bearing.INPUTS), lead)


def _in_the_callee(growth: Growth, shared: list[_Link], rest: list[_Link], new_code: _Link | None) -> Iterator[Place]:
    """The clues on the far side of the parting."""
    sources, callee = growth.sources, rest[0]
    time = callee.time | _replaced(growth, shared[-1], callee.time) if shared else callee.time
    versions = sources.versions(callee.node)
    if versions.before and versions.after and versions.before.definition.caches != versions.after.definition.caches:
        yield Place(callee.node, time, callee.node, Clue.CACHE, _edit(growth, callee))
    if not shared or _edit(growth, shared[-1]).bearing < Bearing.REACHED:
        fork = _fork(growth, shared + rest, len(shared))
        if fork and fork[2] and sources.change(fork[2]) == "removed":
            yield Place(fork[1], time, fork[2], Clue.DISPATCH)
        elif new_code:
            yield Place(new_code.node, time, new_code.node, Clue.DISPATCH, _edit(growth, new_code))
    for link in rest:
        if sources.change(link.node) == "changed" and (edit := _edit(growth, link)).bearing >= Bearing.ARGUMENTS:
            yield Place(link.node, link.time, link.node, Clue.UNCALLED, edit)


def _lost_way(growth: Growth, parent: _Link, callee: _Link) -> str | None:
    """The function through which the baseline reaches the callee, if the candidate's source lacks it."""
    ways = callee.time.split(lambda row: growth.callee(row, parent.node))
    usual = (node for node, time in ways.items() if time.recorded > MOSTLY * callee.time.recorded)
    return next((node for node in usual if growth.sources.change(node) == "removed"), None)


def _new_code(growth: Growth, rest: list[_Link]) -> _Link | None:
    """Of the functions right after the parting that only the candidate's source has, the deepest."""
    found = None
    for link in rest:
        if growth.sources.change(link.node) in ("added", "unloaded") and _edit(growth, link).bearing:
            found = link if growth.is_place(link.node) or not found else found
        elif growth.is_place(link.node):
            break
    return found


def _may_differ(growth: Growth, node: str) -> bool:
    return growth.sources.has_other_version(node) or not growth.sources.has_same_file(node)


def _is_the_jobs_work(growth: Growth, link: _Link) -> bool:
    learning = link.time.layers("compute.backward", "compute.optimizer").where(lambda row: link.node in row.inside[:1])
    return growth.frames[link.node].origin == "script" or link.time.is_mostly(learning)


def _replaced(growth: Growth, parent: _Link, callee: Time) -> Time:
    """What the parent no longer does. A function that was only renamed has not grown."""
    branches = (parent.time - callee).split(lambda row: growth.callee(row, parent.node) or parent.node)
    return Time(row for branch in branches.values() if branch.candidate < NEW * branch.baseline for row in branch)


def _fork(growth: Growth, chain: list[_Link], parted: int) -> tuple[str, str, str | None] | None:
    parent = next((link.node for link in reversed(chain[:parted]) if growth.is_place(link.node)), None)
    callee = next((link.node for link in chain[parted:] if growth.is_place(link.node)), None)
    if not (parent and callee):
        return None
    under = growth.job.through(parent)
    least = max(MOSTLY * under.recorded, _FEW_TICKS * growth.baseline.tick)
    branches = under.split(lambda row: growth.callee(row, parent))
    instead = (node for node, time in branches.items() if time.recorded > least and not time.candidate)
    return parent, callee, next(instead, None)


def _unedited(growth: Growth, time: Time, chain: list[_Link], parted: int) -> Place:
    """A function that is called more often, or else the innermost that someone could answer for."""
    frames, sources, neutral = growth.frames, growth.sources, growth.candidate.rules.neutral
    places = [link for link in chain if growth.is_place(link.node)]
    inside = [link for link in places if _is_in_its_layer(link)]
    layer, fork = time.leader(lambda row: row.layer) or "", _fork(growth, chain, parted)
    for last in chain[-1:]:
        is_own_work = time.is_mostly(last.time.where(lambda row: not growth.callee(row, chain[-1].node)))
        if is_own_work and last not in places and frames[last.node].package not in neutral:
            return Place(last.node, last.time, fork=fork)  # A decorator.
    if layer == "compute.forward" and all(frames[link.node].package in neutral for link in inside):
        # torch's own modules are the same in every model, so what matters is who runs them.
        outside = [link for link in places if frames[link.node].package not in neutral]
        inside = [link for link in outside[-1:] if frames[link.node].name != "<module>"] or inside
    if not inside or (within(layer, *_SERVICES) and time.is_new):
        node, part = next(iter(time.split(growth.entry).items()), (None, time))
        return Place(node, part, fork=fork)
    home = next((frames[link.node].package for link in inside if frames[link.node].package not in ("", *neutral)), None)
    jobs = [link for link in inside if frames[link.node].origin in ("script", "operator")]
    below = inside[inside.index(jobs[-1]) :] if jobs else inside
    released = [link for link in below if sources.has_other_version(link.node)]
    choices = released or jobs or [link for link in inside if frames[link.node].package == home] or inside[:1]
    more_often = (link for link in choices if link.counts and link.counts.explain and link.counts.calls.baseline)
    spender = next(more_often, choices[-1])
    # A new function that the spender is a part of has no cause of its own.
    whole = next((link for link in chain[parted : chain.index(spender)] if link in inside), spender)
    return Place(spender.node, whole.time if whole.time.is_new else spender.time, fork=fork)


def _is_in_its_layer(link: _Link) -> bool:
    return link.time.is_mostly(link.time.where(lambda row: link.node in row.inside))


def _grew_alike(growth: Growth, place: Place, branch: Time) -> bool:
    """Whether a callee grew about as many times over as the rest of its caller, so that they share a cause."""
    rest = place.time - branch
    ours, theirs = branch.candidate * rest.baseline, rest.candidate * branch.baseline
    return growth.name(place.node) != "<module>" and 0 < max(ours, theirs) < _ALIKE * min(ours, theirs)
