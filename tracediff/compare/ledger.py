"""Scaling both sides to their unit, after estimates have been moved to layers of their own."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from tracediff.compare.align import Alignment
from tracediff.compare.operators import SAME_WITHIN, unmatched
from tracediff.compare.work import Basis
from tracediff.profile.classify import within
from tracediff.profile.form import Mask, Profile, Scale, Stage

PADDED_LAYERS = ("compute.forward", "compute.backward")
"""An optimizer's work depends on the weights, and not on the length of the input."""
_ALSO_RUN_OPERATORS = (
    *("hooks.callback", "hooks.module", "hooks.tensor", "logging", "framework"),
    *("data.fetch", "data.collate", "preprocess", "checkpoint"),
)
_LEAST_PADDING = 0.01
"""Of the positions. Less is not worth a layer."""
_SAME_TEXT = 0.25
"""Rows whose real tokens are this close in number may hold the same text, through another tokenizer."""


def open_ledgers(alignment: Alignment, basis: Basis, counted: Mask) -> Alignment:
    """`counted` are the labels outside the steady loop that belong in the ledger. A whole run has all its work."""
    reference = basis.units(alignment.candidate.mean)

    def scaled(profile: Profile) -> Profile:
        units = basis.units(profile) or reference
        # A one-time cost does not grow with the run, so both sides spread theirs over the same units.
        once = counted | (profile.stage <= Stage.AFTER) if basis.unit == "run" else counted
        rate = np.where(profile.stage == Stage.STEADY, 1 / units, once / reference)
        return dataclasses.replace(profile, scale=Scale(basis.unit, units, rate))

    alignment = alignment.each(scaled)
    shares = _padded_shares(alignment.baseline.mean, alignment.candidate.mean)
    alignment = _moved(alignment, PADDED_LAYERS, "padding", lambda side, _: shares[side])
    return _moved(alignment, ("communication",), "communication.wait", lambda _, profile: _waiting_share(profile))


def seconds_in(profile: Profile, *layers: str) -> float:
    """The time per unit in these layers or families."""
    return sum(spent for layer, spent in profile.layers.items() if within(layer, *layers))


def same_model_work(baseline: Profile, candidate: Profile, basis: Basis) -> bool | None:
    """Whether the model's own operators are the same. Unknown if a metric, a hook or the like may be what differs."""
    if basis.same_operators is not False or not math.isclose(baseline.totals.usual_rows, candidate.totals.usual_rows):
        return basis.same_operators
    apart = unmatched(baseline.run, candidate.run)
    if apart is None or not math.isclose(baseline.per_step, candidate.per_step):
        return basis.same_operators
    for share, own, other in zip(apart.shares, (baseline, candidate), (candidate, baseline), strict=True):
        outside = sum(max(0.0, seconds_in(own, layer) - seconds_in(other, layer)) for layer in _ALSO_RUN_OPERATORS)
        if share > SAME_WITHIN + outside / (outside + seconds_in(own, "compute", "padding") or 1):
            return False
    return None


def _waiting_share(profile: Profile) -> float:
    """Even the rank that arrives last must exchange its data. What the others spend beyond that is waiting for it."""
    spent = [rank.communication for rank in profile.per_rank]
    return 1 - min(spent) * len(spent) / sum(spent) if any(spent) else 0.0


def _padded_shares(baseline: Profile, candidate: Profile) -> list[float]:
    """Each side's share of padded positions, the larger held to what its passes really grew.

    Compute is taken to be in proportion to positions. But a tiny model's time is overhead, and some kernels skip
    masked positions: there, padding costs less than its share.
    """
    counts = [profile.run.padding for profile in (baseline, candidate)]
    shares = [1 - own.real / own.positions if own and own.positions else 0.0 for own in counts]
    shares = [share if share >= _LEAST_PADDING else 0.0 for share in shares]
    real = [own.real / own.rows if own and own.rows else 0 for own in counts]
    if all(real) and math.isclose(*real, rel_tol=_SAME_TEXT):
        passes = [seconds_in(profile, *PADDED_LAYERS) for profile in (baseline, candidate)]
        less, more = np.argsort(shares).tolist()
        if passes[more]:
            most = shares[less] * min(passes) + max(0.0, passes[more] - passes[less])
            shares[more] = min(shares[more], max(shares[less], most / passes[more]))
    return shares


def _moved(
    alignment: Alignment, sources: tuple[str, ...], target: str, share: Callable[[int, Profile], float]
) -> Alignment:
    """A share of these layers' time goes to new labels in `target`. `share` is given the side's number and a run."""
    sides, old = (alignment.baseline, alignment.candidate), alignment.candidate.mean.labels
    chosen = np.array([within(label.layer, *sources) for label in old], dtype=bool)
    if not chosen.any() or not any(share(number, side.mean) for number, side in enumerate(sides)):
        return alignment
    labels = (*old, *(old[row]._replace(layer=target) for row in np.flatnonzero(chosen).tolist()))

    def move(profile: Profile, part: float) -> Profile:
        assert profile.scale
        kept = profile.samples.copy()
        moved = kept[chosen[kept["label"]]]
        moved["label"], moved["passes"] = len(old) - 1 + np.cumsum(chosen)[moved["label"]], 0
        moved["seconds"] *= part
        kept["seconds"][chosen[kept["label"]]] *= 1 - part
        scale = dataclasses.replace(profile.scale, rate=np.append(profile.rate, profile.rate[chosen]))
        return dataclasses.replace(profile, labels=labels, samples=np.concatenate((kept, moved)), scale=scale)

    baseline = sides[0].each(lambda profile: move(profile, share(0, profile)))
    candidate = sides[1].each(lambda profile: move(profile, share(1, profile)))
    return dataclasses.replace(alignment, baseline=baseline, candidate=candidate)
