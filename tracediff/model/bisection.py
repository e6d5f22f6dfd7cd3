"""What a search among releases, commits or packages found. The field names are the JSON's.

A *version* is one state of the code that the job can run under: a release, a commit, or the good environment with
some packages swapped for the bad one's.
"""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["releases", "commits", "environments"]


@dataclass(frozen=True, slots=True)
class Trial:
    """One version that was run, or that would not install or run."""

    version: str
    outcome: Literal["good", "bad", "between", "skipped"]
    """Which end its time is like."""
    ratio: float | None
    """Its time as a multiple of the good end's, with a 95% interval. None if it was skipped."""
    low: float | None
    high: float | None
    reason: str = ""
    """Why it was skipped."""


@dataclass(frozen=True, slots=True)
class Slowdown:
    """Two neighbours that were measured against each other, and differ."""

    good: str
    bad: str
    ratio: float
    """The time of `bad` as a multiple of that of `good`, with a 95% interval."""
    low: float
    high: float
    skipped: tuple[str, ...] = ()
    """The versions between them, none of which would install or run. The change may be in any of these."""
    packages: tuple[str, ...] = ()
    """What swapping showed to be at fault, each as `name old -> new`. Several are at fault only together."""
    where: str | None = None
    """That of the pair's first finding."""


@dataclass(frozen=True)
class Bisection:
    """A search. The comparison that carries it is of `good` against `bad`."""

    kind: Kind
    package: str
    """The package or the repository. Between environments, the packages at fault, joined by ` + `."""
    good: str
    bad: str
    """The neighbours of the largest slowdown. With no slowdowns, the ends."""
    summary: str
    """The answer in plain sentences, with whatever limits it. It may quote a commit's subject."""
    tried: tuple[Trial, ...]
    """The ends too, in the order of `versions`."""
    versions: tuple[str, ...]
    """All that could have been tried, from the good end to the bad one. The good end may be the newer."""
    slowdowns: tuple[Slowdown, ...]
    """Largest first. Empty if the ends do not differ, or if no pair of neighbours does."""
    reproduce: tuple[str, ...]
    """Shell commands, one a line, that compare `good` with `bad` again."""
