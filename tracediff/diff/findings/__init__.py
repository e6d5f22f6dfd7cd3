"""Naming the causes of a gap. Each finder claims the stacks that it explains, so that later ones leave them alone."""

from tracediff.diff.findings import data, device_sync, hooks, hotspots, model, once, overhead, reporting, straggler
from tracediff.diff.findings.case import Case
from tracediff.model.results import Finding

_FINDERS = (
    straggler.straggler,
    data.worker_startup,
    once.imports,
    hooks.hooks,
    reporting.logger,
    reporting.progress_bar,
    reporting.metrics,
    reporting.checkpoint,
    overhead.garbage_collection,
    overhead.recompilation,
    overhead.background_threads,
    device_sync.device_sync,
    model.padding,
    model.changed_modes,
    model.batching,
    data.slow_dataset,
    model.more_work,
    hotspots.in_frameworks,
    overhead.fixed_overhead,
    hotspots.elsewhere,
    hotspots.without_stacks,
    once.startup,
    once.first_steps,
)


def find(case: Case) -> tuple[Finding, ...]:
    """The findings, costliest over the candidate's run first."""
    found = [finding for finder in _FINDERS for finding in finder(case)]
    found.sort(key=lambda finding: -finding.seconds * (1 if finding.paid == "once" else case.candidate.units))
    return tuple(found)
