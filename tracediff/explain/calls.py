"""Whether a function is called more often, or takes longer for each call."""

import math
from dataclasses import dataclass

from tracediff.explain.growth import MORE, MOSTLY, Growth, Time
from tracediff.model.results import Calls
from tracediff.profile.form import Actor, Mode, Stage

_AS_OFTEN = 1.1


@dataclass(frozen=True)
class Counted:
    """A function's calls in both runs."""

    calls: Calls
    ratio: float
    """For each unit of the comparison. Infinite if the baseline made none."""
    explain: bool
    """Whether the added calls, at the baseline's price, come to much of the growth."""

    @property
    def stayed(self) -> bool:
        """Whether there are about as many."""
        return 1 / _AS_OFTEN <= self.ratio <= _AS_OFTEN


def counted(growth: Growth, node: str, time: Time) -> Counted | None:
    """None unless the calls behind this time were counted: those of a whole run, or of a few steps."""
    frame, windows = growth.frames[node], [run.calls.steps for run in growth.runs if run.calls]
    if len(windows) < 2 or frame.name.endswith(">") or frame.origin not in ("library", "script"):
        return None
    whole_runs = not any(windows)
    seen = time.where(lambda row: row.label.actor == Actor.JOB and not row.label.thread)
    if not whole_runs:
        seen = seen.where(lambda row: row.label.stage <= Stage.WARMUP and row.label.mode == Mode.STEPS)
    if not seen.candidate > MOSTLY * time.candidate or (any(windows) and not all(windows)):
        return None
    counts = [count(growth, node, side) for side in (0, 1)]
    # What comes less often than every step falls into the counted steps by chance.
    missed = not counts[0] and any(row.recorded and row.label.stage == Stage.STEADY for row in growth.gap.through(node))
    if counts[1] < max(1, windows[1]) or 0 < counts[0] < windows[0] or missed:
        return None
    each = [calls / (steps or 1) for calls, steps in zip(counts, windows, strict=True)]
    before, after = (
        calls * (1 if whole_runs else side.totals.steps) / side.units
        for calls, side in zip(each, growth.sides, strict=True)
    )
    calls = Calls(frame.name, before, after, growth.basis.unit)
    if growth.basis.unit == "run" and not whole_runs:
        calls = Calls(frame.name, each[0], each[1], "step")
    ratio = after / before if before else math.inf
    enough = not before or (time.baseline + growth.baseline.tick) * (ratio - 1) >= time.delta / 2
    return Counted(calls, ratio, ratio >= MORE and enough)


def at_every_step(growth: Growth, node: str | None) -> bool:
    """Whether the candidate is known to call it so often."""
    calls = growth.candidate.run.calls
    return bool(node and calls and 0 < (calls.steps or growth.candidate.totals.steps) <= count(growth, node, 1))


def never_in_baseline(growth: Growth, node: str) -> bool:
    """Whether it is known that the baseline never calls it. Having no samples there is not enough."""
    baseline, version = growth.baseline.run, f"version.{growth.sources.package(node)}"
    if growth.alignment.status[node] != "inserted":
        return False
    if growth.sources.change(node) in ("added", "unloaded"):
        return True
    if baseline.code and growth.setting(version) and version not in baseline.settings:
        return True
    if baseline.calls and not baseline.calls.steps and count(growth, node, 1):
        return not count(growth, node, 0)
    return not baseline.tick_ns and all(notice.id != "partial_table" for notice in baseline.notices)


def count(growth: Growth, node: str, side: int) -> int:
    """The calls that one side's capture counted."""
    sources, calls = growth.sources, growth.runs[side].calls
    versions = sources.versions(node)
    frame, text = sources.frame(node, side) or growth.frames[node], (versions.before, versions.after)[side]
    file = sources.stored[side].names.get(text.file if text else frame.file, "")
    rows = calls.functions.get(file, ()) if calls else ()
    if text:
        first, function = text.definition.lines.start, text.definition.function
        return sum(calls for name, line, calls in rows if line == first and name.rpartition(".")[2] == function)
    return sum(calls for name, _, calls in rows if name in (frame.name, frame.function))
