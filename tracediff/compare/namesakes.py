"""Telling apart functions of one name in one file, for profilers that give no class names."""

from collections import defaultdict

from tracediff.model.frames import Frame
from tracediff.profile.form import Profile
from tracediff.profile.phases import Function

_WITH_FIRST_LINES = ("kineto", "cprofile", "lightning-advanced")
"""Their frames hold the line of the `def`. A sampler's hold whichever line was running."""


def suffixes(baseline: Profile, candidate: Profile) -> tuple[dict[Frame, str], dict[Frame, str]]:
    """For each side, what to add to the ids of such functions, so that each matches its own twin."""
    found: tuple[dict[Frame, str], dict[Frame, str]] = ({}, {})
    if not all(side.run.source in _WITH_FIRST_LINES for side in (baseline, candidate)):
        return found
    groups: defaultdict[Function, tuple[dict[int, Frame], dict[int, Frame]]] = defaultdict(lambda: ({}, {}))
    for side, profile in enumerate((baseline, candidate)):
        for frame in profile.frames:
            if frame.file:
                groups[frame.file, frame.name][side][frame.line] = frame
    for before, after in groups.values():
        if max(len(before), len(after)) > 1:
            for number, (old, new) in enumerate(_paired(sorted(before), sorted(after))[1:], 2):
                for own, frames, line in ((found[0], before, old), (found[1], after, new)):
                    if line is not None:
                        own[frames[line]] = f"#{number}"
    return found


def _paired(before: list[int], after: list[int]) -> list[tuple[int | None, int | None]]:
    """Equal lines first. An edit above moves the rest, but keeps their order and leaves each near its twin."""
    pairs: list[tuple[int | None, int | None]] = [(line, line) for line in before if line in after]
    before, after = [line for line in before if line not in after], [line for line in after if line not in before]
    while before and after:
        old, new = before[0], after[0]
        if len(before) < len(after):
            new = min(after, key=lambda line: abs(line - before[0]))
        elif len(before) > len(after):
            old = min(before, key=lambda line: abs(line - after[0]))
        pairs.append((old, new))
        before.remove(old)
        after.remove(new)
    return [*pairs, *((line, None) for line in before), *((None, line) for line in after)]
