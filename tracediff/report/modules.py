"""The few rows of the module tree that show where a model's time changed."""

from dataclasses import dataclass

from tracediff.model.parts import ModuleChange, ModuleTime
from tracediff.model.results import Overview
from tracediff.model.units import duration
from tracediff.report import wording
from tracediff.report.entries import entries
from tracediff.report.text import setting
from tracediff.report.wording import Result

_LEAST_SHARE = 0.03
"""Of the largest change, or of the largest time. A module with less would only lengthen the list."""


@dataclass(frozen=True)
class Row:
    """A module, under the one that holds it."""

    module: ModuleChange
    label: str
    """Its name within that one."""
    named: bool
    """Whether a finding is about it."""
    may_be_chance: bool

    def change(self, noise: str) -> str:
        """Its change, after `noise` if that may be chance."""
        return noise * self.may_be_chance + duration(self.module.delta or 0, signed=True)

    @property
    def seconds(self) -> tuple[float, float]:
        """The baseline's and the candidate's."""
        return inclusive(self.module.baseline), inclusive(self.module.candidate)


def inclusive(time: ModuleTime | None) -> float:
    """Forward and backward together, with the modules inside it."""
    return (time.forward or 0.0) + (time.backward or 0.0) if time else 0.0


def own_change(module: ModuleChange) -> float:
    """Without the modules inside it."""
    before, after = ((time.own or 0.0) if time else 0.0 for time in (module.baseline, module.candidate))
    return after - before


def described(module: ModuleChange, compared: bool) -> str:
    """Its type, and what differs in it."""
    time = module.candidate or module.baseline
    parts = [time.type if time else ""]
    if compared and module.status != "matched":
        parts.append(f"only in the {'candidate' if module.status == 'inserted' else 'baseline'}")
    for trait in module.differs:
        before, after = ("none" if value is None else setting(value) for value in (trait.baseline, trait.candidate))
        parts.append(f"{trait.name} {before} → {after}")
    return ", ".join(filter(None, parts))


def matter(result: Result) -> bool:
    """Whether the tree is a part of the answer. Otherwise its changes are mostly noise, and it stays folded."""
    return any(entry.finding.module for entry in entries(result))


def glance(result: Result, limit: int = 12) -> list[Row]:
    """About `limit` rows in the model's order: those that are named or plainly changed, and what holds them."""
    modules, alone = result.modules, isinstance(result, Overview)
    named = {entry.finding.module for entry in entries(result)}
    chains: list[list[int]] = []
    for index, module in enumerate(modules):
        chains.append([*(chains[-1][: module.depth] if chains else ()), index])
    weights = [inclusive(module.candidate) if alone else abs(module.delta or 0.0) for module in modules]
    by_chance = [wording.may_be_chance(result, module) for module in modules]
    weights = [0.0 if unsure else weight for weight, unsure in zip(weights, by_chance, strict=True)]
    least = _LEAST_SHARE * max(weights, default=0.0)
    shown: set[int] = set()
    for index in sorted(range(len(modules)), key=lambda index: (modules[index].name not in named, -weights[index])):
        wider = shown.union(chains[index])
        if modules[index].name in named or (weights[index] > least and len(wider) <= limit):
            shown = wider
    rows = []
    for index in sorted(shown):
        name = modules[index].name
        holder = modules[chains[index][-2]].name if len(chains[index]) > 1 else ""
        rows.append(Row(modules[index], name.removeprefix(f"{holder}."), name in named, by_chance[index]))
    return rows


def heading(result: Result) -> str:
    """What the tree's figures are."""
    return f"forward and backward, {wording.from_few_steps(result)}"
