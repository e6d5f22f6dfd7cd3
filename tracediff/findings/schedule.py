"""Work that the candidate does more of: passes, rows in a step, updates of the weights, and validation."""

import re
from collections.abc import Callable, Iterator

from tracediff.findings.case import Case, Claim
from tracediff.findings.model import model_time
from tracediff.model.results import CallPath, Phase
from tracediff.model.units import duration
from tracediff.profile.classify import within
from tracediff.profile.facts import Counters, counters
from tracediff.profile.form import Mode, Profile
from tracediff.stats.thresholds import ONCE_RATIO

_EVALUATES = re.compile(r"evaluat|validat|(?:^|[._])(?:eval|val|valid|test)(?:$|_)", re.IGNORECASE)
_MORE_OFTEN = 1.5
"""Times. Counts differ by less when one run merely ends in the middle of an epoch."""
_SMALLER_CALLS = 0.5
"""Of a call's time in the baseline. A machine seldom moves it this far, so each call does less."""
_LEAST_EVALUATIONS = 0.02
"""For each step. A few passes are a check, and no validation."""


def more_passes(case: Case) -> Iterator[Claim]:
    """A phase that calls the model more often, where the count explains most of its growth."""
    for phase in case.phases:
        if phase.counts == "visits" or not phase.in_gap or not phase.candidate_count:
            continue
        counts = phase.baseline_count or 0, phase.candidate_count
        before, after = counts[0] / case.baseline.units, counts[1] / case.candidate.units
        group = case.where(lambda label, name=phase.name: label.phase == name)  # type: ignore[misc]
        # With other batches, a count of steps follows from their size.
        if after < _MORE_OFTEN * before or (phase.counts == "steps" and case.basis.unit != "run"):
            continue
        if not before and phase.counts == "steps":
            continue
        explained = group.baseline * (after / before - 1) if before else group.delta
        if explained < group.delta / 2 or not case.grew(group):
            continue
        evidence = f"It has {counts[1]:,} {phase.counts} of {duration(phase.candidate / counts[1])} each, against "
        evidence += f"{counts[0]:,} of {duration(phase.baseline / counts[0])}." if counts[0] else "none."
        named = phase.name.partition(" (")[2].removesuffix(")")
        nodes = (node for row in group.rows for node in case.paths[row].nodes if case.frames[node].name == named)
        more, advice = "More", "Check that both runs are meant to do as much of it."
        updates = _per_step(case, lambda own: own.updates)
        if phase.counts == "steps" and updates[0] > _MORE_OFTEN * updates[1] > 0:
            evidence += f" Batches for each update went from {1 / updates[0]:.3g} to {1 / updates[1]:.3g}."
        if counts[0] and _are_smaller(case, phase):
            more, advice = "More, smaller", "If these are the same items in smaller batches, use the baseline's size."
        elif phase.name.startswith("validation"):
            advice = "Validate less often, or on fewer batches."
        title = f"{more} {phase.counts} in {phase.name}"
        yield case.claim("more_work", group, next(nodes, None), title=title, evidence=evidence, advice=advice)


def _are_smaller(case: Case, phase: Phase) -> bool:
    """Whether each of the phase's calls does less: it takes far less time, or they multiplied as the batches shrank."""
    more = (phase.candidate_count or 0) / (phase.baseline_count or 1)
    steps = case.candidate.totals.steps / case.baseline.totals.steps if case.basis.unit == "sample" else 0
    return phase.candidate < _SMALLER_CALLS * more * phase.baseline or 1 / _MORE_OFTEN < steps / more < _MORE_OFTEN


def larger_batches(case: Case) -> Iterator[Claim]:
    """More rows in each step, where the work on them grew no more than they did."""
    sides = (case.baseline, case.candidate)
    before, after = (side.totals.rows / side.units for side in sides)
    sizes = [side.totals.usual_rows for side in sides]
    if not before or after < _MORE_OFTEN * before or sizes[1] < _MORE_OFTEN * sizes[0]:
        return
    tokens = [counters(side.run).tokens / side.units for side in sides]
    if tokens[1] < _MORE_OFTEN * tokens[0]:
        return  # The same tokens, in more rows.
    rows = (*model_time(case).rows, *case.layers("data", "preprocess").rows)
    group = case.group(row for row in rows if case.labels[row].mode == Mode.STEPS)
    if case.grew(group) and group.candidate < ONCE_RATIO * group.baseline * after / before:
        yield case.claim(
            "more_work",
            group,
            None,
            title="Larger batches",
            evidence=f"A step has {sizes[1]:,.0f} samples, against {sizes[0]:,.0f}. Getting them and running the "
            f"model takes {case.times(group)}.",
            advice="If the larger batches are meant, compare with `--per sample`.",
        )


def accumulation(case: Case) -> Iterator[Claim]:
    """Fewer batches for each update of the weights."""
    before, after = _per_step(case, lambda own: own.updates)
    optimizer = case.layers("compute.optimizer")
    if not before or after <= _MORE_OFTEN * before or not case.grew(optimizer):
        return
    title, evidence = (
        "Less gradient accumulation",
        f"Batches for each update went from {1 / before:.3g} to {1 / after:.3g}.",
    )
    advice = f"Accumulate {1 / before:.3g} batches for each update if the runs should train alike."
    if before * _MORE_OFTEN > 1:  # Several optimizers, or several updates by one.
        title, evidence = "More updates for each batch", f"They went from {before:.3g} to {after:.3g}."
        advice = "Check that both runs are meant to update their weights as often."
    evidence += f" The optimizer takes {case.times(optimizer)}."
    group, around = optimizer, case.layers("framework", "hooks.dispatch")
    if 0 < around.delta < around.baseline * after / before:
        evidence += f" The trainer's code around each update adds {case.per_unit(around.delta)}."
        group = case.group((*optimizer.rows, *around.rows))
    frames = case.frames
    yield case.claim(
        "batching",
        group,
        case.leader(optimizer, lambda path: next((n for n in path.nodes[::-1] if frames[n].function == "step"), None)),
        title=title,
        evidence=evidence,
        advice=advice,
    )


def validation(case: Case) -> Iterator[Claim]:
    """More evaluation passes, in a recording that counts them and does not say when they ran."""
    before, after = _per_step(case, lambda own: own.evaluations)
    trains = all(_per_step(case, lambda own: own.backwards)) and case.setting("model.training")
    timed = any(phase.counts == "passes" for phase in case.phases)
    if timed or not trains or after <= _MORE_OFTEN * before + _LEAST_EVALUATIONS:
        return
    frames = case.frames

    def evaluator(path: CallPath) -> str | None:
        # Inside a metric or a loss, such a name is a check of its arguments.
        callers = path.nodes if within(path.layer, "framework", "user") else path.nodes[: path.anchor + 1]
        return next((node for node in callers if _EVALUATES.search(frames[node].name)), None)

    # A function that also trains, such as `train_and_validate` or a test, holds more than the validation.
    trainers = {node for row in case.layers("compute.backward").rows for node in case.paths[row].nodes}
    loop = case.layers("compute", "padding", "data", "preprocess", "hooks", "logging", "framework", "user")
    named = {node: group for node, group in case.split(loop, evaluator).items() if node not in trainers}
    group = case.group(row for own in named.values() for row in own.rows) if named else model_time(case)
    if case.grew(group):
        yield case.claim(
            "more_work",
            group,
            next(iter(named), None) or case.leader(group, case.entry),
            title="More validation",
            evidence=f"Evaluation passes for each training step went from {before:.2g} to {after:.2g}. "
            f"{'Validating' if named else 'The model'} takes {case.times(group)}.",
            advice="Validate less often, or on fewer batches.",
        )


def _per_step(case: Case, count: Callable[[Counters], int]) -> tuple[float, float]:
    def per_step(profile: Profile) -> float:
        return count(counters(profile.run)) / (profile.totals.steps or 1)

    return per_step(case.baseline), per_step(case.candidate)
