"""A body for a GitHub issue that stands by itself."""

import re
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import version

from tracediff.model.results import Comparison, Difference, Finding, Overview
from tracediff.model.units import duration
from tracediff.report import mermaid, waterfall, wording
from tracediff.report.text import percent, printable, spans
from tracediff.report.wording import Result

MAX_CHARACTERS = 60_000
_BAR_CELLS = 12
_CHANGED_SETTINGS = 3
# GitHub links mentions, issue numbers, commits and addresses after it has undone backslashes. Only code is safe.
_ACTIVE = re.compile(r"[\\`*_\[\]<>&|~@#$]|://|www\.|(?i:gh-\d)|:[\w+-]+:|\b[0-9a-f]{7,40}\b")
_PUNCTUATED = re.compile(r"(\(?)(.+?)([.,;:]?)")


def render(result: Result) -> str:
    """The issue's body. Text and lists are cut ever shorter until it fits GitHub's limit."""
    for items, characters in ((12, 1000), (6, 300), (3, 80)):
        body = _Body(result, items, characters).text()
        if len(body) <= MAX_CHARACTERS:
            break
    return body


class _Body:
    def __init__(self, result: Result, items: int, characters: int) -> None:
        self._result = result
        self._items = items
        self._characters = characters

    def text(self) -> str:
        sections = (
            self._verdict(),
            self._layers(),
            self._phases(),
            self._findings(),
            self._caveats(),
            self._path(),
            self._details(),
        )
        footer = f"<sub>Measured with tracediff {version('tracediff-ml')}.</sub>"
        return "\n\n".join([*(block for section in sections for block in section), footer]) + "\n"

    def _verdict(self) -> Iterator[str]:
        result = self._result
        yield f"## {self._prose(wording.headline(result))}"
        sentences = (wording.working_time, wording.work, wording.bound, wording.sensitivity)
        context = self._prose(" ".join(filter(None, (sentence(result) for sentence in sentences))))
        yield f"**{wording.measurement(result)}** {context}"

    def _layers(self) -> Iterator[str]:
        result = self._result
        rows = waterfall.layer_rows(result)
        cells = [self._layer_cells(row, rows) for row in rows]
        if isinstance(result, Overview):
            yield _table(["Layer", f"Time {wording.per(result.unit)}", "Share", ""], "lrrl", cells)
        else:
            gap = result.gap
            totals = [duration(side.run.seconds_per_unit) for side in wording.sides(result)]
            total = ["Total", *totals, duration(gap.delta, signed=True)]
            cells.append([*(f"**{cell}**" for cell in total), wording.interval(gap.low, gap.high), ""])
            header = [f"Time {wording.per(result.unit)}", "Baseline", "Candidate", "Change", "95% interval", ""]
            if gap.low is None:
                header, *cells = ([*row[:4], row[5]] for row in (header, *cells))
            yield _table(header, "l" + "r" * (len(header) - 2) + "l", cells)
        notes = ["≈ marks a change within the noise."] if any(row.tone == "noise" for row in rows) else []
        if notes := [*notes, *filter(None, [waterfall.one_time_sentence(result)])]:
            yield " ".join(notes)

    def _layer_cells(self, row: waterfall.Row, rows: list[waterfall.Row]) -> list[str]:
        assert row.change
        name = self._code(row.label) if row.is_layer else row.label
        bar = waterfall.text_bar(row, rows, _BAR_CELLS)
        if isinstance(self._result, Overview):
            return [name, duration(row.seconds), percent(row.seconds / (self._result.run.seconds_per_unit or 1)), bar]
        change = ("≈ " if row.tone == "noise" else "") + duration(row.seconds, signed=True)
        spread = wording.interval(row.change.low, row.change.high)
        return [name, duration(row.change.baseline), duration(row.change.candidate), change, spread, bar]

    def _phases(self) -> Iterator[str]:
        if rows := wording.phases(self._result):
            header = [cell.capitalize() for cell in rows[0]]
            yield _table(header, "lrrr", ([self._code(name), *cells] for name, *cells in rows[1:]))

    def _findings(self) -> Iterator[str]:
        result = self._result
        if not isinstance(result, Comparison):
            return
        untested = wording.untested(result)
        yield f"### Findings <sub>({untested})</sub>" if untested else "### Findings"
        if not result.findings:
            yield wording.no_findings(result)
        for number, finding in enumerate(wording.findings(result)[: self._items], 1):
            yield "\n".join(self._finding(number, finding))
        yield from self._rest(result.findings, "findings")
        if changed := wording.changed_settings(result)[:_CHANGED_SETTINGS]:
            listed = (f"{self._code(one.key)} {' → '.join(self._values(one))}" for one in changed)
            rest = ", and more below" if len(wording.changed_settings(result)) > len(changed) else ""
            yield f"**Settings that changed:** {', '.join(listed)}{rest}."

    def _finding(self, number: int, finding: Finding) -> Iterator[str]:
        title = f"**{number}. {self._prose(finding.title)} ({wording.cost(finding, self._result.unit)})**"
        yield " · ".join(filter(None, (title, wording.status(finding, self._result))))
        yield f"- Evidence: {self._prose(finding.evidence)}"
        if finding.where:
            yield f"- Where: {self._code(finding.where)}"
        yield f"- Try: {self._prose(finding.advice)}"
        if tested := wording.experiment(finding):
            yield f"- Tested: {self._prose(tested)}"

    def _caveats(self) -> Iterator[str]:
        notices = wording.caveats(self._result)
        if notices:
            yield "\n>\n".join(f"> **Caveat:** {self._prose(notice.message)}" for notice in notices[: self._items])
        yield from self._rest(notices, "caveats")

    def _path(self) -> Iterator[str]:
        if (layer := mermaid.costliest_layer(self._result)) is not None:
            yield f"### Path to the time in {self._code(layer)}"
            yield f"```mermaid\n{mermaid.flowchart(self._result, layer)}\n```"

    def _details(self) -> Iterator[str]:
        result = self._result
        yield "<details>\n<summary>Commands, environment and method</summary>"
        yield "\n".join(
            f"- {side.label}: {self._code(side.origin)} ({self._prose(wording.provenance(side.run))})"
            for side in wording.sides(result)
        )
        if isinstance(result, Comparison):
            yield f"Intervals: {self._prose(result.precision.method)}"
            yield from self._differences(result)
        if shared := list(wording.shared_settings(result).items()):
            listed = ", ".join(self._code(f"{key}={value}") for key, value in shared[: 2 * self._items])
            rest = f", and {len(shared) - 2 * self._items} more" if len(shared) > 2 * self._items else ""
            yield f"{'Same on both sides' if isinstance(result, Comparison) else 'Environment'}: {listed}{rest}."
        yield "</details>"

    def _differences(self, result: Comparison) -> Iterator[str]:
        differences = wording.differences(result)
        cells = [[self._code(one.key), *self._values(one)] for one in differences[: self._items]]
        if cells:
            yield _table(["Setting", "Baseline", "Candidate"], "lll", cells)
        yield from self._rest(differences, "differences")

    def _values(self, difference: Difference) -> list[str]:
        pairs = zip((difference.baseline, difference.candidate), wording.values(difference), strict=True)
        return [text if value is None else self._code(text) for value, text in pairs]

    def _rest(self, items: Sequence[object], noun: str) -> Iterator[str]:
        if len(items) > self._items:
            yield f"The HTML report lists all {len(items):,} {noun}."

    def _code(self, text: str) -> str:
        text = printable(text, self._characters).strip() or '""'
        fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
        pad = " " if "`" in text else ""
        return f"{fence}{pad}{text}{pad}{fence}"

    def _prose(self, text: str) -> str:
        """Sentences, in which every word that GitHub might act on is set as code."""
        written = ""
        for piece, is_code in spans(printable(text, self._characters).strip()):
            part = self._code(piece) if is_code else " ".join(map(self._word, piece.split(" ")))
            # Two spans that touch would join their fences, and then neither would close.
            written += " " + part if written.endswith("`") and part.startswith("`") else part
        return written

    def _word(self, word: str) -> str:
        found = _PUNCTUATED.fullmatch(word)
        if not found or not _ACTIVE.search(word):
            return word
        opening, core, closing = found.groups()
        return f"{opening}{self._code(core)}{closing}" if ")" not in core or "(" in core else self._code(word)


def _table(header: list[str], alignment: str, rows: Iterable[list[str]]) -> str:
    rule = [{"l": ":--", "r": "--:"}[side] for side in alignment]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in (header, rule, *rows)
    )
