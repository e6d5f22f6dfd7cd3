"""Deciding what a step was, now that the whole run is known.

The collectors count each segment of the run under several readings. This picks one and draws the step boundaries.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tracediff.model.run import Column, Passes, StepFlag, Steps, column
from tracediff.readers.spool.passes import SILENCE_NS, find_passes
from tracediff_collectors import segments as layout

_MOST_PREFETCHED = 256
_FEW_BACKWARDS = 8
"""Fewer give no step time worth the name, so they make a training run only if the job does little else."""


@dataclass(frozen=True)
class Loop:
    """The steps, the reading that gave them, and other events counted between the first and the last."""

    steps: Steps
    reading: str
    counters: dict[str, int]
    passes: Passes

    @property
    def span_ns(self) -> int:
        """From the start of the first step to the end of the last."""
        return int(self.steps.end_ns[-1] - self.steps.start_ns[0])


def find_loop(rows: Sequence[Sequence[int]], end_ns: int) -> Loop | None:
    """The loop in these segments, or None if there is none. `end_ns` is when the recording ended."""
    if not rows:
        return None
    table = dict(zip(layout.COLUMNS, column(rows).T, strict=True))
    total = {name: int(values.sum()) for name, values in table.items()}
    training = _trains(table, total)
    reading = _reading(table, total, training)
    counted = np.flatnonzero(table[reading]) if reading else column()
    if not reading or not len(counted):
        return None
    firsts = _first_segments(table, counted, reading)
    last = _last_segment(table, int(counted[-1]))
    flags = np.bitwise_or.reduceat(table["flags"][: last + 1], firsts) & (StepFlag.EPOCH_START | StepFlag.UNTIMED)
    start_ns = table["start_ns"][firsts]
    loop_end_ns = int(table["end_ns"][last])
    count = table[reading][counted]
    if last == counted[-1] and len(counted) > 1 and count[-1] == 1 and not table["flags"][last] & layout.EXHAUSTED:
        # Nothing marks where the last step ended, so whatever followed its last probed call is missing from it.
        if ((flags & StepFlag.UNTIMED) == 0).sum() > 2:
            flags[-1] |= StepFlag.UNTIMED
        if reading == "marks":
            loop_end_ns = max(loop_end_ns, int(start_ns[-1] + np.median(np.diff(start_ns) / count[:-1])))
    loop_end_ns = max(int(start_ns[-1]), min(loop_end_ns, end_ns))
    rows_column = "fetch_rows" if reading == "fetches" else reading.removesuffix("s") + "_rows"
    steps = Steps(start_ns, np.append(start_ns[1:], loop_end_ns), count, table[rows_column][counted], flags)
    inside = slice(int(firsts[0]), last + 1)
    names = ("forwards", "backwards", "evaluations", "updates")
    counters = {name: int(table[name][inside].sum()) for name in names}
    counters["epochs"] = _epochs(table, counted)
    if (tokens := int(table["backward_tokens" if training else "forward_tokens"][inside].sum())) > 0:
        counters["tokens"] = tokens
    return Loop(steps, reading, counters, find_passes(table, end_ns) if "backwards" in reading else Passes())


def _epochs(table: dict[str, Column], counted: Column) -> int:
    """How often a loader was started and then fed a step. A validation's loader feeds other passes first."""
    starts = np.flatnonzero(table["flags"][: counted[-1] + 1] & layout.EPOCH_START)
    step = counted[np.searchsorted(counted, starts)]
    passes = np.union1d(np.flatnonzero(table["forwards"]), counted)
    first_pass = passes[np.searchsorted(passes, starts)]
    fetches = np.cumsum(table["flags"] & layout.FETCHING != 0)
    return len(np.unique(step[fetches[first_pass] == fetches[step]]))


def _trains(table: dict[str, Column], total: dict[str, int]) -> bool:
    """A backward pass or two beside many forward passes are a warm-up, a check or a saliency map."""
    if total["backwards"] <= 1:
        return 0 < total["forwards"] <= 2 * total["backwards"]
    first, last = np.flatnonzero(table["backwards"])[[0, -1]]
    among = max(total["backwards"], int(table["forwards"][first : last + 1].sum()))
    return total["backwards"] >= _FEW_BACKWARDS or total["forwards"] <= layout.MOST_PASSES * among


def _reading(table: dict[str, Column], total: dict[str, int], training: bool) -> str | None:
    if total["marks"]:
        return "marks"
    passes = "backwards" if training else "forwards"
    if not total[passes] or (not training and total["forwards"] == 1 < total["fetches"] // 8):
        return "fetches" if total["fetches"] > 1 else None
    # Several passes for each batch (two optimizers, twin encoders) are one step. Many passes over a batch that was
    # fetched once are many steps, and so are the passes over batches that were fetched several at a time.
    batches = max(total["fed_" + passes], total["fetches"] - (total["evaluations"] if training else 0))
    fed = total["fed_" + passes]
    several_each = fed > 1 and 1.5 * batches <= total[passes] <= layout.MOST_PASSES * fed
    # So is a pass that only some batches get, as a generator's after every fifth of its critic's.
    with_more = np.unique(np.cumsum(table["fed_" + passes])[table[passes] > table["fed_" + passes]])
    some_have_several = training and fed == batches and len(with_more) >= _FEW_BACKWARDS and total[passes] < 2 * fed
    return "fed_" + passes if several_each or some_have_several else passes


def _first_segments(table: dict[str, Column], counted: Column, reading: str) -> Column:
    """For each counted segment, the segment that its step begins with: a step includes getting its batch."""
    if reading == "marks":
        return counted
    fetching = np.append(np.flatnonzero(table["flags"] & layout.FETCHING), len(table["flags"]))
    next_fetch = fetching[np.searchsorted(fetching, counted[:-1] + 1)]
    without_fetch = counted[1:] if reading.startswith("fed") else counted[:-1] + 1
    later = np.where(next_fetch <= counted[1:], next_fetch, without_fetch)
    return np.concatenate(([_loop_start(table, int(counted[0]), reading)], later))


def _loop_start(table: dict[str, Column], first: int, reading: str) -> int:
    """Go back to where the loader was started, but not into an earlier pass over it or an earlier evaluation."""
    flags, start = table["flags"], first
    while start > 0 and first - start < _MOST_PREFETCHED and not flags[start] & layout.EPOCH_START:
        before = start - 1
        other_work = table["evaluations"][before] or (table["forwards"][before] and "backwards" not in reading)
        silent = table["start_ns"][start] - table["end_ns"][before] > SILENCE_NS
        if other_work or silent or flags[before] & layout.EXHAUSTED:
            break
        start = before
    return start


def _last_segment(table: dict[str, Column], last: int) -> int:
    """Go on through the loader's end and a closing validation, which are costs of the loop."""
    patience_ns = max(SILENCE_NS, 2 * int(table["end_ns"][last] - table["start_ns"][last]))
    while last + 1 < len(table["flags"]) and table["start_ns"][last + 1] - table["end_ns"][last] <= patience_ns:
        last += 1
    return last
