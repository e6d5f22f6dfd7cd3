"""Finding the least set of changes that wins back a gap, in few experiments. Nothing here runs a job.

The items are changes, or the hunks of a patch, likeliest first. `measure` remembers its answers.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

from tracediff.model.proof import Experiment

_Item = TypeVar("_Item")
Measure = Callable[[Sequence[_Item]], Experiment]

_FIRST_GROUP, _GROWTH = 8, 4
_AS_GOOD, _MAY_BE_AS_GOOD = 0.8, 0.95
"""A part of a set is as good as the whole if it wins back the first share of what that does, or may win the second."""


def share_of(experiment: Experiment) -> float:
    """The part of the gap that it is proved to win back."""
    return experiment.share.value if experiment.share and experiment.outcome == "proved" else 0.0


def together(harmless: Sequence[_Item], untried: Sequence[_Item], measure: Measure[_Item]) -> list[_Item]:
    """A set that is proved to help, or an empty one. It grows from the items that did nothing by themselves."""
    kept, size = list[_Item](), _FIRST_GROUP + len(harmless)
    left = [*harmless, *untried]
    while left and not (kept and share_of(measure(kept))):
        kept, left, size = runnable(kept, left[:size], measure), left[size:], size * _GROWTH
    return kept if kept and share_of(measure(kept)) else []


def runnable(kept: list[_Item], more: Sequence[_Item], measure: Measure[_Item]) -> list[_Item]:
    """`kept`, with those of `more` that the job runs with and does its work. Halving finds the ones that spoil it."""
    if not more or measure([*kept, *more]).outcome not in ("failed", "less_work"):
        return [*kept, *more]
    if len(more) == 1:
        return kept
    half = len(more) // 2
    return runnable(runnable(kept, more[:half], measure), more[half:], measure)


def least(items: Sequence[_Item], whole: Experiment, measure: Measure[_Item]) -> list[_Item]:
    """A part of `items` that is as good as `whole`, and from which none can be left out: Junker's QuickXplain."""
    wanted = share_of(whole)

    def is_enough(part: Sequence[_Item]) -> bool:
        found = measure(part)
        high = (found.share and found.share.high) or 0.0
        return bool(share_of(found)) and (share_of(found) >= _AS_GOOD * wanted or high >= _MAY_BE_AS_GOOD * wanted)

    def needed(fixed: list[_Item], free: Sequence[_Item], has_grown: bool) -> list[_Item]:
        if has_grown and is_enough(fixed):
            return []
        if len(free) == 1:
            return list(free)
        likely, unlikely = free[: len(free) // 2], free[len(free) // 2 :]
        of_unlikely = needed([*fixed, *likely], unlikely, True)
        return [*needed([*fixed, *of_unlikely], likely, bool(of_unlikely)), *of_unlikely]

    found = needed([], items, False)
    # With noise, two answers can contradict each other.
    return found if len(found) == len(items) or is_enough(found) else list(items)
