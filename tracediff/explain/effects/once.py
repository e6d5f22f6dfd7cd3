"""Costs that are paid once: imports, exit, other programs, set-up and first steps."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from tracediff.compare import outside
from tracediff.explain.claims import Claim, Grounds
from tracediff.explain.effects.compiler import in_its_words
from tracediff.explain.growth import NOTABLE, Growth, Row, Time
from tracediff.explain.locate import Place
from tracediff.model.causes import Fact
from tracediff.model.run import Stack
from tracediff.profile.form import Mode, Stage
from tracediff.stats.thresholds import ONCE_RATIO, ONCE_SLACK_SECONDS

_LEAST_CONTROL_SECONDS = 0.1
"""A package that imports faster has too few samples to show how fast the machine was."""
_FIRST_STEPS = {
    "compile": ("first_compile", "recompile"),
    "device.loading": ("kernel_loading", "startup"),
    "data.worker_startup": ("first_workers", "worker_startup"),
}
"""The kind and the id, by the layer that grew most."""


def claims(growth: Growth) -> Iterator[Claim]:
    """A time that is measured once has no spread to go by, so it must be far longer."""
    machine = _slowing_of_shared_imports(growth)
    yield from _outside(growth, machine)
    # When whole runs are compared, set-up is explained like any other work.
    if growth.basis.unit != "run" and growth.candidate.run.source == "capture":
        set_up = growth.job.where(lambda row: row.label.stage == Stage.BEFORE and row.label.mode == Mode.SET_UP)
        # It is the noisiest part of a run, so it must also be clear of a second allowance.
        holds = _longer(growth, machine, least_seconds=2 * ONCE_SLACK_SECONDS)
        yield Claim("set_up", set_up, Grounds.STALL, "startup", holds=holds, fields={"paid": "once", "layer": "user"})
    yield from _first_steps(growth)


def _outside(growth: Growth, machine: float) -> Iterator[Claim]:
    """What is no working time. It is in the gap only when whole commands are compared."""
    for kind, time in growth.job.split(lambda row: outside.kind_of(row.label)).items():
        gap = growth.estimator.gap(growth.mask(time))
        counts = (gap.low or 0) > 0 and gap.delta > NOTABLE * growth.gap.delta
        if not (counts or (kind != "unseen" and _longer(growth, machine if kind == "import" else 1.0)(time))):
            continue
        cost = outside.cost_of(growth.alignment, kind)
        node = None if cost.culprit is None else growth.alignment.nodes[cost.culprit]
        name, layer = growth.name(node), "user" if kind == "import" else next(iter(time)).layer
        if node and kind == "import":
            name = growth.frames[node].file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        facts = [Fact("grew_most", subject=name)] if node and kind != "unseen" else []
        if cost.script_line and cost.script_line != cost.line:
            facts.append(Fact("script_line", subject=cost.script_line.where))
        fields = {"paid": "once", "layer": layer, **({"where": cost.line.where} if cost.line else {})}
        yield Claim(
            kind, time, Grounds.STALL, "startup", (), name, tuple(facts), holds=bool, place=Place(node), fields=fields
        )


def _first_steps(growth: Growth) -> Iterator[Claim]:
    """First steps that take far longer than the rest. In another tool's trace, the last step may too."""
    foreign = growth.candidate.run.source != "capture"
    stages = (Stage.WARMUP, Stage.AFTER) if foreign else (Stage.WARMUP,)
    later: defaultdict[Stack, float] = defaultdict(float)
    for row in () if foreign else growth.gap.where(lambda row: row.label.stage == Stage.STEADY):
        later[row.label.stack] += row.candidate - row.baseline
    # A stack whose time grew by more in the later steps than in the first ones is a cost of the loop.
    time = growth.job.where(lambda row: row.label.stage in stages and row.label.mode == Mode.STEPS)
    time = time.where(lambda row: later[row.label.stack] <= max(0.0, row.candidate - row.baseline))
    layer, workers = _largest(time, lambda row: row.layer), growth.candidate.run.loader_workers
    if layer == "data.worker_startup" and workers and workers.launches > 1:
        return  # The first of many starts is no cause of its own.
    kind, id_ = _FIRST_STEPS.get(layer or "", ("edge_steps" if foreign else "first_steps", "startup"))
    claim = Claim(
        kind,
        time,
        Grounds.STALL,
        id_,
        holds=_longer(growth, max(1.0, growth.estimator.drift.ratio)),
        place=Place(_largest(time, lambda row: growth.entry(row) if row.layer == layer else None)),
        fields={"paid": "once", "layer": layer or "unattributed"},
        values={"start_method": workers.start_method if workers else None},
    )
    yield in_its_words(growth, claim) if layer == "compile" else claim


def _longer(growth: Growth, machine: float = 1.0, least_seconds: float = 0.0) -> Callable[[Time], bool]:
    """The test for a cost that is paid once, on a machine that was `machine` times as slow for the candidate."""
    units = growth.candidate.units

    def holds(time: Time) -> bool:
        allowed = ONCE_RATIO * machine * time.baseline + ONCE_SLACK_SECONDS / units
        return time.candidate > allowed and time.delta * units >= least_seconds

    return holds


def _slowing_of_shared_imports(growth: Growth) -> float:
    """Return how much slower the unchanged packages imported, which measures the machine, such as a cold disk cache."""

    def unchanged_package(row: Row) -> str | None:
        node = next((node for node in reversed(row.nodes) if growth.name(node) == "<module>"), "")
        is_same = node and growth.alignment.status[node] == "matched" and not growth.sources.has_other_version(node)
        return growth.frames[node].package or None if is_same else None

    least = _LEAST_CONTROL_SECONDS / growth.candidate.units
    imports = growth.job.where(lambda row: row.label.stage == Stage.IMPORTING)
    packages = imports.split(unchanged_package).values()
    ratios = sorted(time.candidate / time.baseline for time in packages if min(time.baseline, time.candidate) > least)
    return max(1.0, ratios[(len(ratios) - 1) // 2]) if ratios else 1.0


def _largest(time: Time, key: Callable[[Row], str | None]) -> str | None:
    """The value of `key` that grew most, if that is a notable part of the whole."""
    return next((name for name, part in time.split(key).items() if part.delta > NOTABLE * time.delta), None)
