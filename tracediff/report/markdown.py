"""A body for a GitHub issue that stands by itself."""

import re
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import version

from tracediff.model.results import Comparison, Difference, Overview, SourceDiff
from tracediff.model.units import duration
from tracediff.report import bisection, entries, mermaid, modules, proof, source, waterfall, wording
from tracediff.report.text import percent, printable, shortened, spans
from tracediff.report.wording import Result

MAX_CHARACTERS = 60_000
_BAR_CELLS = 7
_BARS = {"slower": "🟧", "faster": "🟦", "noise": "⬜"}
_CHANGED_SETTINGS = 3
_SOURCES = 3
_PATCH_LINES_PER_ITEM = 25
# GitHub links mentions, issue numbers, commits and addresses after it has undone backslashes. Only code is safe.
_ACTIVE = re.compile(r"[\\`*_\[\]<>&|~@#$]|://|www\.|(?i:gh-\d)|:[\w+-]+:|\b[0-9a-f]{7,40}\b")
_WORD = re.compile(r"(?:\[[^][]*\]|[^ ])+")
"""A shape such as `float32[16, 3]` is one."""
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
            self._commands(),
            self._reproducer(),
            self._findings(),
            self._experiments(),
            self._search(),
            self._layers(),
            self._packages(),
            self._phases(),
            self._modules(),
            self._caveats(),
            self._path(),
            self._details(),
        )
        footer = f"<sub>Measured with tracediff {version('tracediff-ml')}.</sub>"
        return "\n\n".join([*(block for section in sections for block in section), footer]) + "\n"

    def _verdict(self) -> Iterator[str]:
        result = self._result
        releases = [f"`{one.name} {wording.versions(one)}`" for one in result.packages if wording.is_upgraded(one)]
        yield f"## {self._prose(wording.headline(result) + (f', with {releases[0]}' if len(releases) == 1 else ''))}"
        if found := bisection.search(result):
            yield f"**Bisection:** {self._prose(found.summary)}"
        yield from filter(None, [self._prose(proof.summary(result))])
        sentences = (wording.working_time, wording.work, wording.bound, wording.sensitivity)
        context = self._prose(" ".join(filter(None, (sentence(result) for sentence in sentences))))
        yield f"**{wording.measurement(result)}** {context}"

    def _layers(self) -> Iterator[str]:
        result = self._result
        yield f"### Where the time {'goes' if isinstance(result, Overview) else 'went'}"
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
        keys = [f"{_BARS[tone]} {label}" for tone, label in waterfall.legend(rows).items() if tone in _BARS]
        notes = [f"{', '.join(keys).replace('the noise', 'the noise (≈)')}."] if keys else []
        if notes := [*notes, *filter(None, [waterfall.one_time_sentence(result)])]:
            yield " ".join(notes)

    def _layer_cells(self, row: waterfall.Row, rows: list[waterfall.Row]) -> list[str]:
        assert row.change
        name = self._code(row.label) if row.is_layer else row.label
        bar = _BARS.get(row.tone, "⬛") * len(waterfall.text_bar(row, rows, _BAR_CELLS))
        if isinstance(self._result, Overview):
            return [name, duration(row.seconds), percent(row.seconds / (self._result.run.seconds_per_unit or 1)), bar]
        change = ("≈ " if row.tone == "noise" else "") + duration(row.seconds, signed=True)
        spread = wording.interval(row.change.low, row.change.high)
        return [name, duration(row.change.baseline), duration(row.change.candidate), change, spread, bar]

    def _phases(self) -> Iterator[str]:
        if rows := wording.phases(self._result):
            width = 4 if any(row[2] for row in rows[1:]) else 2
            header = [cell.capitalize() for cell in rows[0][:width]]
            yield _table(header, "lrrr"[:width], ([self._code(row[0]), *row[1:width]] for row in rows[1:]))

    def _modules(self) -> Iterator[str]:
        if modules.matter(self._result):
            compared = isinstance(self._result, Comparison)
            cells = [
                [
                    "&emsp;" * row.module.depth + self._code(row.label),
                    *(duration(seconds) for seconds in row.seconds[not compared :]),
                    *[row.change("≈ ")] * compared,
                    self._prose(modules.described(row.module, compared)),
                ]
                for row in modules.glance(self._result, self._items)
            ]
            times = ["Baseline", "Candidate", "Change"] if compared else ["Time"]
            yield _table([f"Module, {modules.heading(self._result)}", *times, ""], f"l{'r' * len(times)}l", cells)

    def _findings(self) -> Iterator[str]:
        result = self._result
        for heading, group in entries.groups(result).items():
            untested = wording.untested(result) if heading == "Findings" else ""
            yield f"### {heading} <sub>({untested})</sub>" if untested else f"### {heading}"
            if not group and isinstance(result, Comparison):
                yield wording.no_findings(result)
            for entry in group[: self._items]:
                yield "\n".join(self._finding(entry))
                if entry.finding.source and entry.finding.source.lines and entry.number <= _SOURCES:
                    diff = self._source(entry.finding.source)
                    yield from (
                        diff if entry.leads else ("<details>\n<summary>Its source</summary>", *diff, "</details>")
                    )
            yield from self._rest(group, heading.lower())
        if changed := wording.changed_settings(result)[:_CHANGED_SETTINGS]:
            listed = (f"{self._code(one.key)} {' → '.join(self._values(one))}" for one in changed)
            rest = ", and more below" if len(wording.changed_settings(result)) > len(changed) else ""
            yield f"**Settings that changed:** {', '.join(listed)}{rest}."

    def _finding(self, entry: entries.Entry) -> Iterator[str]:
        finding = entry.finding
        title = f"**{entry.number}. {self._prose(finding.title)} ({entry.amount})**"
        yield " · ".join(filter(None, (title, wording.status(finding, self._result))))
        yield f"- Evidence: {self._prose(finding.evidence)}"
        if finding.where:
            yield f"- Where: {', '.join(map(self._code, filter(None, (finding.where, wording.release(finding)))))}"
        if finding.advice:
            yield f"- Try: {self._prose(finding.advice)}"
        if tested := wording.experiment(finding):
            yield f"- Tested: {self._prose(tested)}"

    def _source(self, diff: SourceDiff) -> Iterator[str]:
        yield f"{self._prose(source.caption(diff))}:"
        lines = source.lines(diff, 5 * self._items)
        yield self._block("diff", [f"{one.sign} {one.text}" + (one.cost and f"  # ◀ {one.cost}") for one in lines])

    def _experiments(self) -> Iterator[str]:
        if (found := proof.of(self._result)) and found.patch:
            yield "### The fix"
            yield proof.PATCH_CAVEAT
            lines = found.patch.rstrip("\n").split("\n")
            fits = len(lines) <= _PATCH_LINES_PER_ITEM * self._items and max(map(len, lines)) < self._characters
            yield self._block("diff", lines) if fits else "The patch is too long to show here, and `--patch` writes it."
        if rows := proof.rows(self._result):
            yield "### Experiments"
            cells = [[self._prose(undone), *figures] for undone, *figures in rows[: 2 * self._items]]
            yield _table(["Undone", f"Saves {wording.per(self._result.unit)}", "Of the slowdown", ""], "lrrl", cells)

    def _reproducer(self) -> Iterator[str]:
        """The script is given whole or not at all, since a part of it would not run."""
        if isinstance(self._result, Comparison) and (found := self._result.reproducer):
            yield "### A script that shows it"
            yield self._prose(wording.reproducer(found))
            yield self._block("sh", found.reproduce)
            lines = found.script.splitlines()
            if len(found.script) <= MAX_CHARACTERS // 3 and all(len(line) <= self._characters for line in lines):
                yield self._block("python", lines)
            else:
                yield f"Attach {self._code(found.name)}, which is too long to give here."

    def _search(self) -> Iterator[str]:
        if found := bisection.search(self._result):
            yield f"### {bisection.heading(found)} <sub>({bisection.scale(found)})</sub>"
            cells = [
                [
                    self._code(row.trial.version) + (row.compared and f" **({row.compared})**"),
                    row.ratio,
                    self._prose(row.detail),
                    _BARS.get(row.tone, "⬛") * round(_BAR_CELLS * row.share),
                ]
                for row in bisection.rows(found)[: 3 * self._items]
            ]
            yield _table(["Version", "Time", "", ""], "lrll", cells)
            yield self._prose(bisection.beside_the_headline(found))

    def _packages(self) -> Iterator[str]:
        cells = [
            [
                self._code(one.name),
                wording.versions(one) and self._code(wording.versions(one)),
                *(duration(one.baseline), duration(one.candidate), duration(one.delta, signed=True)),
            ]
            for one in wording.packages(self._result)
        ]
        if cells:
            header = [f"Package, {wording.per(self._result.unit)}", "Version", "Baseline", "Candidate", "Change"]
            yield _table(header, "llrrr", cells)

    def _caveats(self) -> Iterator[str]:
        notices = wording.caveats(self._result)
        if notices:
            yield "\n>\n".join(f"> **Caveat:** {self._prose(notice.message)}" for notice in notices[: self._items])
        yield from self._rest(notices, "caveats")

    def _path(self) -> Iterator[str]:
        if view := mermaid.first_view(self._result):
            subject = f"finding {view.entry.number}" if view.entry else self._code(view.title)
            yield f"### The calls behind {subject}"
            for pane in view.panes[:2]:
                yield self._prose(f"Time {' '.join(filter(None, (pane.place, pane.per)))}:")
                yield f"```mermaid\n{mermaid.flowchart(self._result, pane)}\n```"

    def _commands(self) -> Iterator[str]:
        facts = {side.label: [side.origin] for side in wording.sides(self._result)}
        facts["Versions"] = wording.releases(self._result)
        yield "\n".join(f"- {label}: {', '.join(map(self._code, words))}" for label, words in facts.items() if words)
        if (found := bisection.search(self._result)) and found.reproduce:
            yield "To reproduce it:"
            yield self._block("sh", found.reproduce[: self._items])
            yield "That needs the job's own files. Attach them, or a script from `tracediff reproduce`."

    def _details(self) -> Iterator[str]:
        result = self._result
        yield "<details>\n<summary>Environment and method</summary>"
        yield "\n".join(
            [
                *(f"- {side.label}: {self._prose(wording.provenance(side.run))}" for side in wording.sides(result)),
                *(f"- Memory, {label.lower()}: {' → '.join(sizes)}" for label, sizes in wording.memory(result)),
            ]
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

    def _block(self, language: str, lines: Iterable[str]) -> str:
        """Lines of code, in a fence that none of them can close."""
        parts = (shortened(line, self._characters).split("\t") for line in lines)  # A patch needs its tabs.
        text = "\n".join("\t".join(printable(part, self._characters) for part in line) for line in parts)
        fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
        return f"{fence}{language}\n{text}\n{fence}"

    def _prose(self, text: str) -> str:
        """Sentences, in which every word that GitHub might act on is set as code."""
        written = ""
        for piece, is_code in spans(printable(text, self._characters).strip()):
            part = self._code(piece) if is_code else _WORD.sub(lambda word: self._word(word[0]), piece)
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
