"""Work that the candidate does more often for each batch: updating the weights, and validating."""

import re
from collections.abc import Iterator

from tracediff.findings.case import Case
from tracediff.findings.model import model_time
from tracediff.model.results import CallPath, Finding
from tracediff.profile.classify import within

_EVALUATES = re.compile(r"evaluat|validat|(?:^|[._])(?:eval|val|valid|test)(?:$|_)", re.IGNORECASE)


def accumulation(case: Case) -> Iterator[Finding]:
    """Fewer batches for each update of the weights."""
    before, after = _per_step(case, "updates")
    optimizer = case.layers("compute.optimizer")
    if not before or after <= 1.5 * before or not case.grew(optimizer):
        return
    evidence = f"Batches for each update went from {1 / before:.3g} to {1 / after:.3g}. The optimizer takes "
    evidence += f"{case.times(optimizer)}."
    group, around = optimizer, case.layers("framework", "hooks.dispatch")
    if 0 < around.delta < around.baseline * after / before:
        evidence += f" The trainer's code around each update adds {case.per_unit(around.delta)}."
        group = case.group((*optimizer.rows, *around.rows))
    frames = case.alignment.frames
    yield case.explain(
        "batching",
        group,
        case.leader(optimizer, lambda path: next((n for n in path.nodes[::-1] if frames[n].function == "step"), None)),
        title="Less gradient accumulation",
        evidence=evidence,
        advice=f"Accumulate {1 / before:.3g} batches for each update if the runs should train alike.",
    )


def validation(case: Case) -> Iterator[Finding]:
    """More evaluation passes. Their batches, metrics and hooks are part of what they cost."""
    before, after = _per_step(case, "evaluations")
    if not (all(_per_step(case, "backwards")) and case.setting("model.training")) or after <= 1.5 * before + 0.02:
        return
    frames = case.alignment.frames

    def evaluator(path: CallPath) -> str | None:
        # Inside a metric or a loss, such a name is a check of its arguments.
        callers = path.nodes if within(path.layer, "framework", "user") else path.nodes[: path.anchor + 1]
        return next((node for node in callers if _EVALUATES.search(frames[node].name)), None)

    # A function that also trains, such as `train_and_validate` or a test, holds more than the validation.
    trainers = {node for row in case.layers("compute.backward").rows for node in case.alignment.paths[row].nodes}
    loop = case.layers("compute", "padding", "data", "preprocess", "hooks", "logging", "framework", "user")
    named = {node: group for node, group in case.split(loop, evaluator).items() if node not in trainers}
    group = case.group(row for own in named.values() for row in own.rows) if named else model_time(case)
    if case.grew(group):
        yield case.explain(
            "more_work",
            group,
            next(iter(named), None) or case.leader(group, case.entry),
            title="More validation",
            evidence=f"Evaluation passes for each training step went from {before:.2g} to {after:.2g}. "
            f"{'Validating' if named else 'The model'} takes {case.times(group)}.",
            advice="Validate less often, or on fewer batches.",
        )


def _per_step(case: Case, counter: str) -> tuple[float, float]:
    before, after = (
        ledger.profile.run.counters.get(counter, 0) / (ledger.profile.totals.steps or 1)
        for ledger in (case.baseline, case.candidate)
    )
    return before, after
