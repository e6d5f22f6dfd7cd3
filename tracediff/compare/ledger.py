"""One side's time per unit, by stack and by layer. Each sums to the total."""

import dataclasses
import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from tracediff.compare.operators import SAME_WITHIN, unmatched_shares
from tracediff.compare.work import Basis
from tracediff.profile.classify import within
from tracediff.profile.form import Part, Place, Profile

PADDED_LAYERS = ("compute.forward", "compute.backward")
"""An optimizer's work depends on the weights, and not on the length of the input."""
_ALSO_RUN_OPERATORS = (
    *("hooks.callback", "hooks.module", "hooks.tensor", "logging", "framework"),
    *("data.fetch", "data.collate", "preprocess", "checkpoint"),
)
_LEAST_PADDING = 0.01


@dataclass(frozen=True, eq=False)
class Ledger:
    """A profile in the comparison's unit, after estimates have been moved to layers of their own."""

    profile: Profile
    part: Part
    per_step: float
    """Units in a step."""
    total: float
    layers: dict[str, float]
    variance: dict[str, float]
    """Of each layer, from the spread within the run."""
    total_variance: float
    tick: float
    """What one stack sample adds to a layer; 0 when spans were timed exactly."""
    units: float
    """Units in the whole run."""


def open_ledger(profile: Profile, basis: Basis, padded_share: float = 0.0) -> Ledger:
    """`padded_share` of the model's passes is moved to `padding`."""
    for layer in PADDED_LAYERS:
        profile = _move(profile, layer, "padding", padded_share)
    if profile.per_rank:
        # Even the rank that arrives last must exchange its data. What the others spend beyond that is waiting for it.
        spent = [rank.communication for rank in profile.per_rank]
        profile = _move(profile, "communication", "communication.wait", 1 - min(spent) / (np.mean(spent).item() or 1))
    totals, whole = profile.totals, basis.unit == "run"
    part, per_step = Part.WHOLE if whole else Part.LOOP, basis.per_step(profile)
    total = totals.wall_seconds if whole else totals.step_seconds / per_step
    samples = totals.whole_samples if whole else totals.loop_samples
    return Ledger(
        profile=profile,
        part=part,
        per_step=per_step,
        total=total,
        layers={layer: seconds / per_step for layer, seconds in profile.by_layer(part).items()},
        variance={} if whole else {layer: value / per_step**2 for layer, value in profile.layer_variance.items()},
        total_variance=0.0 if whole else totals.step_variance / per_step**2,
        tick=total / samples if samples else 0.0,
        units=1.0 if whole else totals.steps * per_step,
    )


def padded_share(profile: Profile) -> float:
    """The share of positions that are padding. Compute is taken to be in proportion to positions."""
    padding = profile.run.padding
    share = 1 - padding.real / padding.positions if padding and padding.positions else 0.0
    return share if share >= _LEAST_PADDING else 0.0


def padded_shares(baseline: Profile, candidate: Profile, basis: Basis) -> tuple[float, float]:
    """Each side's share, with the more padded side blamed for no more than its passes really grew.

    A tiny model's time is overhead, and some kernels skip masked positions: there, padding costs less than its share.
    """
    profiles = (baseline, candidate)
    shares = [padded_share(profile) for profile in profiles]
    real = [p.run.padding.real / p.run.padding.rows if p.run.padding and p.run.padding.rows else 0 for p in profiles]
    if all(real) and math.isclose(*real, rel_tol=0.25):
        passes = [
            sum(seconds for layer, seconds in ledger.layers.items() if layer in PADDED_LAYERS)
            for ledger in (open_ledger(profile, basis) for profile in profiles)
        ]
        less, more = np.argsort(shares).tolist()
        if passes[more]:
            most = shares[less] * min(passes) + max(0.0, passes[more] - passes[less])
            shares[more] = min(shares[more], max(shares[less], most / passes[more]))
    return shares[0], shares[1]


def seconds_in(ledger: Ledger, *layers: str) -> float:
    """The time per unit in these layers or families."""
    return sum(spent for layer, spent in ledger.layers.items() if within(layer, *layers))


def same_model_work(baseline: Ledger, candidate: Ledger, basis: Basis) -> bool | None:
    """Whether the model's own operators are the same. Unknown if a metric, a hook or the like may be what differs."""
    if basis.same_operators is not False or basis.unit != "step":
        return basis.same_operators
    unmatched = unmatched_shares(baseline.profile.run, candidate.profile.run)
    if unmatched is None:
        return basis.same_operators
    for share, own, other in zip(unmatched, (baseline, candidate), (candidate, baseline), strict=True):
        outside = sum(max(0.0, seconds_in(own, layer) - seconds_in(other, layer)) for layer in _ALSO_RUN_OPERATORS)
        if share > SAME_WITHIN + outside / (outside + seconds_in(own, "compute", "padding") or 1):
            return False
    return None


def _move(profile: Profile, source: str, target: str, share: float) -> Profile:
    rows = [row for row, place in enumerate(profile.places) if within(place.layer, source)]
    if share <= 0 or not rows:
        return profile
    seconds = profile.seconds.copy()
    moved = seconds[rows] * share
    seconds[rows] -= moved
    places = (Place(profile.places[row].stack, target, profile.places[row].anchor) for row in rows)
    deviation = defaultdict(float, {layer: math.sqrt(value) for layer, value in profile.layer_variance.items()})
    for layer in {profile.places[row].layer for row in rows}:
        deviation[target] += share * deviation[layer]
        deviation[layer] *= 1 - share
    return dataclasses.replace(
        profile,
        places=(*profile.places, *places),
        seconds=np.vstack((seconds, moved)),
        layer_variance={layer: value**2 for layer, value in deviation.items()},
    )
