"""Longer inputs, from the shapes that the model's embedding takes along the run. Shapes are exact."""

import itertools
import json
import math
import statistics
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from tracediff.findings.case import Case, spell
from tracediff.findings.suspect import Suspect
from tracediff.model.run import Run

_LONGER = 1.5
"""Batches of rows that vary in length differ by less than this, between one short window and another."""
_Shape = tuple[int, ...]


class _Inputs(NamedTuple):
    """The token ids that one embedding table was given."""

    calls: dict[_Shape, int]

    @property
    def usual(self) -> _Shape:
        """The median call's. With a cache, that is a pass of decoding and not the prompt."""
        by_size = sorted(self.calls, key=math.prod)
        middle, seen = sum(self.calls.values()) / 2, 0
        return next(shape for shape in by_size if (seen := seen + self.calls[shape]) > middle)

    @property
    def tokens(self) -> int:
        return sum(math.prod(shape) * count for shape, count in self.calls.items())

    @property
    def grows_by_one(self) -> bool:
        """Whether there is a pass for each length, as when every new token is appended to all before it."""
        lengths = sorted({shape[-1] for shape in self.calls})
        return len(lengths) > 1 and statistics.median(b - a for a, b in itertools.pairwise(lengths)) == 1


def longer_inputs(case: Case) -> Iterator[Suspect]:
    """More tokens in each row of each pass, and more in all."""
    tables = [_embedded(side.run) for side in (case.baseline, case.candidate)]
    # The largest table is the vocabulary. Others hold positions and types.
    if not (table := max(tables[0].keys() & tables[1].keys(), default=None)):
        return
    before, after = (own[table] for own in tables)
    old, new = math.prod(before.usual), math.prod(after.usual)
    in_all = (after.tokens / case.candidate.window_units) / (before.tokens / case.baseline.window_units)
    if before.usual[:-1] != after.usual[:-1] or min(new / old, in_all) < _LONGER:
        return
    evidence = f"Each pass takes {new:,} tokens, against {old:,}."
    if before.usual[-1] == 1 and after.grows_by_one:
        lengths = [shape[-1] for shape in after.calls]
        evidence += (
            f" Its rows grow by one token a pass, from {min(lengths):,} to {max(lengths):,}, so the whole sequence is "
            "computed again for each new token."
        )
        evidence += f" {spell(changed)}." if (changed := case.changed("generate.use_cache")) else ""
        advice = "Keep the key-value cache: pass `use_cache=True`, and feed only the new token with `past_key_values`."
        yield Suspect("more_work", "Longer inputs: no key-value cache", evidence, advice, factor=new / old)
    elif not _only_padding(case):
        advice = "Check that both runs are meant to take the same inputs: their lengths, truncation and padding."
        yield Suspect("more_work", "Longer inputs", evidence, advice, factor=new / old)


def _embedded(run: Run) -> dict[_Shape, _Inputs]:
    """By the shape of the table."""
    tables: defaultdict[_Shape, _Inputs] = defaultdict(lambda: _Inputs(defaultdict(int)))
    for operator in run.operators:
        if operator.name == "aten::embedding" and operator.count:
            try:
                table, ids = (tuple(map(int, shape)) for shape in json.loads(operator.shapes)[:2])
            except (ValueError, TypeError, OverflowError, KeyError):
                continue  # Shapes were not recorded, or a table cut them short.
            if ids and min(ids) > 0 and math.prod(ids) < 1 << 62:
                tables[table].calls[ids] += operator.count
    return tables


def _only_padding(case: Case) -> bool:
    """Whether a capture counted about as many real tokens in a row, so that the rest is the padding finding's."""
    before, after = case.baseline.run.padding, case.candidate.run.padding
    return bool(before and after and after.real * before.rows < _LONGER * before.real * after.rows)
