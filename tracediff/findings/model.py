"""Why the model's own work takes longer: padding, changed modes, smaller batches, or other operators."""

from collections import defaultdict
from collections.abc import Iterator

from tracediff.compare.ledger import PADDED_LAYERS, same_model_work
from tracediff.findings.case import Case, Group, spell
from tracediff.findings.data import dataset_function
from tracediff.findings.modes import suspects
from tracediff.model.results import Finding
from tracediff.model.run import Setting
from tracediff.model.units import duration
from tracediff.profile.classify import within

_PER_CALL_LAYERS = ("framework", "hooks.dispatch", "data.transfer", "data.collate", "data.wait")
_CHANGES_OPERATORS = {
    "generate.use_cache": "Pass `use_cache={}` to `generate`, as the baseline does.",
    "generate.num_beams": "Pass `num_beams={}` to `generate`, as the baseline does.",
    "model.attn_implementation": "Load the model with `attn_implementation={!r}`, as the baseline does.",
    "model.output_attentions": "Set `output_attentions={}`, as the baseline does.",
    "training_arguments.gradient_checkpointing": "Set `gradient_checkpointing={}` if memory allows.",
    "training_arguments.optim": "Set `optim={!r}`, as the baseline does.",
    "torch.compiled": "Use `torch.compile` as the baseline does, or not at all if it does not.",
    "model.torchscript": "Use TorchScript as the baseline does, or not at all if it does not.",
    "model.training": "Check `model.eval()` and `model.train()`: the baseline has `training={}`.",
    "torch.backends": "Give this backend flag the baseline's value, {}.",
    "torch.deterministic": "Call `torch.use_deterministic_algorithms({})`, as the baseline does.",
}


def padding(case: Case) -> Iterator[Finding]:
    """More padded positions than before."""
    before, after = case.baseline.profile.run.padding, case.candidate.profile.run.padding
    group = case.layers("padding")
    if not after or not after.rows or after.positions == after.real or not case.grew(group):
        return
    width, real, longest = (count / after.rows for count in (after.positions, after.real, after.longest))
    evidence = (
        f"Rows are {width:.0f} positions wide and hold {real:.1f} real tokens, so {1 - real / width:.0%} is padding"
    )
    if before and before.rows:
        # A slower model makes the same padding cost more, which is no fault of the padding.
        if real / width > 0.95 * before.real / max(1, before.positions):
            return
        evidence += f"; the baseline's are {before.positions / before.rows:.0f} wide"
    # The padding that would be left costs as much for each position as the real tokens do.
    saving = group.candidate - case.layers(*PADDED_LAYERS).candidate * (longest - real) / real
    evidence += f". By estimate it takes {case.times(group)}."
    override: dict[str, Setting] = {}
    advice = "Batch rows of similar length together, by sorting or with `group_by_length=True`."
    if saving > 0.2 * group.candidate:
        override = {"tokenizer.padding": "longest"}
        advice = f'Pad each batch to its longest row (`padding="longest"`), to save about {case.per_unit(saving)}.'
    yield case.explain(
        "padding",
        group,
        _model(case, group),
        title="Compute spent on padding",
        evidence=evidence,
        advice=advice,
        override=override,
        saving=saving if override else None,
    )


def changed_modes(case: Case) -> Iterator[Finding]:
    """Settings that slow every operator. One is blamed only if the model's time really grew."""
    found, group = list(suspects(case)), model_time(case)
    if any(suspect.id == "anomaly_mode" for suspect in found):
        # Its stack traces are taken wherever an operator runs, in the framework's code too.
        paths, frames = case.alignment.paths, case.alignment.frames
        elsewhere = case.layers("framework", "user", "hooks.dispatch").rows
        tracing = [row for row in elsewhere if any(frames[node].file == "traceback.py" for node in paths[row].nodes)]
        group = case.group({*group.rows, *tracing})
    if found and case.grew(group):
        for suspect in found:
            evidence = f"{suspect.evidence} The model takes {case.times(group)}."
            if others := [other.title.lower() for other in found if other is not suspect]:
                evidence += f" That time is shared with another change ({'; '.join(others)}): try one at a time."
            yield case.explain(
                suspect.id,
                group,
                None if suspect.id == "threads" else _model(case, group),
                title=suspect.title,
                evidence=evidence,
                advice=suspect.advice,
                override=suspect.override,
                saving=group.delta if suspect.override else None,
            )


def batching(case: Case) -> Iterator[Finding]:
    """Fewer samples for each call of the model."""
    before, after = (ledger.profile.totals.usual_rows for ledger in (case.baseline, case.candidate))
    if case.basis.unit == "sample" and after < 0.8 * before:
        paths = case.alignment.paths
        asking = (row for row in case.layers("data.fetch").rows if not dataset_function(case, paths[row]))
        own, per_call = model_time(case), case.group((*case.layers(*_PER_CALL_LAYERS).rows, *asking))
        group = case.group((*own.rows, *per_call.rows))
        if case.grew(group):
            size = round(before)
            around = f" The code around each call adds {duration(per_call.delta)}." if per_call.delta > 0 else ""
            override: dict[str, Setting] = {}
            advice = f"Use batches of {size}, as the baseline does: `batch_size={size}`."
            if case.setting("pipeline.class"):
                advice = f"Pass `batch_size={size}` to the pipeline, or call the model on a padded batch."
                override = {"pipeline.batch_size": size}
            yield case.explain(
                "batching",
                group,
                _model(case, own),
                title="Smaller batches",
                evidence=f"The model is called on batches of {after:.4g}, against {before:.4g}. Its own work takes "
                f"{case.times(own)}.{around}",
                advice=advice,
                override=override,
                saving=group.delta if override else None,
            )


def more_work(case: Case) -> Iterator[Finding]:
    """More operators, or larger ones."""
    # The drift that could hide growth in the whole cannot hide an optimizer that takes several times as long.
    update = case.layers("compute.optimizer")
    group = next(filter(case.grew, (model_time(case), update)), None)
    if group is None or same_model_work(case.baseline, case.candidate, case.basis) is not False:
        return
    operators, added = _largest_operator_changes(case)
    if added < 0.3 * group.delta:
        return  # Other operators, but not enough of them to be the cause.
    subject, inputs = "The model", "the model, its inputs and their lengths"
    if update.delta > 0.6 * group.delta:
        group = update
        subject, inputs = "The update", "the optimizer, its `foreach` and `fused` options, and gradient clipping"
    evidence = f"{subject} takes {case.times(group)}. {operators}"
    advice = f"Check that both runs are meant to compute the same thing: {inputs}."
    title = f"{subject} runs more or larger operators"
    on_gpu = case.candidate.profile.run.device or str(case.setting("model.device")).startswith("cuda")
    idle_backend = "torch.backends.mkldnn" if on_gpu else "torch.backends.cud"
    changed = [row for row in case.changed(*_CHANGES_OPERATORS) if not row.key.startswith(idle_backend)]
    if changed:
        evidence += f" {spell(changed)}."
        hints = (
            hint.format(changed[0].baseline)
            for key, hint in _CHANGES_OPERATORS.items()
            if changed[0].key.startswith(key)
        )
        advice = next(hints)
    node = case.leader(group, lambda path: case.innermost(path, "operator", "script", "library"))
    yield case.explain("more_work", group, node, title=title, evidence=evidence, advice=advice)


def model_time(case: Case) -> Group:
    """Compute, and the operators that the script calls directly, which no frame sets apart from its own code."""
    compute = case.layers("compute", "padding")
    calls_model = {
        node for row in compute.rows for node in case.alignment.paths[row].nodes[: case.alignment.paths[row].anchor]
    }
    paths, frames = case.alignment.paths, case.alignment.frames
    direct = (
        row
        for row in case.layers("user").rows
        if case.innermost(paths[row], "script") in calls_model and frames[paths[row].nodes[-1]].origin != "stdlib"
    )
    return case.group((*compute.rows, *direct))


def _model(case: Case, group: Group) -> str | None:
    """The outermost `forward`."""
    frames = case.alignment.frames
    return case.leader(
        group,
        lambda path: (
            next((node for node in path.nodes[path.anchor :] if frames[node].function == "forward"), None)
            if within(path.layer, "compute", "padding")
            else None
        ),
    )


def _largest_operator_changes(case: Case) -> tuple[str, float]:
    """A sentence on the operators that gained most, and the time in calls that the baseline does not make."""
    by_name = defaultdict(list)
    added = 0.0
    for row in case.operators:
        by_name[row.name].append(row)
        unmatched = 1 - min(1.0, row.baseline_count / row.candidate_count) if row.candidate_count else 1.0
        added += unmatched * max(row.candidate, row.candidate_device)
    on_device = case.candidate.profile.run.device is not None

    def growth(name: str) -> float:
        rows = by_name[name]
        device = sum(row.candidate_device - row.baseline_device for row in rows)
        return device if on_device else sum(row.candidate - row.baseline for row in rows)

    parts = []
    for name in sorted(by_name, key=growth, reverse=True)[:3]:
        rows = by_name[name]
        before, after = sum(row.baseline_count for row in rows), sum(row.candidate_count for row in rows)
        gone = [row for row in rows if not row.candidate_count]
        new = [row for row in rows if not row.baseline_count]
        if abs(after - before) > 0.1 * before:
            parts.append(f"Calls of `{name}` per {case.basis.unit} went from {before:.3g} to {after:.3g}")
        elif gone and new:
            largest = max(gone, key=lambda row: row.baseline).shapes, max(new, key=lambda row: row.candidate).shapes
            parts.append(f"The inputs of `{name}` went from {largest[0][:60]} to {largest[1][:60]}")
    return (". ".join(parts) + "." if parts else "The table of operators shows which calls differ."), added
