"""Recorded settings and variables. Each framework's `settings.toml` says where its settings act."""

import ast
import fnmatch
import re
from collections.abc import Iterator, Sequence

from tracediff.explain.claims import Claim, acting, on_path, setting_change
from tracediff.explain.growth import Growth, Time
from tracediff.explain.locate import Place, holders
from tracediff.frameworks.advice import filled, is_like
from tracediff.frameworks.settings import Reach, reaches
from tracediff.model.causes import Fact

_EVERYWHERE = ("env.", "hardware.", "python.")
"""These can slow any code, so they are suspects wherever time grew."""
_SYMPTOMS = ("shape", "module", "count")
_OPERATORS_PART = 0.3
"""Of the operators' growth. One kernel's replacement brings copies and casts with it, which go by other names."""


def claims(growth: Growth) -> Iterator[Claim]:
    """Every setting that both runs have, and for those in the tables, the time where they act."""
    for difference in growth.differences:
        change, key = setting_change(difference), difference.key
        if key.startswith(_EVERYWHERE):
            yield on_path(change, growth.gap)
        elif None not in (difference.baseline, difference.candidate) and not key.startswith("version."):
            yield on_path(change)
        fitting = (reach for reach in reaches(key) if reach.fits(difference, growth.candidate.run.settings))
        for reach in fitting:
            time, node = _governed(growth, reach)
            if time.delta > 0:
                id_, place = "more_work" if time.is_mostly(growth.model) else "", Place(node, time) if node else None
                facts = (Fact("acts", subject=reach.effect),) * bool(reach.effect)
                more = {"facts": facts, "values": {"remedy": filled(reach.advice, {"baseline": difference.baseline})}}
                yield acting("setting", time, id_, (change,), shows_as=_SYMPTOMS, place=place, **more)
                break


def _governed(growth: Growth, reach: Reach) -> tuple[Time, str | None]:
    """The rows that meet all of the conditions, and the function at which the setting comes in, if one is named."""
    time, node = growth.gap.layers(*reach.layers) if reach.layers else growth.gap, None
    if reach.thread:
        return Time(), None  # The busy thread's own claim names it.
    if reach.operators:
        time = time & growth.model if _operators_grew(growth, reach) else Time()
    if reach.under:
        named = {node for node, frame in growth.frames.items() if is_like(frame, reach.under)}
        time = time.through(*named)
        node = time.leader(lambda row: next(filter(named.__contains__, row.nodes)))
    if reach.reads:
        grown = reversed(holders(time, _OPERATORS_PART * time.delta))
        node = next((node for node in grown if _reads(growth, node, reach.reads)), None)
        time = time.through(node or "")
    return time, node


def _reads(growth: Growth, node: str, name: str) -> bool:
    text = growth.sources.versions(node).after
    return bool(text and re.search(rf"\b{name}\b", ast.unparse(text.definition.node)))


def _operators_grew(growth: Growth, reach: Reach) -> bool:
    on_device, totals = bool(growth.candidate.run.device), [0.0, 0.0]
    for row in growth.operators:
        delta = row.candidate_device - row.baseline_device if on_device else row.candidate - row.baseline
        totals[_matches(row.name, reach.operators)] += delta
    if on_device and not any(totals):  # Its kernels were not timed, so it is enough that they ran.
        return any(row.candidate_count and _matches(row.name, reach.operators) for row in growth.operators)
    return totals[True] > _OPERATORS_PART * max(sum(totals), growth.model.delta)


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)
