"""The HTML report's sortable tables. Rows that do not fit are summed in a last line."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

from tracediff.model.results import Comparison, KernelChange, LayerChange, Node, OperatorChange
from tracediff.model.units import duration
from tracediff.report import waterfall, wording
from tracediff.report.text import printable
from tracediff.report.wording import Result

Item = TypeVar("Item")
_CELL_CHARACTERS = 160


@dataclass(frozen=True)
class _Column(Generic[Item]):
    label: str
    kind: Literal["name", "detail", "text", "count", "time", "change"]
    """A `detail` is drawn under the name before it."""
    value: Callable[[Item], str | float | None]
    alone: str | None = ""
    """Its label for one run by itself: empty for the same, and None to leave the column out."""


def location(node: Node) -> str:
    """`file:line`, or as much of it as is known."""
    return f"{node.file}:{node.line}" if node.file and node.line else node.file


def rounded(value: float) -> float:
    """Five significant figures, which is more than is ever shown and keeps the file small."""
    return float(f"{value:.5g}")


_LAYERS: list[_Column[LayerChange]] = [
    _Column("Layer", "name", lambda layer: layer.id),
    _Column("Meaning", "detail", lambda layer: waterfall.meaning(layer.id)),
    _Column("Change", "change", lambda layer: layer.delta, None),
    _Column("95% low", "change", lambda layer: layer.low, None),
    _Column("95% high", "change", lambda layer: layer.high, None),
    _Column("Baseline", "time", lambda layer: layer.baseline, None),
    _Column("Candidate", "time", lambda layer: layer.candidate, "Time"),
]
_FUNCTIONS: list[_Column[Node]] = [
    _Column("Function", "name", lambda node: node.name),
    _Column("Location", "detail", location),
    _Column("Self change", "change", lambda node: node.candidate_self - node.baseline_self, None),
    _Column("Baseline self", "time", lambda node: node.baseline_self, None),
    _Column("Candidate self", "time", lambda node: node.candidate_self, "Self"),
    _Column("Total change", "change", lambda node: node.candidate - node.baseline, None),
    _Column("Candidate total", "time", lambda node: node.candidate, "Total"),
    _Column("Layer", "text", lambda node: node.layer),
    _Column("Status", "text", lambda node: node.status, None),
]
_OPERATORS: list[_Column[OperatorChange]] = [
    _Column("Operator", "name", lambda operator: operator.name),
    _Column("Inputs", "detail", lambda operator: f"{operator.shapes} {operator.dtypes}".strip()),
    _Column("Self change", "change", lambda operator: operator.candidate - operator.baseline, None),
    _Column("Baseline self", "time", lambda operator: operator.baseline, None),
    _Column("Candidate self", "time", lambda operator: operator.candidate, "Self"),
    _Column("Baseline calls", "count", lambda operator: operator.baseline_count, None),
    _Column("Candidate calls", "count", lambda operator: operator.candidate_count, "Calls"),
]
_ON_DEVICE: list[_Column[OperatorChange]] = [
    _Column("Device change", "change", lambda operator: operator.candidate_device - operator.baseline_device, None),
    _Column("Candidate device", "time", lambda operator: operator.candidate_device, "Device"),
]
_KERNELS: list[_Column[KernelChange]] = [
    _Column("Kernel", "name", lambda kernel: kernel.name),
    _Column("Launched by", "detail", lambda kernel: ", ".join(kernel.operators)),
    _Column("Change", "change", lambda kernel: kernel.candidate - kernel.baseline, None),
    _Column("Baseline", "time", lambda kernel: kernel.baseline, None),
    _Column("Candidate", "time", lambda kernel: kernel.candidate, "Time"),
    _Column("Baseline launches", "count", lambda kernel: kernel.baseline_count, None),
    _Column("Candidate launches", "count", lambda kernel: kernel.candidate_count, "Launches"),
]


def tables(result: Result, limit: int) -> dict[str, Any]:
    """Layers, functions, operators and kernels, each with at most `limit` rows and the largest change first."""
    compared = isinstance(result, Comparison)

    def table(columns: list[_Column[Item]], items: Sequence[Item], rest: float) -> dict[str, Any]:
        shown = [column for column in columns if compared or column.alone is not None]
        amount = f"{duration(rest, signed=compared)} {wording.per(result.unit)}"
        return {
            "columns": [[(not compared and column.alone) or column.label, column.kind] for column in shown],
            "rows": [[_cell(column.value(item)) for column in shown] for item in items[:limit]],
            "rest": f"{len(items) - limit:,} smaller rows are left out: {amount} together." * (len(items) > limit),
        }

    layers = waterfall.changes(result)
    nodes = sorted(result.graph.nodes, key=lambda one: (-abs(one.candidate_self - one.baseline_self), -one.candidate))
    captured = all(side.run.source == "capture" for side in wording.sides(result))
    operators = sorted(result.operators, key=lambda one: -_operator_weight(one, captured))
    device = _ON_DEVICE if any(one.baseline_device or one.candidate_device for one in operators) else []
    return {
        "layers": table(_LAYERS, layers, math.fsum(one.delta for one in layers[limit:])),
        "functions": table(_FUNCTIONS, nodes, math.fsum(n.candidate_self - n.baseline_self for n in nodes[limit:])),
        "operators": table(
            [*_OPERATORS[:2], *device, *_OPERATORS[2:]],
            operators,
            math.fsum(o.candidate - o.baseline for o in operators[limit:]),
        ),
        "kernels": table(_KERNELS, result.kernels, math.fsum(k.candidate - k.baseline for k in result.kernels[limit:])),
    }


def _operator_weight(operator: OperatorChange, captured: bool) -> float:
    """In a capture's few steps, a change of host time in the same calls is mostly noise, so it does not lead."""
    on_host = abs(operator.candidate - operator.baseline)
    if captured and operator.baseline_count == operator.candidate_count:
        on_host = 0.01 * min(operator.baseline, operator.candidate)
    return on_host + abs(operator.candidate_device - operator.baseline_device)


def _cell(value: str | float | None) -> str | float | None:
    if isinstance(value, str):
        return printable(value, _CELL_CHARACTERS)
    return None if value is None else rounded(value)
