"""A run reduced to what a comparison needs: small enough to send between machines, and able to be averaged."""

import dataclasses
import enum
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from tracediff.model.builder import StackTable
from tracediff.model.frames import Frame
from tracediff.model.results import RankSummary, Timeline
from tracediff.model.run import Run, Stack

Floats = npt.NDArray[np.float64]


class Part(enum.IntEnum):
    """The columns of `Profile.seconds`."""

    LOOP = 0
    """Per timed step. This column sums to the step time."""
    WHOLE = 1
    """This column sums to the wall time."""
    STARTUP = 2
    ONCE = 3
    """In all, in the first and last steps that were set aside."""
    BLOCKED = 4
    """The part of LOOP in which the thread was not running."""
    EPOCH_START = 5
    """The part of LOOP that fell in an epoch's first step."""
    EARLY = 6
    """Per step, in the first third of the timed steps."""
    LATE = 7
    LONGEST = 8
    """The longest single sample in the loop, in all."""
    WORKERS = 9
    """Per step, in DataLoader workers."""


@dataclass(frozen=True, slots=True)
class Place:
    """A stack and its layer."""

    stack: Stack
    layer: str
    anchor: int


@dataclass(frozen=True)
class Totals:
    """Numbers that are averaged over ranks and repeats. Zero stands for unknown."""

    wall_seconds: float
    startup_seconds: float = 0
    loop_seconds: float = 0
    once_seconds: float = 0
    step_seconds: float = 0
    steps: float = 0
    rows: float = 0
    timed_steps: float = 0
    timed_rows: float = 0
    usual_rows: float = 0
    epochs: float = 0
    loop_samples: float = 0
    whole_samples: float = 0
    step_variance: float = 0
    """Of `step_seconds`, from the spread within the run."""
    freedom: float = 0
    """Degrees of freedom behind that variance."""


@dataclass(frozen=True, eq=False)
class Profile:
    """One rank, or the mean of several ranks or repeats."""

    run: Run
    """The first run's facts, without its samples and steps. Its stacks are those that `Device.syncs` refers to."""
    totals: Totals
    frames: tuple[Frame, ...]
    places: tuple[Place, ...]
    seconds: Floats
    """A row for each place, and a column for each `Part`."""
    layer_variance: dict[str, float]
    timeline: Timeline
    per_rank: tuple[RankSummary, ...] = ()
    last_rank: "Profile | None" = None
    """With several ranks, the one that waited least for the others."""

    def by_layer(self, part: Part) -> dict[str, float]:
        """One column, summed by layer."""
        layers: defaultdict[str, float] = defaultdict(float)
        for place, seconds in zip(self.places, self.seconds[:, part].tolist(), strict=True):
            if seconds:
                layers[place.layer] += seconds
        return dict(layers)


class Mean:
    """The mean of profiles that arrive one at a time, in memory that does not grow with their number."""

    def __init__(self) -> None:
        self.count = 0
        self._first: Profile | None = None
        self._table = StackTable()
        self._rows: dict[Place, int] = {}
        self._seconds = np.zeros((0, len(Part)))
        self._totals = np.zeros(len(dataclasses.fields(Totals)))
        self._variance: defaultdict[str, float] = defaultdict(float)
        self._runs: list[Run] = []

    def add(self, profile: Profile) -> None:
        """Take one more in."""
        self.count += 1
        self._first = self._first or profile
        self._runs = [_merge_facts([*self._runs, profile.run])]
        indices = [self._table.frame(frame) for frame in profile.frames]
        rows = [
            self._rows.setdefault(
                Place(tuple(indices[frame] for frame in place.stack), place.layer, place.anchor), len(self._rows)
            )
            for place in profile.places
        ]
        self._seconds = np.pad(self._seconds, ((0, len(self._rows) - len(self._seconds)), (0, 0)))
        np.add.at(self._seconds, np.asarray(rows, dtype=np.int64), profile.seconds)
        self._totals += dataclasses.astuple(profile.totals)
        for layer, variance in profile.layer_variance.items():
            self._variance[layer] += variance

    def result(self) -> Profile:
        """The mean so far. Variances are averaged and not divided, since ranks move in step with each other."""
        if self._first is None:
            raise ValueError("no profile was added")
        if self.count == 1:
            return self._first
        totals = Totals(*(self._totals / self.count).tolist())
        return dataclasses.replace(
            self._first,
            run=self._runs[0],
            totals=dataclasses.replace(
                totals, loop_samples=totals.loop_samples * self.count, whole_samples=totals.whole_samples * self.count
            ),
            frames=self._table.frames,
            places=tuple(self._rows),
            seconds=self._seconds / self.count,
            layer_variance={layer: variance / self.count for layer, variance in self._variance.items()},
        )


def _merge_facts(runs: Sequence[Run]) -> Run:
    """The first run's facts, with every kind of caveat that any of them had."""
    known = {notice.id for notice in runs[0].notices}
    added = [notice for run in runs[1:] for notice in run.notices if notice.id not in known]
    return dataclasses.replace(runs[0], notices=(*runs[0].notices, *added), complete=all(run.complete for run in runs))
