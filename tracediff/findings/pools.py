"""Waiting for a pool of processes, and what its workers do meanwhile."""

from collections.abc import Iterator

from tracediff.findings import culprit
from tracediff.findings.case import MOSTLY, Case, Claim, Group
from tracediff.model.frames import POOL_FILES
from tracediff.model.results import CallPath
from tracediff.profile.classify import IMPORTS, within
from tracediff.profile.form import Actor

_WORKERS_PART = 0.3
"""Of the added wait, for each worker that can run at a time. They overlap, and so explain a wait only roughly."""


def _through_a_pool(case: Case, path: CallPath) -> bool:
    return any(case.frames[node].file.startswith(POOL_FILES) for node in path.nodes)


def _calls(case: Case) -> Group:
    """The time under a pool's functions. A compiler's own pool is the compiler's cost."""
    rows = case.where(lambda label: not within(label.layer, IMPORTS, "compile")).rows
    return case.group(row for row in rows if _through_a_pool(case, case.paths[row]))


def taken_from_the_pool(case: Case) -> set[str]:
    """The functions that the baseline's pool ran, if the candidate has no workers."""
    if case.candidate.run.workers or case.baseline.run.loader_workers:
        return set()
    tasks = (path for path in case.behind(Actor.WORKERS).values() if not within(path.layer, IMPORTS))
    ran = {node for path in tasks for node in path.nodes if case.is_place(node)}
    # A helper that the baseline's own process calls too says nothing of where the tasks went.
    return ran.difference(*(path.nodes for path in case.paths if path.baseline and not _through_a_pool(case, path)))


def without_the_pool(case: Case) -> Iterator[Claim]:
    """The job does by itself what the baseline hands to a pool."""
    if not (moved := taken_from_the_pool(case)) or not (pool := case.baseline.run.workers):
        return
    own = (row for row in case.where(lambda label: True).rows if moved.intersection(case.paths[row].nodes))
    group = case.group({*own, *_calls(case).rows})
    if case.grew(group):
        node = case.leader(group, lambda path: next((node for node in path.nodes if node in moved), None))
        yield case.claim(
            "threads",
            group,
            node,
            title="Work that the baseline shares among processes runs in one",
            evidence=f"The baseline runs {case.name(node)} in {pool.starts} workers. It takes {case.times(group)}.",
            advice="Give the candidate a pool too, as with `n_jobs`, `num_proc` or `max_workers`.",
        )


def pool_workers(case: Case) -> Iterator[Claim]:
    """More time in a pool's calls, which is its tasks' own, its workers' start, or the cost of handing over."""
    pool = case.candidate.run.workers
    if not pool or case.candidate.run.loader_workers:
        return
    group = _calls(case)
    if not case.grew(group):
        return
    behind = case.behind(Actor.WORKERS)
    importing = {row: path for row, path in behind.items() if within(path.layer, IMPORTS)}
    tasks = {row: path for row, path in behind.items() if row not in importing}
    cores = case.setting("hardware.cores")
    enough = _WORKERS_PART * group.delta * min(pool.starts, cores if isinstance(cores, int) else pool.starts)
    evidence = f"Calls of the pool take {case.times(group)}."
    frames = case.frames
    node = case.leader(group, lambda path: next((up for up in path.nodes[::-1] if frames[up].origin == "script"), None))
    title, advice = "Waiting for a pool of processes", ""
    if (imports := culprit.total(importing)).delta > max(enough, MOSTLY * culprit.total(behind).delta):
        title, behind = "The pool's workers import their libraries", importing
        evidence += f" Its {pool.starts} workers spend {case.per_unit(imports.candidate)} on that between them."
        advice = "Use fewer workers for work this short, or keep one pool for more of it."
    elif not case.baseline.run.workers:
        evidence += f" The candidate hands the work to {pool.starts} processes, and none is recorded for the baseline."
    elif culprit.total(tasks).delta > enough and (busy := culprit.locate(case, tasks)):
        node, behind, time = busy, tasks, culprit.total(culprit.through(tasks, busy))
        title = f"{case.name(node)} takes longer in the pool's workers"
        evidence += f" In its {pool.starts} workers together, that function takes {case.times(time)}."
    else:
        title, behind = "Handing work to a pool of processes", {}
        evidence += " The tasks themselves grew too little for that, so it goes into passing them and their results,"
        evidence += " or fewer workers share them."
        advice = "Compare the runs' numbers of workers and their `chunksize`, and pass smaller arguments and results."
    yield case.claim(
        "hotspot", group, node, title=title, evidence=evidence, advice=advice, behind=tuple(behind.values())
    )
