"""Describing one side, and setting the two sides' settings and operators next to each other."""

from collections import Counter, defaultdict
from typing import Literal

from tracediff.compare.memory import summarise_memory
from tracediff.model.frames import Frame
from tracediff.model.results import (
    Difference,
    KernelChange,
    OperatorChange,
    OperatorTotal,
    PaddingSummary,
    RunSummary,
    WorkerSummary,
)
from tracediff.model.run import Run
from tracediff.profile.classify import within
from tracediff.profile.facts import counters
from tracediff.profile.form import Actor, Profile, Stage
from tracediff.profile.sides import Side

_MOST_WORKER_FUNCTIONS = 12
_BOUND_BY_WAITING = 0.4
"""With this share, data or communication limits a step, since some of it always hides behind the rest."""
_AFFECT_OPERATORS = ("torch.", "env.", "hardware.", "model.", "input.", "python.", "job.")
_OPERATOR_LIBRARIES = ("version.torch", "version.cuda")


def summarise(side: Side) -> RunSummary:
    """The side's figures."""
    profile = side.mean
    run, totals, padding = profile.run, profile.totals, profile.run.padding
    windows = max(1, profile.pooled.windows)
    loop_seconds = totals.loop_seconds if totals.steps else totals.wall_seconds
    work = (*run.device.kernels, *run.device.queued_kernels) if run.device else ()
    kernels = [kernel for kernel in work if not kernel.name.startswith(("Memcpy", "Memset"))]
    return RunSummary(
        name=side.name,
        source=run.source,
        command=run.command,
        wall_seconds=totals.wall_seconds,
        startup_seconds=totals.startup_seconds,
        loop_seconds=loop_seconds,
        teardown_seconds=max(0.0, totals.wall_seconds - totals.startup_seconds - loop_seconds),
        warmup_seconds=profile.seconds_at(Stage.WARMUP),
        steps=round(totals.steps) or None,
        samples=round(totals.rows) or None,
        epochs=round(totals.epochs) or None,
        seconds_per_unit=profile.total,
        profile_weight=run.profile_weight,
        sampler=run.sampler,
        stack_samples=round(profile.ticks),
        ranks=len(profile.per_rank) or 1,
        repeats=len(side.repeats),
        complete=run.complete,
        cores_in_use=cores_in_use(run),
        device_busy_seconds=run.device.busy_ns / 1e9 / windows if run.device else None,
        device=run.device.name if run.device else None,
        bound=_bound(profile),
        operators=_operator_totals(run, windows),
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
        working_seconds=profile.working_seconds,
        uncounted_seconds=profile.uncounted_seconds,
        import_seconds=profile.seconds_at(Stage.IMPORTING),
        operator_steps=round(run.operator_steps / windows),
        exit_status=run.exit_status,
        outside_seconds=profile.seconds_at(Stage.OUTSIDE),
        counts_imports=bool(profile.rate[profile.stage == Stage.IMPORTING].any()),
        counts_outside=bool(profile.rate[profile.stage == Stage.OUTSIDE].any()),
        idle_seconds=profile.seconds_at(Stage.IDLE),
        memory=summarise_memory(run.memory, totals),
        device_memory=summarise_memory(run.device_memory, totals),
        tokens=counters(run).tokens or None,
        kernel_count=round(sum(kernel.count for kernel in kernels) / len(side.repeats)) if kernels else None,
        kernel_seconds=sum(kernel.total_ns for kernel in kernels) / 1e9 / len(side.repeats) if kernels else None,
    )


def cores_in_use(run: Run) -> float | None:
    """CPU time over wall time during the loop, for the loop's process."""
    own = counters(run)
    return own.share(own.cpu_ns) if own.span_ns else None


def affects_operators(difference: Difference) -> bool:
    """Whether the same operators may take another time because of it."""
    return difference.key.startswith(_AFFECT_OPERATORS) or difference.key in _OPERATOR_LIBRARIES


def differences(baseline: Run, candidate: Run) -> tuple[Difference, ...]:
    """Settings that are not the same. Another tool's trace says little, and its silence is no difference."""
    before, after = baseline.settings, candidate.settings
    both_captures = baseline.source == candidate.source == "capture"
    keys = before.keys() | after.keys() if both_captures else before.keys() & after.keys()
    return tuple(
        Difference(key, before.get(key), after.get(key)) for key in sorted(keys) if before.get(key) != after.get(key)
    )


def operator_changes(baseline: Profile | None, candidate: Profile) -> tuple[OperatorChange, ...]:
    """Operators by name and inputs, largest change first."""
    table: defaultdict[tuple[str, str, str], list[float]] = defaultdict(lambda: [0.0] * 6)
    for side, profile in enumerate((baseline, candidate)):
        if profile is None:
            continue
        run, units = profile.run, profile.window_units
        dtypes = {}
        for operator in run.operators:
            dtypes[operator.name, operator.shapes] = operator.dtypes
            row = table[operator.name, operator.shapes, operator.dtypes]
            row[side] += operator.count / units
            row[2 + side] += operator.self_ns / 1e9 / units
        for kernel in run.device.kernels if run.device else ():
            key = (kernel.operator or kernel.name, kernel.shapes)
            table[*key, dtypes.get(key, "")][4 + side] += kernel.total_ns / 1e9 / units
    changes = (OperatorChange(*key, row[0], row[1], row[2], row[3], row[4], row[5]) for key, row in table.items())
    return tuple(
        sorted(
            changes,
            key=lambda row: -abs(row.candidate - row.baseline) - abs(row.candidate_device - row.baseline_device),
        )
    )


def kernel_changes(baseline: Profile | None, candidate: Profile) -> tuple[KernelChange, ...]:
    """Device work by name, largest change first."""
    table: defaultdict[str, list[float]] = defaultdict(lambda: [0.0] * 4)
    operators = defaultdict(set)
    for side, profile in enumerate((baseline, candidate)):
        if profile and profile.run.device:
            for kernel in profile.run.device.kernels:
                table[kernel.name][side] += kernel.count / profile.window_units
                table[kernel.name][2 + side] += kernel.total_ns / 1e9 / profile.window_units
                operators[kernel.name].add(kernel.operator)
    changes = (KernelChange(name, tuple(sorted(operators[name] - {""})), *row) for name, row in table.items())
    return tuple(sorted(changes, key=lambda row: -abs(row.candidate - row.baseline)))


def innermost_own(frames: list[Frame]) -> Frame:
    """The innermost function that the job's author wrote, or else simply the innermost."""
    return next((frame for frame in reversed(frames) if frame.origin == "script"), frames[-1])


def _operator_totals(run: Run, windows: int) -> dict[str, OperatorTotal]:
    counts: Counter[str] = Counter()
    times: Counter[str] = Counter()
    for operator in run.operators:
        counts[operator.name] += operator.count
        times[operator.name] += operator.total_ns
    return {name: OperatorTotal(-(-counts[name] // windows), ns / 1e9 / windows) for name, ns in times.most_common()}


def _workers(profile: Profile) -> WorkerSummary | None:
    workers = profile.run.loader_workers
    if workers is None:
        return None
    seconds: defaultdict[tuple[str, str], float] = defaultdict(float)
    names = {}
    for label, spent in zip(profile.labels, profile.by_label().tolist(), strict=True):
        if spent and label.stack and label.actor == Actor.WORKERS:
            frame = innermost_own([profile.frames[index] for index in label.stack])
            seconds[frame.file, frame.name] += spent
            names[frame.file, frame.name] = frame.where
    largest = sorted(seconds, key=seconds.__getitem__, reverse=True)[:_MOST_WORKER_FUNCTIONS]
    functions = {names[key]: seconds[key] / sum(seconds.values()) for key in largest}
    return WorkerSummary(workers.starts, workers.launches, workers.start_method, functions)


def _bound(profile: Profile) -> Literal["host", "device", "data", "communication"] | None:
    def share(family: str) -> float:
        return sum(seconds for layer, seconds in profile.layers.items() if within(layer, family)) / (profile.total or 1)

    run, totals = profile.run, profile.totals
    data, communication = share("data"), share("communication")
    if max(data, communication) >= _BOUND_BY_WAITING:
        return "data" if data > communication else "communication"
    if any(notice.id == "device_unseen" for notice in run.notices):
        return None
    if run.device:
        # A trace that was cut from a running job may begin with a wait, which its time leaves out.
        seconds = totals.wall_seconds if run.source == "capture" or totals.steps else profile.total
        busy = run.device.busy_ns / 1e9 / max(1, profile.pooled.windows) / (seconds or 1)
        if run.operator_steps and (loop_seconds := profile.seconds_at(Stage.STEADY)):
            busy = run.device.step_busy_ns / 1e9 / run.operator_steps * totals.steps / loop_seconds
        return "device" if busy >= 0.5 else "host"
    return "host" if share("unattributed") < 0.5 else None
