"""Why the model's own work takes longer: padding, changed modes, smaller batches, or other operators."""

from collections import defaultdict
from collections.abc import Iterator

from tracediff.compare.ledger import PADDED_LAYERS, same_model_work
from tracediff.findings.advice import advise
from tracediff.findings.case import MOSTLY, Case, Claim, Group
from tracediff.findings.data import dataset_function
from tracediff.findings.explain import at_line
from tracediff.findings.modes import suspects, waits_more
from tracediff.findings.modules import changed_modules, untimed_changes
from tracediff.findings.overhead import on_the_cpu
from tracediff.findings.suspect import shares
from tracediff.findings.upgrades import is_same_job
from tracediff.model.run import Setting
from tracediff.model.units import duration
from tracediff.profile.classify import within
from tracediff.profile.facts import counters
from tracediff.stats.thresholds import VERDICT_WITHOUT_INTERVAL

_PER_CALL_LAYERS = ("framework", "hooks.dispatch", "data.transfer", "data.collate", "data.wait")
_MORE_PADDED = 0.95
"""The real share of the positions must fall below this much of the baseline's."""
_WORTH_SAVING = 0.2
"""Of the padding's cost. If padding to the longest row saves less, the rows themselves differ too much."""
_SMALLER_BATCHES = 0.8
"""Of the baseline's size. Batches that shrink less cost about as much for each sample."""
_OPERATORS_PART = 0.3
"""Of the growth. The window's times are rough, but added operators that explain less are not the cause."""
_MORE_CALLS = 0.1
"""A smaller change in an operator's count comes from where the window fell."""
_NEARLY_ALL = 0.9
_QUOTED_SHAPES = 60


def padding(case: Case) -> Iterator[Claim]:
    """More padded positions than before."""
    before, after = case.baseline.run.padding, case.candidate.run.padding
    group = case.layers("padding")
    if not after or not after.rows or after.positions == after.real or not case.grew(group):
        return
    width, real, longest = (count / after.rows for count in (after.positions, after.real, after.longest))
    evidence = (
        f"Rows are {width:.0f} positions wide and hold {real:.1f} real tokens, so {1 - real / width:.0%} is padding"
    )
    if before and before.rows:
        # A slower model makes the same padding cost more, which is no fault of the padding.
        if real / width > _MORE_PADDED * before.real / max(1, before.positions):
            return
        evidence += f"; the baseline's are {before.positions / before.rows:.0f} wide"
    # The padding that would be left costs as much for each position as the real tokens do.
    saving = group.candidate - case.layers(*PADDED_LAYERS).candidate * (longest - real) / real
    evidence += f". By estimate it takes {case.times(group)}."
    override: dict[str, Setting] = {}
    advice = advise(case, "padding").text or "Put rows of similar length in the same batch."
    if saving > _WORTH_SAVING * group.candidate:
        override = {"tokenizer.padding": "longest"}
        how = ' (`padding="longest"`)' if case.setting("version.transformers") else ""
        advice = f"Pad each batch to its longest row{how}, to save about {case.per_unit(saving)}."
    yield case.claim(
        "padding",
        group,
        _model(case, group),
        title="Compute spent on padding",
        evidence=evidence,
        advice=advice,
        override=override,
        saving=saving if override else None,
    )


def changed_modes(case: Case) -> Iterator[Claim]:
    """Settings that slow every operator. One is blamed only if the model's time really grew."""
    found, group, subject = list(suspects(case)), model_time(case), "The model"
    if any(suspect.id == "anomaly_mode" for suspect in found):
        # Its stack traces are taken wherever an operator runs, in the framework's code too.
        paths, frames = case.paths, case.frames
        elsewhere = case.layers("framework", "user", "hooks.dispatch").rows
        tracing = [row for row in elsewhere if any(frames[node].file == "traceback.py" for node in paths[row].nodes)]
        group = case.group({*group.rows, *tracing})
    if any(suspect.id == "threads" for suspect in found) and waits_more(case):
        subject, group = "The loop's own work", case.group({*group.rows, *on_the_cpu(case).rows})
    if found and _grew_or_cannot_tell(case, group):
        parts = shares(found)
        for suspect, part in zip(found, parts or [1.0] * len(found), strict=True):
            evidence = f"{suspect.evidence} {subject} takes {case.times(group)}."
            if others := [other.title.lower().partition(":")[0] for other in found if other is not suspect]:
                evidence += f" That time is shared with another change ({'; '.join(others)})"
                evidence += ", and this one's part is an estimate." if parts else ": try one at a time."
            yield case.claim(
                suspect.id,
                group,
                None if suspect.id == "threads" else _model(case, group),
                seconds=part * group.delta,
                title=suspect.title,
                evidence=evidence,
                advice=suspect.advice,
                override=suspect.override,
                saving=group.delta if suspect.override else None,
            )


def batching(case: Case) -> Iterator[Claim]:
    """Fewer samples for each call of the model."""
    before, after = (profile.totals.usual_rows for profile in (case.baseline, case.candidate))
    if case.basis.unit == "sample" and after < _SMALLER_BATCHES * before:
        paths = case.paths
        asking = (row for row in case.layers("data.fetch").rows if not dataset_function(case, paths[row]))
        own, per_call = model_time(case), case.group((*case.layers(*_PER_CALL_LAYERS).rows, *asking))
        group = case.group((*own.rows, *per_call.rows))
        if case.grew(group):
            size = round(before)
            around = f" The code around each call adds {duration(per_call.delta)}." if per_call.delta > 0 else ""
            advice = advise(case, "batching", wanted=size)
            yield case.claim(
                "batching",
                group,
                _model(case, own),
                title="Smaller batches",
                evidence=f"The model is called on batches of {after:.4g}, against {before:.4g}. Its own work takes "
                f"{case.times(own)}.{around}",
                advice=advice.text,
                override=advice.override,
                saving=group.delta if advice.override else None,
            )


def more_work(case: Case) -> Iterator[Claim]:
    """More operators, or larger ones."""
    # The drift that could hide growth in the whole cannot hide an optimizer that takes several times as long.
    whole, update = model_time(case), case.layers("compute.optimizer")
    group = next((group for group in (whole, update) if _grew_or_cannot_tell(case, group)), None)
    if update.delta <= MOSTLY * whole.delta and (in_modules := list(changed_modules(case, whole, group == whole))):
        yield from in_modules
        return
    whole_traces = not case.candidate.totals.steps and all(
        side.run.operators for side in (case.baseline, case.candidate)
    )
    if group is None:
        return
    same = same_model_work(case.baseline, case.candidate, case.basis)
    if whole_traces or same is False:
        operators, added = _largest_operator_changes(case)
    else:
        operators, added = _larger_graph(case, group) if same is None else ("", 0.0)
    if added < _OPERATORS_PART * group.delta:
        return  # Other operators, but not enough of them to be the cause.
    subject, inputs = "The model", "the model, its inputs and their lengths"
    if update.delta > MOSTLY * group.delta:
        group = update
        subject, inputs = "The update", "the optimizer, its `foreach` and `fused` options, and gradient clipping"
    elif (own := case.group(row for row in group.rows if case.paths[row].layer == "user")).delta > MOSTLY * group.delta:
        group, subject, inputs = own, "The script's own code", "what the script does with tensors outside the model"
    elif (own := case.layers("compute.backward")).delta > _NEARLY_ALL * group.delta:
        group, subject = own, "The backward pass"
        if case.group(row for row in case.taken if within(case.paths[row].layer, "compute.forward")).delta > 0:
            operators += " It also goes back through the code whose forward pass another finding is about."
    evidence = f"{subject} takes {case.times(group)}. {operators}{untimed_changes(case)}"
    advice = "" if is_same_job(case) else f"Check that both runs are meant to compute the same thing: {inputs}."
    title = f"{subject} runs more or larger operators"

    def in_script(node: str) -> bool:
        return case.frames[node].origin == "script"

    node = case.leader(group, lambda path: case.innermost(path, "operator", "script", "library"))
    if node and case.frames[node].file.startswith("torch/autograd/"):  # Every backward pass waits there.
        node = case.leader(group, lambda path: next(filter(in_script, reversed(path.nodes)), None)) or node
    yield case.claim(
        "more_work", group, node, title=title, evidence=evidence, advice=advice, where=at_line(case, group, node)
    )


def _larger_graph(case: Case, group: Group) -> tuple[str, float]:
    """For steps too large for the operator window: a sentence on autograd's count, and the time that it explains."""
    sides = [(counters(side.run), side.per_step) for side in (case.baseline, case.candidate)]
    before, after = (own.graph_nodes / (own.span_steps * units) if own.span_steps else 0.0 for own, units in sides)
    if not before or after - before < _MORE_CALLS * before:
        return "", 0.0
    per = "in all" if case.basis.unit == "run" else f"per {case.basis.unit}"
    sentence = f"Autograd records {_count(after)} operators {per}, against {_count(before)}."
    return sentence, group.baseline * (after / before - 1)


def _grew_or_cannot_tell(case: Case, group: Group) -> bool:
    """With no interval, times alone prove little. Beside exact counts or shapes, it is enough that they agree."""
    if case.estimator.gap().low is not None:
        return case.grew(group)
    gap = case.candidate.total - case.baseline.total
    return case.grew(group) or min(gap, group.delta) > VERDICT_WITHOUT_INTERVAL * case.baseline.total


def model_time(case: Case) -> Group:
    """Compute, and the operators that the script calls directly, which no frame sets apart from its own code."""
    compute = case.layers("compute", "padding")
    calls_model = {node for row in compute.rows for node in case.paths[row].nodes[: case.paths[row].anchor]}
    paths, frames = case.paths, case.frames
    direct = (
        row
        for row in case.layers("user").rows
        if case.innermost(paths[row], "script") in calls_model and frames[paths[row].nodes[-1]].origin != "stdlib"
    )
    return case.group((*compute.rows, *direct))


def _model(case: Case, group: Group) -> str | None:
    """The outermost `forward`."""
    frames = case.frames
    return case.leader(
        group,
        lambda path: (
            next((node for node in path.nodes[path.anchor :] if frames[node].function == "forward"), None)
            if within(path.layer, "compute", "padding")
            else None
        ),
    )


def _count(calls: float) -> str:
    return f"{calls:,.0f}" if calls >= 100 else f"{calls:.3g}"


def _largest_operator_changes(case: Case) -> tuple[str, float]:
    """A sentence on the operators that gained most, and the time in calls that the baseline does not make."""
    by_name = defaultdict(list)
    added = 0.0
    cut = any(notice.id == "partial_table" for notice in case.baseline.run.notices)
    # A kernel with no operator has no count, and a row that the baseline's table leaves out need not be new.
    for row in (row for row in case.operators if row.baseline_count or (row.candidate_count and not cut)):
        by_name[row.name].append(row)
        unmatched = 1 - min(1.0, row.baseline_count / row.candidate_count) if row.candidate_count else 1.0
        added += unmatched * max(row.candidate, row.candidate_device)
    on_device = case.candidate.run.device is not None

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
        if after - before > _MORE_CALLS * before:
            per = "" if case.basis.unit == "run" else f" per {case.basis.unit}"
            parts.append(f"Calls of `{name}`{per} went from {_count(before)} to {_count(after)}")
        elif gone and new:
            old = max(gone, key=lambda row: row.baseline).shapes[:_QUOTED_SHAPES]
            now = max(new, key=lambda row: row.candidate).shapes[:_QUOTED_SHAPES]
            parts.append(f"The inputs of `{name}` went from {old} to {now}")
    return (". ".join(parts) + "." if parts else "The table of operators shows which calls differ."), added
