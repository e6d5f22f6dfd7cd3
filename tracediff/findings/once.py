"""Costs that are paid once: imports, set-up and first steps."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from tracediff.compare import outside
from tracediff.findings.case import Case, Claim, Group
from tracediff.findings.overhead import compiled_most
from tracediff.model.results import CallPath
from tracediff.model.run import Stack
from tracediff.model.units import duration
from tracediff.profile.form import Actor, Label, Mode, Stage
from tracediff.stats.thresholds import ONCE_RATIO, ONCE_SLACK_SECONDS

_LEAST_CONTROL_SECONDS = 0.1
"""A package that imports faster has too few samples to show how fast the machine was."""
_NOTABLE_PART = 0.2
"""Of the difference. A function with less is not named."""
_SHORT_RUNS = "It matters only for short runs."
_OUTSIDE: dict[outside.Kind, str] = {
    "exit_handler": "Exit handlers",
    "program": "Programs that are not Python",
    "unseen": "Starting and ending the command",
}


def imports(case: Case) -> Iterator[Claim]:
    """Importing libraries. It is in the gap only when whole commands are compared."""
    group = _in_all(case, lambda label: label.stage == Stage.IMPORTING)
    if not (_longer(group.baseline * _slowing_of_shared_imports(case, group), group.candidate) or _counts(case, group)):
        return
    cost = outside.cost_of(case.alignment, "import")
    evidence = f"Imports take {duration(group.candidate)}, against {duration(group.baseline)}."
    node = None if cost.culprit is None else case.alignment.nodes[cost.culprit]
    where = {"where": cost.line.where} if cost.line else {}
    if node:
        module = case.frames[node].file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        evidence += f" `{module}` grew the most."
    if cost.script_line and cost.script_line != cost.line:
        evidence += f" The script comes to it from `{cost.script_line.where}`."
    title, advice = "Slower imports", _SHORT_RUNS
    yield _claim(case, "startup", group, node, layer="user", title=title, evidence=evidence, advice=advice, **where)


def around_the_work(case: Case) -> Iterator[Claim]:
    """Exit handlers, programs that are not Python, and the rest of the command's time that has no samples."""
    for kind, subject in _OUTSIDE.items():
        cost = outside.cost_of(case.alignment, kind)
        group = Group(cost.rows, cost.baseline, cost.candidate)
        if case.taken.isdisjoint(cost.rows) and (_longer(cost.baseline, cost.candidate) or _counts(case, group)):
            node = None if cost.culprit is None else case.alignment.nodes[cost.culprit]
            named = f" {case.name(node)} grew the most." if node and kind != "unseen" else ""
            evidence = f"{subject}: {duration(cost.candidate)}, against {duration(cost.baseline)}.{named}"
            title, layer = f"More time in {subject[0].lower()}{subject[1:]}", case.labels[cost.rows[0]].layer
            if kind != "unseen" or _counts(case, group):
                yield _claim(case, "startup", group, node, layer=layer, title=title, evidence=evidence, advice="")


def _counts(case: Case, in_all: Group) -> bool:
    """Whether it is in the gap, and plainly a notable part of it."""
    rows = case.mask(in_all.rows)
    gap = case.estimator.gap(rows)
    return (gap.low or 0) > 0 and gap.delta > _NOTABLE_PART * (case.candidate.total - case.baseline.total)


def set_up(case: Case) -> Iterator[Claim]:
    """Work before the first step. When whole runs are compared, it is explained like any other."""
    group = _in_all(case, lambda label: label.stage == Stage.BEFORE and label.mode == Mode.SET_UP)
    if case.basis.unit == "run" or case.candidate.run.source != "capture":
        return
    # It is the noisiest part of a run, so it must also be clear of a second allowance.
    if not _longer(group.baseline, group.candidate) or group.delta < 2 * ONCE_SLACK_SECONDS:
        return
    frames = case.frames

    def cause(path: CallPath) -> str | None:
        """The first library that the script calls, or else its own function."""
        own = [node for node in path.nodes if frames[node].origin == "script"]
        named = (node for node in path.nodes if not case.candidate.rules.is_plumbing(frames[node]))
        return next((node for node in named if frames[node].origin == "library"), own[-1] if own else None)

    node = _largest(case, group, cause)
    evidence = f"The work before the first step takes {duration(group.candidate)}, against {duration(group.baseline)}."
    evidence += f" {case.name(node)} grew the most." if node and frames[node].name != "<module>" else ""
    advice = _SHORT_RUNS
    yield _claim(case, "startup", group, node, layer="user", title="Slower set-up", evidence=evidence, advice=advice)


def first_steps(case: Case) -> Iterator[Claim]:
    """First steps that take far longer than the rest. In another tool's trace, the last step may too."""
    foreign = case.candidate.run.source != "capture"
    stages = (Stage.WARMUP, Stage.AFTER) if foreign else (Stage.WARMUP,)
    group = _in_all(case, lambda label: label.stage in stages and label.mode == Mode.STEPS)
    group = group if foreign else _without_what_recurs(case, group)
    if not _longer(group.baseline * max(1.0, case.estimator.drift.ratio), group.candidate):
        return
    layer = _largest(case, group, lambda path: path.layer)
    node = _largest(case, group, lambda path: case.entry(path) if path.layer == layer else None)
    workers = case.candidate.run.loader_workers
    if layer == "data.worker_startup" and workers and workers.launches > 1:
        return  # The first of many starts is no cause of its own.
    can_fork = layer == "data.worker_startup" and workers is not None and workers.start_method != "fork"
    method = f" by {workers.start_method}" if workers else ""
    kind, title, advice = {
        "compile": (
            "recompile",
            "Compiling in the first steps",
            f"{_SHORT_RUNS} Keep the compiler's cache between them.",
        ),
        "device.loading": (
            "startup",
            "Loading kernels at their first use",
            f"{_SHORT_RUNS} Run a few steps before the profiler starts.",
        ),
        "data.worker_startup": (
            "worker_startup",
            f"Starting DataLoader workers{method}",
            'Pass `multiprocessing_context="fork"` where that is safe.' if can_fork else "Start fewer workers.",
        ),
    }.get(layer or "", ("startup", f"Slow first{' or last' if foreign else ''} steps", _SHORT_RUNS))
    yield _claim(
        case,
        kind,
        group,
        node,
        layer=layer or "unattributed",
        title=title,
        evidence=f"They take {duration(group.candidate)} longer than usual steps, against {duration(group.baseline)} "
        f"in the baseline{f', mostly in `{layer}`' if layer else ''}.{compiled_most(case) * (layer == 'compile')}",
        advice=advice,
        override={"dataloader.start_method": "fork"} if can_fork else {},
        saving=group.delta / case.candidate.units if can_fork else None,
    )


def _in_all(case: Case, test: Callable[[Label], bool]) -> Group:
    """Seconds over the whole run, whether or not the ledger has them."""
    own = (row for row, label in enumerate(case.labels) if label.actor == Actor.JOB and test(label))
    rows = [row for row in own if row not in case.taken]
    before, after = (float(side.by_label()[rows].sum()) for side in (case.baseline, case.candidate))
    return Group(tuple(rows), before, after)


def _without_what_recurs(case: Case, group: Group) -> Group:
    """A stack whose time grew by more in the later steps than in the first ones is a cost of the loop."""
    growth, labels = (case.candidate.by_label() - case.baseline.by_label()).tolist(), case.labels
    later: defaultdict[Stack, float] = defaultdict(float)
    for row, label in enumerate(labels):
        if label.stage == Stage.STEADY and label.actor == Actor.JOB:
            later[label.stack] += (case.paths[row].candidate - case.paths[row].baseline) * case.candidate.units
    kept = {labels[row] for row in group.rows if later[labels[row].stack] <= max(0.0, growth[row])}
    return _in_all(case, kept.__contains__)


def _claim(case: Case, kind: str, in_all: Group, node: str | None, **fields: object) -> Claim:
    counted = case.group(row for row in in_all.rows if case.paths[row].baseline or case.paths[row].candidate)
    seconds = in_all.delta / case.candidate.units
    claim = case.claim(kind, counted, node, paid="once", seconds=seconds, in_gap=bool(counted.rows), **fields)
    return claim._replace(rows=frozenset(in_all.rows))


def _slowing_of_shared_imports(case: Case, group: Group) -> float:
    """The same modules of the same versions took this many times as long, so that much is the machine or its disk."""
    before, after = case.baseline.by_label(), case.candidate.by_label()
    by_package: defaultdict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for row in group.rows:
        modules = (node for node in reversed(case.paths[row].nodes) if case.frames[node].name == "<module>")
        node = next(modules, "")
        if node and case.alignment.status[node] == "matched" and not case.sources.has_other_version(node):
            by_package[case.frames[node].package][0] += before[row]
            by_package[case.frames[node].package][1] += after[row]
    by_package.pop("", None)
    ratios = sorted(times[1] / times[0] for times in by_package.values() if min(times) > _LEAST_CONTROL_SECONDS)
    return max(1.0, ratios[(len(ratios) - 1) // 2]) if ratios else 1.0


def _longer(before: float, after: float) -> bool:
    return after > ONCE_RATIO * before + ONCE_SLACK_SECONDS


def _largest(case: Case, group: Group, key: Callable[[CallPath], str | None]) -> str | None:
    """The value of `key` that grew most, if that is a notable part of the whole."""
    growth = case.candidate.by_label() - case.baseline.by_label()
    totals: defaultdict[str, float] = defaultdict(float)
    for row in group.rows:
        if name := key(case.paths[row]):
            totals[name] += float(growth[row])
    name = max(totals, key=totals.__getitem__, default=None)
    return name if name and totals[name] > _NOTABLE_PART * group.delta else None
