"""A finding's source code, line by line, as every output shows it."""

from dataclasses import dataclass

from tracediff.model.results import SourceDiff, SourceLine
from tracediff.model.units import duration
from tracediff.report.text import printable

_SIGNS = {"added": "+", "removed": "-"}
_LINE_CHARACTERS = 240
_WITHOUT_A_DIFF = 12
"""Lines of a function that is new, gone or unchanged. Only those around the costly ones say anything."""


@dataclass(frozen=True)
class Line:
    """One printable line."""

    kind: str
    number: str
    """In the candidate's file, or in the baseline's for a line that only it has."""
    text: str
    cost: str = ""
    """Empty unless the line is a costly one."""

    @property
    def sign(self) -> str:
        """As in a unified diff."""
        return _SIGNS.get(self.kind, " ")


def caption(source: SourceDiff) -> str:
    """What the lines are. The function and the file stand between backticks."""
    what = {
        "changed": "from the baseline (-) to the candidate (+)",
        "added": "which only the candidate has",
        "removed": "which only the baseline has",
    }.get(source.status)
    return f"`{source.function}` in `{source.file}`" + (f", {what}" if what else "")


def lines(source: SourceDiff, limit: int = 80) -> list[Line]:
    """About `limit` lines at most. The costly ones are kept first, then changed ones, then those nearest to either."""
    every = source.lines
    limit = limit if source.status == "changed" else min(limit, _WITHOUT_A_DIFF)
    costly = [index for index, line in enumerate(every) if line.costly] or [0]

    def rank(index: int) -> tuple[bool, int]:
        distance = min(abs(index - other) for other in costly)
        return distance > 1 and every[index].kind not in _SIGNS, distance

    kept = set(sorted(range(len(every)), key=rank)[:limit])
    shown: list[Line] = []
    for index, line in enumerate(every):
        if index in kept and line.kind != "skipped":
            number = line.candidate_line or line.baseline_line or ""
            shown.append(
                Line(line.kind, str(number), printable(line.text.expandtabs(4), _LINE_CHARACTERS), _cost(line))
            )
        elif shown and shown[-1].kind != "skipped":
            shown.append(Line("skipped", "", "…"))
    return shown[:-1] if shown and shown[-1].kind == "skipped" else shown


def _cost(line: SourceLine) -> str:
    if not line.costly:
        return ""
    return " → ".join(duration(seconds) for seconds in (line.baseline, line.candidate) if seconds)
