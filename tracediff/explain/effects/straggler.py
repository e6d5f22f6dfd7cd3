"""One rank that the others wait for."""

from collections.abc import Iterator

from tracediff.explain.claims import Claim, Grounds
from tracediff.explain.growth import MOSTLY, Growth, Row, Time
from tracediff.explain.locate import Place
from tracediff.model.causes import Fact
from tracediff.profile.classify import within
from tracediff.profile.form import Actor
from tracediff.profile.ranks import lateness

_LEAST_SHARE_OF_WAIT = 0.25
"""A function that explains less is not named as the cause."""
_WAITING_PART = 0.4
"""Of the growth in communication. With less, it is the exchange itself that became slower."""


def claims(growth: Growth) -> Iterator[Claim]:
    """The rank that waits least is the one that arrives last. What it does more than the others is the cause."""

    def function(row: Row) -> tuple[str, str] | None:
        node = None if within(row.layer, "communication") else growth.innermost(row, "script")
        return (node, "compute" if within(row.layer, "compute", "padding") else row.layer) if node else None

    late, waits = growth.behind(Actor.LATE_RANK), growth.gap.layers("communication.wait")
    if waits.delta <= 0 or not (spent := late.split(function)):
        return
    exchange, usual = growth.gap.layers("communication"), growth.gap.split(function)
    count = len(growth.candidate.per_rank)
    # The mean is over all ranks, the late one included; each of the others waits for the whole delay.
    to_others = count / max(1, count - 1)
    extras = {key: (time.candidate - usual.get(key, Time()).candidate) * to_others for key, time in spent.items()}
    key = max(extras, key=extras.__getitem__)
    extra, wait, rank = extras[key], waits.delta * to_others, min(growth.candidate.per_rank, key=lateness).rank
    is_named = extra >= _LEAST_SHARE_OF_WAIT * wait
    # The late rank's share of the mean is the same delay, and needs no finding of its own.
    cause = growth.gap.layers(key[1]).through(key[0]) if is_named else Time()
    waits_more = waits.delta >= _WAITING_PART * exchange.delta and growth.grew(exchange)
    # On a busy machine the exchange itself varies enough to hide the wait. A function that plainly grew, and on this
    # rank alone, shows it as well.
    if not waits_more and not (growth.grew(cause) and min(extra, 2 * wait) > MOSTLY * cause.delta * count):
        return
    time = exchange | cause if extra > wait / 2 else exchange
    # Beside each of the late rank's stacks stands what a mean rank of the baseline spends there.
    usually = (Row(row.index, row.label, row.nodes, row.baseline, 0.0, 0.0) for row in growth.gap if row.baseline)
    lately = (Row(row.index, row.label, row.nodes, 0.0, row.candidate, 0.0) for row in late if row.candidate)
    yield Claim(
        "straggler",
        time if time.delta >= cause.delta else waits | cause,
        Grounds.STALL,
        "straggler",
        subject=str(rank),
        facts=(
            Fact("rank_wait", waits.baseline * to_others, waits.candidate * to_others),
            Fact("late_in", None, extra, growth.name(key[0])) if is_named else Fact("late_everywhere"),
        ),
        seconds=wait,
        holds=bool,
        place=Place(key[0] if is_named else None),
        behind=Time(row for row in (*usually, *lately) if not within(row.layer, "communication")),
        fields={"layer": "communication.wait"},
    )
