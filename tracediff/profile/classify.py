"""Walking a stack from the outside in. The innermost frame that means something decides the layer."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from tracediff.frameworks.rules import INHERIT, Rule, Table, is_layer
from tracediff.model.frames import Frame
from tracediff.model.run import Stack

_STRENGTH = {"framework": 0, "compute": 1, None: 1, "all": 2}


class Placement(NamedTuple):
    """The layer of a stack, and the depth at which it began."""

    layer: str
    anchor: int
    firmness: int
    """A model called by a dataset or a callback is still that dataset's or callback's cost: their layers are firm."""
    callees: str


IMPORTS = "user.imports"
_OUTSIDE = Placement("unattributed", 0, 0, "user")
_IMPORTING = Placement(IMPORTS, 0, 0, "user")


def within(layer: str, *prefixes: str) -> bool:
    """Whether `layer` is one of these layers, or belongs to one of these families."""
    return layer in prefixes or layer.partition(".")[0] in prefixes


def canonical(frame: Frame, table: Table) -> Frame:
    """The frame under its library's usual name."""
    file = next(
        (name + frame.file[len(alias) :] for alias, name in table.aliases.items() if frame.file.startswith(alias)),
        frame.file,
    )
    known = frame.origin == "script" and "/" in file and file.partition("/")[0] in (*table.packages, *table.neutral)
    return dataclasses.replace(frame, file=file, origin="library" if known else frame.origin)


def classify(frames: Sequence[Frame], stacks: Sequence[Stack], table: Table) -> list[Placement]:
    """Place each stack. `frames` must be canonical."""
    rules: dict[int, list[Rule]] = {}
    matching = table.matcher()
    steps: dict[tuple[str, int, str, int], Placement | None] = {}
    modules = {index for index, frame in enumerate(frames) if frame.package and frame.name == "<module>"}
    placements = []
    for stack in stacks:
        placed = _OUTSIDE
        for depth, index in enumerate(stack):
            if index in modules and placed.layer != IMPORTS and frames[stack[depth - 1]].file.startswith("importlib/"):
                placed = _IMPORTING._replace(anchor=depth)
            key = (placed.layer, placed.firmness, placed.callees, index)
            if key not in steps:
                if index not in rules:
                    rules[index] = matching(frames[index])
                steps[key] = _enter(placed, frames[index], rules[index], table)
            if entered := steps[key]:
                placed = entered._replace(anchor=placed.anchor if entered.layer == placed.layer else depth)
        placements.append(placed)
    return placements


def _enter(caller: Placement, frame: Frame, rules: Sequence[Rule], table: Table) -> Placement | None:
    """The placement inside `frame`, or None if it is the caller's."""
    if caller.layer == "compile" and frame.origin != "marker":
        return None  # Tracing runs the model's code, hooks and all, without computing anything.
    if caller.layer == IMPORTS and frame.origin not in ("marker", "script"):
        return None  # Importing a library of metrics computes none.
    if frame.role and is_layer(frame.role):
        return _begin(frame.role)
    rule = next((rule for rule in rules if not rule.inside or within(caller.layer, rule.inside)), None)
    if rule:
        if rule.layer == INHERIT or _STRENGTH[rule.overrides] < caller.firmness:
            return None
        return caller._replace(layer=rule.layer) if rule.wraps else _begin(rule.layer, rule.callees)
    if frame.origin == "script":
        return _begin(caller.callees)
    if frame.origin == "library" and frame.package not in table.neutral and not caller.firmness:
        return _begin(f"framework.{frame.package}" if caller.callees == "user" else caller.callees)
    return _begin("user") if caller.layer == "unattributed" and frame.file else None


def _begin(layer: str, callees: str = "") -> Placement:
    if within(layer, "user", "framework", "hooks.dispatch", "unattributed"):
        return Placement(layer, 0, 0, callees or "user")
    return Placement(layer, 0, 1 if within(layer, "compute") else 2, callees or layer)
