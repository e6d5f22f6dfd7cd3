"""Functions whose source differs. Only the search for the place can make one of them a cause."""

from collections.abc import Iterator

from tracediff.compare.packages import version_of
from tracediff.compare.stored import Text
from tracediff.explain.claims import Claim, Grounds, on_path
from tracediff.explain.growth import Growth, Time
from tracediff.explain.locate import Clue, Place, locate
from tracediff.model.changes import Change, RestoreSource
from tracediff.profile.form import Actor, Stage

_MOST = 3


def claims(growth: Growth) -> Iterator[Claim]:
    """Every edited function that either run was seen to call outside its imports."""
    sources = growth.sources
    if not sources.differ:
        return
    working = growth.job.where(lambda row: row.label.stage != Stage.IMPORTING) | growth.gap
    rows = working | growth.behind(Actor.WORKERS)
    for node in dict.fromkeys(node for row in rows for node in row.nodes):
        if change := source_change(growth, node):
            yield on_path(change, working.through(node))


def edits(growth: Growth, free: Time) -> Iterator[Claim]:
    """The edits to libraries at which the runs part ways. Collections fall on whoever runs, and are no evidence."""
    left = whole = growth.gap & free - free.layers("gc")
    for _ in range(_MOST if growth.sources.differ else 0):
        if not growth.grew(left) or not (place := locate(growth, left)).time:
            return
        # Between releases most of a framework is edited and a little slower. Such a function explains no lesser part.
        is_plain = place.time.delta >= whole.delta / 2 or (place.sure and place.time.delta >= place.time.baseline)
        if place.clue and growth.frames[place.node or ""].package and is_plain:
            yield Claim("hotspot", place.time, Grounds.EDIT, place=place)
        left -= place.time


def blamed(growth: Growth, place: Place) -> tuple[Change, ...]:
    """The edit that a place is put down to, and the new function that it leads to."""
    if place.lead:
        return (_between(growth, place.lead.before, place.lead.after),)
    nodes = (place.edited, None if place.clue == Clue.DISPATCH else place.node) if place.edited else ()
    return tuple(change for node in dict.fromkeys(nodes) if node and (change := source_change(growth, node)))


def source_change(growth: Growth, node: str) -> Change | None:
    """None unless the function is known to differ."""
    sources, frame = growth.sources, growth.frames[node]
    if frame.name.endswith(">") and frame.name != "<module>":
        return None  # A comprehension or a lambda is a part of the function around it.
    status = sources.change(node)
    if status in ("same", "unknown") or (status == "unloaded" and not sources.has_other_version(node)):
        return None
    versions = sources.versions(node)
    places: list[tuple[str, str] | None] = []
    for side, text in enumerate((versions.before, versions.after)):
        seen = sources.frame(node, side) or (frame if status == "changed" else None)
        places.append((text.file, text.definition.qualified_name) if text else (seen.file, seen.name) if seen else None)
    return _change(growth, places[0], places[1], sources.package(node))


def _between(growth: Growth, before: Text, after: Text) -> Change:
    package = growth.sources.stored[1].names[after.file].partition("/")[0].removesuffix(".py")
    old, new = ((text.file, text.definition.qualified_name) for text in (before, after))
    return _change(growth, old, new, package if growth.setting(f"version.{package}") else "")


def _change(growth: Growth, old: tuple[str, str] | None, new: tuple[str, str] | None, package: str) -> Change:
    """`old` and `new` are a file and a qualified name."""
    before, after = (
        (stored.names.get(place[0], place[0]), place[1]) if place else (None, None)
        for stored, place in zip(growth.sources.stored, (old, new), strict=True)
    )
    name = ":".join(map(str, after if new else before))
    versions = [version_of(run, package) if package else None for run in growth.runs]
    return Change(
        "source", name, versions[0], versions[1], RestoreSource(after[0], after[1], before[0], before[1], package)
    )
