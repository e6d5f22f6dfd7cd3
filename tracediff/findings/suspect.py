"""A change between the runs that could explain slower compute."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from tracediff.model.run import Setting


@dataclass(frozen=True)
class Suspect:
    """It becomes a finding only if the model's time really grew."""

    id: str
    title: str
    evidence: str
    advice: str
    override: dict[str, Setting] = field(default_factory=dict)
    factor: float = 1.0
    """By how much it multiplies the tokens or the bytes that the model works on; 1 when that is unknown."""


def shares(suspects: Sequence[Suspect]) -> list[float] | None:
    """Each one's part of the growth, if all have factors. Those multiply, so their logarithms are what adds up."""
    logarithms = [math.log(suspect.factor) for suspect in suspects]
    return [own / sum(logarithms) for own in logarithms] if min(logarithms) > 0 else None
