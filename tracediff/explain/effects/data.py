"""Getting batches: starting workers, and the dataset behind a wait."""

import dataclasses
from collections.abc import Iterator

from tracediff.explain.claims import Claim, Grounds, on_path, settings_changed
from tracediff.explain.growth import Growth, Time
from tracediff.explain.locate import Place, locate
from tracediff.model.causes import Fact
from tracediff.profile.form import Actor, Stage

WORKERS_PART = 0.3
"""Of an added wait. Workers overlap with the loop and with each other, so they explain it only roughly."""
_MOST_AFTERMATH = 3
"""Waiting after the first batch, beyond this many times the cost of starting, is not the restart's doing."""
_LEAST_COUNTED_SHARE = 0.1
"""Of the baseline's time, or of one run's own, for growth that only the count of process starts vouches for."""


def claims(growth: Growth) -> Iterator[Claim]:
    """Batches are made in the loop's process, or in workers that it waits for."""
    time, waiting = growth.gap.layers("data.wait", "data.fetch", "data.collate"), growth.gap.layers("data.wait")
    workers = growth.behind(Actor.WORKERS)
    busiest = locate(growth, workers) if waiting.delta > 0 and workers.delta > 0 else Place()
    workers_explain = busiest.time.delta > WORKERS_PART * waiting.delta > 0
    if may_transfer(growth):
        moving = growth.gap.layers("data.transfer")
        place = Place(moving.leader(lambda row: growth.innermost(row, "script", "annotation", "library")))
        yield Claim("transfer", moving, Grounds.LAYER, "slow_dataset", place=place)
    yield from _restarts(growth, Time() if workers_explain else waiting)
    settings = ("dataloader.num_workers", "dataloader.class", "dataloader.prefetch", "dataloader.pin")
    changes = [row for row in settings_changed(growth, *settings) if None not in (row.baseline, row.candidate)]
    yield from (on_path(change, time) for change in changes)
    values = {"wanted": next((change.baseline for change in changes if change.name == settings[0]), None)}
    made_here = any(growth.frames[n].package != "torch" and growth.is_place(n) for row in time for n in row.inside)
    making = Claim("making_batches", time, Grounds.LAYER, "slow_dataset", values=values)
    # With workers, the loop's own thread only asks for batches and unpacks them.
    if waiting.delta <= time.delta / 2 and (made_here or not growth.candidate.run.loader_workers):
        yield making
    elif workers_explain:
        facts = (Fact("in_workers", busiest.time.baseline, busiest.time.candidate, growth.name(busiest.node)),)
        yield dataclasses.replace(making, facts=facts, place=busiest, behind=workers)
    else:
        facts = (Fact("idle_workers" if growth.candidate.run.loader_workers else "unseen_loader"),)
        place = Place(time.leader(growth.entry))
        yield dataclasses.replace(making, kind="waiting_for_batches", facts=facts, place=place)


def may_transfer(growth: Growth) -> bool:
    """Whether there may be a device to move batches to. Another tool's file need not show it."""
    return bool(growth.candidate.run.device) or growth.candidate.run.source != "capture"


def _restarts(growth: Growth, waiting: Time) -> Iterator[Claim]:
    """Workers that are started and stopped again and again, with the waits that follow each start."""
    time = growth.gap.layers("data.worker_startup").where(lambda row: row.label.stage != Stage.WARMUP)
    before, workers = (run.loader_workers for run in growth.runs)
    # A few long stalls are few samples, but the count of process starts vouches for them.
    least = max(_LEAST_COUNTED_SHARE * (growth.baseline.total or growth.candidate.total), time.baseline)
    if not ((workers and workers.launches > 1 and time.delta > least) or growth.grew(time)):
        return
    node = time.leader(growth.entry)
    if node and growth.frames[node].origin == "marker":
        node = time.leader(lambda row: next((up for up in reversed(row.nodes) if growth.frames[up].package), None))
    # In a single epoch, one launch is the training loader's and another the validation loader's.
    if workers and workers.launches <= 1 + (growth.candidate.totals.epochs == 1):
        yield Claim(
            "first_workers", time, Grounds.STALL, "startup", holds=bool, place=Place(node), fields={"paid": "once"}
        )
        return
    facts = (
        [Fact("worker_starts", before.starts if before else 0, workers.starts, workers.start_method)] if workers else []
    )
    # A fresh worker has no batch ready, and is slow until it has touched its memory.
    first = [growth.part(waiting, lambda samples: samples["epoch_start"], side) for side in (0, 1)]
    if waiting.delta > 0 and waiting.delta - max(0.0, first[1] - first[0]) < _MOST_AFTERMATH * time.candidate:
        facts.append(Fact("new_workers_wait", waiting.baseline, waiting.candidate))
        time |= waiting
    yield Claim(
        "worker_restarts",
        time,
        Grounds.STALL,
        "worker_startup",
        tuple(
            change for change in settings_changed(growth, "dataloader.persistent", "dataloader.start") if change.undo
        ),
        facts=tuple(facts),
        holds=bool,
        place=Place(node),
        fields={"paid": "per_epoch", "layer": "data.worker_startup"},
        values={"start_method": workers.start_method if workers else None},
    )
