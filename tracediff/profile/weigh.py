"""Giving each sample its stage and its seconds, so that the loop's samples add up to what its clock showed."""

from dataclasses import dataclass

import numpy as np

from tracediff.model.results import Timeline
from tracediff.model.run import Column, Run
from tracediff.profile.form import BLOCKS, SAMPLE, Floats, Mask, Mode, Records, Stage
from tracediff.profile.phases import row_at
from tracediff.profile.timing import Kind, epoch_starts, time_steps, timeline

NO_STACK = -1
"""The stack of time that no sample speaks for."""
NO_BLOCKS = np.zeros((2, len(Kind) * BLOCKS))


@dataclass(frozen=True, eq=False)
class Weighed:
    """Samples whose `label` is still the index of their stack."""

    samples: Records
    stage: Column
    mode: Column
    steady_seconds: float
    """The weight of the timed steps' samples as they were taken."""
    blocks: Floats
    timeline: Timeline


def weigh(run: Run, stage: Column, mode: Column, passes: Floats, other_phase: Mask) -> Weighed:
    """`stage` is what each sample's stack shows it to be, or else `STEADY`.

    Steps that the operator window slowed count as usual steps, and so do first steps, whose excess is `WARMUP`.
    The samples of `other_phase`, such as validation, are no part of a usual step, and count as they were taken.
    """
    taken, steps = run.samples, run.steps
    samples = _records(taken.stack, taken.weight_ns / 1e9)
    samples["passes"] = passes
    samples["longest"] = samples["seconds"] if run.tick_ns and run.source == "capture" else 0
    samples["blocked"] = taken.blocked != 0 if len(taken.blocked) else False
    working, stage = stage == Stage.STEADY, stage.copy()
    if not len(steps):
        stage[working] = Stage.BEFORE
        return _with_the_unsampled(run, Weighed(samples, stage, mode, 0.0, NO_BLOCKS, Timeline()))
    row = row_at(steps.start_ns, steps.end_ns, taken.time_ns)
    last, seconds = len(steps) - 1, samples["seconds"]
    of_step = working & (row >= 0) & ~other_phase
    stage[working & (row < 0)] = Stage.AFTER
    stage[working & (taken.time_ns < steps.start_ns[0])] = Stage.BEFORE
    stage[working & other_phase & (row == last)] = Stage.AFTER

    def by_row(chosen: Mask) -> Floats:
        return np.bincount(row[chosen & (row >= 0)], seconds[chosen & (row >= 0)], len(steps)).astype(np.float64)

    clock = (steps.end_ns - steps.start_ns) / 1e9
    own_seconds = clock - by_row(~of_step)
    timing = time_steps(
        steps, own_seconds + by_row(stage == Stage.WARMUP), by_row(other_phase & (stage == Stage.STEADY)) > 0
    )
    timed = (row >= 0) & timing.timed[row]
    steady_seconds = float(seconds[timed & (stage == Stage.STEADY)].sum())
    if timed.any() and seconds[timed].any():
        seconds[timed] *= clock[timing.timed].sum() / seconds[timed].sum()
    count = steps.count.sum()
    timed_count = steps.count[timing.timed].sum()
    blocks = NO_BLOCKS.copy()
    steady_clock = clock - by_row(stage != Stage.STEADY)
    np.add.at(blocks[0], timing.block[timing.timed], steady_clock[timing.timed] * count / timed_count)
    np.add.at(blocks[1], timing.block[timing.timed], steps.count[timing.timed])
    third = np.cumsum(steps.count * timing.timed) * 3 // (timed_count + 1)
    for name, values in (("block", timing.block), ("third", third), ("epoch_start", epoch_starts(steps))):
        samples[name][timed] = values[row[timed]]

    parts = [(samples, stage, mode)]
    if not seconds[timed].any():
        unsampled = _records(np.full(blocks.shape[1], NO_STACK), blocks[0])
        unsampled["block"] = np.arange(blocks.shape[1])
        parts.append(_staged(unsampled, Stage.STEADY))
    usual = _by_stack(run, seconds, of_step & timed) / timed_count
    usual_seconds = usual.sum() if seconds[timed].any() else clock[timing.timed].sum() / timed_count
    for one in np.flatnonzero(timing.once).tolist():
        excess = (_by_stack(run, seconds, of_step & (row == one)) - usual * steps.count[one]).clip(0)
        total = max(0.0, own_seconds[one] - usual_seconds * steps.count[one])
        stacks = np.flatnonzero(excess) if excess.any() else np.array([NO_STACK])
        records = _records(stacks, excess[stacks] * (total / excess.sum()) if excess.any() else np.array([total]))
        parts.append(_staged(records, Stage.AFTER if one == last else Stage.WARMUP))
    seconds[of_step] *= timed[of_step] * (count / timed_count)
    samples["longest"][of_step & ~timed] = 0
    samples, stage, mode = (np.concatenate(columns) for columns in zip(*parts, strict=True))
    return _with_the_unsampled(run, Weighed(samples, stage, mode, steady_seconds, blocks, timeline(steps, timing)))


def _with_the_unsampled(run: Run, weighed: Weighed) -> Weighed:
    """Make the time outside the steps add up to what the clock showed.

    In a capture, time with no samples lies outside the work. In another tool's file, or with no sampler, it is work.
    """
    sees_work = run.source == "capture" and bool(run.sampler or len(run.samples) or len(run.steps))
    samples, stage, mode, steps = weighed.samples, weighed.stage, weighed.mode, run.steps
    outside_ns = run.wall_ns - int((steps.end_ns - steps.start_ns).sum())
    outside = np.zeros(len(samples), dtype=bool)
    outside[: len(run.samples)] = row_at(steps.start_ns, steps.end_ns, run.samples.time_ns) < 0
    sampled = samples["seconds"][outside].sum()
    if sees_work and sampled >= (outside_ns - run.tick_ns) / 1e9:
        return weighed
    if sampled > outside_ns / 1e9 or (sampled and run.source != "capture" and not len(steps)):
        samples["seconds"][outside] *= outside_ns / 1e9 / sampled
        return weighed
    unsampled = _records(np.array([NO_STACK]), np.array([outside_ns / 1e9 - sampled]))
    rest = _staged(unsampled, Stage.OUTSIDE if sees_work else Stage.BEFORE)
    rest[2][:] = Mode.SET_UP if len(steps) else Mode.NO_MODEL
    samples, stage, mode = (np.concatenate(columns) for columns in zip((samples, stage, mode), rest, strict=True))
    return Weighed(samples, stage, mode, weighed.steady_seconds, weighed.blocks, weighed.timeline)


def _records(stacks: Column, seconds: Floats) -> Records:
    records = np.zeros(len(stacks), SAMPLE)
    records["label"], records["seconds"], records["block"], records["third"] = stacks, seconds, -1, -1
    return records


def _staged(records: Records, stage: Stage) -> tuple[Records, Column, Column]:
    return records, np.full(len(records), stage), np.full(len(records), Mode.STEPS)


def _by_stack(run: Run, seconds: Floats, chosen: Mask) -> Floats:
    return np.bincount(run.samples.stack[chosen], seconds[chosen], len(run.stacks)).astype(np.float64)
