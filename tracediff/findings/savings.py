"""What the candidate spends less on. The finders are asked with the runs exchanged, and the answers turned round."""

import dataclasses
import itertools
from typing import Literal

from tracediff.findings import claims
from tracediff.findings.case import Case, Claim, spell
from tracediff.findings.explain import explained
from tracediff.findings.garbage import ONE_COLLECTION
from tracediff.findings.modes import THREAD_SETTINGS
from tracediff.findings.modules import undone
from tracediff.findings.stacks import with_stacks
from tracediff.model.results import Finding, PackageChange, SourceDiff
from tracediff.model.run import LOOPS_AT_ONCE
from tracediff.model.units import byte_size, duration

_TITLES = {
    "anomaly_mode": "Anomaly detection is off",
    "autograd": "Autograd is off during inference",
    "batching": "More work in each batch or update",
    "checkpoint": "Less time saving checkpoints",
    "device_sync": "Less waiting for the device",
    "dtype": "Faster number types or layout",
    "fixed_overhead": "Less framework overhead",
    "gc": "Less garbage collection",
    "logger": "Less time writing logs",
    "memory": "Less fresh memory for the system to supply",
    "more_work": "The model does less work",
    "padding": "Less compute spent on padding",
    "progress_bar": "Less time in the progress bar",
    "recompile": "Less compiling",
    "slow_dataset": "Less time getting batches",
    "startup": "Less one-time work",
    "straggler": "Less waiting for a late rank",
    "threads": "A better use of threads or cores",
    "worker_startup": "Less time starting workers",
}
"""Any other is named for its function."""
_SETTINGS = {
    "anomaly_mode": ("torch.anomaly_mode",),
    "autograd": ("torch.grad_enabled", "torch.inference_mode"),
    "batching": ("dataloader.batch_size", "pipeline.batch_size"),
    "dtype": ("model.dtype", "input.", "torch.autocast"),
    "threads": (*THREAD_SETTINGS, LOOPS_AT_ONCE),
    "worker_startup": ("dataloader.persistent_workers", "dataloader.num_workers", "dataloader.start_method"),
}
"""Those that each kind of finding is about."""
_OPPOSITE: dict[str, Literal["added", "removed"]] = {"added": "removed", "removed": "added"}


def savings(case: Case, exchanged: Case) -> tuple[Finding, ...]:
    """`exchanged` has the same rows, and this case's baseline for its candidate."""
    # That the baseline happened to have one full collection in its loop is no saving of the candidate's.
    costs = (one for one in explained(exchanged, claims(exchanged)) if one.finding.title != ONE_COLLECTION)
    found = [with_stacks(case, _turned(case, exchanged, one)) for one in costs if one.finding.in_gap]
    found.sort(key=lambda one: (-one.seconds * (1 if one.paid == "once" else case.candidate.units), one.id, one.title))
    return tuple(found)


def _turned(case: Case, exchanged: Case, claim: Claim) -> Claim:
    cost, group = claim.finding, case.group(claim.rows)
    title = _TITLES.get(cost.id) or f"Less time in {case.name(cost.node)}"
    evidence = [f"It takes {case.times(group)}."]
    if not group.candidate:
        evidence = [f"It takes {case.per_unit(group.baseline)} in the baseline, and was not seen in the candidate."]
    if cost.paid == "once":  # The ledger may leave such time out.
        evidence = [f"That saves {duration(cost.seconds)} in all."]
    changed = case.changed(*cost.settings, *_SETTINGS.get(cost.id, ()))
    source = cost.source and _turned_diff(cost.source)
    package = cost.package and _turned_package(cost.package)
    if cost.settings:
        title = spell(changed)
    elif changed:
        evidence.append(f"{spell(changed)}.")
    elif source and source.status == "changed":
        title = f"Less time in `{source.function}`, which changed"
    if package and (old := package.baseline_version) and package.candidate_version not in (None, old):
        evidence.append(f"{package.name} went from {old} to {package.candidate_version}.")
    module = next((row for row in case.modules if row.baseline and row.baseline.name == cost.module), None)
    if cost.module and not cost.settings and (change := undone(exchanged, cost.module)):
        title, evidence = change, [f"The model takes {case.times(group)}."]
    elif module and module.depth:
        evidence.append(f"In the model, `{module.name}` saves most.")
    if cost.bytes:
        evidence.append(f"Its peak is {byte_size(cost.bytes)} lower.")
    if cost.id == "more_work":
        counts = {(phase.name, phase.counts): (phase.baseline_count, phase.candidate_count) for phase in case.phases}
        own = case.leader(group, lambda path: path.phase if path.baseline > path.candidate else None)
        for (name, counted), (before, after) in counts.items():
            if name == own and counted != "visits" and (after or 0) < (before or 0):
                evidence.append(f"The {counted} in {name} went from {before:,} to {after or 0:,}.")
    paddings = [side.run.padding for side in (case.baseline, case.candidate)]
    if cost.id == "padding" and len(widths := [own.positions / own.rows for own in paddings if own and own.rows]) > 1:
        evidence.append(f"Rows are {widths[1]:.0f} positions wide, against {widths[0]:.0f}.")
    saving = Finding(
        cost.id,
        cost.layer,
        cost.seconds,
        cost.paid,
        cost.where,
        title,
        " ".join(evidence),
        advice="",
        node=cost.node if cost.node in case.graph else None,
        behind=tuple(dataclasses.replace(own, baseline=own.candidate, candidate=own.baseline) for own in cost.behind),
        module=module.name if module else None,
        settings=cost.settings,
        source=source,
        package=package,
    )
    return Claim(saving, claim.rows)


def _turned_diff(diff: SourceDiff) -> SourceDiff:
    lines = []
    for is_edit, stretch in itertools.groupby(diff.lines, key=lambda line: line.kind in _OPPOSITE):
        turned = [
            dataclasses.replace(
                line,
                kind=_OPPOSITE[line.kind] if is_edit else line.kind,
                baseline_line=line.candidate_line,
                candidate_line=line.baseline_line,
                baseline=line.candidate,
                candidate=line.baseline,
            )
            for line in stretch
        ]
        lines += sorted(turned, key=lambda line: line.kind == "added")
    status = _OPPOSITE.get(diff.status) or diff.status
    return dataclasses.replace(diff, status=status, lines=tuple(lines))


def _turned_package(own: PackageChange) -> PackageChange:
    return PackageChange(own.name, own.candidate_version, own.baseline_version, own.candidate, own.baseline, -own.delta)
