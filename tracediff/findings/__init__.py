"""Naming the causes of a gap. A finder is a function from the evidence to claims, and `settle` decides among them."""

from tracediff.findings import (
    changes,
    data,
    device_sync,
    hooks,
    hotspots,
    memory,
    model,
    once,
    overhead,
    pools,
    recomputation,
    reporting,
    schedule,
    straggler,
)
from tracediff.findings.backward import with_backward_passes
from tracediff.findings.case import Case, Claim
from tracediff.findings.explain import explained
from tracediff.findings.garbage import with_collections
from tracediff.findings.modules import name_modules
from tracediff.findings.settings import blame_settings
from tracediff.findings.settle import Finder, Grounds, settle
from tracediff.findings.stacks import with_stacks
from tracediff.model.results import Finding

FINDERS: dict[Finder, Grounds] = {
    once.imports: Grounds.COUNT,
    once.around_the_work: Grounds.COUNT,
    once.set_up: Grounds.COUNT,
    once.first_steps: Grounds.COUNT,
    straggler.straggler: Grounds.COUNT,
    data.worker_startup: Grounds.COUNT,
    schedule.more_passes: Grounds.COUNT,
    schedule.validation: Grounds.COUNT,
    overhead.recompilation: Grounds.COUNT,
    overhead.background_threads: Grounds.COUNT,
    device_sync.device_sync: Grounds.COUNT,
    model.padding: Grounds.COUNT,
    memory.memory: Grounds.COUNT,
    model.changed_modes: Grounds.SETTING,
    model.batching: Grounds.SETTING,
    schedule.larger_batches: Grounds.SETTING,
    schedule.accumulation: Grounds.SETTING,
    changes.in_libraries: Grounds.SOURCE,
    pools.pool_workers: Grounds.WORKERS,
    pools.without_the_pool: Grounds.WORKERS,
    hooks.hooks: Grounds.LAYER,
    reporting.logger: Grounds.LAYER,
    reporting.progress_bar: Grounds.LAYER,
    reporting.metrics: Grounds.LAYER,
    reporting.checkpoint: Grounds.LAYER,
    data.slow_dataset: Grounds.LAYER,
    recomputation.recomputation: Grounds.LAYER,
    model.more_work: Grounds.LAYER,
    hotspots.in_frameworks: Grounds.LAYER,
    overhead.fixed_overhead: Grounds.DIFFUSE,
    hotspots.elsewhere: Grounds.REST,
    hotspots.without_stacks: Grounds.REST,
}


def claims(case: Case) -> list[Claim]:
    """What the finders settle on, and then what lies behind it: allocation, a part of the model, a setting."""
    found = with_collections(case, with_backward_passes(case, settle(case, FINDERS)))
    return list(blame_settings(case, name_modules(case, found)))


def find(case: Case) -> tuple[Finding, ...]:
    """The findings, costliest over the candidate's run first."""
    found = [with_stacks(case, claim) for claim in explained(case, claims(case))]
    found.sort(key=lambda one: (-one.seconds * (1 if one.paid == "once" else case.candidate.units), one.id, one.title))
    return tuple(found)
