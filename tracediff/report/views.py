"""The sets of stacks that a reader can ask for: all of them, a layer's, or exactly those of a finding."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from tracediff.model.results import CallPath, Node, Overview
from tracediff.model.units import duration
from tracediff.report import waterfall, wording
from tracediff.report.callgraph import AlignedCalls, Stop
from tracediff.report.entries import Entry, entries
from tracediff.report.wording import Result

_MOST_LAYERS = 40
_MOST_FINDINGS = 20
_SAME_SECONDS = 0.002
"""Totals this close are written alike, or differ in their last digit."""


@dataclass(frozen=True)
class Pane:
    """Stacks whose times add up, and so are drawn in one graph."""

    place: str
    """Where they ran, such as `in the workers`. Empty for the job's own time."""
    per: str
    paths: Sequence[CallPath]
    nodes: Mapping[str, Node]
    named: tuple[str, ...] = ()
    """The functions that findings name, which are drawn however small they are."""
    note: str = ""

    def stops(self, limit: int) -> list[Stop]:
        """The call graph, in about `limit` rows."""
        return AlignedCalls(self.paths, self.nodes, self.named).stops(limit)[: 4 * limit]


@dataclass(frozen=True)
class View:
    """What one link shows."""

    id: str
    title: str
    panes: tuple[Pane, ...]
    entry: Entry | None = None


def views(result: Result) -> list[View]:
    """Those that have stacks to show: all layers together, each finding, each layer."""
    nodes, per = nodes_of(result), wording.per_rank(result)
    found = [view for entry in entries(result)[:_MOST_FINDINGS] if (view := of_finding(result, entry))]
    named = tuple(entry.finding.node for entry in entries(result)[:5] if entry.finding.node)
    by_layer = defaultdict(list)
    for path in result.paths:
        by_layer[path.layer].append(path)
    layers = [one.id for one in waterfall.changes(result) if any(path.nodes for path in by_layer[one.id])]
    if layers:
        found.insert(0, View("calls-all", "All layers", (Pane("", per, result.paths, nodes, named),)))
    for number, layer in enumerate(layers[:_MOST_LAYERS], 1):
        found.append(View(f"calls-layer-{number}", layer, (Pane("", per, by_layer[layer], nodes, named),)))
    return found


def of_finding(result: Result, entry: Entry) -> View | None:
    """The stacks that it claims, then those of a cause that lies elsewhere. None if it has no stacks."""
    finding = entry.finding
    nodes = nodes_of(result, finding.functions)
    named = (finding.node,) if finding.node else ()
    per = wording.per_rank(result, entry.per)
    panes = [Pane("", per, finding.paths, nodes, named, _beside_the_finding(entry))]
    for thread in dict.fromkeys(path.thread for path in finding.behind):
        paths = [replace(path, thread="") for path in finding.behind if path.thread == thread]
        if thread:
            place = "in the workers" if thread == "workers" else f"in {thread}"
            note = "This is what the loop waits for, so it does not add to the total."
            panes.append(Pane(place, entry.per, paths, nodes, named, note))
        else:
            panes.append(Pane("at its cause", per, paths, nodes, named, "It costs more than its own time."))
    shown = tuple(pane for pane in panes if any(path.nodes for path in pane.paths))
    return View(f"calls-finding-{entry.number}", finding.title, shown, entry) if shown else None


def nodes_of(result: Result, more: Collection[Node] = ()) -> dict[str, Node]:
    """The functions by id. In one run by itself, nothing is inserted or removed."""
    alone = isinstance(result, Overview)
    return {node.id: replace(node, status="matched") if alone else node for node in (*more, *result.graph.nodes)}


def _beside_the_finding(entry: Entry) -> str:
    """Why the stacks' total is not the finding's, where a count or a clock gave that."""
    finding = entry.finding
    change = math.fsum(path.candidate - path.baseline for path in finding.paths) * (-1 if entry.saves else 1)
    if not finding.seconds or math.isclose(change, finding.seconds, rel_tol=_SAME_SECONDS):
        return ""
    if finding.seconds < change:
        return f"The finding accounts for {duration(finding.seconds)} of that."
    return f"The rest of the finding's {duration(finding.seconds)} is spread over other calls."
