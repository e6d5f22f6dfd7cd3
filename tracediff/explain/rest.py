"""The growth that no change and no effect has claimed: costly functions, and the layer that grew most."""

from collections.abc import Iterator

from tracediff.explain.assign import Charge
from tracediff.explain.claims import Claim, Grounds
from tracediff.explain.growth import NOTABLE, Growth, Row, Time
from tracediff.explain.locate import Place, locate
from tracediff.explain.recurrence import paid
from tracediff.model.causes import Fact
from tracediff.profile.form import Stage

_MOST = 4


def hotspots(growth: Growth, free: Time) -> Iterator[Claim]:
    """The places of the growth that is left, one after another."""
    free &= growth.gap
    families = free.split(lambda row: row.layer.partition(".")[0])
    families = {name: time for name, time in families.items() if name not in ("unattributed", "gc")}
    # Code that only moved between functions of a layer has not become slower. But a small gap that the clocks have
    # shown can be lost among a large layer's samples, and be plain in one function's.
    small = growth.gap.delta / 2 if growth.estimator.verdict() == "slower" else float("inf")
    grown = [time for time in families.values() if growth.grew(time)]
    left = whole = Time(row for time in families.values() if time in grown or time.delta > small for row in time)
    is_cut = any(notice.id == "partial_table" for notice in growth.baseline.run.notices)
    for _ in range(_MOST):
        if left.delta <= NOTABLE * whole.delta or not (place := locate(growth, left)).node or not place.time:
            break
        left -= place.time
        # A table that was cut short may merely leave the function out.
        is_doubtful = is_cut and growth.alignment.status[place.node] == "inserted"
        if NOTABLE * whole.delta < place.time.delta < 2 * whole.delta and not is_doubtful:
            yield Claim("hotspot", place.time, Grounds.REST, place=place)
    if all(any(notice.id == "no_python_stacks" for notice in run.notices) for run in growth.runs):
        yield from _spans(growth, free.where(lambda row: row.layer == "unattributed"))


def _spans(growth: Growth, time: Time) -> Iterator[Claim]:
    """In a trace of spans alone, the time outside any operator: under a span that has a name, and under none."""

    def span(row: Row) -> str:
        return next((node for node in reversed(row.inside) if growth.frames[node].origin == "annotation"), "")

    # A span that only the candidate has may merely give a name to time that the baseline spends as well.
    left = time.delta
    for node, part in list(time.split(span).items())[:_MOST] if growth.grew(time) else ():
        if left >= NOTABLE * time.delta:
            kind, seconds = "span" if node else "between_operators", min(left, part.delta)
            yield Claim(
                kind, part, Grounds.REST, facts=(Fact("no_stacks"),), seconds=seconds, place=Place(node or None)
            )
            left -= seconds


def growing(growth: Growth, free: Time) -> Iterator[Claim]:
    """In a single run, the functions that take longer and longer, as over a list that each step adds to."""
    loop = free.where(lambda row: row.label.stage == Stage.STEADY and row.layer not in ("gc", "unattributed"))
    for node, time in (loop & growth.gap).split(lambda row: growth.innermost(row, "script", "library")).items():
        if growth.grew(time) and paid(growth, time) == "growing":
            yield Claim("growing", time, Grounds.REST, place=Place(node, time))


def largest_layer(growth: Growth, charges: list[Charge]) -> Iterator[Charge]:
    """In a slower run, the layer that grew most has a finding, even if no function in it stands out."""
    if growth.estimator.verdict() != "slower":
        return
    layers = growth.gap.split(lambda row: row.layer)
    name = max(layers, key=lambda name: layers[name].candidate - layers[name].recorded)
    left = layers[name] - Time(row for charge in charges for row in charge.time)
    if left.delta > max(0.0, (1 - NOTABLE) * layers[name].delta):
        place = locate(growth, left)
        # A function that grew by far more than its layer has taken over work from others there.
        holds_it = left.is_mostly(place.time) and place.time.delta < 2 * left.delta
        if place.node and holds_it and growth.grew(place.time):
            yield Charge(Claim("hotspot", left, Grounds.REST, place=place), place.time, place.time.delta)
        else:
            facts = () if growth.grew(left) else (Fact("uncertain"),)
            place = Place(place.node if holds_it else None)
            yield Charge(Claim("layer", left, Grounds.REST, subject=name, facts=facts, place=place), left, left.delta)
