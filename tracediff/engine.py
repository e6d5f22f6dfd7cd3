"""Comparing two sides, or describing one."""

import dataclasses

from tracediff import findings
from tracediff.compare.align import Alignment, align, call_graph, describe
from tracediff.compare.caveats import caveats
from tracediff.compare.drift import estimate_drift
from tracediff.compare.judge import Judge, Measured
from tracediff.compare.ledger import PADDED_LAYERS, open_ledger, padded_share, padded_shares, same_model_work
from tracediff.compare.set_duration import reconsider
from tracediff.compare.summary import differences, operator_changes, summarise
from tracediff.compare.work import choose_basis
from tracediff.findings.case import Case
from tracediff.model.errors import TracediffError
from tracediff.model.results import CallPath, Comparison, LayerChange, Overview
from tracediff.profile.sides import Side

_PADDING_ERROR = 0.25
"""How far the estimate of padding's cost may be off, as a share of its change."""


def compare(baseline: Side, candidate: Side) -> Comparison:
    """Split the gap among layers, and name its causes."""
    basis = choose_basis(baseline.mean, candidate.mean)
    shares = padded_shares(baseline.mean, candidate.mean, basis)
    measured = []
    for side, share in zip((baseline, candidate), shares, strict=True):
        mean = open_ledger(side.mean, basis, share)
        if mean.total <= 0:
            raise TracediffError(f"{side.name} covers no time, so there is nothing to compare.")
        runs = [open_ledger(profile, basis, share) for profile in side.repeats] if len(side.repeats) > 1 else [mean]
        measured.append(Measured(mean, runs))
    before, after = measured[0].mean, measured[1].mean
    alignment = align(before, after)
    changed = differences(baseline.mean.run, candidate.mean.run)
    drift = estimate_drift(before, after, alignment, same_model_work(before, after, basis), changed)
    judge = Judge(measured[0], measured[1], drift)
    graph = call_graph(alignment)
    operators = operator_changes(before, after)
    result = Comparison(
        unit=basis.unit,
        baseline=summarise(baseline, before),
        candidate=summarise(candidate, after),
        work=basis.work,
        gap=judge.gap(),
        verdict=judge.verdict(),
        precision=judge.precision(),
        layers=_layers(judge),
        findings=findings.find(Case(basis, judge, alignment, graph, changed, operators)),
        graph=describe(graph, alignment),
        paths=_timed_paths(alignment),
        operators=operators,
        differences=changed,
        warnings=(*basis.notices, *caveats(judge, changed)),
    )
    return reconsider(result, baseline, candidate)


def overview(side: Side) -> Overview:
    """One side by itself."""
    basis = choose_basis(side.mean, side.mean)
    ledger = open_ledger(side.mean, basis, padded_share(side.mean))
    alignment = align(None, ledger)
    return Overview(
        unit=basis.unit,
        run=summarise(side, ledger),
        layers=dict(sorted(ledger.layers.items(), key=lambda item: -item[1])),
        graph=describe(call_graph(alignment), alignment),
        paths=_timed_paths(alignment),
        operators=operator_changes(None, ledger),
    )


def _timed_paths(alignment: Alignment) -> tuple[CallPath, ...]:
    return tuple(path for path in alignment.paths if path.baseline or path.candidate)


def _layers(judge: Judge) -> tuple[LayerChange, ...]:
    before, after = judge.baseline.mean.layers, judge.candidate.mean.layers
    slack = _PADDING_ERROR * abs(after.get("padding", 0) - before.get("padding", 0))
    rows = []
    for layer in sorted(before.keys() | after.keys()):
        gap = judge.gap(layer)
        if layer in ("padding", *PADDED_LAYERS) and gap.low is not None and gap.high is not None:
            gap = dataclasses.replace(gap, low=gap.low - slack, high=gap.high + slack)
        rows.append(LayerChange(layer, before.get(layer, 0.0), after.get(layer, 0.0), gap.delta, gap.low, gap.high))
    return tuple(sorted(rows, key=lambda row: -abs(row.delta)))
