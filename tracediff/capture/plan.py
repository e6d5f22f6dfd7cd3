"""What a measurement is asked to do, and what it reports while it goes on."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tracediff.model.results import Unit

DEFAULT_BUDGET_SECONDS = 60.0
DEFAULT_ROUNDS = 6
_SHARE_OF_GAP = 0.15
"""A large gap is known well enough when its interval reaches this share of it to either side."""


@dataclass(frozen=True)
class Ratio:
    """The candidate's time over the baseline's, with its 95% interval if the runs allow one."""

    value: float
    low: float | None
    high: float | None
    pairs: int
    candidate_seconds: float
    unit: Unit
    """What those seconds are per."""


@dataclass(frozen=True)
class Plan:
    """When to stop, and what is compared."""

    budget_seconds: float | None = None
    """Once there is an interval, no pair is begun that would end later than this.

    None stands for a minute of turns, or for `DEFAULT_ROUNDS` of whole runs.
    """
    precision: float = 0.03
    """The interval is narrow enough when it reaches no further than this share of the ratio to either side."""
    enough: Callable[[Ratio], bool] | None = None
    """Another reason to stop, such as an interval that lies on one side of some mark."""
    rounds: int | None = None
    """Exactly this many pairs, whatever the above say."""
    take_turns: bool | None = None
    """None takes turns where that is safe and fair, and True wherever it is safe."""
    views: bool | None = None
    """Whether runs get a private view. With None, a job that fails in one, or needs what is outside, runs without."""
    per: Unit | None = None
    rules: Sequence[Path] = ()
    end_early: bool = False
    """Whether a job is killed once the steps or the duration that its options ask for have been recorded."""

    @property
    def seconds(self) -> float:
        """The budget for timing. Looking for the cause may take as long again."""
        return self.budget_seconds or DEFAULT_BUDGET_SECONDS


@dataclass(frozen=True)
class Progress:
    """What is being done, and what is known so far."""

    doing: str
    ratio: Ratio | None = None
    lasting: bool = False
    """Whether it is worth a line of its own, as a new estimate or a change of method is."""
    seconds_left: tuple[float, float] | None = None
    """The least and the most that the runs of this kind will still take."""


def is_narrow(value: float, low: float, high: float, precision: float) -> bool:
    """The rule for stopping. It never asks whether the interval holds 1, which would make false alarms add up."""
    return low > 0 and math.log(high / low) / 2 <= max(math.log1p(precision), _SHARE_OF_GAP * abs(math.log(value)))
