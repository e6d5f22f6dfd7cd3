"""The data that the HTML report's scripts draw, pruned to a size that opens at once."""

import math
import statistics
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

from tracediff.model.results import Node, RunSummary
from tracediff.report import tables, wording
from tracediff.report.callgraph import Stop
from tracediff.report.text import printable
from tracediff.report.thinning import Thinning
from tracediff.report.views import Pane, views
from tracediff.report.wording import Result

_STACKS = 8000
_GRAPH_STOPS = 22
_FOLDED_CALLS = 80
_TABLE_ROWS = 500
_TIMELINE_POINTS = 1500
_EPOCH_MARKS = 200
_NAME_CHARACTERS = 160


class Charts:
    """Everything to draw for one result."""

    def __init__(self, result: Result) -> None:
        self._result = result
        self.views = views(result)
        self._graphs = [
            [(pane.stops(_GRAPH_STOPS), Thinning(pane.paths)) for pane in view.panes] for view in self.views
        ]

    def data(self, detail: float = 1.0) -> dict[str, Any]:
        """Plain values for JSON. `detail` scales how many stacks and table rows they hold."""
        result, calls = self._result, _Calls(detail)
        return {
            "totals": [side.run.seconds_per_unit for side in wording.sides(result)],
            "views": {
                view.id: [calls.pane(pane, *graph) for pane, graph in zip(view.panes, graphs, strict=True)]
                for view, graphs in zip(self.views, self._graphs, strict=True)
            },
            "stacks": list(calls.stacks),
            "functions": calls.functions,
            "steps": step_axes(result),
            "sides": [{"label": side.label, "timeline": _timeline(result, side.run)} for side in wording.sides(result)],
            "tables": tables.tables(result, int(_TABLE_ROWS * detail)),
        }


class _Calls:
    """Panes, with one table of functions and one of stacks between them."""

    def __init__(self, detail: float) -> None:
        self._detail = detail
        self._numbers: dict[str, int] = {}
        self._whole_stacks: dict[tuple[str, ...], int] = {}
        self.functions: list[list[str]] = []
        self.stacks: dict[tuple[int, int], int] = {}
        """A stack is its caller's stack, or -1, and a function."""

    def pane(self, pane: Pane, stops: list[Stop], stacks: Thinning) -> dict[str, Any]:
        def index(node: str) -> int:
            if node not in self._numbers:
                self._numbers[node] = len(self.functions)
                self.functions.append(self._function(pane.nodes[node]))
            return self._numbers[node]

        drawn = {call.node.id for stop in stops for call in stop.calls[: self._folded]}
        rows = []
        for path in stacks.at_most(int(_STACKS * self._detail), drawn):
            if (stack := self._whole_stacks.get(path.nodes, -1)) < 0:
                for node in path.nodes:
                    stack = self.stacks.setdefault((stack, index(node)), len(self.stacks))
                self._whole_stacks[path.nodes] = stack
            layer = printable(f"{path.layer}, on the thread {path.thread}" if path.thread else path.layer, 120)
            rows.append([stack, path.anchor, layer, tables.rounded(path.baseline), tables.rounded(path.candidate)])
        return {
            "place": printable(pane.place),
            "per": pane.per,
            "note": pane.note,
            "named": [index(node) for node in pane.named if node in drawn],
            "stops": [self._stop(stop, index) for stop in stops],
            "paths": rows,
        }

    @property
    def _folded(self) -> int:
        return max(int(_FOLDED_CALLS * self._detail), 1)

    def _function(self, node: Node) -> list[str]:
        characters = max(int(_NAME_CHARACTERS * math.sqrt(self._detail)), 24)
        name, location = wording.function_name(node), tables.location(node)
        return [printable(name, characters), printable(location, characters), node.status]

    def _stop(self, stop: Stop, index: Callable[[str], int]) -> dict[str, Any]:
        shown = stop.calls[: self._folded]
        calls = [[index(call.node.id), tables.rounded(call.baseline), tables.rounded(call.candidate)] for call in shown]
        fold = {"fold": stop.label, "size": len(stop.calls)} if len(stop.calls) > 1 else {}
        return {"calls": calls, "callers": stop.callers, "status": stop.status, **fold}


def step_axes(result: Result) -> dict[str, Any]:
    """What the chart of the run counts, so that the slower run is the higher line.

    When whole runs of unlike steps are compared, no step stands for its run, and the chart shows the time so far.
    """
    summed = result.unit == "run" and len({side.run.steps for side in wording.sides(result)}) > 1
    noun = "step" if result.unit == "run" else result.unit
    return {"noun": noun, "summed": summed, "title": "Time so far" if summed else f"Time per {noun}"}


def _timeline(result: Result, run: RunSummary) -> dict[str, Any]:
    """In the verdict's unit. Neighbouring points are merged, keeping the slowest step so that no stall is lost."""
    timeline = run.timeline
    items = {"sample": run.samples, "token": run.tokens}.get(result.unit)
    each = items / run.steps if items and run.steps else 1.0
    if items and len({side.run.ranks for side in wording.sides(result)}) > 1:
        each *= run.ranks  # The verdict then counts the items of all ranks.
    mean, slowest = timeline.mean_seconds, timeline.max_seconds
    if step_axes(result)["summed"] and mean:
        mean = slowest = _so_far(run)
    size = max(math.ceil(len(timeline.step) / _TIMELINE_POINTS), 1)

    def groups(values: Sequence[float]) -> list[Sequence[float]]:
        return [values[start : start + size] for start in range(0, len(values), size)]

    epochs = [step for step in timeline.epoch_starts if step]
    every = max(math.ceil(len(epochs) / _EPOCH_MARKS), 1)
    return {
        "step": [round(step * each) for step in timeline.step[::size]],
        "mean": [tables.rounded(sum(group) / len(group) / each) for group in groups(mean)],
        "max": [tables.rounded(max(group) / each) for group in groups(slowest)],
        "epochs": [round(step * each) for step in epochs[::every]],
        "epochsPerMark": every,
        "untimed": [[(edge - 0.5) * each for edge in window] for window in timeline.untimed[:_EPOCH_MARKS]],
    }


def _so_far(run: RunSummary) -> tuple[float, ...]:
    """The loop's time at the end of each point. A step that was not timed counts as a usual one."""
    timeline = run.timeline
    usual = statistics.median(timeline.mean_seconds)
    spans = pairwise((*timeline.step, max(run.steps or 0, timeline.step[-1] + 1)))
    return tuple(
        accumulate(
            (end - start) * (usual if any(low <= start < high for low, high in timeline.untimed) else seconds)
            for (start, end), seconds in zip(spans, timeline.mean_seconds, strict=True)
        )
    )
