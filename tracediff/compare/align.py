"""Two runs under one set of labels. Functions match by what they are, and never by depth, line or install path."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass

from tracediff.compare.namesakes import suffixes
from tracediff.compare.stored import Stored, twin_of
from tracediff.model.frames import Frame
from tracediff.model.results import Status
from tracediff.model.run import Column, column
from tracediff.profile.classify import canonical, classify
from tracediff.profile.form import Label, Profile, Stage
from tracediff.profile.phases import Function
from tracediff.profile.sides import Side

_ANCHORS = ("<module>", "forward", "backward", "step", "__getitem__", "__iter__", "__next__")
"""What these do is fixed by their callers, so they match even when a script has renamed their class."""


@dataclass(frozen=True, eq=False)
class Alignment:
    """Both sides, with the same frames and labels in every run. Each function is one frame."""

    baseline: Side
    candidate: Side
    nodes: tuple[str, ...]
    """Each frame's id."""
    status: dict[str, Status]
    recorded: tuple[Profile, Profile]
    """Each side's mean as it was recorded, with a frame for each line."""
    rows: tuple[Column, Column]
    """For each label of those, the shared label that holds its time."""

    @property
    def frames(self) -> tuple[Frame, ...]:
        """The candidate's where it has one, at the line where it spent the most."""
        return self.candidate.mean.frames

    def relabelled(self, change: Callable[[Label], Label]) -> "Alignment":
        """The same time under changed labels."""
        index: dict[Label, int] = {}
        rows = column([index.setdefault(change(label), len(index)) for label in self.candidate.mean.labels])
        labels = tuple(index)
        changed = self.each(lambda profile: profile.relabelled(labels, rows))
        return dataclasses.replace(changed, rows=(rows[self.rows[0]], rows[self.rows[1]]))

    def each(self, change: Callable[[Profile], Profile]) -> "Alignment":
        """With every run changed alike. Labels may only be added to."""
        return dataclasses.replace(self, baseline=self.baseline.each(change), candidate=self.candidate.each(change))

    def exchanged(self) -> "Alignment":
        """With the baseline as the candidate, and the same frames and labels."""
        other: dict[Status, Status] = {"matched": "matched", "inserted": "removed", "removed": "inserted"}
        return dataclasses.replace(
            self,
            baseline=self.candidate,
            candidate=self.baseline,
            status={node: other[status] for node, status in self.status.items()},
            recorded=self.recorded[::-1],
            rows=self.rows[::-1],
        )


def align(baseline: Side, candidate: Side) -> Alignment:
    """Match the functions, and give equal stacks one label."""
    packages = {frame.package for side in (baseline, candidate) for frame in side.mean.frames} - {""}
    sides = [side.each(lambda profile: _with_libraries(profile, packages)) for side in (baseline, candidate)]
    names = _names(sides[0].mean, sides[1].mean)
    ids = [
        {frame: named[frame.file, frame.name] + apart.get(frame, "") for frame in side.mean.frames}
        for side, named, apart in zip(sides, names, suffixes(sides[0].mean, sides[1].mean), strict=True)
    ]
    shown = [_shown_frames(side.mean, own) for side, own in zip(sides, ids, strict=True)]
    frames = shown[0] | shown[1]
    numbers = {node: number for number, node in enumerate(frames)}
    index: dict[Label, int] = {}

    def rows_of(profile: Profile, nodes: dict[Frame, str]) -> Column:
        own = [numbers.get(nodes.get(frame, ""), -1) for frame in profile.frames]
        labels = (label._replace(stack=tuple(map(own.__getitem__, label.stack))) for label in profile.labels)
        return column([index.setdefault(label, len(index)) for label in labels])

    rows = {
        id(profile): rows_of(profile, nodes)
        for side, nodes in zip(sides, ids, strict=True)
        for profile in (side.mean, *(side.repeats if len(side.repeats) > 1 else ()))
    }
    labels, shared_frames = tuple(index), tuple(frames.values())

    def shared(side: Side, named: dict[Function, str]) -> Side:
        def change(profile: Profile) -> Profile:
            sites = {
                site._replace(file=frames[node].file, name=frames[node].name): visits
                for site, visits in profile.sites.items()
                if (node := named[site.file, site.name]) in frames
            }
            return dataclasses.replace(profile.relabelled(labels, rows[id(profile)]), frames=shared_frames, sites=sites)

        return side.each(change)

    status: dict[str, Status] = {
        node: "removed" if node not in shown[1] else "matched" if node in shown[0] else "inserted" for node in frames
    }
    recorded = (sides[0].mean, sides[1].mean)
    own_rows = (rows[id(recorded[0])], rows[id(recorded[1])])
    return Alignment(shared(sides[0], names[0]), shared(sides[1], names[1]), tuple(frames), status, recorded, own_rows)


def _with_libraries(profile: Profile, packages: set[str]) -> Profile:
    """A package that one run has installed is a library in the other too, though that runs it from a checkout."""
    rules = profile.rules.with_packages(packages)
    frames = tuple(canonical(frame, rules) if frame.origin == "script" else frame for frame in profile.frames)
    changed = {index for index, frame in enumerate(frames) if frame is not profile.frames[index]}
    if not changed:
        return profile
    labels = list(profile.labels)
    rows = [row for row, label in enumerate(labels) if label.stage <= Stage.AFTER and changed.intersection(label.stack)]
    placements = classify(frames, [labels[row].stack for row in rows], rules, imports=False)
    for row, placed in zip(rows, placements, strict=True):
        labels[row] = labels[row]._replace(layer=placed.layer, anchor=placed.anchor)
    return dataclasses.replace(profile, frames=frames, labels=labels)


def _shown_frames(profile: Profile, nodes: dict[Frame, str]) -> dict[str, Frame]:
    """For each function that ran, its frame at the line that spent the most by itself, or else in its callees."""
    spent: defaultdict[int, list[float]] = defaultdict(lambda: [0.0, 0.0, 0.0])
    for label, seconds in zip(profile.labels, profile.by_label().tolist(), strict=True):
        for index in label.stack:
            spent[index][2] += seconds
        if label.stack:
            spent[label.stack[-1]][label.stage != Stage.STEADY] += seconds  # A line of the loop outranks any other.
    frames = (profile.frames[index] for index in sorted(spent, key=lambda index: (spent[index], index)))
    return {nodes[frame]: frame for frame in frames}


def _names(baseline: Profile, candidate: Profile) -> list[dict[Function, str]]:
    """A node id for each function of each side. Looser keys match only what is left over, and only one to one."""
    sides = [{(frame.file, frame.name): frame for frame in side.frames} for side in (baseline, candidate)]
    names = [{key: f"{key[0]}:{key[1]}" if key[0] else key[1] for key in side} for side in sides]
    left = [{key: frame for key, frame in side.items() if key not in other} for side, other in (sides, sides[::-1])]
    looser: tuple[Callable[[Frame], Hashable], ...] = (
        lambda frame: (frame.origin, frame.package, frame.name),  # Moved to another file.
        lambda frame: (frame.file, frame.function),  # One sampler gives class names and the other does not.
        lambda frame: frame.function if frame.origin == "script" and frame.function in _ANCHORS else frame,
    )
    for loose in looser:
        groups: defaultdict[Hashable, tuple[list[Function], list[Function]]] = defaultdict(lambda: ([], []))
        for side in (0, 1):
            for key, frame in left[side].items():
                groups[loose(frame)][side].append(key)
        for before, after in groups.values():
            if len(before) == len(after) == 1 and not _are_different_classes(left[0][before[0]], left[1][after[0]]):
                names[0][before[0]] = names[1][after[0]]
                del left[0][before[0]], left[1][after[0]]
    for old, new in _moved(left[0], left[1], Stored(baseline), Stored(candidate)):
        names[0][old] = names[1][new]
    return names


def _moved(
    before: Mapping[Function, Frame], after: Mapping[Function, Frame], old: Stored, new: Stored
) -> Iterator[tuple[Function, Function]]:
    """Where a package has several functions of one name, only the source can tell which of them moved."""
    unmatched, named = set(before), {(frame.package, frame.name) for frame in before.values()}
    for key, frame in after.items():
        if (frame.package, frame.name) not in named or old.content(frame.file) == new.content(frame.file):
            continue
        twin = (text := new.at(frame)) and twin_of(text, new, old, frame.file)
        if twin and (place := (twin.file, frame.name)) in unmatched:
            unmatched.remove(place)
            yield place, key


def _are_different_classes(before: Frame, after: Frame) -> bool:
    qualified = before.name != before.function and after.name != after.function
    return qualified and before.name != after.name and not (before.origin == "script" and before.function in _ANCHORS)
