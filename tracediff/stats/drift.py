"""How much faster or slower the machine itself was, judged from work that is identical in both runs."""

import math
import statistics
from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass, replace

import numpy as np

from tracediff.profile.classify import within
from tracediff.profile.facts import counters
from tracediff.profile.form import Mask, Mode, Profile, Stage
from tracediff.stats.thresholds import (
    BACK_TO_BACK_SECONDS,
    BUSY_SHARE,
    DISTANT_DEVIATION,
    DISTANT_SECONDS,
    MOST_DRIFT,
    PRIOR_DEVIATION,
    RESIDUAL_DEVIATION,
    UNEVENNESS,
)

_LEAST_CONTROL = 0.1
"""Of the baseline's time. A smaller control says little of the rest."""
_MOST_SAMPLING_DEVIATION = 0.2
"""A control with so few samples is less sure than the prior."""
_OWN_DEVIATION = 0.15
"""How far one function may stray from the rest of the control by chance, beyond sampling."""
_DEVICE_STEADINESS = 0.8
"""Not all of it, since a device's clock follows its temperature."""
_MOSTLY_DEVICE = 0.4
"""With this share of steady device time, the host's operators no longer stand for the step."""
_OUTLIER_Z = 3.5
"""The oddest of some dozens of functions strays about this far by chance."""
_SAME_STEP_SIZE = 0.1
_LEAST_SPAN_NS = 100_000_000
"""The scheduler's clocks move in steps of milliseconds."""
_MOST_WAITING = 0.9
"""Keeps the ratio finite for a loop that hardly ran."""


@dataclass(frozen=True)
class Drift:
    """The candidate's machine time over the baseline's."""

    ratio: float = 1.0
    variance: float = PRIOR_DEVIATION**2
    """Of the logarithm of `ratio`, as a stand-in for the drift of the whole step."""
    layer_variance: float = PRIOR_DEVIATION**2
    """The same, for work outside the control."""
    measured: bool = False
    observed: float = 1.0
    """How the control's time changed, before `ratio` was limited to what a machine could explain."""

    def inverse(self) -> "Drift":
        """The baseline's over the candidate's."""
        return replace(self, ratio=1 / self.ratio, observed=1 / self.observed)


def estimate_drift(baseline: Profile, candidate: Profile, matched: Container[int], same_work: bool | None) -> Drift:
    """The control group is the steps' library compute, given `same_work`: operators, shapes, types and versions.

    The profiles have the same labels, and `matched` holds the frames that both of them ran.
    """
    if candidate.total < baseline.total:  # One pair gets one estimate, whichever run is named first.
        return estimate_drift(candidate, baseline, matched, same_work).inverse()
    steady = steady_seconds(baseline, candidate, device_rows(baseline)) / max(baseline.total, candidate.total)
    assumed = _assumed_deviation(baseline, candidate) ** 2
    if steady > _MOSTLY_DEVICE:
        # Only the host's part drifts further as the days between the runs go by.
        host = max(0.0, 1 - steady / _DEVICE_STEADINESS)
        return Drift(variance=(host * math.sqrt(assumed) + (1 - steady - host) * PRIOR_DEVIATION) ** 2)
    crowding = (1 - _kept_waiting(baseline)) / (1 - _kept_waiting(candidate))
    # The job's own threads slow identical work too.
    if same_work is False or abs(counters(candidate.run).background - counters(baseline.run).background) > BUSY_SHARE:
        return Drift(crowding, assumed)
    if _system_time_moved(baseline, candidate):
        return Drift(crowding, assumed)
    control, rest = _shared_work(baseline, candidate, matched)
    before, after = _agreeing(control, baseline.tick, candidate.tick)
    if after <= 0 or before < _LEAST_CONTROL * baseline.total:
        return Drift(crowding, assumed)
    sides = ((baseline, before), (candidate, after))
    sampling = sum(profile.tick / seconds * max(0.0, 1 - seconds / profile.total) for profile, seconds in sides)
    if sampling > _MOST_SAMPLING_DEVIATION**2:
        return Drift(crowding, assumed)
    observed = after * candidate.per_step / (before * baseline.per_step)
    ratio = min(max(observed, crowding / MOST_DRIFT), crowding * MOST_DRIFT)
    if same_work is None:
        # The model may have changed unseen. Only as much as the rest of the step moved with it can be the machine.
        others = _agreeing(rest, baseline.tick, candidate.tick)
        if min(others) <= 0 or not math.isclose(baseline.per_step, candidate.per_step, rel_tol=_SAME_STEP_SIZE):
            return Drift(crowding, assumed)
        return Drift(statistics.median((crowding, ratio, others[1] / others[0])), assumed)
    unshared = RESIDUAL_DEVIATION**2 + (UNEVENNESS * math.log(ratio)) ** 2
    outside = max(0.0, 1 - max(seconds / profile.total for profile, seconds in sides))
    counting = sum(profile.tick / seconds for profile, seconds in sides)
    return Drift(ratio, sampling + outside**2 * unshared, counting + unshared, measured=True, observed=observed)


def _assumed_deviation(baseline: Profile, candidate: Profile) -> float:
    """How far a machine drifts between two runs. Those whose dates are unknown may have been made at any time."""
    first, second = sorted((counters(side.run).started, side.totals.wall_seconds) for side in (baseline, candidate))
    apart = second[0] - first[0] - first[1] if first[0] else math.inf
    return float(np.interp(apart, (BACK_TO_BACK_SECONDS, DISTANT_SECONDS), (PRIOR_DEVIATION, DISTANT_DEVIATION)))


def _control_rows(profile: Profile) -> Mask:
    """The steps' compute. The operators of other phases were not recorded, so those may have changed unseen."""
    chosen = [within(label.layer, "compute", "padding") and label.mode == Mode.STEPS for label in profile.labels]
    return np.asarray(np.logical_and(chosen, profile.stage == Stage.STEADY), dtype=bool)


def device_rows(profile: Profile) -> Mask:
    """The model's kernels."""
    kernels = {index for index, frame in enumerate(profile.frames) if frame.origin == "kernel"}
    chosen = [
        bool(label.stack) and label.stack[-1] in kernels and within(label.layer, "compute", "padding")
        for label in profile.labels
    ]
    return np.array(chosen, dtype=bool)


def steady_seconds(baseline: Profile, candidate: Profile, kernels: Mask) -> float:
    """How much of these kernels' time a noisy host does not move: most of what both sides have."""
    return _DEVICE_STEADINESS * float(min(baseline.ledger[kernels].sum(), candidate.ledger[kernels].sum()))


def _shared_work(baseline: Profile, candidate: Profile, matched: Container[int]) -> list[list[list[float]]]:
    """Both sides' time in each function that both have: in library compute, and in all else."""
    groups: list[defaultdict[int, list[float]]] = [defaultdict(lambda: [0.0, 0.0]) for _ in range(2)]
    rows = zip(
        baseline.labels, _control_rows(baseline), baseline.ledger.tolist(), candidate.ledger.tolist(), strict=True
    )
    for label, computes, before, after in rows:
        if (before or after) and label.stack and (leaf := label.stack[-1]) in matched:
            # The script's own Python may have changed without any change in its operators.
            library = baseline.frames[leaf].origin not in ("script", "annotation", "kernel")
            if library if computes else not within(label.layer, "compute", "padding"):
                times = groups[not computes][leaf]
                times[0] += before
                times[1] += after
    return [list(group.values()) for group in groups]


def waiting_share(profile: Profile) -> float:
    """The share of the loop's time that it was ready to run and had no core; 0 when too little was measured."""
    own = counters(profile.run)
    return own.share(own.waiting_for_core_ns) if own.span_ns > _LEAST_SPAN_NS else 0.0


def system_seconds(profile: Profile) -> float:
    """The operating system's CPU time on the job's behalf, per unit."""
    own = counters(profile.run)
    return own.system_ns / 1e9 / own.span_steps / profile.per_step if own.span_steps else 0.0


def _system_time_moved(baseline: Profile, candidate: Profile) -> bool:
    """Whether the system's part in the control changed, as when the same operators keep needing fresh memory."""
    before, after = (system_seconds(side) / side.total for side in (baseline, candidate))
    outside = [side.total - float(side.ledger[_control_rows(side)].sum()) for side in (baseline, candidate)]
    return abs(after - before) - abs(outside[1] - outside[0]) / max(baseline.total, candidate.total) > BUSY_SHARE


def _kept_waiting(profile: Profile) -> float:
    """The part of that share which the process's own threads cannot account for."""
    own = counters(profile.run)
    return min(max(0.0, waiting_share(profile) - max(0.0, own.share(own.cpu_ns - own.loop_cpu_ns))), _MOST_WAITING)


def _agreeing(groups: list[list[float]], baseline_tick: float, candidate_tick: float) -> tuple[float, float]:
    """Both sides' totals over the groups that moved together. Drift slows everything; a regression does not."""
    while True:
        before, after = sum(group[0] for group in groups), sum(group[1] for group in groups)

        def surprise(group: list[float], before: float = before, after: float = after) -> float:
            rest = before - group[0], after - group[1]
            if min(rest) <= 1e-9 * before:
                return 0.0
            ratio = rest[1] / rest[0]
            expected = ratio * group[0]
            pooled = (expected + group[1]) / 2
            variance = (
                pooled * (candidate_tick + ratio * baseline_tick) * (1 + pooled / rest[1])
                + (_OWN_DEVIATION * pooled) ** 2
            )
            return abs(group[1] - expected) / math.sqrt(variance) if variance else 0.0

        odd = max(groups, key=surprise, default=None)
        if odd is None or surprise(odd) < _OUTLIER_Z:
            return before, after
        rest_moved = abs(math.log((after - odd[1]) / (before - odd[0])))
        if odd[0] > before / 2 and odd[1] and abs(math.log(odd[1] / odd[0])) < rest_moved:
            return odd[0], odd[1]
        groups.remove(odd)
