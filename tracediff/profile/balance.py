"""Evening out the luck of where in a step the timer's ticks fell.

The first tenth of all steps takes exactly a tenth of the loop's time, but gets a chance number of ticks. Steps do the
same things in the same order, so giving each such slice its true weight removes much of the sampling error.

A tick's place is measured in two ways: as a share of its step, which suits a machine whose speed wanders, and by the
time since the step began, which suits a cost that varies or grows. The weights are the mean over several divisions of
both, so that no one boundary between slices matters.
"""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np

from tracediff.model.run import Column, Run, StepFlag, column
from tracediff.profile.facts import counters
from tracediff.profile.form import Floats

_MOST_SLICES = 32
_LEAST_TICKS_IN_SLICE = 3
_DIVISIONS = 4
_LONGEST_STEP_TICKS = 4
"""Regular ticks are already spread evenly over a longer step."""
_MOST_SAMPLE_COST_NS = 200_000
"""Beyond this, the sampler's clock shows a slow disk or a busy machine, and not the usual sample."""


def balance(run: Run) -> Run:
    """The run with its samples weighted anew. Their sum is as it was, but for rounding."""
    steps, samples = run.steps, run.samples
    if not (run.periods and len(steps) and len(samples)):
        return run
    length_ns = steps.end_ns - steps.start_ns
    short = length_ns / _LONGEST_STEP_TICKS <= _period_at(run, steps.start_ns)
    ordinary = short & (steps.count == 1) & (steps.flags & StepFlag.UNTIMED == 0) & (length_ns > 0)
    sample, time_ns, tick_ns = _ticks(run)
    row = np.searchsorted(steps.start_ns, time_ns, side="right") - 1
    chosen = (row >= 0) & (steps.start_ns[row] <= time_ns) & (time_ns < steps.end_ns[row]) & ordinary[row]
    if not chosen.any():
        return run
    sample, tick_ns, row = sample[chosen], tick_ns[chosen], row[chosen]
    since_ns = time_ns[chosen] - steps.start_ns[row]
    # A sample lengthens its own step. Left in, that would keep ticks out of the last slice, and inflate its weight.
    length_ns -= np.minimum(_sample_cost_ns(run) * np.bincount(row, minlength=len(steps)), length_ns // 2)
    sampled = slice(row.min(), row.max() + 1)
    places = (since_ns / length_ns[row], _share_of_time_before(since_ns, length_ns[sampled][ordinary[sampled]]))
    factors = [factor for place in places for factor in itertools.islice(_factors(place, tick_ns), _DIVISIONS)]
    if not factors:
        return run
    change_ns = np.bincount(sample, tick_ns * (np.mean(factors, axis=0) - 1), len(samples))
    weight_ns = samples.weight_ns + column(np.rint(change_ns))
    return dataclasses.replace(run, samples=dataclasses.replace(samples, weight_ns=weight_ns))


def _sample_cost_ns(run: Run) -> int:
    cost_ns = counters(run).sampler_ns * run.tick_ns // max(1, counters(run).span_ns)
    return max(0, min(cost_ns, _MOST_SAMPLE_COST_NS))


def _share_of_time_before(since_ns: Column, lengths_ns: Column) -> Floats:
    """How much of these steps' time lies within `since_ns` of a step's start."""
    lengths = np.sort(np.append(lengths_ns, 0)).astype(np.float64)
    within = np.cumsum(lengths) + lengths * np.arange(len(lengths))[::-1]
    return np.asarray(np.interp(since_ns, lengths, within / within[-1]))


def _factors(place: Floats, tick_ns: Column) -> Iterator[Floats]:
    """What makes equal slices weigh the same, for each division that has enough ticks, from the finest."""
    for slices in range(_MOST_SLICES, 1, -1):
        slice = np.minimum(place * slices, slices - 1).astype(np.int64)
        if np.bincount(slice, minlength=slices).min() >= _LEAST_TICKS_IN_SLICE:
            sampled_ns = np.bincount(slice, tick_ns)
            yield sampled_ns.mean() / sampled_ns[slice]


def _period_at(run: Run, time_ns: Column) -> Column:
    from_ns, periods_ns = column(run.periods).T
    return column(periods_ns[(np.searchsorted(from_ns, time_ns) - 1).clip(0)])


def _ticks(run: Run) -> tuple[Column, Column, Column]:
    """The sample, time and period of each tick that can lie in a short step. A sample bears its last tick's time."""
    samples = run.samples
    period_ns = _period_at(run, samples.time_ns)
    sample, back = np.nonzero(np.arange(_LONGEST_STEP_TICKS + 1) < np.rint(samples.weight_ns / period_ns)[:, None])
    return sample, samples.time_ns[sample] - back * period_ns[sample], period_ns[sample]
