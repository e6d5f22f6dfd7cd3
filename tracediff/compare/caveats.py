"""What a reader must know before trusting a comparison."""

from collections.abc import Iterator, Sequence

from tracediff.model.results import Difference
from tracediff.model.run import Notice
from tracediff.model.units import duration
from tracediff.profile.form import Profile, Stage
from tracediff.profile.sides import Side
from tracediff.stats.drift import waiting_share
from tracediff.stats.estimator import Estimator
from tracediff.stats.thresholds import BUSY_SHARE

_NOTABLE_SHARE = 0.1
"""Of a run's time. Less than that, left out or unexplained, misleads nobody."""
_START_AND_EXIT_SECONDS = 2.0
"""Starting and ending Python with torch varies by less than this from run to run."""


def caveats(estimator: Estimator, differences: Sequence[Difference]) -> Iterator[Notice]:
    """The comparison's own caveats, then each run's."""
    sides = {"baseline": estimator.baseline.mean, "candidate": estimator.candidate.mean}
    runs = [profile.run for profile in sides.values()]
    yield from estimator.caveats()
    yield from _about_time_left_out(*sides.values())
    if hardware := [row.key.partition(".")[2] for row in differences if row.key.startswith("hardware.")]:
        message = f"The runs had different hardware ({', '.join(hardware)}), which may itself be the gap."
        yield Notice("different_hardware", message)
    tools = [run.source if run.source != "capture" else f"tracediff's {run.sampler or 'no'} sampler" for run in runs]
    if tools[0] != tools[1]:
        yield Notice(
            "different_recorders",
            f"The baseline was recorded with {tools[0]} and the candidate with {tools[1]}. They slow a job by "
            "different amounts and see different frames, so part of the gap may be theirs.",
        )
    yield from _about_the_machine("baseline", estimator.baseline)
    yield from _about_the_machine("candidate", estimator.candidate)
    if any("padding" in profile.layers for profile in sides.values()):
        message = "Padding is an estimate: forward and backward time is taken to be in proportion to token positions."
        yield Notice("padding_estimate", message)
    for name, profile in sides.items():
        if profile.layers.get("unattributed", 0) > _NOTABLE_SHARE * profile.total:
            share = profile.layers["unattributed"] / profile.total
            yield Notice("unattributed", f"Nothing recorded says where {share:.0%} of the {name}'s time went.")
    shared = [notice for notice in runs[0].notices if notice in runs[1].notices]
    yield from (Notice(notice.id, f"Both runs: {notice.message}") for notice in shared)
    for name, run in zip(sides, runs, strict=True):
        yield from (Notice(own.id, f"{name.capitalize()}: {own.message}") for own in run.notices if own not in shared)


def _about_time_left_out(baseline: Profile, candidate: Profile) -> Iterator[Notice]:
    """Why a stopwatch would show another gap."""
    sides = (baseline, candidate)
    notable = _NOTABLE_SHARE * max(side.total * side.units for side in sides)
    before, after = (side.seconds_at(Stage.IDLE) for side in sides)
    if max(before, after) > notable:
        message = f"Waiting for requests is no cost, and is left out: {duration(before)} and {duration(after)}."
        yield Notice("idle", message)
    if not baseline.run.source == candidate.run.source == "capture":
        return
    before, after = (float(side.by_label()[(side.stage == Stage.OUTSIDE) & (side.rate == 0)].sum()) for side in sides)
    if abs(after - before) > max(2 * notable, _START_AND_EXIT_SECONDS):
        yield Notice(
            "not_sampled",
            f"The commands also took {duration(before)} and {duration(after)} outside their work, which is left out: "
            "starting and ending Python, exit handlers, and any other program that they ran.",
        )
    before, after = baseline.uncounted_seconds, candidate.uncounted_seconds
    if abs(after - before) > 2 * notable:
        yield Notice(
            "one_time_costs",
            f"One-time work took {duration(before)} and {duration(after)}. That is left out of the gap, and "
            "`--per run` counts it.",
        )


def _about_the_machine(name: str, side: Side) -> Iterator[Notice]:
    settings = [profile.run.settings for profile in side.repeats]
    if len({tuple(sorted(item for item in own.items() if item[0].startswith("hardware."))) for own in settings}) > 1:
        yield Notice("different_hardware", f"The {name}'s repeats did not all have the same hardware.")
    if shares := [share for share in map(waiting_share, side.repeats) if share > BUSY_SHARE]:
        amount = f"{shares[0]:.0%} of its time"
        if len(side.repeats) > 1:
            amount = f"up to {max(shares):.0%} of its time, in {len(shares)} of {len(side.repeats)} runs,"
        yield Notice(
            "busy_machine",
            f"The {name}'s loop spent {amount} waiting for a free core, behind other programs or the job's own "
            "threads and workers.",
        )
