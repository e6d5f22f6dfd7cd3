"""Getting batches: starting workers, and the dataset behind a wait."""

from collections.abc import Iterator

from tracediff.findings import culprit
from tracediff.findings.advice import advise
from tracediff.findings.case import Case, Claim, Group, spell
from tracediff.model.results import CallPath
from tracediff.model.units import duration
from tracediff.profile.form import Actor, Stage

_MOST_AFTERMATH = 3
"""Waiting after the first batch, beyond this many times the cost of starting, is not the restart's doing."""
_LEAST_COUNTED_SHARE = 0.1
"""Of the baseline's time, or of one run's own, for growth that only the count of process starts vouches for."""
_WORKERS_PART = 0.3
"""Of the added wait. Workers overlap with the loop and with each other, so they explain it only roughly."""


def worker_startup(case: Case) -> Iterator[Claim]:
    """Workers that are started and stopped again and again."""
    group = case.where(lambda label: label.layer == "data.worker_startup" and label.stage != Stage.WARMUP)
    workers = case.candidate.run.loader_workers
    # A few long stalls are few samples, but the count of process starts vouches for them.
    least = max(_LEAST_COUNTED_SHARE * (case.baseline.total or case.candidate.total), group.baseline)
    counted = workers and workers.launches > 1 and group.delta > least
    if not (counted or case.grew(group)):
        return
    node = case.leader(group, case.entry)
    if node and case.frames[node].origin == "marker":
        frames = case.frames
        node = case.leader(group, lambda path: next((up for up in reversed(path.nodes) if frames[up].package), None))
    evidence = f"Starting and stopping workers takes {case.times(group)}."
    # In a single epoch, one launch is the training loader's and another the validation loader's.
    if workers and workers.launches <= 1 + (case.candidate.totals.epochs == 1):
        evidence += " No loader started them twice."
        yield case.claim(
            "startup", group, node, title="Starting DataLoader workers", evidence=evidence, advice="", paid="once"
        )
        return
    found = advise(case, "worker_startup", group)
    advice, override = found.text, found.override
    saving = None
    if workers:
        each = duration(group.candidate * case.candidate.units / max(1, workers.launches))
        before = case.baseline.run.loader_workers
        evidence += (
            f" {workers.starts} processes were started by {workers.start_method} in {workers.launches} rounds of about "
            f"{each} each{case.against(str(before.starts if before else 'none'))}."
        )
        saving = group.candidate
        if workers.start_method != "fork":
            advice += f" With {workers.start_method}, each worker imports the script again; "
            advice += '`multiprocessing_context="fork"` does not.'
            if "dataloader.num_workers" in override:
                override, saving = {"dataloader.start_method": "fork"}, group.candidate
    waiting = case.layers("data.wait")
    seconds = group.delta
    if waiting.delta > 0 and not _workers_explain(case, waiting):
        # A fresh worker has no batch ready, and is slow until it has touched its memory.
        sides = (case.baseline, case.candidate)
        first = [case.part(waiting, lambda samples: samples["epoch_start"], side) for side in sides]
        waited = max(0.0, first[1] - first[0])
        if waiting.delta - waited < _MOST_AFTERMATH * group.candidate:
            waited, group = waiting.delta, case.group((*group.rows, *waiting.rows))
        if waited:
            evidence += f" Waiting for the new workers' batches adds {case.per_unit(waited)}."
        seconds, saving = seconds + waited, saving and saving + waited
    yield case.claim(
        "worker_startup",
        group,
        node,
        title="DataLoader workers start again for each pass over the data",
        evidence=evidence,
        advice=advice.strip(),
        paid="per_epoch",
        layer="data.worker_startup",
        seconds=seconds,
        override=override,
        saving=saving,
    )


def slow_dataset(case: Case) -> Iterator[Claim]:
    """Time to produce batches, in the loop's process or in the workers that it waits for."""
    group = case.layers("data.wait", "data.fetch", "data.collate")
    if not case.grew(group):
        return
    waiting = case.layers("data.wait")
    evidence = f"Getting batches takes {case.times(group)}."
    title, behind = "Producing batches", tuple[CallPath, ...]()
    node, advice = culprit.locate(case, culprit.paths_of(case, group)), ""
    made_here = any(dataset_function(case, case.paths[row]) for row in group.rows)
    # With workers, the loop's own thread only asks for batches and unpacks them.
    if waiting.delta <= group.delta / 2 and (made_here or not case.candidate.run.loader_workers):
        evidence += f" They are made on the loop's own thread, in {case.name(node)}.{case.blocked(group)}"
        advice = advise(case, "slow_dataset", group).text
    elif _workers_explain(case, waiting):
        node, seconds = _busiest_in_workers(case)
        spent = case.per_unit(seconds) + (" more" if case.baseline.run.loader_workers else "")
        evidence += f" The loop waits for its workers, which spend {spent} in {case.name(node)}."
        behind, advice = tuple(case.behind(Actor.WORKERS).values()), advise(case, "slow_dataset", group).text
    else:
        node, title = case.leader(group, case.entry), "Waiting for batches"
        if case.candidate.run.loader_workers:
            evidence += " The workers did no more work than before, so they are too few, or handing over is slow."
            advice = "Try other values of `num_workers`, 0 among them, and return fewer and larger tensors in a batch."
        else:
            evidence += " What the loader did meanwhile was not recorded."
    before, after = case.baseline.run.settings.get("dataloader.num_workers"), case.setting("dataloader.num_workers")
    if isinstance(before, int) and isinstance(after, int) and before != after:
        advice = f"Try `num_workers={before}`, as the baseline has it."
    changed = case.changed("dataloader.num_workers", "dataloader.class", "dataloader.prefetch", "dataloader.pin")
    if changed := [row for row in changed if None not in (row.baseline, row.candidate)]:
        evidence += f" {spell(changed)}."
    yield case.claim("slow_dataset", group, node, title=title, evidence=evidence, advice=advice, behind=behind)


def dataset_function(case: Case, path: CallPath) -> str | None:
    """The script's or a dataset library's function that makes the batch; None for torch's own machinery."""
    frames = case.frames
    node = case.innermost(path, "script")
    if node and frames[node].origin in ("script", "operator", "annotation"):
        return node
    return next((node for node in path.nodes[path.anchor :] if frames[node].package not in ("", "torch")), None)


def _workers_explain(case: Case, waiting: Group) -> bool:
    """Whether the workers' own work grew by enough to account for much of the wait."""
    return waiting.delta > 0 and _busiest_in_workers(case)[1] > _WORKERS_PART * waiting.delta


def _busiest_in_workers(case: Case) -> tuple[str | None, float]:
    paths = case.behind(Actor.WORKERS)
    node = culprit.locate(case, paths)
    return node, culprit.total(culprit.through(paths, node)).delta if node else 0.0
