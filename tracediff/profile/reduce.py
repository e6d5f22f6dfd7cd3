"""From a run to its profile: each instant of the loop goes to one layer."""

import dataclasses
from typing import Any

import numpy as np
import numpy.typing as npt

from tracediff.frameworks.rules import Table
from tracediff.model.results import Timeline
from tracediff.model.run import Column, Notice, Run, Samples, StepFlag, Steps
from tracediff.profile.balance import balance_phases
from tracediff.profile.classify import canonical, classify
from tracediff.profile.device import on_critical_path
from tracediff.profile.form import Floats, Part, Place, Profile, Totals
from tracediff.profile.timing import Mask, Timing, time_steps, timeline

_FEW_SAMPLES = 50


def reduce(run: Run, table: Table) -> Profile:
    """Classify the stacks, and total them over each part of the run."""
    run = balance_phases(run)
    frames = tuple(canonical(frame, table) for frame in run.frames)
    placements = classify(frames, run.stacks, table)
    placed = on_critical_path(run, [placement.layer for placement in placements])
    if placed is not run:
        run, frames = placed, tuple(canonical(frame, table) for frame in placed.frames)
        placements = classify(frames, run.stacks, table)
    # The last place takes time that no sample speaks for.
    places = [Place(stack, found.layer, found.anchor) for stack, found in zip(run.stacks, placements, strict=True)]
    places.append(Place((), "unattributed", 0))
    seconds = np.zeros((len(places), len(Part)))
    everything = np.ones(len(run.samples), dtype=bool)
    seconds[:, Part.WHOLE] = _divide(run.wall_ns / 1e9, _by_stack(run, everything), stretch=run.source != "capture")
    totals = Totals(run.wall_ns / 1e9, whole_samples=_independent(run, everything))
    variance: dict[str, float] = {}
    along = Timeline()
    if len(run.steps):
        timing = time_steps(run.steps)
        totals, variance = _reduce_loop(run, timing, places, seconds, totals)
        along = timeline(run.steps, timing)
    used = np.flatnonzero(seconds.any(axis=1))
    notices = (*run.notices, *_sampling_notices(run, totals))
    keeps_stacks = bool(run.device and run.device.syncs)
    facts = dataclasses.replace(
        run,
        frames=frames if keeps_stacks else (),
        stacks=run.stacks if keeps_stacks else (),
        samples=Samples(),
        steps=Steps(),
        notices=notices,
    )
    return Profile(facts, totals, frames, tuple(places[row] for row in used), seconds[used], variance, along)


def _reduce_loop(
    run: Run, timing: Timing, places: list[Place], seconds: Floats, totals: Totals
) -> tuple[Totals, dict[str, float]]:
    """Fill the loop's columns of `seconds`."""
    steps, samples = run.steps, run.samples
    row = np.searchsorted(steps.start_ns, samples.time_ns, side="right") - 1
    in_step = (row >= 0) & (samples.time_ns < steps.end_ns[row])
    in_loop = in_step & timing.timed[row]
    row_seconds = (steps.end_ns - steps.start_ns) / 1e9
    timed_steps = int(steps.count[timing.timed].sum())
    step_seconds = float(row_seconds[timing.timed].sum()) / timed_steps
    sampled = _by_stack(run, in_loop)
    seconds[:, Part.LOOP] = _divide(step_seconds, sampled)
    scale = step_seconds / sampled.sum() if sampled.any() else 0.0
    seconds[:, Part.STARTUP] = _by_stack(run, row < 0)
    seconds[:, Part.ONCE] = _by_stack(run, in_step & timing.once[row])
    epoch_start = (steps.flags & StepFlag.EPOCH_START) != 0
    seconds[:, Part.EPOCH_START] = scale * _by_stack(run, in_loop & (epoch_start & (steps.count == 1))[row])
    if len(samples.blocked):
        seconds[:, Part.BLOCKED] = scale * _by_stack(run, in_loop & (samples.blocked != 0))
    third = np.cumsum(steps.count * timing.timed) * 3 // (timed_steps + 1)
    for part, chosen in ((Part.EARLY, timing.timed & (third == 0)), (Part.LATE, timing.timed & (third == 2))):
        seconds[:, part] = _by_stack(run, in_loop & chosen[row]) / max(1, steps.count[chosen].sum())
    if run.tick_ns:
        np.maximum.at(seconds[:, Part.LONGEST], samples.stack[in_loop], samples.weight_ns[in_loop] / 1e9)
    if run.workers:
        np.add.at(seconds[:, Part.WORKERS], run.workers.stack, run.workers.weight_ns / 1e9 / steps.count.sum())

    layers, layer_of = np.unique([place.layer for place in places], return_inverse=True)
    blocks = timing.block[timing.timed]
    by_block = np.zeros((len(timing.stratum), len(layers) + 1))
    weights = samples.weight_ns[in_loop] / 1e9 * scale * timed_steps
    np.add.at(by_block, (timing.block[row[in_loop]], layer_of[samples.stack[in_loop]]), weights)
    by_block[:, -1] = np.bincount(blocks, row_seconds[timing.timed])
    variance, freedom = _spread(by_block, np.bincount(blocks, steps.count[timing.timed]), timing.stratum)
    if not sampled.any():
        variance[layer_of[-1]] = variance[-1]

    known_rows = bool((steps.rows > 0).mean() > 0.9)
    totals = dataclasses.replace(
        totals,
        startup_seconds=int(steps.start_ns[0]) / 1e9,
        loop_seconds=int(steps.end_ns[-1] - steps.start_ns[0]) / 1e9,
        once_seconds=timing.once_ns / 1e9,
        step_seconds=step_seconds,
        steps=int(steps.count.sum()),
        rows=int(steps.rows.sum()) * known_rows,
        timed_steps=timed_steps,
        timed_rows=int(steps.rows[timing.timed].sum()) * known_rows,
        usual_rows=float(np.median(steps.rows / steps.count)) * known_rows,
        epochs=run.counters.get("epochs", int(epoch_start.sum())),
        loop_samples=_independent(run, in_loop),
        step_variance=float(variance[-1]),
        freedom=freedom,
    )
    return totals, dict(zip(layers.tolist(), variance[:-1].tolist(), strict=True))


def _by_stack(run: Run, chosen: Mask) -> Floats:
    weights = run.samples.weight_ns[chosen] / 1e9
    return np.bincount(run.samples.stack[chosen], weights, minlength=len(run.stacks) + 1).astype(np.float64)


def _divide(total: float, sampled: Floats, stretch: bool = True) -> Floats:
    """Share `total` out as the samples are. Without `stretch`, time that they do not cover is unattributed."""
    if sampled.sum() > total or (stretch and sampled.any()):
        return sampled * (total / float(sampled.sum()))
    shared = sampled.copy()
    shared[-1] = total - sampled.sum()
    return shared


def _independent(run: Run, chosen: Mask) -> float:
    """How many ticks lie behind these samples."""
    return float(run.samples.weight_ns[chosen].sum() / run.tick_ns) if run.tick_ns else 0


def _spread(seconds: Floats, steps: npt.NDArray[Any], stratum: Column) -> tuple[Floats, float]:
    """Batch means: the variance of each column's time per step, and the degrees of freedom of the last column's."""
    variance = np.zeros(seconds.shape[1])
    inverse_freedom, blocks_to_spare = 0.0, 0
    for kind in np.unique(stratum):
        own, count = seconds[stratum == kind], steps[stratum == kind]
        if len(own) > 1:
            residuals = own - np.outer(count, own.sum(axis=0) / count.sum())
            part = (residuals**2).sum(axis=0) * len(own) / (len(own) - 1) / steps.sum() ** 2
            variance += part
            inverse_freedom += part[-1] ** 2 / (len(own) - 1)
            blocks_to_spare += len(own) - 1
    return variance, float(variance[-1] ** 2 / inverse_freedom) if inverse_freedom else blocks_to_spare


def _sampling_notices(run: Run, totals: Totals) -> list[Notice]:
    count = totals.loop_samples if len(run.steps) else totals.whole_samples
    if run.tick_ns and count < _FEW_SAMPLES:
        return [Notice("few_samples", f"Only {count:.0f} stack samples divide the time, so its layers are rough.")]
    return []
