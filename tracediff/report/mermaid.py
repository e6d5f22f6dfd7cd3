"""A small Mermaid graph of the path to the cost."""

import re

from tracediff.model.results import Comparison
from tracediff.model.units import duration
from tracediff.report import waterfall, wording
from tracediff.report.callgraph import AlignedCalls, Stop, nodes_of
from tracediff.report.calltree import in_layer
from tracediff.report.text import printable
from tracediff.report.wording import Result

_STOPS = 9
_STYLES = {
    "inserted": "fill:#fde3cf,stroke:#c2540a,color:#1b1f27",
    "removed": "fill:#d9e9fb,stroke:#1f6fc5,color:#1b1f27,stroke-dasharray:4",
}
# Underscores at the edge of a word would turn it bold, since Mermaid reads labels as Markdown.
_SPECIAL = re.compile(r"[^A-Za-z0-9 .,_]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])")


def costliest_layer(result: Result) -> str | None:
    """The layer of the first finding that has stacks, or else the one that changed most. None if nothing did."""
    moved = [one.id for one in waterfall.changes(result) if waterfall.tone(result, one) != "noise"]
    if isinstance(result, Comparison) and result.verdict == "no_difference":
        moved = []
    named = [finding.layer for finding in wording.findings(result) if finding.paid != "once"]
    sampled = {path.layer for path in result.paths if path.nodes}
    return next((layer for layer in (*named, *moved) if any(in_layer(one, layer) for one in sampled)), None)


def flowchart(result: Result, layer: str) -> str:
    """The source of a flowchart of the calls that lead to `layer`'s time."""
    paths = [path for path in result.paths if in_layer(path.layer, layer)]
    named = [finding.node for finding in wording.findings(result) if finding.node and finding.layer == layer]
    stops = AlignedCalls(paths, nodes_of(result), named[:1]).stops(_STOPS)[: 2 * _STOPS]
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
    label = f"{stop.label}, down to {stop.calls[-1].node.name}" if len(stop.calls) > 1 else stop.label
    name = _SPECIAL.sub(lambda found: f"#{ord(found[0])};", printable(label, 72))
    call = stop.calls[0]
    if not compared:
        return f"{name} · {duration(call.candidate)}"
    status = f", {stop.status}" if stop.status != "matched" and len(stop.calls) == 1 else ""
    return f"{name} · {duration(call.candidate - call.baseline, signed=True)}{status}"
