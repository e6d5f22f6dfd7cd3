"""Evening out the luck of where in a step the timer's ticks fell.

Each thirty-second of a step takes exactly that share of the loop's time, but gets a chance number of ticks. Steps
do the same things in the same order, so giving each such phase its true weight removes most of the sampling error.
"""

import dataclasses

import numpy as np

from tracediff.model.run import Column, Run, StepFlag, column

_PHASES = (32, 16, 8, 4, 2)
_LEAST_TICKS_IN_PHASE = 6
_LONGEST_STEP_TICKS = 4
"""Regular ticks are already spread evenly over a longer step."""


def balance_phases(run: Run) -> Run:
    """The run with its samples weighted anew. Their sum is as it was, but for rounding."""
    steps, samples = run.steps, run.samples
    if not (run.periods and len(steps) and len(samples)):
        return run
    sample, time_ns, period_ns = _ticks(run)
    row = np.searchsorted(steps.start_ns, time_ns, side="right") - 1
    length_ns = (steps.end_ns - steps.start_ns)[row]
    ordinary = ((steps.count == 1) & (steps.flags & StepFlag.UNTIMED == 0))[row]
    chosen = (row >= 0) & (time_ns < steps.end_ns[row]) & ordinary & (length_ns / _LONGEST_STEP_TICKS <= period_ns)
    position = (time_ns - steps.start_ns[row])[chosen] / length_ns[chosen]
    sample, tick_ns = sample[chosen], period_ns[chosen]
    for phases in _PHASES:
        phase = np.minimum(position * phases, phases - 1).astype(np.int64)
        if np.bincount(phase, minlength=phases).min() >= _LEAST_TICKS_IN_PHASE:
            sampled_ns = np.bincount(phase, tick_ns)
            change_ns = np.bincount(sample, tick_ns * (sampled_ns.mean() / sampled_ns[phase] - 1), len(samples))
            weight_ns = samples.weight_ns + column(np.rint(change_ns))
            return dataclasses.replace(run, samples=dataclasses.replace(samples, weight_ns=weight_ns))
    return run


def _ticks(run: Run) -> tuple[Column, Column, Column]:
    """The sample, time and period of each tick that can lie in a short step. A sample bears its last tick's time."""
    from_ns, periods_ns = column(run.periods).T
    samples = run.samples
    period_ns = periods_ns[(np.searchsorted(from_ns, samples.time_ns) - 1).clip(0)]
    sample, back = np.nonzero(np.arange(_LONGEST_STEP_TICKS + 1) < (samples.weight_ns // period_ns)[:, None])
    return sample, samples.time_ns[sample] - back * period_ns[sample], period_ns[sample]
