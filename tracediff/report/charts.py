"""The data that the HTML report's scripts draw, pruned to a size that opens at once."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from tracediff.model.results import Finding, Node, RunSummary, Timeline
from tracediff.report import tables, waterfall, wording
from tracediff.report.callgraph import AlignedCalls, Stop, nodes_of
from tracediff.report.calltree import flame_tree, heaviest, in_layer
from tracediff.report.text import printable
from tracediff.report.wording import Result

RANKS_SHOWN = 8
_FLAME_FRAMES = 5000
_GRAPH_STOPS = 26
_FOLDED_CALLS = 80
_FOCUSES = 40
_TABLE_ROWS = 500
_TIMELINE_POINTS = 1500
_EPOCH_MARKS = 200
_NAME_CHARACTERS = 160


def focuses(result: Result) -> list[str]:
    """The layers and families that have stacks to show, and so can be clicked."""
    sampled = {path.layer for path in result.paths if path.nodes}
    wanted = [finding.layer for finding in _in_the_calls(result)] + [one.id for one in waterfall.changes(result)]
    return [layer for layer in dict.fromkeys(wanted) if any(in_layer(one, layer) for one in sampled)][:_FOCUSES]


def _in_the_calls(result: Result) -> list[Finding]:
    return [finding for finding in wording.findings(result) if finding.in_gap]


class Charts:
    """Everything to draw for one result."""

    def __init__(self, result: Result) -> None:
        self._result = result
        self._nodes = nodes_of(result)
        self._flame = flame_tree(result.paths)
        self._focuses = ["", *focuses(result)]
        self._graphs = [self._graph(focus) for focus in self._focuses]

    def data(self, detail: float = 1.0) -> dict[str, Any]:
        """Plain values for JSON. `detail` scales how many frames and table rows they hold."""
        result = self._result
        functions: dict[str, int] = {}

        def index(node_id: str) -> int:
            return functions.setdefault(node_id, len(functions))

        views = [
            {"layer": printable(focus), "stops": [_stop(stop, index, detail) for stop in stops]}
            for focus, stops in zip(self._focuses, self._graphs, strict=True)
        ]
        flame = self._flame_frames(index, int(_FLAME_FRAMES * detail))
        return {
            "per": wording.per(result.unit),
            "totals": [side.run.seconds_per_unit for side in wording.sides(result)],
            "waterfall": _waterfall(result),
            "views": views,
            "flame": flame,
            "named": [functions.get(finding.node or "") for finding in wording.findings(result)],
            "functions": [_function(self._nodes[node_id], detail) for node_id in functions],
            "sides": [_side(side.label, side.run) for side in wording.sides(result)],
            "tables": tables.tables(result, int(_TABLE_ROWS * detail)),
        }

    def _graph(self, focus: str) -> list[Stop]:
        paths = [path for path in self._result.paths if in_layer(path.layer, focus)]
        found = _in_the_calls(self._result)
        named = [finding.node for finding in found if finding.node in self._nodes and in_layer(finding.layer, focus)]
        return AlignedCalls(paths, self._nodes, named[:5]).stops(_GRAPH_STOPS)[: 4 * _GRAPH_STOPS]

    def _flame_frames(self, index: Callable[[str], int], limit: int) -> list[list[Any]]:
        """Rows of parent, name, baseline and candidate. A layer has the parent -1, and a frame a function's index."""
        branches = heaviest(self._flame, limit)
        rows = {branch: row for row, branch in enumerate(branches)}
        frames = []
        for branch in branches:
            parent = rows.get(branch.parent, -1) if branch.parent else -1
            name = printable(branch.key) if parent < 0 else index(branch.key)
            frames.append([parent, name, tables.rounded(branch.baseline), tables.rounded(branch.candidate)])
        return frames


def _function(node: Node, detail: float) -> list[str]:
    characters = max(int(_NAME_CHARACTERS * math.sqrt(detail)), 24)
    return [printable(node.name, characters), printable(tables.location(node), characters), node.status]


def _stop(stop: Stop, index: Callable[[str], int], detail: float) -> dict[str, Any]:
    shown = stop.calls[: max(int(_FOLDED_CALLS * detail), 1)]
    calls = [[index(call.node.id), tables.rounded(call.baseline), tables.rounded(call.candidate)] for call in shown]
    fold = {"fold": stop.label, "size": len(stop.calls)} if len(stop.calls) > 1 else {}
    return {"calls": calls, "callers": stop.callers, "status": stop.status, **fold}


def _waterfall(result: Result) -> dict[str, Any]:
    rows = waterfall.rows(result)
    low, high = waterfall.extent(rows)
    bars = [
        {
            "start": row.start,
            "end": row.end,
            "tone": row.tone,
            "whisker": row.whisker,
            "times": [row.change.baseline, row.change.candidate] if row.change else None,
        }
        for row in rows
    ]
    return {"bars": bars, "range": [low, high], "ticks": list(waterfall.ticks(low, high).items())}


def _side(label: str, run: RunSummary) -> dict[str, Any]:
    by_waiting = sorted(run.per_rank, key=lambda one: one.communication)
    del by_waiting[RANKS_SHOWN // 2 : -RANKS_SHOWN // 2]
    ranks = []
    for one in sorted(by_waiting, key=lambda one: one.rank):
        other = max(one.seconds - one.compute - one.data - one.communication, 0.0)
        ranks.append([one.rank, *map(tables.rounded, (one.compute, one.data, other, one.communication))])
    return {"label": label, "timeline": _timeline(run.timeline), "ranks": ranks}


def _timeline(timeline: Timeline) -> dict[str, Any]:
    """Neighbouring points are merged, keeping the slowest step of each group so that no stall is lost."""
    size = max(math.ceil(len(timeline.step) / _TIMELINE_POINTS), 1)

    def groups(values: Sequence[float]) -> list[Sequence[float]]:
        return [values[start : start + size] for start in range(0, len(values), size)]

    epochs = [step for step in timeline.epoch_starts if step]
    every = max(math.ceil(len(epochs) / _EPOCH_MARKS), 1)
    return {
        "step": timeline.step[::size],
        "mean": [tables.rounded(sum(group) / len(group)) for group in groups(timeline.mean_seconds)],
        "max": [tables.rounded(max(group)) for group in groups(timeline.max_seconds)],
        "epochs": epochs[::every],
        "epochsPerMark": every,
        "untimed": timeline.untimed[:_EPOCH_MARKS],
    }
