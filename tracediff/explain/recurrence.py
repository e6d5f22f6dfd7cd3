"""How a cost recurs: once, at each epoch, at each step, or more and more."""

from tracediff.compare.edits import NEW
from tracediff.explain.growth import MOSTLY, Growth, Time
from tracediff.model.results import Paid
from tracediff.profile.form import Mode, Stage
from tracediff.stats.drift import waiting_share
from tracediff.stats.thresholds import BUSY_SHARE, PLAIN_Z

_LEAST_STEPS_TO_GROW = 30
"""With fewer, the loop's thirds differ by a tenth or more in their number of steps."""
_LEAST_RISE = 1.8
"""From the loop's first third to its last, beyond the rest of the step. A cost that grows steadily rises 5-fold."""
_LEAST_OWN_RISE = 1.5
_MOST_LATE = 2.5
"""Times the mean. More in the last third is one event, and no steady rise."""
_LEAST_REST = 0.1
"""With less than this share of the cost, the rest of the step is too small to show how the machine changed."""


def paid(growth: Growth, time: Time) -> Paid:
    """When the growth of these rows falls due."""
    totals, loop = growth.candidate.totals, time.where(lambda row: row.label.stage == Stage.STEADY)
    if time.is_mostly(time - loop):
        # Outside the loop, one long call is paid once, and anything else is the cost of some other loop.
        again = growth.basis.unit == "run" and growth.longest(time) <= MOSTLY * time.candidate
        if not again and loop.is_new and loop.delta > NEW * time.delta:
            return "per_epoch"  # The last of several, as a score after each epoch, falls after the loop.
        return "per_step" if again else "once"
    each_epoch = {phase.name for phase in growth.phases if 1 < (phase.candidate_count or 0) <= totals.epochs + 1}
    between = time.where(lambda row: row.label.phase in each_epoch or row.label.mode == Mode.VALIDATION)
    at_epochs = max(growth.part(time, lambda samples: samples["epoch_start"]), between.candidate)
    if totals.steps >= 2 * totals.epochs > 0 and at_epochs > MOSTLY * time.candidate:
        return "per_epoch"
    return "growing" if _grows(growth, time) else "per_step"


def thirds(growth: Growth, time: Time) -> tuple[float, float]:
    """The candidate's time per unit in the loop's first third, and in its last."""
    early = growth.part(time, lambda samples: samples["third"] == 0)
    return 3 * early, 3 * growth.part(time, lambda samples: samples["third"] == 2)


def _grows(growth: Growth, time: Time) -> bool:
    # On a busy machine, other programs come and go.
    if waiting_share(growth.candidate) > BUSY_SHARE or growth.candidate.totals.steps < _LEAST_STEPS_TO_GROW:
        return False
    early, late = thirds(growth, time)
    # Measured against the rest of the step, since a machine that slows down makes everything grow.
    rest_early, rest_late = thirds(growth, growth.job - time)
    expected = early * (rest_late / rest_early if rest_early > _LEAST_REST * early else 1.0)
    noise = (3 * growth.candidate.tick * (early + late)) ** 0.5
    steady_rise = early < time.candidate < late and _LEAST_OWN_RISE * early < late < _MOST_LATE * time.candidate
    return steady_rise and late > _LEAST_RISE * expected and late - expected > PLAIN_Z * noise
