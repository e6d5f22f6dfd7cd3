"""Describing one side, and setting the two sides' settings and operators next to each other."""

from collections import Counter, defaultdict
from typing import Literal

from tracediff.compare.ledger import Ledger
from tracediff.model.frames import Frame
from tracediff.model.results import (
    Difference,
    OperatorChange,
    OperatorTotal,
    PaddingSummary,
    RunSummary,
    WorkerSummary,
)
from tracediff.model.run import Run
from tracediff.profile.classify import within
from tracediff.profile.form import Part, Profile
from tracediff.profile.sides import Side

_MOST_WORKER_FUNCTIONS = 12


def summarise(side: Side, ledger: Ledger) -> RunSummary:
    """The side's figures."""
    profile = side.mean
    run, totals, padding = profile.run, profile.totals, profile.run.padding
    loop_seconds = totals.loop_seconds if totals.steps else totals.wall_seconds
    return RunSummary(
        name=side.name,
        source=run.source,
        command=run.command,
        wall_seconds=totals.wall_seconds,
        startup_seconds=totals.startup_seconds,
        loop_seconds=loop_seconds,
        teardown_seconds=max(0.0, totals.wall_seconds - totals.startup_seconds - loop_seconds),
        warmup_seconds=totals.once_seconds,
        steps=round(totals.steps) or None,
        samples=round(totals.rows) or None,
        epochs=round(totals.epochs) or None,
        seconds_per_unit=ledger.total,
        profile_weight=run.profile_weight,
        sampler=run.sampler,
        stack_samples=round(totals.whole_samples if ledger.part == Part.WHOLE else totals.loop_samples),
        ranks=len(profile.per_rank) or 1,
        repeats=len(side.repeats),
        complete=run.complete,
        cores_in_use=cores_in_use(run),
        device_busy_seconds=run.device.busy_ns / 1e9 if run.device else None,
        device=run.device.name if run.device else None,
        bound=_bound(ledger),
        operators=_operator_totals(run),
        workers=_workers(profile),
        padding=PaddingSummary(
            padding.positions / padding.rows,
            padding.real / padding.rows,
            padding.longest / padding.rows,
            padding.batches,
        )
        if padding and padding.rows
        else None,
        per_rank=profile.per_rank,
        timeline=profile.timeline,
        settings=dict(sorted(run.settings.items())),
        warnings=run.notices,
    )


def cores_in_use(run: Run) -> float | None:
    """CPU time over wall time during the loop, for the loop's process."""
    return run.counters.get("cpu_ns", 0) / run.counters["span_ns"] if run.counters.get("span_ns") else None


def differences(baseline: Run, candidate: Run) -> tuple[Difference, ...]:
    """Settings that are not the same. Another tool's trace says little, and its silence is no difference."""
    before, after = baseline.settings, candidate.settings
    both_captures = baseline.source == candidate.source == "capture"
    keys = before.keys() | after.keys() if both_captures else before.keys() & after.keys()
    return tuple(
        Difference(key, before.get(key), after.get(key)) for key in sorted(keys) if before.get(key) != after.get(key)
    )


def operator_changes(baseline: Ledger | None, candidate: Ledger) -> tuple[OperatorChange, ...]:
    """Operators by name and inputs, largest change first."""
    table: defaultdict[tuple[str, str, str], list[float]] = defaultdict(lambda: [0.0] * 6)
    for side, ledger in enumerate((baseline, candidate)):
        if ledger is None:
            continue
        run = ledger.profile.run
        units = 1.0 if ledger.part == Part.WHOLE else max(1, run.operator_steps) * ledger.per_step
        dtypes = {}
        for operator in run.operators:
            dtypes[operator.name, operator.shapes] = operator.dtypes
            row = table[operator.name, operator.shapes, operator.dtypes]
            row[side] += operator.count / units
            row[2 + side] += operator.self_ns / 1e9 / units
        for kernel in run.device.kernels if run.device else ():
            key = (kernel.operator or kernel.name, kernel.shapes)
            table[*key, dtypes.get(key, "")][4 + side] += kernel.total_ns / 1e9 / units
    changes = (OperatorChange(*key, *row) for key, row in table.items())
    return tuple(
        sorted(
            changes,
            key=lambda row: -abs(row.candidate - row.baseline) - abs(row.candidate_device - row.baseline_device),
        )
    )


def innermost_own(frames: list[Frame]) -> Frame:
    """The innermost function that the job's author wrote, or else simply the innermost."""
    return next((frame for frame in reversed(frames) if frame.origin == "script"), frames[-1])


def _operator_totals(run: Run) -> dict[str, OperatorTotal]:
    counts: Counter[str] = Counter()
    times: Counter[str] = Counter()
    for operator in run.operators:
        counts[operator.name] += operator.count
        times[operator.name] += operator.total_ns
    return {name: OperatorTotal(counts[name], ns / 1e9) for name, ns in times.most_common()}


def _workers(profile: Profile) -> WorkerSummary | None:
    workers = profile.run.workers
    if workers is None:
        return None
    seconds: defaultdict[tuple[str, str], float] = defaultdict(float)
    names = {}
    for place, spent in zip(profile.places, profile.seconds[:, Part.WORKERS].tolist(), strict=True):
        if spent and place.stack:
            frame = innermost_own([profile.frames[index] for index in place.stack])
            seconds[frame.file, frame.name] += spent
            names[frame.file, frame.name] = frame.where
    largest = sorted(seconds, key=seconds.__getitem__, reverse=True)[:_MOST_WORKER_FUNCTIONS]
    functions = {names[key]: seconds[key] / sum(seconds.values()) for key in largest}
    return WorkerSummary(workers.starts, workers.launches, workers.start_method, functions)


def _bound(ledger: Ledger) -> Literal["host", "device", "data", "communication"] | None:
    def share(family: str) -> float:
        return sum(seconds for layer, seconds in ledger.layers.items() if within(layer, family)) / (ledger.total or 1)

    run, totals = ledger.profile.run, ledger.profile.totals
    data, communication = share("data"), share("communication")
    if max(data, communication) >= 0.4:
        return "data" if data > communication else "communication"
    if any(notice.id == "device_unseen" for notice in run.notices):
        return None
    if run.device:
        busy = run.device.busy_ns / 1e9 / (totals.wall_seconds or 1)
        if run.operator_steps and totals.step_seconds:
            busy = run.device.step_busy_ns / 1e9 / run.operator_steps / totals.step_seconds
        return "device" if busy >= 0.5 else "host"
    return "host" if share("unattributed") < 0.5 else None
