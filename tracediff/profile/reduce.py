"""From a run to its profile: each instant gets one label."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from tracediff.frameworks.rules import Table
from tracediff.model.run import Column, Notice, Run, StepFlag, column
from tracediff.profile import phases
from tracediff.profile.balance import balance
from tracediff.profile.classify import EXIT, IDLE, IMPORTS, PROGRAMS, PYTHON, WINDOW, Placement, canonical, classify
from tracediff.profile.device import on_critical_path
from tracediff.profile.facts import facts_of
from tracediff.profile.form import SAMPLE, Actor, Label, Mask, Mode, Pooled, Profile, Site, Stage, Totals, summed
from tracediff.profile.native import with_native_aside
from tracediff.profile.threads import follow_waits
from tracediff.profile.tidy import shortened, with_lost_callers, with_the_exit_marked
from tracediff.profile.timing import untimed
from tracediff.profile.weigh import NO_STACK, Weighed, weigh

_FEW_SAMPLES = 50
"""With fewer, a layer's share may be off by over a tenth of the whole."""
_NEARLY_ALL = 0.9
_STAGES = {IMPORTS: Stage.IMPORTING, IDLE: Stage.IDLE, WINDOW: Stage.IDLE, "device.loading": Stage.WARMUP}
_STAGES |= dict.fromkeys((EXIT, PYTHON, PROGRAMS), Stage.OUTSIDE)


def reduce(run: Run, table: Table) -> Profile:
    """Label the samples, weigh them, and add like ones together."""
    run = with_lost_callers(with_the_exit_marked(balance(shortened(with_native_aside(run)))))
    run = follow_waits(_named(run, table), table)
    placements = _place(run, table)
    if (placed := on_critical_path(run, [placement.layer for placement in placements])) is not run:
        run = _named(placed, table)
        placements = _place(run, table)
    stack = run.samples.stack
    stage = column([_STAGES.get(placement.layer, Stage.STEADY) for placement in placements])[stack]
    working, mode = stage == Stage.STEADY, phases.modes_of(run)
    row = phases.row_at(run.steps.start_ns, run.steps.end_ns, run.samples.time_ns)
    usable = working & ~(np.append(untimed(run.steps), False)[row] & (mode == Mode.STEPS))
    passes = phases.share_out_passes(run, mode, usable, [placement.layer for placement in placements])
    sites: dict[Site, tuple[int, Mask]] = {}
    if run.source == "capture" and run.tick_ns:  # Other tools' files may not hold their samples in order.
        outline = phases.outliner(run.frames, table, bool(len(run.steps)))
        outlines = [
            outline(frames) if own.layer not in _STAGES else []
            for frames, own in zip(run.stacks, placements, strict=True)
        ]
        sites = phases.find_sites(run, outlines, mode, passes, usable)
    other_phase = mode != Mode.STEPS
    for site, (_, stacks) in sites.items():
        inside = stacks[stack] & (mode == site.mode)
        if (
            site.mode == Mode.STEPS
            and site.divides
            and passes[inside].sum() <= max(1, phases.LEAST_SHARE * run.steps.count.sum())
        ):
            other_phase |= inside
    weighed = weigh(run, stage, mode, passes, other_phase)
    labels, samples = _labelled(run, placements, weighed)
    tick_seconds = run.tick_ns / 1e9 or np.inf
    pooled = Pooled(
        steady_ticks=weighed.steady_seconds / tick_seconds,
        working_ticks=float(run.samples.weight_ns[usable].sum()) / 1e9 / tick_seconds,
        windows=int(bool(run.operators or run.device)),
    )
    ticks = pooled.steady_ticks if 2 * pooled.steady_ticks > pooled.working_ticks else pooled.working_ticks
    if run.tick_ns and ticks < _FEW_SAMPLES:
        few = Notice("few_samples", f"With few stack samples ({ticks:.0f}), its layers are rough.")
        run = dataclasses.replace(run, notices=(*run.notices, few))
    visits = {site: float(count) for site, (count, _) in sites.items()}
    totals = _totals(run, working)
    return Profile(
        facts_of(run), table, totals, pooled, run.frames, labels, samples, weighed.blocks, visits, weighed.timeline
    )


def _named(run: Run, table: Table) -> Run:
    return dataclasses.replace(run, frames=tuple(canonical(frame, table) for frame in run.frames))


def _place(run: Run, table: Table) -> list[Placement]:
    """A script's module that holds the loop is no import, even when the job was started by importing it."""
    placements = classify(run.frames, run.stacks, table)
    in_step = phases.row_at(run.steps.start_ns, run.steps.end_ns, run.samples.time_ns) >= 0
    weight_ns = np.bincount(run.samples.stack[in_step], run.samples.weight_ns[in_step], len(run.stacks))
    importing = np.array([placement.layer == IMPORTS for placement in placements], dtype=bool)
    if weight_ns[importing].sum() <= _NEARLY_ALL * weight_ns.sum():
        return placements
    outer = run.stacks[int(weight_ns.argmax())]
    return classify(run.frames, run.stacks, table, job_files={run.frames[index].file for index in outer})


def _labelled(run: Run, placements: Sequence[Placement], weighed: Weighed) -> tuple[tuple[Label, ...], np.ndarray]:
    samples, stage, mode = weighed.samples, weighed.stage, weighed.mode
    actor: Column = np.full(len(samples), Actor.JOB)
    if run.workers:
        added = np.zeros(len(run.workers.stack), SAMPLE)
        added["label"], added["seconds"] = run.workers.stack, run.workers.weight_ns / 1e9
        added["block"] = added["third"] = -1
        own = (Stage.STEADY, Mode.STEPS) if len(run.steps) else (Stage.BEFORE, Mode.NO_MODEL)
        samples = np.concatenate((samples, added))
        stage, mode, actor = (
            np.append(values, np.full(len(added), value))
            for values, value in zip((stage, mode, actor), (*own, Actor.WORKERS), strict=True)
        )
    windows = np.array([placement.layer == WINDOW for placement in (*placements, Placement("", 0))], dtype=bool)
    kept = ((samples["seconds"] > 0) | (samples["passes"] > 0)) & ~windows[samples["label"]]
    shape = (len(run.stacks) + 1, len(Stage), len(Mode), len(Actor))
    samples = samples[kept]
    keys = np.ravel_multi_index((samples["label"] - NO_STACK, stage[kept], mode[kept], actor[kept]), shape)
    keys, samples["label"] = np.unique(keys, return_inverse=True)
    stacks, placements = ((), *run.stacks), (Placement("unattributed", 0), *placements)
    labels = tuple(
        Label(stacks[row], placed.layer, placed.anchor, Stage(stage), Mode(mode), Actor(actor), placed.thread)
        for row, stage, mode, actor in np.transpose(np.unravel_index(keys, shape)).tolist()
        for placed in [placements[row]]
    )
    return labels, summed(samples)


def _totals(run: Run, working: Mask) -> Totals:
    steps = run.steps
    edges_ns, each = run.samples.time_ns[1:][np.diff(working)], (run.tick_ns / 1e9) ** 2 / 2
    totals = Totals(run.wall_ns / 1e9, edge_variance=(len(edges_ns) + 2) * each)
    if not len(steps):
        return totals
    known_rows = bool((steps.rows > 0).mean() > _NEARLY_ALL)
    return dataclasses.replace(
        totals,
        startup_seconds=int(steps.start_ns[0]) / 1e9,
        loop_seconds=int(steps.end_ns[-1] - steps.start_ns[0]) / 1e9,
        loop_edge_variance=np.count_nonzero(phases.row_at(steps.start_ns, steps.end_ns, edges_ns) >= 0) * each,
        steps=int(steps.count.sum()),
        rows=int(steps.rows.sum()) * known_rows,
        usual_rows=float(np.median(steps.rows / steps.count)) * known_rows,
        epochs=run.counters.get("epochs", int(np.count_nonzero(steps.flags & StepFlag.EPOCH_START))),
    )
