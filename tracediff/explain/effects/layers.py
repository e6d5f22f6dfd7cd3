"""Time that its layer names: hooks, logging, checkpoints, padding, and a framework's own loop."""

from collections.abc import Iterator

from tracediff.compare.ledger import PADDED_LAYERS
from tracediff.explain.changes.shape import at_the_model
from tracediff.explain.claims import Claim, Grounds
from tracediff.explain.effects.data import may_transfer
from tracediff.explain.growth import Growth, Row
from tracediff.explain.locate import HOOKS, Place
from tracediff.model.causes import Fact

IDS = {layer: layer.rpartition(".")[2] for layer in ("logging.logger", "logging.progress_bar", "logging.metrics")}
IDS["checkpoint"] = "checkpoint"
_CONCENTRATED = 0.4
"""A function with this share of a framework's growth is a cause by itself, and not part of a diffuse overhead."""
_NEGLIGIBLE = 0.05
"""Of a step. Few would give up a framework for less."""
_MORE_PADDED = 0.95
"""The real share of the positions must fall below this much of the baseline's."""
_WORTH_SAVING = 0.2
"""Of the padding's cost. If padding to the longest row saves less, the rows themselves differ too much."""


def claims(growth: Growth) -> Iterator[Claim]:
    """Each hook has a claim of its own, without the cost of calling it."""
    for layer, kind in IDS.items():
        yield Claim(kind, growth.gap.layers(layer), Grounds.LAYER)
    for layer, kind in HOOKS.items():
        for hook, time in growth.gap.layers(layer).split(growth.entry).items():
            yield Claim(kind, time, Grounds.LAYER, "hook", subject=growth.name(hook))
    yield from _framework(growth)
    yield from _padding(growth)


def _framework(growth: Growth) -> Iterator[Claim]:
    def spender(row: Row) -> str | None:
        home = growth.frames[row.inside[0]].package if row.inside else ""
        places = (node for node in reversed(row.inside) if growth.is_place(node))
        return next((node for node in places if growth.frames[node].package in ("", home)), growth.entry(row))

    # With no device to move it to, "moving" a batch is bookkeeping too.
    time = growth.gap.layers("framework", "hooks.dispatch", *["data.transfer"] * (not may_transfer(growth)))
    for part in time.split(spender).values():
        if part.delta >= _CONCENTRATED * time.delta > 0:
            yield Claim("hotspot", part, Grounds.LAYER)
    name = time.layers("framework").leader(lambda row: row.layer.partition(".")[2] or None) or ""
    breaks_even = time.delta * growth.candidate.per_step / _NEGLIGIBLE
    facts = (
        (Fact("negligible_from", _NEGLIGIBLE, breaks_even),) if growth.candidate.totals.steps and time.is_new else ()
    )
    place = Place(time.leader(growth.entry))
    yield Claim("overhead", time, Grounds.LAYER, "fixed_overhead", subject=name, facts=facts, place=place)


def _padding(growth: Growth) -> Iterator[Claim]:
    before, after = (run.padding if run.padding and run.padding.rows else None for run in growth.runs)
    if not after or not 0 < after.real < after.positions:
        return
    # A slower model makes the same padding cost more, which is no fault of the padding.
    if before and after.real / after.positions > _MORE_PADDED * before.real / max(1, before.positions):
        return
    time = growth.gap.layers("padding")
    # The padding that would be left costs as much for each position as the real tokens do.
    saving = time.candidate - growth.gap.layers(*PADDED_LAYERS).candidate * (after.longest - after.real) / after.real
    pays = saving > _WORTH_SAVING * time.candidate
    facts = (
        Fact(
            "row_width", round(before.positions / before.rows) if before else None, round(after.positions / after.rows)
        ),
        Fact(
            "padded", 1 - before.real / max(1, before.positions) if before else None, 1 - after.real / after.positions
        ),
        *[Fact("padding_saving", None, saving)] * pays,
    )
    fields = {"saving": saving} if pays else {}
    place = at_the_model(growth, time)
    yield Claim(
        "padding", time, Grounds.STALL, "padding", facts=facts, place=place, fields=fields, values={"pays": pays}
    )
