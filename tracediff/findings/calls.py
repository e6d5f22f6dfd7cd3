"""Whether a function is called more often, or takes longer for each call."""

from dataclasses import dataclass

from tracediff.findings.case import MOSTLY, Case, Group
from tracediff.model.results import Calls
from tracediff.profile.form import Actor, Mode, Profile, Stage

_MORE_OFTEN = 1.5
"""Times. A few counted steps differ by less from a few others, when their batches vary."""
_AS_OFTEN = 1.1


@dataclass(frozen=True)
class Counted:
    """A function's calls in both runs."""

    calls: Calls
    ratio: float
    """For each unit of the comparison. Infinite if the baseline made none."""
    whole_runs: bool

    @property
    def rose(self) -> bool:
        """Whether there are plainly more."""
        return self.ratio >= _MORE_OFTEN

    @property
    def stayed(self) -> bool:
        """Whether there are about as many."""
        return 1 / _AS_OFTEN <= self.ratio <= _AS_OFTEN

    def explain(self, case: Case, time: Group) -> bool:
        """Whether the added calls, at the baseline's price, come to much of this growth."""
        return self.rose and not (time.baseline + case.baseline.tick) * (self.ratio - 1) < time.delta / 2


def counted(case: Case, node: str, time: Group) -> Counted | None:
    """None unless the calls behind this time were counted, as those of a few steps on the loop's thread are."""
    sides = (case.baseline, case.candidate)
    windows = [side.run.calls.steps for side in sides if side.run.calls]
    if (
        len(windows) < 2
        or case.frames[node].name.endswith(">")
        or case.frames[node].origin not in ("library", "script")
    ):
        return None
    labels, whole_runs = case.labels, not any(windows)
    seen = (
        row
        for row in time.rows
        if labels[row].actor == Actor.JOB and not labels[row].thread
        if whole_runs or (labels[row].stage <= Stage.WARMUP and labels[row].mode == Mode.STEPS)
    )
    if not case.group(seen).candidate > MOSTLY * time.candidate or (any(windows) and not all(windows)):
        return None
    counts = [_count(case, node, side) for side in (0, 1)]
    # What comes less often than every step falls into the counted ones by chance.
    if counts[1] < max(1, windows[1]) or 0 < counts[0] < windows[0] or (not counts[0] and _ran_in_steps(case, node)):
        return None
    each = [count / (steps or 1) for count, steps in zip(counts, windows, strict=True)]
    before, after = (own * _scale(side, whole_runs) for own, side in zip(each, sides, strict=True))
    calls = Calls(case.frames[node].name, before, after, case.basis.unit)
    if case.basis.unit == "run" and not whole_runs:
        calls = Calls(calls.function, each[0], each[1], "step")
    return Counted(calls, after / before if before else float("inf"), whole_runs)


def at_every_step(case: Case, node: str | None) -> bool:
    """Whether the candidate is known to call it so often."""
    calls = case.candidate.run.calls
    return bool(node and calls and 0 < (calls.steps or case.candidate.totals.steps) <= _count(case, node, 1))


def only_in_the_candidate(case: Case, node: str, time: Group) -> bool:
    """Whether it is known that the baseline never calls it. Having no samples there is not enough."""
    baseline = case.baseline.run
    if case.alignment.status[node] != "inserted":
        return False
    if case.sources.change(node) in ("added", "unloaded"):
        return True
    version = f"version.{case.sources.package(node)}"
    if baseline.code and case.setting(version) and version not in baseline.settings:
        return True
    if (counts := counted(case, node, time)) and counts.whole_runs:
        return not counts.calls.baseline
    return not baseline.tick_ns and all(notice.id != "partial_table" for notice in baseline.notices)


def _scale(profile: Profile, whole_runs: bool) -> float:
    return (1 if whole_runs else profile.totals.steps) / profile.units


def _ran_in_steps(case: Case, node: str) -> bool:
    """Whether the baseline was sampled in it, between its first steps and its last."""
    return any(
        path.baseline and label.stage == Stage.STEADY and node in path.nodes
        for path, label in zip(case.paths, case.labels, strict=True)
    )


def _count(case: Case, node: str, side: int) -> int:
    calls, versions = (case.baseline, case.candidate)[side].run.calls, case.sources.versions(node)
    frame, text = case.sources.frame(node, side) or case.frames[node], (versions.before, versions.after)[side]
    file = case.sources.stored[side].names.get(text.file if text else frame.file, "")
    rows = calls.functions.get(file, ()) if calls else ()
    if text:
        first, function = text.definition.lines.start, text.definition.function
        return sum(count for name, line, count in rows if line == first and name.rpartition(".")[2] == function)
    return sum(count for name, _, count in rows if name in (frame.name, frame.function))
