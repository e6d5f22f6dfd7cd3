"""Each sampled function's source in both runs, and the time at each of its lines."""

import functools
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from tracediff.compare.align import Alignment
from tracediff.compare.packages import version_of
from tracediff.compare.stored import Stored, Text, twin_of
from tracediff.model.frames import Frame

Change = Literal["same", "changed", "added", "removed", "unloaded", "unknown"]
"""`unloaded`: the other run never imported its file, and has no such function in the files that it kept."""
Paths = Mapping[int, tuple[tuple[str, ...], float]]
"""Some stacks with one side's seconds, by their rows."""


@dataclass(frozen=True, eq=False)
class Versions:
    """A function in both runs. A text is None where the function is absent, or only its fingerprint was kept."""

    change: Change
    before: Text | None = None
    after: Text | None = None


class Sources:
    """Looks things up only when asked, since parsing is slow and few functions matter. Side 0 is the baseline."""

    def __init__(self, alignment: Alignment) -> None:
        self._alignment = alignment
        self._index = {node: index for index, node in enumerate(alignment.nodes)}
        self._versions: dict[str, Versions] = {}
        self.stored = Stored(alignment.baseline.mean), Stored(alignment.candidate.mean)

    @functools.cached_property
    def differ(self) -> bool:
        """Whether any function could be found to have changed."""
        before, after = (own.code for own in self.stored)
        if not all(own.texts or own.fingerprints for own in (before, after)):
            return False
        contents = ([own.content(file) for own in self.stored] for file in self.stored[1].names)
        versions = (side.mean.run.settings for side in (self._alignment.baseline, self._alignment.candidate))
        old, new = ({key: value for key, value in own.items() if key.startswith("version.")} for own in versions)
        return any(one and other and one != other for one, other in contents) or any(
            old[key] != new[key] for key in old.keys() & new.keys()
        )

    def versions(self, node: str) -> Versions:
        """The function, and its twin in the other run, whether or not that run sampled it."""
        if node not in self._versions:
            self._versions[node] = self._looked_up(node)
        return self._versions[node]

    def change(self, node: str) -> Change:
        """Quicker than `versions` where the whole file is the same."""
        file = self._alignment.frames[self._index[node]].file
        before, after = (own.content(file) for own in self.stored)
        return "same" if before and before == after else self.versions(node).change

    def has_same_file(self, node: str) -> bool:
        """Whether its file has the same text in both runs, as far as is known."""
        before, after = (own.content(self._alignment.frames[self._index[node]].file) for own in self.stored)
        return before == after

    def package(self, node: str) -> str:
        """The name by which the job imported the function's package; empty for its own code."""
        frame = self._alignment.frames[self._index[node]]
        file = self.stored[1].names.get(frame.file) or self.stored[0].names.get(frame.file, frame.file)
        return file.partition("/")[0].removesuffix(".py") if frame.package else ""

    def has_other_version(self, node: str) -> bool:
        """Whether both runs have its package, in different releases."""
        sides = (self._alignment.baseline, self._alignment.candidate)
        before, after = (version_of(side.mean.run, self.package(node)) for side in sides)
        return None not in (before, after) and before != after

    def frame(self, node: str, side: int) -> Frame | None:
        """As that run recorded it, at its costliest line."""
        return self._frames[side].get(self._index[node])

    def lines(self, node: str, paths: Paths, side: int) -> dict[int, float]:
        """These stacks' time at each line of the function. Of recursive calls, the innermost counts."""
        frames, found = self._alignment.recorded[side].frames, defaultdict[int, float](float)
        for row, (nodes, seconds) in paths.items():
            if seconds and node in nodes:
                depth = len(nodes) - 1 - nodes[::-1].index(node)
                recorded = self._recorded[side].get(row, ())
                whole = sum(weight for _, weight in recorded)
                for stack, weight in recorded:
                    found[frames[stack[depth]].line] += seconds * weight / whole
        return dict(found)

    def recorded_frames(self, row: int, side: int) -> list[Frame]:
        """The frames of the row's costliest stack as that run recorded it, with their lines."""
        stack, _ = max(self._recorded[side].get(row, ()), key=lambda recorded: recorded[1], default=((), 0.0))
        return [self._alignment.recorded[side].frames[index] for index in stack]

    @functools.cached_property
    def _recorded(self) -> list[dict[int, list[tuple[tuple[int, ...], float]]]]:
        """For each side and row, the stacks as they were recorded, with their seconds."""
        found = []
        for profile, rows in zip(self._alignment.recorded, self._alignment.rows, strict=True):
            by_row = defaultdict(list)
            for label, row, seconds in zip(profile.labels, rows.tolist(), profile.by_label().tolist(), strict=True):
                if seconds > 0:
                    by_row[row].append((label.stack, seconds))
            found.append(dict(by_row))
        return found

    @functools.cached_property
    def _frames(self) -> list[dict[int, Frame]]:
        labels, found = self._alignment.candidate.mean.labels, []
        for profile, by_row in zip(self._alignment.recorded, self._recorded, strict=True):
            spent: defaultdict[tuple[int, int], float] = defaultdict(float)
            for row, recorded in by_row.items():
                for stack, seconds in recorded:
                    for key in zip(labels[row].stack, stack, strict=True):
                        spent[key] += seconds
            found.append({shared: profile.frames[own] for shared, own in sorted(spent, key=spent.__getitem__)})
        return found

    def _looked_up(self, node: str) -> Versions:
        shown = self._alignment.frames[self._index[node]]
        if shown.origin not in ("library", "script") or not any(own.names for own in self.stored):
            return Versions("unknown")
        side = int(self.frame(node, 1) is not None)
        frame = self.frame(node, side) or shown
        own, other = self.stored[side], self.stored[1 - side]
        file = (self.frame(node, 1 - side) or frame).file
        text = own.at(frame)
        twin = text and twin_of(text, own, other, file)
        change: Change = "unknown"
        if text and twin:
            change = "same" if text.definition.fingerprint == twin.definition.fingerprint else "changed"
        elif other.lacks(file):
            change = "unloaded"
        elif own.content(frame.file) and own.content(frame.file) == other.content(file):
            change = "same"
        elif (isinstance(other.content(file), dict) or other.functions(file)) and (
            mine := own.fingerprint(frame.file, name := text.definition.name if text else frame.name)
        ):
            theirs = other.fingerprint(file, name)
            change = ("added" if side else "removed") if theirs is None else "same" if mine == theirs else "changed"
        return Versions(change, twin, text) if side else Versions(change, text, twin)
