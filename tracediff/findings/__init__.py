"""Naming the causes of a gap. Each finder claims the stacks that it explains, so that later ones leave them alone."""

from tracediff.findings import (
    data,
    device_sync,
    hooks,
    hotspots,
    model,
    once,
    overhead,
    reporting,
    schedule,
    straggler,
)
from tracediff.findings.case import Case
from tracediff.model.results import Finding

_FINDERS = (
    straggler.straggler,
    data.worker_startup,
    once.imports,
    schedule.validation,
    hooks.hooks,
    reporting.logger,
    reporting.progress_bar,
    reporting.metrics,
    reporting.checkpoint,
    overhead.recompilation,
    overhead.garbage_collection,
    overhead.background_threads,
    device_sync.device_sync,
    model.padding,
    model.changed_modes,
    model.batching,
    schedule.accumulation,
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
