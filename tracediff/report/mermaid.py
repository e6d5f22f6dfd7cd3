"""A small Mermaid graph of the path to the cost."""

import re

from tracediff.model.results import Comparison
from tracediff.model.units import duration
from tracediff.report import waterfall
from tracediff.report.callgraph import Stop
from tracediff.report.entries import entries
from tracediff.report.text import printable
from tracediff.report.views import Pane, View, of_finding, views
from tracediff.report.wording import Result, function_name

_STOPS = 9
_STYLES = {
    "inserted": "fill:#fde3cf,stroke:#c2540a,color:#1b1f27",
    "removed": "fill:#d9e9fb,stroke:#1f6fc5,color:#1b1f27,stroke-dasharray:4",
}
# Underscores at the edge of a word would turn it bold, since Mermaid reads labels as Markdown.
_SPECIAL = re.compile(r"[^A-Za-z0-9 .,_]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])")


def first_view(result: Result) -> View | None:
    """The stacks of the first finding that has some, or else of the layer that changed most. None if nothing did."""
    for entry in entries(result):
        if entry.finding.in_gap and (view := of_finding(result, entry)):
            return view
    if isinstance(result, Comparison) and result.verdict in ("no_difference", "undecided"):
        return None
    moved = {one.id for one in waterfall.changes(result) if waterfall.tone(result, one) != "noise"}
    return next((view for view in views(result) if view.title in moved and not view.entry), None)


def flowchart(result: Result, pane: Pane) -> str:
    """The source of a flowchart of the calls that lead to the pane's time."""
    stops = pane.stops(_STOPS)
    compared = isinstance(result, Comparison)
    lines = ["flowchart TD"]
    for index, stop in enumerate(stops):
        style = f":::{stop.status}" if stop.status in _STYLES else ""
        lines.append(f'  n{index}["{_label(stop, compared)}"]{style}')
        lines += [f"  n{caller} --> n{index}" for caller in stop.callers]
    used = {stop.status for stop in stops}
    return "\n".join([*lines, *(f"  classDef {name} {style}" for name, style in _STYLES.items() if name in used)])


def _label(stop: Stop, compared: bool) -> str:
    """One line: given any tag, even a line break, Mermaid decodes the entities early and then acts on them."""
    label = f"{stop.label}, down to {function_name(stop.calls[-1].node)}" if len(stop.calls) > 1 else stop.label
    name = _SPECIAL.sub(lambda found: f"#{ord(found[0])};", printable(label, 72))
    call = stop.calls[0]
    if not compared:
        return f"{name} · {duration(call.candidate)}"
    status = f", {stop.status}" if stop.status != "matched" and len(stop.calls) == 1 else ""
    return f"{name} · {duration(call.candidate - call.baseline, signed=True)}{status}"
