"""Comparing two sides, or describing one."""

import dataclasses

import numpy as np

from tracediff.compare import intervals
from tracediff.compare.align import Alignment, align
from tracediff.compare.caveats import caveats
from tracediff.compare.cut_short import reconsider
from tracediff.compare.graph import call_graph, call_paths
from tracediff.compare.ledger import PADDED_LAYERS
from tracediff.compare.modules import module_changes
from tracediff.compare.native import Native
from tracediff.compare.once import one_time_costs
from tracediff.compare.operator_noise import with_noise_marked
from tracediff.compare.outside import counted_phases
from tracediff.compare.packages import package_changes
from tracediff.compare.phases import Phases, match_phases
from tracediff.compare.scope import Scope, choose_scope, estimator_for
from tracediff.compare.summary import differences, kernel_changes, operator_changes, summarise
from tracediff.compare.work import Basis, choose_basis
from tracediff.explain import against_nothing, explain, explain_alone, savings
from tracediff.explain.growth import Growth
from tracediff.explain.native import with_native_code
from tracediff.model.results import CallPath, Comparison, Finding, Gap, LayerChange, Overview, Phase, Unit
from tracediff.profile.sides import Side
from tracediff.report.causes import as_saving, reworded
from tracediff.stats.drift import Drift
from tracediff.stats.estimator import Estimator

_PADDING_ERROR = 0.25
"""How far the estimate of padding's cost may be off, as a share of its change."""
_LEAST_SAVING = 0.02
"""Of the candidate's time. Unless some layer fell by this much, savings are not looked for."""


def compare(baseline: Side, candidate: Side, *, per: Unit | None = None) -> Comparison:
    """Split the gap among layers, and name its causes. `per` overrules the choice of the unit."""
    phases, scope = _prepared(baseline, candidate, per)
    basis, alignment = scope.basis, scope.alignment
    before, after = alignment.baseline.mean, alignment.candidate.mean
    paths = call_paths(alignment)
    described = phases.describe(_in_gap(paths))
    growth = _growth(basis, alignment, described)
    estimator, changed = growth.estimator, tuple(growth.differences)
    layers = _layers(estimator)
    findings, changes = explain(growth)
    native = Native(alignment)
    deep_paths = native.extended(paths)
    saved: tuple[Finding, ...] = ()
    if any(_fell(layer, after.total) for layer in layers):
        saved = savings(growth, _growth(basis, alignment.exchanged(), tuple(map(_exchanged, described))))
    result = Comparison(
        unit=basis.unit,
        baseline=summarise(alignment.baseline),
        candidate=summarise(alignment.candidate),
        work=basis.work,
        gap=estimator.total_gap(),
        verdict=estimator.verdict(),
        precision=estimator.precision(),
        layers=layers,
        findings=tuple(reworded(with_native_code(growth, native, found), basis.unit) for found in findings),
        graph=intervals.for_functions(call_graph(deep_paths, alignment, native), paths, estimator),
        paths=_timed(deep_paths),
        operators=with_noise_marked(growth.operators, layers),
        differences=changed,
        warnings=(*basis.notices, *caveats(estimator, changed)),
        phases=(*described, *counted_phases(alignment)),
        kernels=kernel_changes(before, after),
        packages=package_changes(deep_paths, native.frames, before, after),
        modules=intervals.for_modules(growth.modules, estimator),
        savings=tuple(as_saving(finding, basis.unit) for finding in saved),
        changes=changes,
        whole_command=scope.whole_command,
    )
    return reconsider(result, baseline, candidate)


def timed(baseline: Side, candidate: Side, *, per: Unit | None = None) -> tuple[Unit, float, Gap]:
    """The unit, the baseline's time and the gap, as `compare` gives them, with no search for causes."""
    _, scope = _prepared(baseline, candidate, per)
    estimator = estimator_for(scope.basis, scope.alignment)
    return scope.basis.unit, estimator.baseline.mean.total, estimator.total_gap()


def overview(side: Side, *, per: Unit | None = None) -> Overview:
    """One side by itself."""
    phases, scope = _prepared(side, side, per)
    basis, alignment = scope.basis, scope.alignment
    modules, native = module_changes(alignment, alone=True), Native(alignment)
    alignment = against_nothing(alignment)
    paths, operators = call_paths(alignment), operator_changes(None, alignment.candidate.mean)
    estimator = Estimator(alignment.baseline, alignment.candidate, Drift())
    growth = Growth(basis, estimator, alignment, (), operators, phases.describe(_in_gap(paths), alone=True), alone=True)
    paths = native.extended(paths)
    return Overview(
        unit=basis.unit,
        run=summarise(alignment.candidate),
        layers=dict(sorted(alignment.candidate.mean.layers.items(), key=lambda item: -item[1])),
        graph=call_graph(paths, alignment, native),
        paths=_timed(paths),
        operators=operators,
        phases=tuple(growth.phases),
        kernels=kernel_changes(None, alignment.candidate.mean),
        modules=modules,
        packages=package_changes(paths, native.frames, alignment.baseline.mean, alignment.candidate.mean),
        findings=tuple(reworded(finding, basis.unit) for finding in explain_alone(growth)),
    )


def _growth(basis: Basis, alignment: Alignment, phases: tuple[Phase, ...]) -> Growth:
    before, after = alignment.baseline.mean, alignment.candidate.mean
    changed, operators = differences(before.run, after.run), operator_changes(before, after)
    return Growth(
        basis, estimator_for(basis, alignment), alignment, changed, operators, phases, module_changes(alignment)
    )


def _exchanged(phase: Phase) -> Phase:
    return dataclasses.replace(
        phase,
        baseline=phase.candidate,
        candidate=phase.baseline,
        baseline_count=phase.candidate_count,
        candidate_count=phase.baseline_count,
    )


def _fell(layer: LayerChange, total: float) -> bool:
    # A cost that comes in a few bursts has a wide interval, however plain it is in the samples.
    halved = layer.candidate < layer.baseline / 2
    return -layer.delta > _LEAST_SAVING * total and (layer.high is None or layer.high < 0 or halved)


def _prepared(baseline: Side, candidate: Side, per: Unit | None) -> tuple[Phases, Scope]:
    phases = match_phases(align(baseline, candidate))
    once = one_time_costs(phases.alignment)
    return phases, choose_scope(phases.alignment, choose_basis(phases, once, per), once.counted, per)


def _timed(paths: tuple[CallPath, ...]) -> tuple[CallPath, ...]:
    return tuple(path for path in paths if path.baseline or path.candidate)


def _in_gap(paths: tuple[CallPath, ...]) -> set[str]:
    return {path.phase for path in _timed(paths)}


def _layers(estimator: Estimator) -> tuple[LayerChange, ...]:
    before, after = estimator.baseline.mean.layers, estimator.candidate.mean.layers
    layer_of = np.array([label.layer for label in estimator.candidate.mean.labels])
    slack = _PADDING_ERROR * abs(after.get("padding", 0) - before.get("padding", 0))
    rows = []
    for layer in sorted(before.keys() | after.keys()):
        gap = estimator.gap(layer_of == layer)
        if layer in ("padding", *PADDED_LAYERS) and gap.low is not None and gap.high is not None:
            gap = dataclasses.replace(gap, low=gap.low - slack, high=gap.high + slack)
        rows.append(LayerChange(layer, before.get(layer, 0.0), after.get(layer, 0.0), gap.delta, gap.low, gap.high))
    return tuple(sorted(rows, key=lambda row: -abs(row.delta)))
