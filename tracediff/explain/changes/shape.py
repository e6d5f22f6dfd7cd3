"""Inputs of another shape: the size of a batch, and the length of its rows. Shapes are exact."""

import itertools
import json
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator

from tracediff.explain.claims import Claim, acting, on_path, settings_changed
from tracediff.explain.growth import MORE, Growth, Row, Time
from tracediff.explain.locate import Place
from tracediff.model.causes import Fact
from tracediff.model.changes import Change
from tracediff.model.run import Run
from tracediff.profile.form import Mode

_PER_CALL_LAYERS = ("framework", "hooks.dispatch", "data.transfer", "data.collate", "data.wait")
_SMALLER_BATCHES = 0.8
"""Of the baseline's size. Batches that shrink less cost about as much for each sample."""
_Shapes = Counter[tuple[int, ...]]
"""How often an embedding table was given token ids of each shape."""


def claims(growth: Growth) -> Iterator[Claim]:
    """Smaller batches, larger ones, and longer rows."""
    yield from _batches(growth)
    yield from _lengths(growth)
    yield from map(on_path, token_shapes(growth))


def at_the_model(growth: Growth, time: Time) -> Place:
    """The outermost `forward`, as the place of a change that slows all of the model."""

    def forward(row: Row) -> str | None:
        return next((node for node in row.inside if growth.frames[node].function == "forward"), None)

    return Place(time.layers("compute", "padding").leader(forward))


def _batches(growth: Growth) -> Iterator[Claim]:
    old, new = (side.totals.usual_rows for side in growth.sides)
    if not (old and new) or round(old) == round(new):
        return
    settings = settings_changed(growth, "dataloader.batch_size", "pipeline.batch_size")
    changes = (Change("shape", "batch_size", round(old), round(new)), *(row for row in settings if row.undo))
    yield on_path(changes[0])
    if growth.basis.unit == "sample" and new < _SMALLER_BATCHES * old:
        # What torch's loader does around the dataset is paid for each batch too.
        asking = growth.gap.layers("data.fetch").where(
            lambda row: all(growth.frames[n].package == "torch" or not growth.is_place(n) for n in row.inside)
        )
        time = growth.model | growth.gap.layers(*_PER_CALL_LAYERS) | asking
        place, values = at_the_model(growth, growth.model), {"wanted": round(old)}
        yield acting(
            "smaller_batches",
            time,
            "batching",
            changes,
            factor=old / new,
            shows_as=("module",),
            place=place,
            values=values,
        )
    before, after = (side.totals.rows / side.units for side in growth.sides)
    tokens = [counts.tokens / side.units for counts, side in zip(growth.counters, growth.sides, strict=True)]
    if before and after >= MORE * before and new >= MORE * old and tokens[1] >= MORE * tokens[0]:
        time = (growth.model | growth.gap.layers("data", "preprocess")).where(lambda row: row.label.mode == Mode.STEPS)
        yield acting("larger_batches", time, "more_work", changes, factor=after / before, at_most=True, place=Place())


def token_shapes(growth: Growth) -> tuple[Change, ...]:
    """The usual length of the rows of token ids, if it plainly differs."""
    if not (tables := _vocabulary(growth)):
        return ()
    old, new = map(_usual, tables)
    if old[:-1] != new[:-1] or max(old[-1], new[-1]) < MORE * min(old[-1], new[-1]):
        return ()
    return (Change("shape", "sequence_length", old[-1], new[-1]),)


def _lengths(growth: Growth) -> Iterator[Claim]:
    """More tokens in each row of each pass, and more in all."""
    if not (changes := token_shapes(growth)) or not (tables := _vocabulary(growth)):
        return
    old, new = (_usual(table)[-1] for table in tables)
    before, after = (
        sum(math.prod(shape) * count for shape, count in table.items()) / side.window_units
        for table, side in zip(tables, growth.sides, strict=True)
    )
    lengths = sorted({shape[-1] for shape in tables[1]})
    # With no cache there is a pass for each length, since every new token is appended to all before it.
    recomputes = old == 1 and len(lengths) > 1 and statistics.median(b - a for a, b in itertools.pairwise(lengths)) == 1
    real = [run.padding.real / run.padding.rows for run in growth.runs if run.padding and run.padding.rows]
    is_padding = len(real) == 2 and real[1] < MORE * real[0]
    if min(new / old, after / before) >= MORE and (recomputes or not is_padding):
        kind, facts = (
            ("no_cache", (Fact("growing_rows", lengths[0], lengths[-1]),)) if recomputes else ("longer_inputs", ())
        )
        place = at_the_model(growth, growth.model)
        yield acting(
            kind, growth.model, "more_work", changes, facts=facts, factor=new / old, holds=growth.agrees, place=place
        )


def _vocabulary(growth: Growth) -> tuple[_Shapes, _Shapes] | None:
    """The inputs of the largest embedding table in both runs. Other tables hold positions and types."""
    before, after = map(_embedded, growth.runs)
    table = max(before.keys() & after.keys(), default=None)
    return (before[table], after[table]) if table else None


def _embedded(run: Run) -> dict[tuple[int, ...], _Shapes]:
    tables: defaultdict[tuple[int, ...], _Shapes] = defaultdict(Counter)
    for operator in run.operators:
        if operator.name == "aten::embedding" and operator.count:
            try:
                table, ids = (tuple(map(int, shape)) for shape in json.loads(operator.shapes)[:2])
            except (ValueError, TypeError, OverflowError, KeyError):
                continue  # Shapes were not recorded, or a table cut them short.
            if ids and min(ids) > 0 and math.prod(ids) < 1 << 62:
                tables[table][ids] += operator.count
    return tables


def _usual(shapes: _Shapes) -> tuple[int, ...]:
    """The median call's shape. With a cache, that is a pass of decoding and not the prompt."""
    middle, seen = shapes.total() / 2, 0
    return next(shape for shape in sorted(shapes, key=math.prod) if (seen := seen + shapes[shape]) > middle)
