"""Choosing advice from the frameworks' tables, by what this run shows. Where no condition is met there is none."""

from typing import NamedTuple

from tracediff.explain.calls import at_every_step
from tracediff.explain.claims import Claim
from tracediff.explain.growth import Growth, Row, Time
from tracediff.frameworks.advice import Situation, advice_for, filled, is_like
from tracediff.model.causes import Fact
from tracediff.model.results import Paid
from tracediff.model.run import Setting

_LESS_OFTEN = 10
"""Times. An interval that is already near the usual one is lengthened by this much."""


class Advised(NamedTuple):
    """A piece of advice with its blanks filled in."""

    text: str = ""
    facts: tuple[Fact, ...] = ()
    override: dict[str, Setting] = {}  # noqa: RUF012
    saves: float = 1.0
    """The share of the cost that `override` should remove."""


def advise(growth: Growth, claim: Claim, time: Time, paid: Paid) -> Advised:
    """The first piece for the claim's kind whose conditions hold. A setting's own table comes before it."""
    if remedy := claim.values.get("remedy"):
        return Advised(str(remedy))
    values = growth.candidate.run.settings | {key: value for key, value in claim.values.items() if value is not None}
    values["trains"] = bool(growth.counters[1].backwards)
    if not (advice := advice_for(claim.kind, _situation(growth, time, paid, values))):
        return Advised()
    override, saves = dict(advice.override), 1.0
    if isinstance(interval := values.get(advice.interval), int):
        usual = advice.usual_interval
        values["wanted"] = wanted = usual if 2 * usual >= _LESS_OFTEN * interval else _LESS_OFTEN * interval
        override, saves = {advice.interval: wanted}, 1 - interval / wanted
    override = {key: values["wanted"] if value == "{wanted}" else value for key, value in override.items()}
    facts = (Fact("acts", subject=filled(advice.evidence, values)),) if advice.evidence else ()
    return Advised(filled(advice.text, values), facts, override, saves)


def _situation(growth: Growth, time: Time, paid: Paid, values: dict[str, Setting]) -> Situation:
    frames = growth.frames

    def is_under(patterns: tuple[str, ...]) -> bool:
        return time.is_mostly(growth.under(lambda frame: is_like(frame, patterns)))

    def is_jobs(node: str | None) -> bool:
        return node is not None and frames[node].origin == "script"

    def caller(row: Row) -> str | None:
        return next(filter(growth.is_place, reversed(row.callers)), None)

    facts = {
        "new": time.is_new,
        "recurs": paid != "once" and bool(growth.candidate.totals.steps),
        "per_step": paid == "per_step",
        "every_step": at_every_step(growth, time.leader(growth.entry)),
        "own_code": time.is_mostly(time.where(lambda row: is_jobs(growth.entry(row)))),
        "called_by_own_code": time.is_mostly(time.where(lambda row: is_jobs(caller(row)))),
    }
    package = time.leader(lambda row: frames[row.inside[0]].package if row.inside else "") or ""
    held = frozenset(name for name, holds in facts.items() if holds)
    return Situation(values, package, time.leader(lambda row: row.layer) or "", held, is_under)
