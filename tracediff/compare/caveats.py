"""What a reader must know before trusting a comparison."""

from collections.abc import Iterator, Sequence

from tracediff.compare.drift import waiting_share
from tracediff.compare.judge import Judge, Measured
from tracediff.model.results import Difference
from tracediff.model.run import Notice

_BUSY_SHARE = 0.15
_NOTABLE_DRIFT = 1.15


def caveats(judge: Judge, differences: Sequence[Difference]) -> Iterator[Notice]:
    """The comparison's own caveats, then each run's."""
    sides = {"baseline": judge.baseline.mean, "candidate": judge.candidate.mean}
    runs = [ledger.profile.run for ledger in sides.values()]
    yield from _about_the_verdict(judge)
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
    yield from _about_the_machine("baseline", judge.baseline)
    yield from _about_the_machine("candidate", judge.candidate)
    if any("padding" in ledger.layers for ledger in sides.values()):
        message = "Padding is an estimate: forward and backward time is taken to be in proportion to token positions."
        yield Notice("padding_estimate", message)
    for name, ledger in sides.items():
        if ledger.layers.get("unattributed", 0) > 0.1 * ledger.total:
            share = ledger.layers["unattributed"] / ledger.total
            yield Notice("unattributed", f"Nothing recorded says where {share:.0%} of the {name}'s time went.")
    shared = [notice for notice in runs[0].notices if notice in runs[1].notices]
    yield from (Notice(notice.id, f"Both runs: {notice.message}") for notice in shared)
    for name, run in zip(sides, runs, strict=True):
        yield from (Notice(own.id, f"{name.capitalize()}: {own.message}") for own in run.notices if own not in shared)


def _about_the_verdict(judge: Judge) -> Iterator[Notice]:
    if not judge.can_estimate:
        yield Notice(
            "no_interval",
            "There are neither several steps nor repeats to judge noise by, so there is no interval, and the verdict "
            "only says whether the gap reaches 5%. `tracediff run` repeats both commands.",
        )
        return
    if judge.repeated and not judge.paired:
        yield Notice(
            "not_interleaved",
            "These repeats are not whole rounds of one `tracediff run`. If one side was recorded after the other, a "
            "change in the machine between them counts as part of the gap.",
        )
    ratio = judge.drift.ratio
    if not judge.repeated and judge.drift.measured and max(ratio, 1 / ratio) > _NOTABLE_DRIFT:
        yield Notice(
            "drift",
            f"Identical operators took {judge.drift.observed:.2f} times as long in the candidate. That may be the "
            "machine or a side effect of the program, and the intervals allow for both.",
        )
    if not judge.repeated and judge.verdict() == "no_difference" and judge.gap().delta:
        message = "One run a side cannot tell a gap of this size from noise. `tracediff run` interleaves repeats."
        yield Notice("undecided", message)


def _about_the_machine(name: str, side: Measured) -> Iterator[Notice]:
    settings = [ledger.profile.run.settings for ledger in side.runs]
    if len({tuple(sorted(item for item in own.items() if item[0].startswith("hardware."))) for own in settings}) > 1:
        yield Notice("different_hardware", f"The {name}'s repeats did not all have the same hardware.")
    if shares := [share for share in map(waiting_share, side.runs) if share > _BUSY_SHARE]:
        amount = f"{shares[0]:.0%} of its time"
        if len(side.runs) > 1:
            amount = f"up to {max(shares):.0%} of its time, in {len(shares)} of {len(side.runs)} runs,"
        yield Notice(
            "busy_machine",
            f"The {name}'s loop spent {amount} waiting for a free core, behind other programs or the job's own "
            "threads and workers.",
        )
