"""The HTML report's sortable tables. Rows that do not fit are summed in a last line."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

from tracediff.model.parts import ModuleChange
from tracediff.model.results import Comparison, KernelChange, LayerChange, Node, OperatorChange
from tracediff.model.units import duration
from tracediff.report import modules, waterfall, wording
from tracediff.report.text import printable
from tracediff.report.wording import Result

Item = TypeVar("Item")
_CELL_CHARACTERS = 160


@dataclass(frozen=True)
class _Column(Generic[Item]):
    label: str
    kind: Literal["name", "detail", "text", "count", "time", "change", "bound"]
    """A `detail` is drawn under the name before it, and a `bound` is an end of the change's interval."""
    value: Callable[[Item], str | float | None]
    alone: str | None = ""
    """Its label for one run by itself: empty for the same, and None to leave the column out."""


def location(node: Node) -> str:
    """`file:line`, or as much of it as is known."""
    return f"{node.file}:{node.line}" if node.file and node.line else node.file


def rounded(value: float) -> float:
    """Seven significant figures, which keep the file small and still add up to the three that are shown."""
    return float(f"{value:.7g}")


_LAYERS: list[_Column[LayerChange]] = [
    _Column("Layer", "name", lambda layer: layer.id),
    _Column("Meaning", "detail", lambda layer: waterfall.meaning(layer.id)),
    _Column("Change", "change", lambda layer: layer.delta, None),
    _Column("95% low", "bound", lambda layer: layer.low, None),
    _Column("95% high", "bound", lambda layer: layer.high, None),
    _Column("Baseline", "time", lambda layer: layer.baseline, None),
    _Column("Candidate", "time", lambda layer: layer.candidate, "Time"),
]
_FUNCTIONS: list[_Column[Node]] = [
    _Column("Function", "name", wording.function_name),
    _Column("Location", "detail", location),
    _Column("Self change", "change", lambda node: node.candidate_self - node.baseline_self, None),
    _Column("Baseline self", "time", lambda node: node.baseline_self, None),
    _Column("Candidate self", "time", lambda node: node.candidate_self, "Self"),
    _Column("Total change", "change", lambda node: node.candidate - node.baseline, None),
    _Column("95% low", "bound", lambda node: node.low, None),
    _Column("95% high", "bound", lambda node: node.high, None),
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
_MODULES: list[_Column[ModuleChange]] = [
    _Column("Module", "name", lambda module: module.name),
    _Column("Type", "detail", lambda module: modules.described(module, compared=False)),
    _Column("Self change", "change", modules.own_change, None),
    _Column("Total change", "change", lambda module: module.delta, None),
    _Column("95% low", "bound", lambda module: module.low, None),
    _Column("95% high", "bound", lambda module: module.high, None),
    _Column("Baseline total", "time", lambda module: modules.inclusive(module.baseline), None),
    _Column("Candidate forward", "time", lambda row: row.candidate.forward if row.candidate else None, "Forward"),
    _Column("Candidate backward", "time", lambda row: row.candidate.backward if row.candidate else None, "Backward"),
    _Column("Status", "text", lambda module: module.status, None),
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
    """Each table with at most `limit` rows, the largest change first and those within the noise last."""
    compared, may_be_chance = isinstance(result, Comparison), functools.partial(wording.may_be_chance, result)

    def table(
        columns: list[_Column[Item]],
        items: Sequence[Item],
        change: Callable[[Item], float],
        is_noise: Callable[[Item], bool] = lambda _: False,
    ) -> dict[str, Any]:
        shown = [column for column in columns if compared or column.alone is not None]
        items = sorted(items, key=lambda item: (is_noise(item), -abs(change(item))))
        amount = f"{duration(math.fsum(map(change, items[limit:])), signed=compared)} {wording.per(result.unit)}"
        return {
            "columns": [[(not compared and column.alone) or column.label, column.kind] for column in shown],
            "rows": [[[_cell(column.value(item)) for column in shown], is_noise(item)] for item in items[:limit]],
            "rest": f"{len(items) - limit:,} smaller rows are left out: {amount} together." * (len(items) > limit),
        }

    device = _ON_DEVICE if any(one.baseline_device or one.candidate_device for one in result.operators) else []
    nodes = sorted(result.graph.nodes, key=lambda one: -one.candidate)
    return {
        "layers": table(
            _LAYERS,
            waterfall.changes(result),
            lambda one: one.delta,
            lambda one: waterfall.tone(result, one) == "noise",
        ),
        "functions": table(_FUNCTIONS, nodes, lambda one: one.candidate_self - one.baseline_self, may_be_chance),
        "operators": table(
            [*_OPERATORS[:2], *device, *_OPERATORS[2:]],
            result.operators,
            lambda one: one.candidate_device - one.baseline_device if device else one.candidate - one.baseline,
            lambda one: one.within_noise,
        ),
        "kernels": table(_KERNELS, result.kernels, lambda one: one.candidate - one.baseline),
        "modules": table(_MODULES, result.modules, modules.own_change, may_be_chance),
    }


def _cell(value: str | float | None) -> str | float | None:
    if isinstance(value, str):
        return printable(value, _CELL_CHARACTERS)
    return None if value is None else rounded(value)
