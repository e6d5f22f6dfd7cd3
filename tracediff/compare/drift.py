"""How much faster or slower the machine itself was, judged from work that is identical in both runs."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from tracediff.compare.align import Alignment
from tracediff.compare.ledger import Ledger
from tracediff.model.results import CallPath, Difference
from tracediff.profile.classify import within
from tracediff.stats.repeats import PRIOR_DEVIATION

RESIDUAL_DEVIATION = 0.05
"""Of the log ratio of other work, once the control's has been taken out."""
UNEVENNESS = 0.2
"""The part of a drift that other work may not share: a neighbour slows Python and matrix products unequally."""
_MOST_DRIFT = 2.5
"""Beyond this and the time spent waiting for a core, slower operators are the program's doing, as with denormals."""
_MOST_SAMPLING_DEVIATION = 0.2
_OWN_DEVIATION = 0.15
"""How far one function may stray from the rest of the control by chance, beyond sampling."""
_DEVICE_STEADINESS = 0.8
"""Not all of it, since a device's clock follows its temperature."""
_OUTLIER_Z = 3.5
_AFFECTS_OPERATORS = ("torch.", "env.", "hardware.", "model.", "input.", "python.")
_LIBRARIES = ("version.torch", "version.cuda")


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


def estimate_drift(
    baseline: Ledger,
    candidate: Ledger,
    alignment: Alignment,
    same_operators: bool | None,
    differences: Sequence[Difference],
) -> Drift:
    """The control group is library compute, given the same operators, shapes, types, threads and versions."""
    steady = steady_seconds(alignment, alignment.paths) / max(baseline.total, candidate.total)
    if steady > 0.4:
        return Drift(variance=(PRIOR_DEVIATION * (1 - steady)) ** 2)
    crowding = (1 - _kept_waiting(baseline)) / (1 - _kept_waiting(candidate))
    changed = any(row.key.startswith(_AFFECTS_OPERATORS) or row.key in _LIBRARIES for row in differences)
    # The job's own threads slow identical work too.
    if changed or same_operators is False or abs(background_share(candidate) - background_share(baseline)) > 0.15:
        return Drift(crowding)
    control, rest = _shared_work(alignment)
    before, after = _agreeing(control, baseline.tick, candidate.tick)
    if after <= 0 or before < 0.1 * baseline.total:
        return Drift(crowding)
    sides = ((baseline, before), (candidate, after))
    sampling = sum(ledger.tick / seconds * max(0.0, 1 - seconds / ledger.total) for ledger, seconds in sides)
    if sampling > _MOST_SAMPLING_DEVIATION**2:
        return Drift(crowding)
    ratio = min(max(after / before, crowding / _MOST_DRIFT), crowding * _MOST_DRIFT)
    if same_operators is None:
        # The model may have changed unseen. Only as much as the rest of the step moved with it can be the machine.
        others = _agreeing(rest, baseline.tick, candidate.tick)
        if min(others) <= 0 or not math.isclose(baseline.per_step, candidate.per_step, rel_tol=0.1):
            return Drift(crowding)
        return Drift(statistics.median((crowding, ratio, others[1] / others[0])))
    unshared = RESIDUAL_DEVIATION**2 + (UNEVENNESS * math.log(ratio)) ** 2
    outside = max(0.0, 1 - max(seconds / ledger.total for ledger, seconds in sides))
    counting = sum(ledger.tick / seconds for ledger, seconds in sides)
    return Drift(ratio, sampling + outside**2 * unshared, counting + unshared, measured=True, observed=after / before)


def steady_seconds(alignment: Alignment, paths: Sequence[CallPath]) -> float:
    """How much of these paths' time a noisy host does not move: most of the device work that both sides have."""
    kernels = [path for path in paths if path.nodes and alignment.frames[path.nodes[-1]].origin == "kernel"]
    computing = [path for path in kernels if within(path.layer, "compute", "padding")]
    return _DEVICE_STEADINESS * min(sum(p.baseline for p in computing), sum(p.candidate for p in computing))


def _shared_work(alignment: Alignment) -> tuple[list[list[float]], list[list[float]]]:
    """Both sides' time in each function that both have: in library compute, and in all else."""
    groups: list[defaultdict[str, list[float]]] = [defaultdict(lambda: [0.0, 0.0]) for _ in range(2)]
    for path in alignment.paths:
        if path.nodes and alignment.status[leaf := path.nodes[-1]] == "matched":
            # The script's own Python may have changed without any change in its operators.
            library = alignment.frames[leaf].origin not in ("script", "annotation", "kernel")
            computes = within(path.layer, "compute", "padding")
            if library or not computes:
                times = groups[not computes][leaf]
                times[0] += path.baseline
                times[1] += path.candidate
    return list(groups[0].values()), list(groups[1].values())


def waiting_share(ledger: Ledger) -> float:
    """The share of the loop's time that it was ready to run and had no core; 0 when too little was measured."""
    counters = ledger.profile.run.counters
    span_ns = counters.get("span_ns", 0)
    return counters.get("waiting_for_core_ns", 0) / span_ns if span_ns > 1e8 else 0.0


def _kept_waiting(ledger: Ledger) -> float:
    """The part of that share which the process's own threads cannot account for."""
    counters = ledger.profile.run.counters
    own = (counters.get("cpu_ns", 0) - counters.get("loop_cpu_ns", 0)) / (counters.get("span_ns") or math.inf)
    return min(max(0.0, waiting_share(ledger) - max(0.0, own)), 0.9)


def background_share(ledger: Ledger) -> float:
    """Cores that the job's other Python threads kept busy."""
    counters = ledger.profile.run.counters
    return sum(ns for key, ns in counters.items() if key.startswith("thread.")) / (counters.get("span_ns") or math.inf)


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
