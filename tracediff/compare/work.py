"""Whether two runs did the same work, and so what their times are compared per."""

import math
from dataclasses import dataclass

from tracediff.compare.operators import SAME_WITHIN, unmatched_shares
from tracediff.model.errors import TracediffError
from tracediff.model.results import Unit, Work
from tracediff.model.run import Notice
from tracediff.profile.form import Profile


@dataclass(frozen=True)
class Basis:
    """The unit, and the reason for it."""

    unit: Unit
    all_ranks: bool
    """Whether samples are counted over all ranks, as they must be when the number of ranks differs."""
    same_operators: bool | None
    work: Work
    notices: tuple[Notice, ...] = ()

    def per_step(self, profile: Profile) -> float:
        """Units in one of this profile's steps."""
        totals = profile.totals
        if self.unit != "sample" or not totals.timed_rows:
            return 1.0
        return totals.timed_rows / totals.timed_steps * (world_size(profile) if self.all_ranks else 1)


def world_size(profile: Profile) -> int:
    """The number of ranks in the job, whether or not all of them were recorded."""
    return max(profile.run.world_size, len(profile.per_rank))


def choose_basis(baseline: Profile, candidate: Profile) -> Basis:
    """Never scales totals to match, which would erase the answer."""
    if baseline.run.clock != candidate.run.clock:
        counted = "baseline" if baseline.run.clock == "count" else "candidate"
        raise TracediffError(
            f"The {counted} holds sample counts with no rate and the other side holds times, so they cannot be "
            "compared. Record both in the same format, such as py-spy's speedscope."
        )
    before, after = baseline.totals, candidate.totals
    unmatched = unmatched_shares(baseline.run, candidate.run)
    same = None if unmatched is None else max(unmatched) <= SAME_WITHIN
    if not (before.steps and after.steps):
        who = "The baseline has no" if after.steps else "The candidate has no" if before.steps else "Neither run has"
        message = f"{who} steps, so whole runs are compared, and whether they did the same work is unknown."
        if cut := [name for name, side in (("baseline", baseline), ("candidate", candidate)) if not side.run.complete]:
            message = f"{who} steps and the {cut[0]} is incomplete, so the gap between whole runs says little."
        return Basis("run", False, None, Work(False if cut else None, message))
    worlds = world_size(baseline), world_size(candidate)
    rows_known = bool(before.timed_rows and after.timed_rows)
    notices = []
    if worlds[0] != worlds[1]:
        how = "Times are per sample over all ranks" if rows_known else "Batch sizes are unknown, so times are per step"
        notices.append(Notice("world_size", f"The runs had {worlds[0]} and {worlds[1]} ranks. {how}."))
    counts = f"{after.steps:,.0f} step{'' if round(after.steps) == 1 else 's'}"
    if round(before.steps) != round(after.steps):
        counts = f"{before.steps:,.0f} and {after.steps:,.0f} steps"
    if rows_known and (worlds[0] != worlds[1] or not _same_rows(baseline, candidate)):
        rows = [
            f"{totals.rows / totals.steps * (world if worlds[0] != worlds[1] else 1):,.4g}"
            for totals, world in zip((before, after), worlds, strict=True)
        ]
        message = f"A step holds {rows[0]} samples in the baseline and {rows[1]} in the candidate"
        work = Work(False, f"{message}, so times are per sample.")
        return Basis("sample", worlds[0] != worlds[1], False if same is not None else None, work, tuple(notices))
    steps = f"{counts} of {after.usual_rows:,.4g} samples" if rows_known else f"{counts}, of unknown size"
    operators = {
        True: "with the same operators and shapes",
        False: "but the operators or their inputs differ",
        None: "with no operators recorded to compare",
    }[same]
    return Basis("step", False, same, Work(same, f"{steps}, {operators}."), tuple(notices))


def _same_rows(baseline: Profile, candidate: Profile) -> bool:
    before, after = baseline.totals, candidate.totals
    means = before.rows / before.steps, after.rows / after.steps
    # An epoch's short last batch moves the mean and not the usual size.
    return math.isclose(*means, rel_tol=0.1 if before.usual_rows == after.usual_rows else 0.01)
