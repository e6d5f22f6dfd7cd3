"""What experiments showed. An experiment is the candidate with some changes undone, measured against the candidate."""

from dataclasses import dataclass
from typing import Literal

from tracediff.model.changes import Change

Outcome = Literal["proved", "refuted", "inconclusive", "failed", "less_work", "no_effect"]
"""The first three were measured. `refuted`: it wins back little of the gap, if any. The others are no evidence."""


@dataclass(frozen=True, slots=True)
class Estimate:
    """A figure, with its 95% interval where the runs allow one."""

    value: float
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Experiment:
    """One mixture of the two sides, and how it went."""

    changes: tuple[Change, ...]
    """What was undone, with whatever had to be undone too for the job to run."""
    outcome: Outcome
    saved: Estimate | None = None
    """Seconds per unit."""
    share: Estimate | None = None
    """The part of the gap that was won back."""
    reason: str = ""
    """For `failed`, the error. For `less_work`, what was skipped."""
    lines: tuple[str, ...] = ()
    """If only some of a function's edits were undone: where each is in the candidate, as `file:line`."""


@dataclass(frozen=True)
class Proof:
    """A search for the changes that made the candidate slower."""

    experiments: tuple[Experiment, ...]
    """In the order in which they were made."""
    fixes: tuple[Experiment, ...] = ()
    """Those that are proved and could not be made smaller, largest share first. No two undo the same change."""
    without_parts: Experiment | None = None
    """The candidate without any of the callbacks, loggers and other parts that the baseline lacks."""
    out_of_time: bool = False
    """Whether the budget ended the search."""
    withheld: tuple[Change, ...] = ()
    """Changes that were not tried, since they would run on the real files and the user did not agree to that."""
    patch: str | None = None
    """All the fixes to source as one unified diff. None if there are none, or if that source is private."""
