"""Waiting for a pool of processes, and what its workers do meanwhile."""

from collections.abc import Iterator

from tracediff.explain.claims import Claim, Grounds
from tracediff.explain.effects.data import WORKERS_PART
from tracediff.explain.growth import MOSTLY, Growth, Time
from tracediff.explain.locate import Place, locate
from tracediff.model.causes import Fact
from tracediff.model.changes import Change
from tracediff.model.frames import POOL_FILES
from tracediff.profile.classify import IMPORTS
from tracediff.profile.form import Actor


def claims(growth: Growth) -> Iterator[Claim]:
    """More time in a pool's calls is its tasks' own, its workers' start, or the cost of handing over."""
    before, pool = (None if run.loader_workers else run.workers for run in growth.runs)
    if not (before or pool):
        return
    calls = growth.gap & growth.under(lambda frame: frame.file.startswith(POOL_FILES))
    calls -= calls.layers(IMPORTS, "compile")  # A compiler's own pool is the compiler's cost.
    workers = growth.behind(Actor.WORKERS)
    importing = workers.layers(IMPORTS)
    tasks = workers - importing
    starts = Change("count", "pool_workers", before.starts if before else 0, pool.starts if pool else 0)
    changes = (starts,) if starts.baseline != starts.candidate else ()
    if not pool:
        # A helper that the baseline's own process calls too says nothing of where the tasks went.
        moved = {node for row in tasks for node in row.nodes if growth.is_place(node)}
        moved = moved.difference(*(row.nodes for row in growth.gap - calls if row.recorded))
        time = growth.gap.through(*moved)
        node = time.leader(lambda row: next(filter(moved.__contains__, row.nodes)))
        if node and not growth.candidate.run.workers:
            yield Claim(
                "lost_pool", time | calls, Grounds.WORKERS, "threads", changes, growth.name(node), place=Place(node)
            )
        return
    cores = growth.setting("hardware.cores")
    enough = WORKERS_PART * calls.delta * min(pool.starts, cores if isinstance(cores, int) else pool.starts)
    frames = growth.frames
    place = Place(calls.leader(lambda row: next((up for up in row.nodes[::-1] if frames[up].origin == "script"), None)))
    kind, behind, facts = "pool_handover", Time(), tuple[Fact, ...]()
    if importing.delta > max(enough, MOSTLY * workers.delta):
        kind, behind = "pool_imports", importing
        facts = (Fact("worker_imports", importing.baseline, importing.candidate),)
    elif not before:
        kind, behind = "pool_wait", workers
    elif tasks.delta > enough and (busy := locate(growth, tasks)).node:
        kind, behind, place = "pool_task", tasks, busy
        facts = (Fact("in_workers", busy.time.baseline, busy.time.candidate, growth.name(busy.node)),)
    yield Claim(kind, calls, Grounds.WORKERS, "hotspot", changes, facts=facts, place=place, behind=behind)
