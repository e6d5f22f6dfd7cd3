"""A function's diff, cut down to the costly lines and the changes that lead to them."""

import ast
from collections.abc import Iterable, Iterator, Mapping
from difflib import SequenceMatcher

from tracediff.compare.stored import Text
from tracediff.model.definitions import Statement
from tracediff.model.results import SourceLine

_MOST_LINES = 36
"""About a screen."""
_CONTEXT = 2
_COSTLY = 0.15
"""Of the function's growth."""
_MOST_CHARACTERS = 300

Times = Mapping[int, float]


def listing(
    before: Text | None, after: Text | None, times: tuple[Times, Times], behind: Iterable[Statement] = ()
) -> tuple[SourceLine, ...]:
    """`times` are each run's at each line. Where not all changes fit, those in `behind` come first."""
    lines = list(_merged(before, after, times))
    statements = set(behind)
    gone, come = (
        {line for own in statements.intersection(text.definition.statements if text else ()) for line in own.lines}
        for text in (before, after)
    )
    costly = [place for place, line in enumerate(lines) if line.costly]
    leading = [
        place
        for place, line in enumerate(lines)
        if line.kind != "same" and (line.baseline_line in gone or line.candidate_line in come)
    ]
    kept: set[int] = set()
    rest = [place for place, line in enumerate(lines) if line.kind != "same" and not line.text.lstrip().startswith("#")]
    for group in (costly, leading, rest):
        for place in sorted(
            group, key=lambda place: min((abs(place - own) for own in costly or leading), default=place)
        ):
            near = kept | set(range(max(0, place - _CONTEXT), min(len(lines), place + _CONTEXT + 1)))
            kept = near if len(near) <= _MOST_LINES else kept
    shown = []
    for place, line in enumerate(lines if kept else ()):
        if place in kept:
            shown.append(line)
        elif not shown or shown[-1].kind != "skipped":
            shown.append(SourceLine("skipped", ""))
    return tuple(shown)


def _merged(before: Text | None, after: Text | None, times: tuple[Times, Times]) -> Iterator[SourceLine]:
    old, new = _numbered(before), _numbered(after)
    least = _COSTLY * max(0.0, sum(times[1].values()) - sum(times[0].values()))
    matcher = SequenceMatcher(None, [text for _, text in old], [text for _, text in new], autojunk=False)
    for tag, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        gone, come = old[old_start:old_end], new[new_start:new_end]
        if tag == "equal":
            for (was, text), (now, _) in zip(gone, come, strict=True):
                seconds = times[0].get(was, 0.0), times[1].get(now, 0.0)
                yield SourceLine("same", text, was, now, *seconds, seconds[1] - seconds[0] > least > 0)
        else:
            yield from (SourceLine("removed", text, was, None, times[0].get(was, 0.0)) for was, text in gone)
            for now, text in come:
                spent = times[1].get(now, 0.0)
                yield SourceLine("added", text, None, now, 0.0, spent, spent > least > 0)


def _numbered(text: Text | None) -> list[tuple[int, str]]:
    """Its lines, without the blank ones and docstrings, which a capture does not keep."""
    if text is None:
        return []
    node = text.definition.node
    strings = (own for own in ast.walk(node) if isinstance(own, ast.Expr) and isinstance(own.value, ast.Constant))
    docstrings = (own for own in strings if isinstance(getattr(own.value, "value", None), str))
    hidden = {line for own in docstrings for line in range(own.lineno, (own.end_lineno or 0) + 1)}
    numbers = (number for number in text.definition.lines if number not in hidden and number <= len(text.lines))
    lines = [(number, text.lines[number - 1].rstrip()) for number in numbers]
    indent = getattr(node, "col_offset", 0)
    return [(number, (line[:indent].lstrip() + line[indent:])[:_MOST_CHARACTERS]) for number, line in lines if line]
