"""The summary that a person reads in ten seconds: verdict, findings, layers, caveats."""

import textwrap
from collections.abc import Iterator

from rich.console import Console
from rich.table import Table
from rich.text import Text

from tracediff.model.results import Comparison, Overview, SourceDiff
from tracediff.model.units import duration
from tracediff.report import bisection, entries, modules, proof, source, waterfall, wording
from tracediff.report.entries import Entry
from tracediff.report.text import percent, printable, unbroken
from tracediff.report.wording import Result

# Yellow and blue, which need no telling of red from green.
_STYLES = {"bold": "1", "slower": "33", "faster": "94", "noise": "2", "verified": "1;94", "refuted": "1;33"}
_FINDINGS_IN_FULL = 3
_LISTED = 5
_ANY_WIDTH = 10_000
_MODULES = 8
_RATIO_CELLS = 20
_SOURCE_LINES = 14
_PATCH_LINES = 30


def render(result: Result, *, width: int, colour: bool) -> str:
    """The summary in lines of at most `width` characters."""
    page = _Page(min(max(width, 40), 120), colour)
    blocks = [page.verdict(result), *(page.findings(result, *group) for group in entries.groups(result).items())]
    blocks += [
        page.patch(result),
        page.experiments(result),
        page.search(result),
        page.layers(result),
        page.one_time(result),
    ]
    blocks += [page.packages(result), page.phases(result), page.modules(result)]
    blocks.append(page.differences(result) if isinstance(result, Comparison) else page.functions(result))
    blocks.append(page.caveats(result))
    return "\n\n".join(text for block in blocks if (text := "\n".join(block))) + "\n"


class _Page:
    def __init__(self, width: int, colour: bool) -> None:
        self._width = width
        self._colour = colour

    def verdict(self, result: Result) -> Iterator[str]:
        yield from self._wrapped(wording.headline(result), style="bold")
        if found := bisection.search(result):
            yield from self._wrapped(found.summary)
        yield from self._wrapped(proof.summary(result), style="bold")
        for sentence in (wording.measurement, wording.working_time, wording.work, wording.bound, wording.sensitivity):
            yield from self._wrapped(sentence(result))
        for label, origin in wording.origins(result, self._width - 11).items():
            yield self._paint(f"{label:<9}  {origin}", "noise")

    def layers(self, result: Result) -> Iterator[str]:
        rows = waterfall.layer_rows(result)
        if not rows:
            return
        table = _layer_table(result, rows, self._width)
        spare = min(self._width - len(table[0]) - 2, 24)
        yield self._paint(table[0].rstrip(), "bold")
        for line, row in zip(table[1:], rows, strict=True):
            bar = waterfall.text_bar(row, rows, spare) if spare >= 4 else ""
            yield self._paint(f"{line}  {bar}".rstrip(), row.tone)
        if any(row.tone == "noise" for row in rows):
            yield self._paint("~ within the noise", "noise")

    def one_time(self, result: Result) -> Iterator[str]:
        yield from self._wrapped(waterfall.one_time_sentence(result))

    def phases(self, result: Result) -> Iterator[str]:
        rows = [[printable(name, min(40, self._width - 22)), *cells] for name, *cells in wording.phases(result)]
        yield from self._table(rows)

    def search(self, result: Result) -> Iterator[str]:
        if found := bisection.search(result):
            rows = [[bisection.heading(found), "time", "", ""]]
            for row in bisection.rows(found):
                bar = ("█" * round(_RATIO_CELLS * row.share)).ljust(_RATIO_CELLS)
                rows.append([printable(row.trial.version, min(40, self._width - 22)), row.ratio, bar, row.compared])
            yield from self._table(rows)

    def patch(self, result: Result) -> Iterator[str]:
        if (found := proof.of(result)) and found.patch:
            yield self._paint("The fix", "bold")
            lines = found.patch.rstrip("\n").split("\n")
            for line in lines[:_PATCH_LINES]:
                style = {"+": "faster", "-": "slower"}.get(line[:1], "")
                yield self._paint(f"  {printable(line.expandtabs(), self._width - 2)}".rstrip(), style)
            if len(lines) > _PATCH_LINES:
                yield self._paint(f"  and {len(lines) - _PATCH_LINES} more lines, which --patch writes", "noise")
            yield from self._wrapped(proof.PATCH_CAVEAT, "  ", "noise")

    def experiments(self, result: Result) -> Iterator[str]:
        rows = [
            [printable(undone.replace("`", ""), max(20, self._width - 50)), share, saves, outcome]
            for undone, saves, share, outcome in proof.rows(result)
        ]
        yield from self._table([["Undone", "wins back", wording.per(result.unit), ""], *rows])

    def packages(self, result: Result) -> Iterator[str]:
        rows = [[f"Package {wording.per(result.unit)}", "change", "version"]]
        for one in wording.packages(result):
            name = printable(one.name, min(40, self._width - 22))
            rows.append([name, duration(one.delta, signed=True), printable(wording.versions(one), 50)])
        yield from self._table(rows)

    def modules(self, result: Result) -> Iterator[str]:
        if modules.matter(result):
            compared = isinstance(result, Comparison)
            rows = [[f"Module {wording.per(result.unit)}", *(["change"] * compared), "time"]]
            for row in modules.glance(result, _MODULES):
                name = printable("  " * row.module.depth + row.label, min(40, self._width - 22))
                change = [row.change("~ ")] * compared
                rows.append([name, *change, " → ".join(map(duration, row.seconds[not compared :]))])
            yield from self._table(rows)

    def findings(self, result: Result, heading: str, group: list[Entry]) -> Iterator[str]:
        untested = wording.untested(result) if heading == "Findings" else ""
        yield self._paint(heading, "bold") + (self._paint(f": {untested}", "noise") if untested else "")
        if not group and isinstance(result, Comparison):
            yield from self._wrapped(wording.no_findings(result), "  ")
        for entry in group:
            finding = entry.finding
            status = wording.status(finding, result)
            title = f"{finding.title}: {entry.amount}" + (f" [{status}]" if status else "")
            style = "bold" if finding.status == "untested" else finding.status
            yield from self._wrapped(title, f"{entry.number:>2}. ", style)
            yield from self._finding_body(entry)

    def differences(self, result: Comparison) -> Iterator[str]:
        if changed := wording.changed_settings(result):
            yield self._paint("Settings that changed", "bold")
        for one in changed[:_LISTED]:
            before, after = (printable(value, 60) for value in wording.values(one))
            yield from self._wrapped(f"{one.key}: {before} → {after}", "  ")
        if len(changed) > _LISTED:
            yield f"  and {len(changed) - _LISTED} more in the report"

    def functions(self, result: Overview) -> Iterator[str]:
        busiest = sorted((node for node in result.graph.nodes if node.candidate_self), key=lambda n: -n.candidate_self)
        if busiest:
            yield self._paint(f"Most self time {wording.per(result.unit)}", "bold")
        for node in busiest[:_LISTED]:
            place = f"{node.name} ({node.file})" if node.file else node.name
            yield f"{duration(node.candidate_self):>9}  {printable(place, self._width - 11)}"

    def caveats(self, result: Result) -> Iterator[str]:
        if notices := wording.caveats(result):
            yield self._paint("Caveats", "bold")
        for notice in notices:
            yield from self._wrapped(notice.message, "  - ")

    def _finding_body(self, entry: Entry) -> Iterator[str]:
        finding = entry.finding
        if entry.number <= _FINDINGS_IN_FULL:
            yield from self._wrapped(finding.evidence, "    ")
            place = ", ".join(filter(None, (finding.where, wording.release(finding))))
            yield from self._wrapped(place and f"In {place}", "    ", "noise")
            if (diff := finding.source) and diff.lines and entry.leads:
                if not place.startswith(f"{diff.function} "):
                    yield from self._wrapped(f"{source.caption(diff)}:", "    ", "noise")
                yield from self._source(diff)
        yield from self._wrapped(finding.advice and f"Try: {finding.advice}", "    ")
        yield from self._wrapped(wording.experiment(finding), "    ")

    def _source(self, diff: SourceDiff) -> Iterator[str]:
        for line in source.lines(diff, _SOURCE_LINES):
            cost = line.cost and f"  ◀ {line.cost}"
            text, room = f"    {line.gutter} {line.text}".rstrip(), self._width - len(cost)
            style = {"added": "slower", "removed": "faster"}.get(line.kind, "")
            yield self._paint(text if len(text) <= room else f"{text[: room - 1]}…", style) + self._paint(cost, "bold")

    def _table(self, rows: list[list[str]]) -> Iterator[str]:
        """With its header first. It loses columns from the right until it fits."""
        if len(rows) > 1:
            columns = [list(column) for column in zip(*rows, strict=True) if any(column[1:])]
            tables = (_aligned(columns[:count]) for count in range(len(columns), 1, -1))
            header, *lines = next((table for table in tables if len(table[0]) <= self._width), _aligned(columns[:2]))
            yield self._paint(header.rstrip(), "bold")
            yield from map(str.rstrip, lines)

    def _wrapped(self, text: str, lead: str = "", style: str = "") -> Iterator[str]:
        wrapper = textwrap.TextWrapper(
            self._width, initial_indent=lead, subsequent_indent=" " * len(lead), break_on_hyphens=False
        )
        # `printable` leaves no NUL, which is thus free to hold a number and its unit together.
        for line in wrapper.wrap(unbroken(printable(text), "\0")):
            yield self._paint(line.replace("\0", " "), style)

    def _paint(self, text: str, style: str) -> str:
        return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if self._colour and text and style in _STYLES else text


def _layer_table(result: Result, rows: list[waterfall.Row], width: int) -> list[str]:
    """Lines of equal length. A narrow terminal loses the two sides' times first, then the interval."""
    layers = [row.change for row in rows if row.change]
    names = [f"Time {wording.per(result.unit)}", *(printable(row.label, min(30, width - 22)) for row in rows)]
    if isinstance(result, Overview):
        total = result.run.seconds_per_unit or 1.0
        times = ["time", *(duration(layer.candidate) for layer in layers)]
        return _aligned([names, times, ["share", *(percent(layer.candidate / total) for layer in layers)]])
    before = ["baseline", *(duration(layer.baseline) for layer in layers)]
    after = ["candidate", *(duration(layer.candidate) for layer in layers)]
    change = ["change", *(("~ " if row.tone == "noise" else "") + duration(row.seconds, signed=True) for row in rows)]
    spread = ["95% interval", *(wording.interval(layer.low, layer.high) for layer in layers)]
    known = [spread] if any(spread[1:]) else []
    tables = (_aligned(columns) for columns in ([names, before, after, change, *known], [names, change, *known]))
    return next((table for table in tables if len(table[0]) <= width), _aligned([names, change]))


def _aligned(columns: list[list[str]]) -> list[str]:
    """Lines of equal width. The first column is set to the left, and the others to the right."""
    table, console = Table.grid(padding=(0, 2)), Console(width=_ANY_WIDTH, color_system=None)
    for index in range(len(columns)):
        table.add_column(justify="right" if index else "left")
    for row in zip(*columns, strict=True):
        table.add_row(*map(Text, row))
    return ["".join(segment.text for segment in line) for line in console.render_lines(table, pad=False)]
