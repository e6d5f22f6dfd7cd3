"""Choosing advice for a cost, from what this run shows. Where no condition is met there is none."""

import fnmatch
from dataclasses import dataclass, field

from tracediff.findings.calls import at_every_step
from tracediff.findings.case import MOSTLY, Case, Group
from tracediff.frameworks.advice import Situation, advice_for, filled
from tracediff.model.results import CallPath
from tracediff.model.run import Setting

_LESS_OFTEN = 10
"""Times. An interval that is already near the usual one is lengthened by this much."""


@dataclass(frozen=True)
class Advised:
    """With its blanks filled in."""

    text: str = ""
    evidence: str = ""
    """With a space before it."""
    override: dict[str, Setting] = field(default_factory=dict)
    saves: float = 1.0
    """The share of the cost that `override` should remove."""


def advise(case: Case, finding: str, group: Group | None = None, **values: Setting) -> Advised:
    """Without a group, only settings and versions are known. `values` fill the blanks that are no settings."""
    settings = case.candidate.run.settings
    advice = advice_for(finding, _situation(case, group) if group else Situation(settings))
    if advice is None:
        return Advised()
    override, saves = dict(advice.override), 1.0
    if isinstance(interval := settings.get(advice.interval), int):
        usual = advice.usual_interval
        values["wanted"] = wanted = usual if 2 * usual >= _LESS_OFTEN * interval else _LESS_OFTEN * interval
        override, saves = {advice.interval: wanted}, 1 - interval / wanted
    override = {key: values["wanted"] if value == "{wanted}" else value for key, value in override.items()}
    text, evidence = (filled(text, settings | values) for text in (advice.text, advice.evidence))
    return Advised(text, evidence and f" {evidence}", override, saves)


def _situation(case: Case, group: Group) -> Situation:
    frames = case.frames

    def mostly(rows: list[int]) -> bool:
        return case.group(rows).delta > MOSTLY * group.delta

    def is_under(patterns: tuple[str, ...]) -> bool:
        nodes = {node for row in group.rows for node in case.paths[row].nodes}
        names = {
            node: [f"{frames[node].file}:{own}" for own in (frames[node].name, frames[node].function)] for node in nodes
        }
        fitting = {node for node in nodes if any(fnmatch.filter(names[node], pattern) for pattern in patterns)}
        return mostly([row for row in group.rows if not fitting.isdisjoint(case.paths[row].nodes)])

    def is_own(node: str | None) -> bool:
        return node is not None and frames[node].origin == "script"

    def caller(path: CallPath) -> str | None:
        return next(filter(case.is_place, reversed(path.nodes[: path.anchor])), None)

    paid = case.paid(group)
    facts = {
        "new": group.is_new,
        "recurs": paid != "once" and bool(case.candidate.totals.steps),
        "every_step": at_every_step(case, case.leader(group, case.entry)),
        "own_code": mostly([row for row in group.rows if is_own(case.entry(case.paths[row]))]),
        "called_by_own_code": mostly([row for row in group.rows if is_own(caller(case.paths[row]))]),
    }
    layer = case.leader(group, lambda path: path.layer) or ""
    held = frozenset(name for name, holds in facts.items() if holds)
    return Situation(case.candidate.run.settings, case.package(group), layer, held, is_under)
