"""Edits to source files, as hunks that can be applied one by one and written as a unified diff."""

import difflib
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tracediff.experiments.splice import lines_of
from tracediff.model.definitions import definitions

Texts = Mapping[str, str]
"""By file, relative to the folder that it is imported from."""
_BINDING = re.compile(r"^\s*(?:async def|def|class) (\w+)|^(?:from|import) .*\b(\w+)$|^(\w+)(?::.*)? =", re.MULTILINE)


@dataclass(frozen=True, order=True)
class Hunk:
    """The lines `start` to `stop` of a file, counted from 0, give way to `lines`."""

    file: str
    start: int
    stop: int
    lines: tuple[str, ...]


def hunks_between(before: Texts, after: Texts) -> list[Hunk]:
    """The edits that lead to `after`, without those to comments, docstrings and layout."""
    found = []
    for file, text in after.items():
        hunks, meaning = list(_hunks(file, lines_of(before[file]), lines_of(text))), _meaning(text)
        for hunk in list(hunks):
            others = [other for other in hunks if other is not hunk]
            if _meaning(applied(before, others).get(file, before[file])) == meaning:
                hunks = others
        found += hunks
    return found


def with_helpers(chosen: Iterable[Hunk], every: Sequence[Hunk]) -> list[Hunk]:
    """The chosen hunks, and those of `every` that only add a definition or an import which they mention."""
    found = list(chosen)
    for hunk in found:
        words = set(re.findall(r"\w+", "".join(hunk.lines)))
        found += [other for other in every if other not in found and _adds(other) & words]
    return found


def without_helpers(hunks: Sequence[Hunk]) -> list[Hunk]:
    """The hunks that no other brings along."""
    brought = {helper for hunk in hunks for helper in with_helpers([hunk], hunks)[1:]}
    return [hunk for hunk in hunks if hunk not in brought]


def applied(before: Texts, hunks: Iterable[Hunk]) -> dict[str, str]:
    """The files that the hunks edit, once edited."""
    after = {}
    for file, own in itertools.groupby(sorted(hunks, reverse=True), lambda hunk: hunk.file):
        lines = lines_of(before[file])
        for hunk in own:
            lines[hunk.start : hunk.stop] = hunk.lines
        after[file] = "".join(lines)
    return after


def compatible(groups: Iterable[Iterable[Hunk]]) -> list[Hunk]:
    """The hunks of several patches as one. Two that need the same import both bring it, and it is kept once."""
    return list({(hunk.file, hunk.start): hunk for group in groups for hunk in group}.values())


def unified(before: Texts, hunks: Iterable[Hunk]) -> str:
    """For `patch -p1`, in the folder that the files are imported from."""
    lines = (
        line
        for file, text in sorted(applied(before, hunks).items())
        for line in difflib.unified_diff(
            lines_of(before[file]), lines_of(text), f"a/{file}" if before[file] else "/dev/null", f"b/{file}"
        )
    )
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)


def _hunks(file: str, old: list[str], new: list[str]) -> Iterator[Hunk]:
    """Neighbouring lines that were each edited in place are hunks of their own."""
    for tag, start, stop, new_start, new_stop in difflib.SequenceMatcher(None, old, new, False).get_opcodes():
        lines = tuple(new[new_start:new_stop])
        pairs = list(zip(old[start:stop], lines, strict=False))
        if tag == "replace" and stop - start == len(lines) and all(_indent(a) == _indent(b) for a, b in pairs):
            yield from (Hunk(file, at, at + 1, (line,)) for at, line in enumerate(lines, start))
        elif tag != "equal":
            yield Hunk(file, start, stop, lines)


def _adds(hunk: Hunk) -> set[str]:
    """The names that a hunk defines or imports, if it removes nothing."""
    return {"".join(found) for found in _BINDING.findall("".join(hunk.lines))} if hunk.start == hunk.stop else set()


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _meaning(text: str) -> list[tuple[str, str]] | None:
    found = definitions(text)
    return None if found is None else [(definition.qualified_name, definition.fingerprint) for definition in found]
