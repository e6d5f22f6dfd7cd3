"""Which change or effect gets which growth. No time is charged twice, and a tie stays a tie.

Stronger grounds come first, and on equal grounds the narrower claim. The order of the claims decides nothing.
"""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tracediff.explain.claims import Claim, Grounds
from tracediff.explain.growth import MOSTLY, NOTABLE, Growth, Time

Search = Callable[[Growth, Time], Iterable[Claim]]
"""Claims that can only be made once it is known which rows are still unexplained."""


@dataclass(frozen=True, eq=False)
class Charge:
    """The growth that a claim got. `seconds` is less than that of `time` if claims share the rows."""

    claim: Claim
    time: Time
    seconds: float


def assign(growth: Growth, claims: Sequence[Claim], searches: Mapping[Grounds, Search]) -> list[Charge]:
    """Share out the job's growth."""
    free, charges = growth.job, list[Charge]()
    for grounds in (grounds for grounds in Grounds if grounds != Grounds.PATH):
        waiting = [claim for claim in claims if claim.grounds == grounds]
        waiting += searches[grounds](growth, free) if grounds in searches else ()
        while offers := {claim: time for claim in waiting if (claim.holds or growth.grew)(time := claim.reach & free)}:
            first = min(offers, key=lambda claim: (offers[claim].candidate, _identity(claim)))
            region = offers[first]
            rivals = [claim for claim in offers if grounds == Grounds.CHANGE and region.is_mostly(offers[claim])]
            rivals = sorted({first, *rivals}, key=_identity)
            waiting.remove(first)
            for claim, members, share in _shares(region, rivals):
                # A claim that reaches further also gets the rest of its rows, unless it only tied.
                beyond = (offers[members[0]] & free) - region if claim.kind != "tie" else Time()
                seconds = share * region.delta + beyond.delta
                seconds = seconds if claim.seconds is None else min(claim.seconds, seconds if region else math.inf)
                charges.append(Charge(claim, region | beyond, seconds))
                free -= region | beyond
                waiting = [other for other in waiting if claim.kind == "tie" or other not in members]
    return charges


def _identity(claim: Claim) -> tuple[str, ...]:
    return claim.kind, claim.subject, *(change.key for change in claim.changes)


def _shares(region: Time, rivals: list[Claim]) -> Iterator[tuple[Claim, list[Claim], float]]:
    """Divide one region's growth. Yields each winner, the claims that it stands for, and its share.

    Factors multiply, so their logarithms are what adds up: with 4 times the rows and 8 times the time, the rows get
    two thirds. What the factors leave goes to the claims that have none, which tie if there are several.
    """
    groups = {_merged(members): members for members in _with_symptoms(rivals)}
    known = {claim: math.log(min(claim.factor, 1e9)) for claim in groups if claim.factor and claim.factor > 1}
    unknown = [claim for claim in groups if claim not in known]
    whole = math.log(region.candidate / region.baseline) if region.candidate > region.baseline > 0 else 0.0
    predicted = sum(known.values())
    explained = min(1.0, predicted / whole) if whole else float(bool(known))
    if not unknown and all(claim.at_most for claim in known):
        if explained < 1 / 2:
            return
        explained = 1.0
    elif not unknown or explained > MOSTLY:
        unknown, explained = [], 1.0
    shares = {claim: explained * logarithm / predicted for claim, logarithm in known.items()}
    yield from ((claim, groups[claim], share) for claim, share in shares.items() if unknown or share > 0)
    if len(unknown) == 1:
        yield unknown[0], groups[unknown[0]], 1 - explained
    elif unknown and 1 - explained > NOTABLE:
        yield dataclasses.replace(_merged(unknown), kind="tie"), unknown, 1 - explained


def _with_symptoms(rivals: list[Claim]) -> list[list[Claim]]:
    """Each claim, followed by those that only show its effect."""
    groups: dict[Claim, list[Claim]] = {}
    for claim in sorted(rivals, key=lambda claim: -len(claim.shows_as)):
        kinds = {change.kind for change in claim.changes}
        cause = next((other for other in groups if kinds and kinds <= {*other.shows_as}), claim)
        groups.setdefault(cause, []).append(claim)
    return list(groups.values())


def _merged(claims: list[Claim]) -> Claim:
    if len(claims) == 1:
        return claims[0]
    return dataclasses.replace(
        claims[0],
        changes=tuple(dict.fromkeys(change for claim in claims for change in claim.changes)),
        facts=tuple(fact for claim in claims for fact in claim.facts),
        factor=max((claim.factor for claim in claims if claim.factor), default=None),
    )
