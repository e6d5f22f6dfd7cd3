"""From two profiles to typed causes, with no English.

`growth` is the table of what grew. The modules of `changes` and `effects` make claims on it, `assign` shares it out
among them, and `locate` finds the function and the line.
"""

import dataclasses
from collections.abc import Sequence

from tracediff.compare.align import Alignment
from tracediff.explain import changes, effects, rest
from tracediff.explain.aftermath import with_backward_passes, with_collections
from tracediff.explain.assign import assign
from tracediff.explain.changes import mode, source
from tracediff.explain.claims import Claim, Grounds, modules_of
from tracediff.explain.finding import finding
from tracediff.explain.growth import Growth
from tracediff.explain.operators import other_operators
from tracediff.explain.savings import turned
from tracediff.model.changes import Change
from tracediff.model.results import Finding
from tracediff.model.run import Device, Run
from tracediff.profile.form import Profile

_SEARCHES = {Grounds.EDIT: source.edits, Grounds.OPERATORS: other_operators, Grounds.REST: rest.hotspots}
_ALONE = (
    *("logger", "progress_bar", "metrics", "checkpoint", "hook", "slow_dataset", "worker_startup"),
    *("recompile", "device_sync", "padding", "memory", "anomaly_mode"),
)
"""What a run could do without. The model's own work is what it is for."""


def explain(growth: Growth) -> tuple[tuple[Finding, ...], tuple[Change, ...]]:
    """The findings, costliest first and not yet worded, and every change, likeliest cause first."""
    kinds = (*modules_of(changes), *modules_of(effects))
    claims = [claim for kind in kinds for claim in kind.claims(growth)]
    charges = with_backward_passes(growth, assign(growth, claims, _SEARCHES), _only_packages_differ(growth, claims))
    charges = list(with_collections(growth, charges))
    charges += rest.largest_layer(growth, charges)
    found = _in_order(growth, [finding(growth, charge, claims) for charge in charges])
    return found, _ranked(growth, found, claims)


def savings(growth: Growth, exchanged: Growth) -> tuple[Finding, ...]:
    """What the candidate spends less on. `exchanged` has the same rows, and the baseline for its candidate."""
    costs = ((cost, cost.cause) for cost in explain(exchanged)[0] if cost.in_gap and cost.cause)
    # That the baseline happened to have one full collection in its loop is no saving of the candidate's.
    return tuple(turned(growth, cost, cause) for cost, cause in costs if cause.kind != "one_collection")


def explain_alone(growth: Growth) -> tuple[Finding, ...]:
    """The findings on one run by itself. With no loop, getting data or saving a file may be all that it is for."""
    has_loop = bool(growth.candidate.totals.steps)
    wanted = _ALONE if has_loop else ("recompile",) * (growth.candidate.run.source == "capture")
    claims = [claim for kind in (mode, *modules_of(effects)) for claim in kind.claims(growth)]
    claims = [claim for claim in claims if (claim.id or claim.kind) in wanted and claim.fields.get("paid") != "once"]
    charges = with_collections(growth, assign(growth, claims, {Grounds.REST: rest.growing} if has_loop else {}))
    return _in_order(growth, [finding(growth, charge, ()) for charge in charges])


def against_nothing(alignment: Alignment) -> Alignment:
    """The alignment of a run with itself, with the baseline's time and counts taken away."""

    def emptied(profile: Profile) -> Profile:
        run = profile.run
        bare = Run(run.source, run.wall_ns, settings=run.settings, device=run.device and Device(run.device.name, 0))
        return dataclasses.replace(profile, run=bare, samples=profile.samples[:0])

    recorded = (emptied(alignment.recorded[0]), alignment.recorded[1])
    return dataclasses.replace(alignment, baseline=alignment.baseline.each(emptied), recorded=recorded)


def _per_unit(growth: Growth, found: Finding) -> float:
    return found.seconds / (growth.candidate.units if found.paid == "once" else 1)


def _in_order(growth: Growth, found: list[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(found, key=lambda item: (not item.in_gap, -_per_unit(growth, item), item.id, item.where or "")))


def _only_packages_differ(growth: Growth, claims: Sequence[Claim]) -> bool:
    """Whether both runs are the same script with the same arguments."""
    files = {frame.file for frame in growth.frames.values() if frame.origin == "script"}
    contents = [[stored.content(file) for stored in growth.sources.stored] for file in files]
    arguments = any(change.kind == "argument" and change.undo for claim in claims for change in claim.changes)
    return not arguments and all(old == new for old, new in contents if old and new)


def _ranked(growth: Growth, found: Sequence[Finding], claims: Sequence[Claim]) -> tuple[Change, ...]:
    """A finding's first change gets its cost as a score, and each further one half of the score before it."""
    known: dict[str, Change] = {}
    for claim in claims:
        for change in claim.changes:
            seconds = max(0.0, claim.reach.delta, known[change.key].seconds if change.key in known else 0.0)
            known[change.key] = dataclasses.replace(change, seconds=seconds)
    scores: dict[str, float] = {}
    for item in found:
        for rank, change in enumerate((*item.cause.blamed, *item.cause.suspects) if item.cause else ()):
            known.setdefault(change.key, dataclasses.replace(change, seconds=_per_unit(growth, item)))
            scores[change.key] = scores.get(change.key, 0.0) + item.in_gap * _per_unit(growth, item) / 2**rank
    # Of the rest, an edit that lies on no growth is less likely than an argument or a setting that may act anywhere.
    ranks = {key: (-scores.get(key, 0.0), -row.seconds, row.kind == "source", key) for key, row in known.items()}
    return tuple(known[key] for key in sorted(known, key=ranks.__getitem__))
