"""Deciding who gets time that several finders could explain. The order of the finders decides nothing."""

import dataclasses
import enum
from collections.abc import Callable, Iterable, Iterator, Mapping

from tracediff.findings.case import Case, Claim

Finder = Callable[[Case], Iterable[Claim]]
"""Its claims stand or fall together, so it may give several that share the same time."""


class Grounds(enum.IntEnum):
    """What a finder goes by, the strongest first."""

    COUNT = 0
    """A count or a clock shows the cause, whose cost may lie in many layers."""
    SETTING = 1
    """A setting changed, and the time grew where it acts."""
    SOURCE = 2
    """A function changed, and the time grew at or behind the lines that did."""
    WORKERS = 3
    """What other processes did meanwhile says what a wait was for."""
    LAYER = 4
    """The layer, or one function of it, says what the time is."""
    DIFFUSE = 5
    """Much small work, once its large pieces have been named."""
    REST = 6


def settle(case: Case, finders: Mapping[Finder, Grounds]) -> Iterator[Claim]:
    """Stronger grounds win. On equal grounds the narrower claim wins, and the other is asked again about the rest."""
    for grounds in Grounds:
        offers = {finder: list(finder(case)) for finder, own in finders.items() if own == grounds}
        while offers := {finder: claims for finder, claims in offers.items() if claims}:
            winner = min(offers, key=lambda finder: _breadth(offers[finder]))
            claims = offers.pop(winner)
            yield from claims
            case = dataclasses.replace(case, taken=case.taken | _rows(claims))
            offers = {finder: list(finder(case)) if _rows(own) & case.taken else own for finder, own in offers.items()}


def _rows(claims: Iterable[Claim]) -> frozenset[int]:
    return frozenset(row for claim in claims for row in claim.rows)


def _breadth(claims: list[Claim]) -> tuple[float, list[str]]:
    paths = {path for claim in claims for path in claim.finding.paths}
    return round(sum(path.candidate for path in paths), 12), [claim.finding.title for claim in claims]
