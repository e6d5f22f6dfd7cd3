"""How much work one run did, and whether another run of the same command did the same."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from tracediff.frameworks import rules
from tracediff.model.run import Run
from tracediff.model.units import duration
from tracediff.profile.form import Stage
from tracediff.profile.reduce import reduce

_LEAST_SECONDS = 0.15
"""A smaller difference is within what a process start varies by."""
_LEAST_SAMPLES, _LEAST_SHARE = 20, 0.1
"""Only a function with this many samples, and this share of a run, can be seen to be skipped."""


@dataclass(frozen=True)
class Tolerance:
    """The ratios by which two runs may differ and still have done the same work."""

    steps: float
    seconds: float
    remainder: float = 0.1
    """A function that keeps no more than this share of its time was skipped."""


ALONE = Tolerance(steps=2.0, seconds=2.0)
"""A shared machine makes identical runs differ by up to this, and an unseeded job may stop at another epoch."""
FOR_REAL = Tolerance(steps=2.0, seconds=2.0, remainder=0.0)
"""For the one run on the real files, which cannot be repeated to tell a stall in some function from more work."""
IN_TURNS = Tolerance(steps=1.1, seconds=1.5)
"""A job that goes by the clock gets about half as far in turns."""


@dataclass(frozen=True)
class Effort:
    """One run's work, without its imports."""

    steps: int
    """0 if the recording was ended by the clock."""
    seconds: float
    busy_seconds: float | None
    """The CPU time of all its processes, imports too, and its sleeps. Waits for a disk or a core add nothing to it."""
    functions: Counter[str]
    """Inclusive seconds; empty for a run with no sampler."""
    sample_seconds: float


def effort_of(runs: Sequence[Run], busy_seconds: float | None) -> Effort:
    """The effort of a run's first rank."""
    run, profile = runs[0], reduce(runs[0], rules.load())
    counted = profile.own & (profile.stage != Stage.IMPORTING)
    seconds, functions = profile.by_label() * counted, Counter[str]()
    for label, spent in zip(profile.labels, seconds.tolist(), strict=True) if run.sampler else ():
        # A full collection falls on whichever function happens to run.
        for name in {profile.frames[frame].name for frame in label.stack if label.layer != "gc"}:
            functions[name] += spent
    by_the_clock = any(notice.id == "part_of_run" for notice in run.notices)
    steps = 0 if by_the_clock else int(run.steps.count.sum())
    return Effort(steps, float(seconds.sum()), busy_seconds, functions, run.tick_ns / 1e9)


def shortfall(full: Effort, other: Effort, tolerance: Tolerance) -> str | None:
    """How `other` did less than `full`, in words such as "made 0 steps, against 500". None if it did not."""
    if full.steps > tolerance.steps * other.steps:
        return f"made {other.steps:,} steps, against {full.steps:,}"
    unknown = full.busy_seconds is None or other.busy_seconds is None
    less_busy = math.inf if unknown else (full.busy_seconds or 0) - (other.busy_seconds or 0)

    def is_work(lost_seconds: float) -> bool:
        # A cold disk or a busy machine also makes one run longer, but not busier.
        return lost_seconds > _LEAST_SECONDS and less_busy > lost_seconds / 2

    least = max(_LEAST_SHARE * full.seconds, _LEAST_SAMPLES * full.sample_seconds)
    for name, seconds in full.functions.most_common() if other.functions else ():
        if seconds > least and other.functions[name] <= tolerance.remainder * seconds and is_work(seconds):
            return f"spent {duration(other.functions[name])} in `{name}`, against {duration(seconds)}"
    if full.seconds > tolerance.seconds * other.seconds and is_work(full.seconds - other.seconds):
        return f"worked for {duration(other.seconds)}, against {duration(full.seconds)}"
    return None


def disagreement(first: Effort, later: Effort, tolerance: Tolerance) -> str | None:
    """How two runs differ in their work, as a clause, or None if they do not."""
    if less := shortfall(first, later, tolerance):
        return f"a later run {less} in the first"
    if more := shortfall(later, first, tolerance):
        return f"its first run {more} in a later one"
    return None
