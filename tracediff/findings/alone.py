"""Findings on one run by itself: what it could do without. The model's own work is what it is for, and is none."""

import dataclasses
from collections.abc import Iterator

from tracediff.compare.align import Alignment
from tracediff.findings import data, device_sync, garbage, hooks, memory, model, overhead, reporting
from tracediff.findings.advice import advise
from tracediff.findings.case import Case, Claim, Group
from tracediff.findings.explain import explained
from tracediff.findings.settle import Finder, Grounds, settle
from tracediff.findings.stacks import with_stacks
from tracediff.model.results import Finding
from tracediff.model.run import Device, Run
from tracediff.profile.form import Profile, Stage
from tracediff.stats.thresholds import PLAIN_Z

_LEAST_SHARE = 0.1
"""Of the run's time. Every job spends a little on its data and its logs."""
_MOST_GROWING = 3


class Alone(Case):
    """A run against a baseline that does nothing."""

    def grew(self, group: Group) -> bool:
        """Whether the time matters, and rests on enough samples."""
        return group.candidate > max(_LEAST_SHARE * self.candidate.total, PLAIN_Z**2 * self.candidate.tick)

    def times(self, group: Group) -> str:
        """Such as `1.20 ms per step, or 30% of the time`."""
        return f"{self.per_unit(group.candidate)}, or {group.candidate / self.candidate.total:.0%} of the time"

    def against(self, baseline: str) -> str:
        """There is nothing to set a figure against."""
        return ""


def against_nothing(alignment: Alignment) -> Alignment:
    """With the baseline's time and counts taken away."""

    def emptied(profile: Profile) -> Profile:
        run = profile.run
        bare = Run(run.source, run.wall_ns, settings=run.settings, device=run.device and Device(run.device.name, 0))
        return dataclasses.replace(profile, run=bare, samples=profile.samples[:0])

    recorded = (emptied(alignment.recorded[0]), alignment.recorded[1])
    return dataclasses.replace(alignment, baseline=alignment.baseline.each(emptied), recorded=recorded)


def find_alone(case: Alone) -> tuple[Finding, ...]:
    """The findings, costliest first."""
    finders: dict[Finder, Grounds] = {
        data.worker_startup: Grounds.COUNT,
        overhead.recompilation: Grounds.COUNT,
        device_sync.device_sync: Grounds.COUNT,
        model.padding: Grounds.COUNT,
        memory.growing_memory: Grounds.COUNT,
        _anomaly_mode: Grounds.SETTING,
        hooks.hooks: Grounds.LAYER,
        reporting.logger: Grounds.LAYER,
        reporting.progress_bar: Grounds.LAYER,
        reporting.metrics: Grounds.LAYER,
        reporting.checkpoint: Grounds.LAYER,
        data.slow_dataset: Grounds.LAYER,
        _growing: Grounds.REST,
    }
    # With no loop, getting data or saving a file may be all that the job is for.
    if not case.candidate.totals.steps:
        finders = {overhead.recompilation: Grounds.COUNT} if case.candidate.run.source == "capture" else {}
    found = [
        with_stacks(case, claim) for claim in explained(case, garbage.with_collections(case, settle(case, finders)))
    ]
    found.sort(key=lambda one: (-one.seconds * (1 if one.paid == "once" else case.candidate.units), one.id, one.title))
    return tuple(found)


def _anomaly_mode(case: Case) -> Iterator[Claim]:
    if case.setting("torch.anomaly_mode"):
        tracing = {index for index, frame in enumerate(case.candidate.frames) if frame.file == "traceback.py"}
        if case.grew(group := case.where(lambda label: tracing.intersection(label.stack))):
            yield case.claim(
                "anomaly_mode",
                group,
                None,
                title="Anomaly detection is on",
                evidence=f"Its stack traces alone take {case.times(group)}.",
                advice=advise(case, "anomaly_mode").text,
            )


def _growing(case: Case) -> Iterator[Claim]:
    """A function that takes longer and longer, as one does that goes through a list which each step adds to."""
    loop = case.where(lambda label: label.stage == Stage.STEADY and label.layer not in ("gc", "unattributed"))
    functions = case.split(loop, lambda path: case.innermost(path, "script", "library"))
    growing = [item for item in functions.items() if case.grew(item[1]) and case.paid(item[1]) == "growing"]
    for node, group in growing[:_MOST_GROWING]:
        yield case.claim(
            "hotspot",
            group,
            node,
            title=f"{case.name(node)} takes longer as the run goes on",
            evidence=f"It takes {case.times(group)}.",
            advice="",
        )
