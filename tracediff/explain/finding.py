"""A charge as a finding with its typed cause. The report puts it into words."""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tracediff.compare.edits import Bearing
from tracediff.compare.graph import call_graph
from tracediff.compare.listing import listing
from tracediff.compare.packages import package_changes, version_of
from tracediff.explain.advice import Advised, advise
from tracediff.explain.assign import Charge
from tracediff.explain.calls import counted, never_in_baseline
from tracediff.explain.changes import module, source
from tracediff.explain.claims import Claim, Grounds
from tracediff.explain.effects.layers import IDS
from tracediff.explain.effects.memory import kernel_time
from tracediff.explain.growth import MOSTLY, NOTABLE, Growth, Row, Time
from tracediff.explain.locate import HOOKS, Clue, Place, holders, lines, locate
from tracediff.explain.recurrence import paid, thirds
from tracediff.explain.waits import waited_in
from tracediff.model.causes import Cause, Certainty, Fact, Site
from tracediff.model.changes import Change
from tracediff.model.results import CallPath, Calls, Finding, PackageChange, SourceDiff
from tracediff.stats.drift import waiting_share
from tracediff.stats.thresholds import BUSY_SHARE

_IDS = {**IDS, **dict.fromkeys(HOOKS, "hook"), "data.fetch": "slow_dataset", "data.collate": "slow_dataset"}
"""By the layer with most of the cost. Any other's is `hotspot`."""
_NOTABLY_BLOCKED = 0.25
_LEAST_SITE, _MOST_SITES = 0.05, 5


def finding(growth: Growth, charge: Charge, claims: Sequence[Claim]) -> Finding:
    """`claims` are all of them, since those that got no time may be suspects here."""
    claim, time = charge.claim, charge.time
    place = claim.place or locate(growth, time)
    if place.clue and not (claim.kind == "hotspot" or place.time.delta > MOSTLY * (claim.behind or time).delta):
        place = Place(place.node, place.time)  # The edit explains too little of this finding.
    node, layer = place.node, time.leader(lambda row: row.layer) or "user"
    recurs = claim.fields.get("paid") or paid(growth, time)
    scale = growth.candidate.units if recurs == "once" else 1.0
    in_gap = claim.fields.get("in_gap", bool(time & growth.gap) or not time)
    edits = source.blamed(growth, place)
    blamed, suspects = _changes(growth, charge, (*claim.changes, *edits), place, claims)
    # An edit is undone by its release, unless the cost has a setting of its own.
    advised = advise(growth, claim, time, recurs)
    advised = Advised() if edits and growth.frames[node or ""].package and not advised.override else advised
    own = place.time.through(node) if node else Time()
    calls = _calls(growth, place)
    holder = None if claim.kind == "module" or recurs == "once" else module.holding(growth, time)
    facts = (
        *claim.facts,
        *advised.facts,
        *_by_part(time, claims),
        *_about_the_place(growth, place, own),
        *_about_the_time(growth, charge, recurs == "growing"),
        *([Fact("in_module", subject=holder.name)] if holder else ()),
    )
    kind = _kind(growth, place) if claim.kind == "hotspot" else claim.kind
    subject = claim.subject or _name(growth, node)
    if kind == "hotspot" and node and growth.name(node) == "<module>":
        callee = own.leader(lambda row: growth.callee(row, node))
        if callee and own.is_mostly(own.through(callee)):
            kind, subject = "top_level_call", growth.name(callee)
    if claim.kind == "hotspot" and not (calls or place.sure or growth.alone) and kind != "only_in_candidate":
        facts += (Fact("uncounted"),) * (not any(run.calls and not run.calls.steps for run in growth.runs))
    is_slower = not growth.alone and growth.estimator.verdict() == "slower"
    cause = Cause(
        kind,
        None if growth.alone else time.baseline * scale,
        time.candidate * scale,
        _certainty(claim, place, blamed),
        subject,
        charge.seconds / growth.estimator.total_gap().delta if in_gap and is_slower else None,
        blamed,
        suspects,
        tuple(dict.fromkeys(facts)),
        tuple(_sites(growth, place.node, time, scale)) if own else (),
        advised.text,
    )
    paths, behind = tuple(row.path(scale) for row in time), _behind(growth, claim, node, time)
    saving = claim.fields.get("saving", charge.seconds if claim.changes else advised.saves * time.candidate)
    fields: dict[str, Any] = {
        "id": claim.id or _IDS.get(layer, "hotspot"),
        "layer": layer,
        "seconds": charge.seconds * scale,
        "where": node and dataclasses.replace(growth.frames[node], line=_costly_line(growth, node, own, place)).where,
        "module": holder and holder.name,
        **claim.fields,
        "saving": saving * scale if advised.override else None,
        "paid": recurs,
        "in_gap": in_gap,
    }
    return Finding(
        **fields,
        title="",
        evidence="",
        advice="",
        node=node,
        override=dict(advised.override),
        paths=paths,
        behind=behind,
        functions=call_graph((*paths, *behind), growth.alignment).nodes,
        settings=tuple(change.name for change in blamed if change.kind == "setting"),
        source=_diff(growth, place, scale) if own and (edits or claim.grounds > Grounds.CHANGE) else None,
        calls=calls,
        package=_package(growth, place, (*blamed, *suspects), time),
        changes=tuple(change.key for change in (*blamed, *suspects)),
        cause=cause,
    )


def _changes(
    growth: Growth, charge: Charge, blamed: tuple[Change, ...], place: Place, claims: Sequence[Claim]
) -> tuple[tuple[Change, ...], tuple[Change, ...]]:
    """The changes to blame, with the arguments that set them, and the others that can act on the same rows."""
    time, others = charge.time, {change: claim for claim in claims for change in claim.changes}
    setters = [
        change for change in others if change.kind == "argument" and any(_echoes(change, other) for other in blamed)
    ]
    overlaps: dict[Change, float] = {}
    for claim in claims:
        shared = (time & claim.reach).delta if claim.changes else 0.0
        # A part of the finding, as one metric among several is, counts if that is all that it does.
        if shared > MOSTLY * time.delta > 0 or shared > max(NOTABLE * time.delta, MOSTLY * claim.reach.delta) > 0:
            overlaps |= dict.fromkeys(claim.changes, claim.reach.candidate)
    # A part that only the candidate's trainer lists is more than a suspect for time that is mostly its own.
    parts = [change for change in overlaps if others[change].kind == "listed_part" and time.is_new and not blamed]
    setters += [change for change in parts if time.is_mostly(others[change].reach)]
    rivals = [change for node in place.rivals if (change := source.source_change(growth, node))]
    narrowest = sorted(overlaps, key=lambda change: (change.kind == "source", overlaps[change], change.key))
    chosen = {change.key: change for change in (*blamed, *setters)}
    suspects = {change.key: change for change in (*rivals, *narrowest) if change.key not in chosen}
    return tuple(chosen.values()), tuple(suspects.values())


def _echoes(argument: Change, change: Change) -> bool:
    """Whether a change has the argument's two values, as a batch that went from 8 to 32 has those of `--batch`."""
    values = [str(value) for value in (argument.baseline, argument.candidate, change.baseline, change.candidate)]
    return values[:2] == values[2:] and not {"None", "True", "False"} >= {*values}


def _certainty(claim: Claim, place: Place, blamed: tuple[Change, ...]) -> Certainty:
    if not blamed:
        return "measured"
    is_weak = place.clue and not place.sure and not claim.changes
    return "suspect" if claim.kind == "tie" or is_weak else "likely"


def _kind(growth: Growth, place: Place) -> str:
    """What is known of a costly function."""
    if place.lead:
        return "edited_helper"
    if place.edited:
        status = growth.sources.change(place.edited)
        if status == "changed":
            return "edit" if place.edited == place.node else "edit_calls"
        return "lost_function" if place.edited != place.node else "new_function"
    if place.node and never_in_baseline(growth, place.node):
        return "only_in_candidate"
    counts = counted(growth, place.node, place.time.through(place.node)) if place.node else None
    return "called_more" if counts and counts.explain else "hotspot"


def _name(growth: Growth, node: str | None) -> str:
    """An inner function goes by the function around it too, and a file's top level by the file."""
    if not node or growth.name(node) == "<module>":
        return growth.frames[node].file if node else ""
    text = None if "." in growth.name(node) else growth.sources.versions(node).after
    return ".<locals>.".join(text.definition.qualified_name.split(".<locals>.")[-2:]) if text else growth.name(node)


def _calls(growth: Growth, place: Place) -> Calls | None:
    """The count that explains the growth, or else that of the place itself."""
    nodes = [node for node in (place.node, place.fork and place.fork[1]) if node]
    found = [counts for node in nodes if (counts := counted(growth, node, place.time.through(node)))]
    more_often = (counts for counts in found if counts.explain and counts.calls.baseline)
    return next(more_often, found[0]).calls if found else None


def _by_part(time: Time, claims: Sequence[Claim]) -> list[Fact]:
    """What each new callback, metric or logger adds, unless one of them is all there is."""
    parts = {c.name: (time & claim.reach).delta for claim in claims for c in claim.changes if c.kind == "part"}
    least = _LEAST_SITE * time.delta
    notable = [name for name, delta in parts.items() if 0 < least < delta < time.delta - least]
    return [Fact("in_part", None, parts[name], name) for name in sorted(notable, key=lambda name: -parts[name])]


def _about_the_place(growth: Growth, place: Place, own: Time) -> Iterator[Fact]:
    node, sources = place.node, growth.sources
    if not node or not own:
        return
    if place.lead:
        yield Fact("depends_on", subject=place.lead.name)
    elif place.edited and sources.change(place.edited) == "changed" and place.edit.bearing > Bearing.UNKNOWN:
        keywords = sorted(place.edit.keywords)[:3] if place.edit.bearing == Bearing.ARGUMENTS else ()
        kind = "lost_cache" if place.clue == Clue.CACHE else "keywords" if keywords else place.edit.bearing.name.lower()
        yield Fact(f"edit_{kind}", subject=", ".join(keywords))
    elif sources.differ and sources.change(node) == "same":
        yield Fact("same_source")
    if place.fork and growth.name(place.fork[0]) != "<module>":
        parent, callee, instead = map(growth.name, place.fork)
        if instead or place.edited:
            yield Fact("fork_instead" if instead else "fork", instead or None, callee, parent)
    below = Time(Row(row.index, row.label, row.below(node), row.baseline, row.candidate, 0.0) for row in own)
    inner = [inner for inner in holders(below) if growth.is_place(inner) and growth.name(inner) != "<module>"]
    inner = [node for node in inner if not growth.frames[node].file.startswith("torch/autograd/")]
    if inner := [node for node in inner if growth.frames[node].origin == "script"] or inner:
        yield Fact("mostly_in", subject=growth.name(inner[-1]))


def _about_the_time(growth: Growth, charge: Charge, grows: bool) -> Iterator[Fact]:
    time = charge.time
    blocked, elsewhere = (
        growth.part(rows, lambda samples: samples["blocked"]) / (rows.candidate or math.inf)
        for rows in (time, growth.gap - time)
    )
    # Waiting for a core looks the same, and holds up other code too. Some findings are about a wait anyway.
    is_a_wait = charge.claim.grounds < Grounds.EDIT or time.is_mostly(time.layers("data.wait")) or charge.claim.behind
    if blocked > _NOTABLY_BLOCKED and not is_a_wait:
        is_plain = blocked > _NOTABLY_BLOCKED + 2 * elsewhere and waiting_share(growth.candidate) <= BUSY_SHARE
        yield from [Fact("blocked", None, blocked)] * is_plain
        yield from waited_in(growth, time)
    if growth.alone and time:
        yield Fact("of_the_time", None, time.candidate / growth.candidate.total)
    elif growth.changed("hardware.gpu") and time.is_mostly(growth.model):
        yield Fact("other_device")
    if grows:
        yield Fact("rises", *thirds(growth, time))
    if thread := time.leader(lambda row: row.label.thread):
        yield Fact("on_thread", subject=thread)
    if growth.gap.is_mostly(time) and not growth.alone:
        yield from kernel_time(growth, charge.seconds)


def _sites(growth: Growth, node: str | None, time: Time, scale: float) -> Iterator[Site]:
    """The growth by the line of the job's own code that leads to it, and by what that line calls."""

    def site(row: Row) -> tuple[str, str] | None:
        above = row.nodes[: row.nodes.index(node)] if node in row.nodes else row.callers
        callers = (up for up in reversed(above) if growth.frames[up].origin == "script" and growth.is_place(up))
        return (caller, growth.name(growth.callee(row, caller))) if (caller := next(callers, None)) else None

    found = []
    for (caller, callee), part in time.split(site).items():
        by_line = _growth_by_line(growth, caller, part)
        whole = sum(seconds for seconds in by_line.values() if seconds > 0)
        for line, seconds in by_line.items():
            if seconds > 0 and (seconds := part.delta * seconds / whole) > _LEAST_SITE * time.delta:
                found.append(Site(dataclasses.replace(growth.frames[caller], line=line).where, callee, seconds * scale))
    yield from sorted(found, key=lambda site: -site.seconds)[:_MOST_SITES]


def _growth_by_line(growth: Growth, node: str, time: Time) -> dict[int, float]:
    # A line's number means the same in both runs only if the whole file does.
    before = lines(growth, node, time, 0) if growth.sources.has_same_file(node) else {}
    return {line: seconds - before.get(line, 0.0) for line, seconds in lines(growth, node, time, 1).items()}


def _costly_line(growth: Growth, node: str, time: Time, place: Place) -> int:
    by_line = _growth_by_line(growth, node, time)
    if place.edited == node and place.edit.costly:
        by_line = {line: seconds for line, seconds in by_line.items() if line in place.edit.costly[0].lines}
    return max(by_line, key=by_line.__getitem__, default=growth.frames[node].line)


def _behind(growth: Growth, claim: Claim, node: str | None, time: Time) -> tuple[CallPath, ...]:
    """The stacks that show the cause where the finding's own do not."""
    thread = f"rank {claim.subject}" if claim.id == "straggler" else "workers"
    rows: Iterable[Row] = claim.behind.through(node or "") or claim.behind
    paths = tuple(dataclasses.replace(row.path(), thread=thread) for row in rows)
    if node and not (time | claim.behind).through(node):
        # The cause costs little itself, as a call that waits for the device does. Its stacks still say where it is.
        paths += tuple(row.path() for row in growth.gap.through(node))
    return paths


def _diff(growth: Growth, place: Place, scale: float) -> SourceDiff | None:
    if lead := place.lead:
        shown = listing(lead.before, lead.after, ({}, {}), lead.statements)
        return SourceDiff(lead.after.definition.name, lead.after.file, "changed", shown)
    node = (place.edited if _kind(growth, place) == "lost_function" else place.node) or ""
    versions, frame = growth.sources.versions(node), growth.frames[node]
    if versions.change == "unknown":
        return None
    before, after = (
        {line: seconds * scale for line, seconds in lines(growth, node, place.time, side).items()} for side in (0, 1)
    )
    status = "added" if versions.change == "unloaded" else versions.change
    old, new = (versions.before or versions.after) if status == "same" else versions.before, versions.after
    is_kept = (old and new) or status in ("added", "removed")
    shown = listing(old, new, (before, after), place.edit.behind) if is_kept else ()
    return SourceDiff(frame.name, frame.file, status, shown)


def _package(growth: Growth, place: Place, changes: Iterable[Change], time: Time) -> PackageChange | None:
    """The package of the place if that is another release, or else one on the way that is; with its own time."""
    name = growth.sources.package(place.node) if place.node else ""
    if not (place.node and growth.sources.has_other_version(place.node)):
        name = next((change.name for change in changes if change.kind == "package" and change.undo), name)
    if not name:
        return None
    shown = {frame.package for node, frame in growth.frames.items() if growth.sources.package(node) == name}
    rows = package_changes((row.path() for row in time), growth.frames, growth.baseline, growth.candidate)
    before, after = next(((row.baseline, row.candidate) for row in rows if row.name in shown), (0.0, 0.0))
    old, new = (version_of(run, name) for run in growth.runs)
    return PackageChange(name, old, new, before, after, after - before)
