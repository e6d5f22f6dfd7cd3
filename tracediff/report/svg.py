"""The waterfall as a picture that needs no browser to make."""

import textwrap

from tracediff.report import waterfall, wording
from tracediff.report.entries import entries
from tracediff.report.templates import fill
from tracediff.report.text import printable
from tracediff.report.wording import Result

_PLOT_LEFT_PX = 290
_PLOT_WIDTH_PX = 400
_LINE_CHARACTERS = 118
_FINDINGS = 5
_CAVEATS = 3


def render(result: Result, *, notes: bool = True) -> str:
    """An SVG with its own white background, so that it reads on a dark page too. `notes` adds findings and caveats."""
    rows = waterfall.rows(result)
    low, high = waterfall.extent(rows)

    def x(seconds: float) -> float:
        return round(_PLOT_LEFT_PX + _PLOT_WIDTH_PX * (seconds - low) / (high - low), 1)

    above = _wrapped(wording.measurement(result), f"{wording.work(result)} {wording.sensitivity(result)}")
    blocks = [[waterfall.one_time_sentence(result)], *([_findings(result), _caveats(result)] if notes else [])]
    below = [line for block in blocks if (lines := _wrapped(*block)) for line in ("", *lines)][1:]
    return fill("waterfall.svg", result, rows=rows, ticks=waterfall.ticks(low, high), x=x, above=above, below=below)


def _findings(result: Result) -> list[str]:
    lines = []
    for entry in entries(result)[:_FINDINGS]:
        status = wording.status(entry.finding, result)
        lines.append(f"{entry.number}. {entry.finding.title}: {entry.amount}" + (status and f" ({status})"))
    untested = wording.untested(result)
    return [f"Findings ({untested})" if untested else "Findings", *lines] if lines else []


def _caveats(result: Result) -> list[str]:
    notices = wording.caveats(result)
    rest = [f"The report lists all {len(notices)} caveats."] if len(notices) > _CAVEATS else []
    return [*(f"Caveat: {notice.message}" for notice in notices[:_CAVEATS]), *rest]


def _wrapped(*paragraphs: str) -> list[str]:
    return [
        line for text in paragraphs for line in textwrap.wrap(printable(text.replace("`", ""), 400), _LINE_CHARACTERS)
    ]
