"""Recordings that the clock or a crash ended, and files that are cut off. Their length says little of the jobs."""

import dataclasses
import math

from tracediff.model.errors import TracediffError
from tracediff.model.results import Comparison, Gap, Precision, Work
from tracediff.model.run import ENDED_EARLY, SET_DURATION, Notice
from tracediff.model.units import duration
from tracediff.profile.sides import Side

_SAME_LENGTH = 0.1
"""Attaching and detaching take a moment, so two recordings of one --duration differ a little."""
_ENOUGH_STEPS = 10
"""Fewer, from the start of a file, need not be like the rest."""
_UNKNOWN = Notice(
    SET_DURATION,
    "Both runs were recorded for a set time, with no steps, so which is faster is unknown. "
    "A layer's share also grows when another layer gets cheaper. For a verdict, capture each job to its "
    "end, or start it under `tracediff capture --duration SECONDS --`, which counts steps if it has any.",
)


def reconsider(result: Comparison, baseline: Side, candidate: Side) -> Comparison:
    """Take back what such recordings cannot show. Any other comparison is returned as it is."""
    sides = (baseline, candidate)
    timed = [any(notice.id == SET_DURATION for notice in side.mean.run.notices) for side in sides]
    if not any(timed):
        return _undecided(result, notice) if (notice := _ended_early(result) or _cut_off(result)) else result
    if not all(timed):
        raise TracediffError(
            f"{sides[timed.index(True)].name} was recorded for a set time with no steps, and the other side was not, "
            "so their times cannot be compared. Record both in the same way, or look at each with `tracediff show`."
        )
    before, after = (side.mean.totals.wall_seconds for side in sides)
    if not math.isclose(before, after, rel_tol=_SAME_LENGTH):
        raise TracediffError(
            f"{baseline.name} covers {duration(before)} and {candidate.name} covers {duration(after)}, with no steps "
            "to divide them by. Record both for the same --duration, or look at each with `tracediff show`."
        )
    work = Work(None, "How much work each did in that time is unknown. The layers show only how it divides.")
    return _undecided(dataclasses.replace(result, work=work), _UNKNOWN)


def _ended_early(result: Comparison) -> Notice | None:
    """With no steps to divide by, the shorter run must have finished. Servers never do, and go by their requests."""
    runs = {"baseline": result.baseline, "candidate": result.candidate}
    name = min(runs, key=lambda name: runs[name].working_seconds)
    if runs[name].complete or runs[name].source != "capture":
        return None
    if all(run.steps for run in runs.values()) or all(run.idle_seconds and not run.complete for run in runs.values()):
        return None
    message = f"The {name} did not finish, and there are no steps to compare by, so which is faster is unknown."
    return Notice(ENDED_EARLY, f"{message} Capture it again, to its end.")


def _cut_off(result: Comparison) -> Notice | None:
    """Another tool's file loses more than its last steps, since it is written by thread or by kind of event."""
    runs = {"baseline": result.baseline, "candidate": result.candidate}
    for name, run in runs.items() if result.verdict in ("slower", "faster") else ():
        lacks_device_work = any(notice.id == "truncated_device" for notice in run.warnings)
        if not run.complete and run.source != "capture" and ((run.steps or 0) < _ENOUGH_STEPS or lacks_device_work):
            return Notice(ENDED_EARLY, f"The {name}'s file is cut off, so which is faster is unknown. Copy it again.")
    return None


def _undecided(result: Comparison, why: Notice) -> Comparison:
    return dataclasses.replace(
        result,
        gap=Gap(result.gap.delta, None, None),
        verdict="undecided",
        precision=Precision("Recordings that were cut short, which allow no interval."),
        layers=tuple(dataclasses.replace(layer, low=None, high=None) for layer in result.layers),
        findings=(),
        savings=(),
        warnings=(why, *(one for one in result.warnings if one.id not in (SET_DURATION, "no_interval", "undecided"))),
    )
