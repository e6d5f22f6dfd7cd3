"""Costs that are paid once, and so are in no step's time."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from tracediff.findings.case import Case, Group
from tracediff.model.results import CallPath, Finding
from tracediff.model.units import duration
from tracediff.profile.classify import IMPORTS
from tracediff.profile.form import Part

_LEAST_SECONDS = 0.5
_LEAST_RATIO = 1.4
"""Start-up is measured once a run, and depends on what the disk has cached."""
_LEAST_CONTROL_SECONDS = 0.1
_NO_ROWS = Group((), 0, 0)


def imports(case: Case) -> Iterator[Finding]:
    """Libraries that are imported in a run with no steps, or inside the loop."""
    group = case.layers(IMPORTS)
    if case.grew(group):
        node = case.leader(group, case.entry)
        package = case.alignment.frames[node].package if node else ""
        yield case.explain(
            "startup",
            group,
            node,
            seconds=group.delta * case.candidate.units,
            paid="once",
            title="Importing libraries",
            evidence=f"Imports take {case.times(group)}. `{package}` grew the most.",
            advice="It matters only for short runs. Import only what the run uses.",
        )


def startup(case: Case) -> Iterator[Finding]:
    """Time before the first step, imports above all."""
    before, after = (ledger.profile.totals.startup_seconds for ledger in (case.baseline, case.candidate))
    if case.basis.unit == "run" or case.candidate.profile.run.source != "capture":
        return
    if not _longer(before * _slowing_of_shared_imports(case), after):
        return
    frames = case.alignment.frames

    def cause(path: CallPath) -> str | None:
        """The first library that the script imports or calls, or else its own function."""
        own = [node for node in path.nodes if frames[node].origin == "script"]
        return next((node for node in path.nodes if frames[node].origin == "library"), own[-1] if own else None)

    node, seconds = _largest(case, Part.STARTUP, cause)
    evidence = f"The first step begins after {duration(after)}, against {duration(before)}."
    advice = "It matters only for short runs. Load less before the loop, or load it lazily."
    if node and seconds > 0.2 * (after - before):
        frame = frames[node]
        what = f"Importing `{frame.package}`" if frame.name == "<module>" and frame.package else case.name(node)
        # An import may contain others that the baseline made by itself.
        part = f"{duration(seconds)} of the difference" if seconds < after - before else "all of the difference"
        evidence += f" {what} accounts for {part}."
    else:
        node = None
    yield case.explain(
        "startup",
        _NO_ROWS,
        node,
        layer="user",
        seconds=after - before,
        paid="once",
        title="Slower start-up",
        evidence=evidence,
        advice=advice,
    )


def first_steps(case: Case) -> Iterator[Finding]:
    """First or last steps that take far longer than the rest."""
    before, after = (ledger.profile.totals.once_seconds for ledger in (case.baseline, case.candidate))
    if case.basis.unit == "run" or not _longer(before * max(1.0, case.judge.drift.ratio), after):
        return
    layer, _ = _largest(case, Part.ONCE, lambda path: path.layer)
    node, _ = _largest(case, Part.ONCE, lambda path: case.entry(path) if path.layer == layer else None)
    workers = case.candidate.profile.run.workers
    if layer == "data.worker_startup" and workers and workers.launches > 1:
        return  # The first of many starts is no cause of its own.
    can_fork = layer == "data.worker_startup" and workers is not None and workers.start_method != "fork"
    method = f" by {workers.start_method}" if workers else ""
    kind, title, advice = {
        "compile": (
            "recompile",
            "Compiling in the first steps",
            "It matters only for short runs. Keep the compiler's cache between them.",
        ),
        "data.worker_startup": (
            "worker_startup",
            f"Starting DataLoader workers{method}",
            'Pass `multiprocessing_context="fork"` where that is safe.' if can_fork else "Start fewer workers.",
        ),
    }.get(layer or "", ("startup", "Slow first or last steps", "It matters only for short runs."))
    yield case.explain(
        kind,
        _NO_ROWS,
        node,
        layer=layer or "unattributed",
        seconds=after - before,
        paid="once",
        title=title,
        evidence=f"The first or last steps take {duration(after)} longer than the rest, against {duration(before)} in "
        f"the baseline{f', mostly in `{layer}`' if layer else ''}. That is left out of the time per {case.basis.unit}.",
        advice=advice,
        override={"dataloader.start_method": "fork"} if can_fork else {},
        saving=after - before if can_fork else None,
    )


def _slowing_of_shared_imports(case: Case) -> float:
    """The same modules of the same versions took this many times as long, so that much is the machine or its disk."""
    if any(None not in (row.baseline, row.candidate) for row in case.changed("version.")):
        return 1.0
    before, after = (table[:, Part.STARTUP] for table in (case.alignment.baseline, case.alignment.candidate))
    by_package: defaultdict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for row, path in enumerate(case.alignment.paths):
        if path.layer == IMPORTS:
            frames = (case.alignment.frames[node] for node in reversed(path.nodes))
            package = next(frame.package for frame in frames if frame.package and frame.name == "<module>")
            by_package[package][0] += before[row]
            by_package[package][1] += after[row]
    ratios = sorted(times[1] / times[0] for times in by_package.values() if min(times) > _LEAST_CONTROL_SECONDS)
    return max(1.0, ratios[(len(ratios) - 1) // 2]) if ratios else 1.0


def _longer(before: float, after: float) -> bool:
    return after - before > _LEAST_SECONDS and after > _LEAST_RATIO * before


def _largest(case: Case, part: Part, key: Callable[[CallPath], str | None]) -> tuple[str | None, float]:
    growth = case.alignment.candidate[:, part] - case.alignment.baseline[:, part]
    totals: defaultdict[str, float] = defaultdict(float)
    for row in growth.nonzero()[0].tolist():
        if name := key(case.alignment.paths[row]):
            totals[name] += float(growth[row])
    return max(totals.items(), key=lambda item: item[1], default=(None, 0.0))
