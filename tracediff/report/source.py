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
    numbers: tuple[str, ...]
    """In a diff, the baseline's and the candidate's, either of which may be empty. Otherwise the only one."""
    text: str
    cost: str = ""
    """Empty unless the line is a costly one."""

    @property
    def sign(self) -> str:
        """As in a unified diff."""
        return _SIGNS.get(self.kind, " ")

    @property
    def gutter(self) -> str:
        """The numbers and the sign, in columns."""
        return " ".join((*(number.rjust(4) for number in self.numbers), self.sign))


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
        both = (line.baseline_line, line.candidate_line)
        numbers = both if source.status == "changed" else (line.candidate_line or line.baseline_line,)
        if index in kept and line.kind != "skipped":
            text = printable(line.text.expandtabs(4), _LINE_CHARACTERS)
            shown.append(Line(line.kind, tuple(str(number or "") for number in numbers), text, _cost(line)))
        elif shown and shown[-1].kind != "skipped":
            shown.append(Line("skipped", ("",) * len(numbers), "…"))
    return shown[:-1] if shown and shown[-1].kind == "skipped" else shown


def _cost(line: SourceLine) -> str:
    if not line.costly:
        return ""
    return " → ".join(duration(seconds) for seconds in (line.baseline, line.candidate) if seconds)
