"""Whether two runs did the same work, and so what their times are compared per.

A time is divided by a count only when the counts explain the difference: one run is the other for longer, or the same
items come in other batches. Otherwise whole runs are compared, as a stopwatch would.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tracediff.compare.align import Alignment
from tracediff.compare.once import OneTimeCosts
from tracediff.compare.operators import SAME_WITHIN, Unmatched, share_an_input, unmatched
from tracediff.compare.phases import Phases
from tracediff.model.errors import TracediffError
from tracediff.model.results import Unit, Work
from tracediff.model.run import SET_DURATION, Notice
from tracediff.model.units import duration
from tracediff.profile.classify import within
from tracediff.profile.facts import counters
from tracediff.profile.form import Profile, Stage
from tracediff.stats.thresholds import ONCE_RATIO

_SAME_COUNT = 0.01
_SAME_ITEMS = 0.1
"""A last batch that is short, or dropped, moves the mean size and the total by about this much."""
_LARGE_PART = 0.15
"""Of the loop. A part this large that did not grow with the steps shows that the run is not merely longer."""
_LEAST_RATIO_OF_STEPS = 2
"""Below this, noise could make a part that grew with the steps look as if it had not."""


@dataclass(frozen=True)
class Basis:
    """The unit, and the reason for it."""

    unit: Unit
    all_ranks: bool
    """Whether items are counted over all ranks, as they must be when the number of ranks differs."""
    same_operators: bool | None
    work: Work
    notices: tuple[Notice, ...] = ()

    def units(self, profile: Profile) -> float:
        """In this run."""
        return count(profile, self.unit) * (world_size(profile) if self.all_ranks else 1)


def count(profile: Profile, unit: Unit) -> float:
    """How many of these one rank of the run had; 0 when that is unknown."""
    totals = profile.totals
    return {"run": 1, "step": totals.steps, "sample": totals.rows, "token": counters(profile.run).tokens}[unit]


def world_size(profile: Profile) -> int:
    """The number of ranks in the job, whether or not all of them were recorded."""
    return max(profile.run.world_size, len(profile.per_rank))


def choose_basis(phases: Phases, once: OneTimeCosts, asked: Unit | None = None) -> Basis:
    """Never scales totals to match, which would erase the answer."""
    baseline, candidate = sides = phases.alignment.baseline.mean, phases.alignment.candidate.mean
    if baseline.run.clock != candidate.run.clock:
        counted = "baseline" if baseline.run.clock == "count" else "candidate"
        raise TracediffError(
            f"The {counted} holds sample counts with no rate and the other side holds times, so they cannot be "
            "compared. Record both in the same format, such as py-spy's speedscope."
        )
    for side in (phases.alignment.baseline, phases.alignment.candidate):
        if asked and not all(count(run, asked) for run in side.repeats):
            raise TracediffError(f"{side.name} has no count of {asked}s, so its times cannot be given per {asked}.")
    if not (baseline.totals.steps and candidate.totals.steps):
        return _without_steps(baseline, candidate)
    apart = unmatched(baseline.run, candidate.run)
    same = None if apart is None else max(apart.shares) <= SAME_WITHIN
    unit, reason, doubted = _unit(phases, once, same)
    if asked and asked != unit:
        unit, reason, doubted = asked, f"Times are per {asked}, as asked.", None
    worlds, notices = [world_size(side) for side in sides], []
    if worlds[0] != worlds[1]:
        how = f"Times are per {unit}" + (" over all ranks" if unit in ("sample", "token") else "")
        notices.append(Notice("world_size", f"The runs had {worlds[0]} and {worlds[1]} ranks. {how}."))
    message = " ".join(filter(None, (_counts(baseline, candidate, apart), reason, _other_reading(sides, doubted))))
    alike = _same_rows(baseline, candidate) and worlds[0] == worlds[1]
    same = same if alike or same is None else False
    work = Work(same if alike and (unit != "run" or asked) else False, message)
    return Basis(unit, worlds[0] != worlds[1] and unit in ("sample", "token"), same, work, tuple(notices))


def _without_steps(baseline: Profile, candidate: Profile) -> Basis:
    who = "Neither run has"
    if baseline.totals.steps or candidate.totals.steps:
        who = f"The {'baseline' if candidate.totals.steps else 'candidate'} has no"
    message = f"{who} steps, so whole runs are compared, and whether they did the same work is unknown."
    if cut := [name for name, side in (("baseline", baseline), ("candidate", candidate)) if not side.run.complete]:
        message = f"{who} steps, and the {cut[0]} was stopped before its end, so they may have done different work."
    return Basis("run", False, None, Work(False if cut else None, message))


def _unit(phases: Phases, once: OneTimeCosts, same_operators: bool | None) -> tuple[Unit, str, Unit | None]:
    """The unit, the reason if it needs one, and the reading that may be meant instead."""
    baseline, candidate = sides = phases.alignment.baseline.mean, phases.alignment.candidate.mean
    before, after = baseline.totals, candidate.totals
    rows_known, same_rows = bool(before.rows and after.rows), _same_rows(baseline, candidate)
    if rows_known and world_size(baseline) != world_size(candidate):
        return "sample", "Times are per sample.", None
    if not all(map(is_whole_job, sides)):  # Its length is then the recording's, and says nothing of the job.
        return ("step", "", None) if same_rows else ("sample", "Times are per sample.", None)
    if once.outweigh_the_loop:
        return "run", "Much of the work lies outside the loop, so whole runs are compared.", "step"
    if math.isclose(before.steps, after.steps, rel_tol=_SAME_COUNT):
        return "step", "", None if same_rows else "sample"
    if not same_rows:
        if math.isclose(before.rows, after.rows, rel_tol=_SAME_ITEMS):
            return "sample", "These are the same samples in other batches, so times are per sample.", None
        return "run", "Neither the steps nor the samples are the same, so whole runs are compared.", "sample"
    tokens = [count(side, "token") for side in sides]
    if all(tokens) and _stayed(tokens, sides):
        return "run", "These are the same tokens in other batches, so whole runs are compared.", "token"
    old, new = updates = [counters(side.run).updates for side in sides]
    if _stayed(updates, sides):
        return "run", f"The weights are updated {old:,} and {new:,} times, so whole runs are compared.", "step"
    if same_operators is False and not _same_inputs(baseline, candidate):
        return "run", "The steps take other inputs, so whole runs are compared.", "step"
    if fixed := _part_that_stayed(phases):
        return "run", f"Not all the work grew with the steps ({fixed}), so whole runs are compared.", "step"
    return "step", "One run is the other for longer, so times are per step.", None


def is_whole_job(profile: Profile) -> bool:
    """Whether the recording covers its command from start to end."""
    run = profile.run
    is_part = any(notice.id in ("part_of_run", SET_DURATION) for notice in run.notices)
    return run.source == "capture" and run.complete and not is_part


def _same_rows(baseline: Profile, candidate: Profile) -> bool:
    before, after = baseline.totals, candidate.totals
    if not (before.rows and after.rows):
        return True
    means = before.rows / before.steps, after.rows / after.steps
    return math.isclose(*means, rel_tol=_SAME_ITEMS if before.usual_rows == after.usual_rows else _SAME_COUNT)


def _same_inputs(baseline: Profile, candidate: Profile) -> bool:
    """Whether the rows are surely the batch. A tensor's first dimension may be time, with the batch in another."""
    rows = round(baseline.totals.usual_rows)
    vouched = (
        not rows or bool(side.run.padding) or side.run.settings.get("dataloader.batch_size") == rows
        for side in (baseline, candidate)
    )
    return all(vouched) or share_an_input(baseline.run, candidate.run, rows)


def _stayed(amounts: Sequence[float], sides: tuple[Profile, Profile]) -> bool:
    """Whether an amount is nearer to being the same in both runs than to being in proportion to their steps."""
    steps = sides[1].totals.steps / sides[0].totals.steps
    return min(amounts) > 0 and abs(math.log(amounts[1] / amounts[0])) < abs(math.log(steps)) / 2


def _part_that_stayed(phases: Phases) -> str | None:
    """A part of the loop that is as large in both runs although their steps differ, as rollouts between updates are."""
    baseline, candidate = sides = phases.alignment.baseline.mean, phases.alignment.candidate.mean
    steady = np.array([side.by_label() * side.own * (side.stage == Stage.STEADY) for side in sides])
    loop = steady.sum(axis=1)
    for name, (noun, old, new) in phases.counts.items():
        own = steady[:, [label.phase == name for label in candidate.labels]].sum(axis=1)
        if noun == "passes" and (own > _LARGE_PART * loop).any() and _stayed((old or 0, new or 0), sides):
            return f"{name} has {old:,} and {new:,} passes"
    steps = math.log(candidate.totals.steps / baseline.totals.steps)
    if abs(steps) < math.log(_LEAST_RATIO_OF_STEPS):
        return None
    parts = {
        name: own
        for name, own in _own_functions(phases.alignment, steady).items()
        if (own > _LARGE_PART * loop).all() and own.max() < ONCE_RATIO * own.min()
    }
    # With no loader to say what a step is, what lies between two of them may be other work, such as a simulator's.
    if not (baseline.totals.epochs and candidate.totals.epochs):
        for layer in sorted({label.layer for label in candidate.labels if within(label.layer, "user", "framework")}):
            own = steady[:, [label.layer == layer for label in candidate.labels]].sum(axis=1)
            if (own > _LARGE_PART * loop).any() and _stayed(own.tolist(), sides):
                parts[layer] = own
    learns = [within(label.layer, "compute.backward", "compute.optimizer") for label in candidate.labels]
    learning = steady[:, learns].sum(axis=1)
    for name, own in parts.items():
        rest = learning if learning.all() else loop - own
        # If the steps' own work stayed too, each step changed, and the runs were cut to one length.
        if (rest > 0).all() and math.log(rest[1] / rest[0]) / steps > 1 / 2:
            return f"`{name}` takes {duration(own[0])} and {duration(own[1])}"
    return None


def _own_functions(alignment: Alignment, seconds: np.ndarray) -> dict[str, np.ndarray]:
    """Both sides' time under each of the script's functions that is no part of a step."""
    found: defaultdict[int, np.ndarray] = defaultdict(lambda: np.zeros(2))
    of_steps = set()
    for row, label in enumerate(alignment.candidate.mean.labels):
        own = {index for index in label.stack if alignment.frames[index].origin == "script"}
        if not within(label.layer, "user", "compute.forward", "framework", "gc"):
            of_steps |= own
        for index in own:
            found[index] += seconds[:, row]
    frames = alignment.frames
    return {frames[index].name: times for index, times in sorted(found.items()) if index not in of_steps}


def _counts(baseline: Profile, candidate: Profile, apart: Unmatched | None) -> str:
    before, after = baseline.totals, candidate.totals
    steps = f"{after.steps:,.0f} step{'' if round(after.steps) == 1 else 's'}"
    if round(before.steps) != round(after.steps):
        steps = f"{before.steps:,.0f} and {after.steps:,.0f} steps"
    if not _same_rows(baseline, candidate):
        return f"{steps}, of {before.rows / before.steps:,.4g} and {after.rows / after.steps:,.4g} samples."
    size = ", of unknown size"
    if before.rows and after.rows:
        size = f" of {after.usual_rows:,.4g} sample{'' if after.usual_rows == 1 else 's'}"
    if apart is None:
        return f"{steps}{size}, with no operators recorded to compare."
    if max(apart.shares) > SAME_WITHIN:
        return f"{steps}{size}, but the operators differ. Most of all, {apart.costliest}."
    has_shapes = any("[[" in operator.shapes for operator in candidate.run.operators)
    shapes = " and shapes" if has_shapes else ", whose shapes were not recorded"
    if apart.costliest:
        return f"{steps}{size}, with nearly the same operators{shapes}: {apart.costliest}."
    return f"{steps}{size}, with the same operators{shapes}."


def _other_reading(sides: tuple[Profile, Profile], unit: Unit | None) -> str:
    if unit is None:
        return ""
    before, after = (duration(side.seconds_at(Stage.STEADY) / count(side, unit)) for side in sides)
    return f"Per {unit} the loop takes {before} and {after}; `--per {unit}` judges by that."
