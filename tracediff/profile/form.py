"""The one form that a run has between `Run` and `Comparison`: time under labels.

It is small enough to send between machines, can be averaged over ranks and repeats, and can be scaled to a unit.
"""

import dataclasses
import enum
import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from tracediff.frameworks.rules import Table
from tracediff.model.frames import Frame
from tracediff.model.results import RankSummary, Timeline, Unit
from tracediff.model.run import Column, Run, Stack, column

Floats = npt.NDArray[np.float64]
Mask = npt.NDArray[np.bool_]
Records = npt.NDArray[Any]

BLOCKS = 10
"""Neighbouring steps are correlated, so noise is judged between this many blocks of each kind of step."""


class Stage(enum.IntEnum):
    """How a piece of time stands to the loop. Up to `AFTER`, it is working time."""

    STEADY = 0
    """It comes again with every step or epoch."""
    WARMUP = 1
    """What the first steps take beyond a usual one."""
    BEFORE = 2
    """Before the first step, or anywhere in a run with no steps."""
    AFTER = 3
    IMPORTING = 4
    IDLE = 5
    """A server's wait for its next request."""
    OUTSIDE = 6
    """Starting and ending the interpreter, exit handlers, other programs, and any other time that has no samples."""


class Mode(enum.IntEnum):
    """What was being done with the model."""

    STEPS = 0
    VALIDATION = 1
    INFERENCE = 2
    """Other calls that are no steps, such as rollouts or generation in a training run."""
    SET_UP = 3
    FINISH = 4
    NO_MODEL = 5


class Actor(enum.IntEnum):
    """Whose time it is. Only the job's own adds up to a total; the rest explains its waiting."""

    JOB = 0
    WORKERS = 1
    LATE_RANK = 2
    """A copy of the time of the rank that the others wait for, whose share is also in the job's mean."""


class Label(NamedTuple):
    """All that is known of where some time went."""

    stack: Stack
    layer: str
    anchor: int
    """The depth at which the layer begins."""
    stage: Stage = Stage.STEADY
    mode: Mode = Mode.STEPS
    actor: Actor = Actor.JOB
    thread: str = ""
    """The other thread that the loop was waiting for, whose frames end the stack."""
    phase: str = ""
    """Empty until the phases of both runs have been matched."""


class Site(NamedTuple):
    """A function that the job stays in for long stretches, and that so makes a phase."""

    file: str
    name: str
    mode: Mode
    divides: bool = True
    """False when it is nearly all that its caller does. Its visits count only if the other run makes it a phase."""


_KEYS = [("label", "i8"), ("block", "i2"), ("third", "i1"), ("epoch_start", "?"), ("blocked", "?")]
SAMPLE = np.dtype([*_KEYS, ("seconds", "f8"), ("passes", "f8"), ("longest", "f8")])
"""Like samples, added together.

`block` is the block of steps, and `third` the third of the loop; both are -1 outside the timed steps. `passes` is the
sample's share of its mode's calls of the model, and `longest` is the most seconds that any one sample had.
"""


def summed(samples: Records) -> Records:
    """One record for each set of keys."""
    key = samples["label"]
    for name, _ in _KEYS[1:]:
        values = samples[name].astype(np.int64) + 1
        key = key * (values.max(initial=0) + 1) + values
    _, first, group = np.unique(key, return_index=True, return_inverse=True)
    result = samples[first]
    for name in ("seconds", "passes"):
        result[name] = np.bincount(group, samples[name], len(first))
    np.maximum.at(result["longest"], group, samples["longest"])
    return result


@dataclass(frozen=True)
class Totals:
    """Numbers that are averaged over ranks and repeats. Zero stands for unknown."""

    wall_seconds: float
    startup_seconds: float = 0
    loop_seconds: float = 0
    steps: float = 0
    rows: float = 0
    usual_rows: float = 0
    epochs: float = 0
    edge_variance: float = 0
    """Of the working time, since only samples say where imports and idling begin and end."""
    loop_edge_variance: float = 0
    """The part of it that comes from inside the loop."""


@dataclass(frozen=True)
class Pooled:
    """Numbers that are added up over ranks and repeats."""

    steady_ticks: float = 0
    """Independent samples in the timed steps; 0 when spans were timed exactly."""
    working_ticks: float = 0
    windows: int = 0
    """The recordings whose operators and device work `Profile.run` holds."""


@dataclass(frozen=True, eq=False)
class Scale:
    """What a profile's times are per."""

    unit: Unit
    units: float
    """In the whole run."""
    rate: Floats
    """For each label, what one of its seconds adds to a unit; 0 for time that is left out."""


@dataclass(frozen=True, eq=False)
class Profile:
    """One rank, or the mean of several ranks or repeats."""

    run: Run
    """Its facts, without samples and steps. Its stacks are those that `Device.syncs` refers to."""
    rules: Table
    totals: Totals
    pooled: Pooled
    frames: tuple[Frame, ...]
    labels: Sequence[Label]
    samples: Records
    """Of type `SAMPLE`."""
    blocks: Floats
    """By the clock: a row of each block's seconds, and a row of its steps. Each `BLOCKS` columns are of one kind."""
    sites: dict[Site, float] = field(default_factory=dict)
    """How often each was entered; 0 when the samples cannot tell."""
    timeline: Timeline = field(default_factory=Timeline)
    per_rank: tuple[RankSummary, ...] = ()
    scale: Scale | None = None
    """None until a unit has been chosen. Times are then of the whole run."""

    def by_label(self, where: Mask | None = None, value: str = "seconds") -> Floats:
        """Each label's sum over the samples, or over some of them, before any scaling."""
        samples = self.samples if where is None else self.samples[where]
        return np.bincount(samples["label"], samples[value], len(self.labels)).astype(np.float64)

    def relabelled(self, labels: Sequence[Label], rows: Sequence[int] | Column) -> "Profile":
        """The same time under other labels. `rows` gives the new index of each present label."""
        samples = self.samples.copy()
        samples["label"] = column(rows)[samples["label"]]
        return dataclasses.replace(self, labels=labels, samples=samples)

    def without(self, rows: Mask) -> "Profile":
        """With these labels left out of the ledger."""
        return dataclasses.replace(self, scale=Scale(self.unit, self.units, self.rate * ~rows))

    @functools.cached_property
    def stage(self) -> Column:
        """Each label's."""
        return column([label.stage for label in self.labels])

    @functools.cached_property
    def own(self) -> Mask:
        """The labels of the job's own time."""
        return np.array([label.actor == Actor.JOB for label in self.labels], dtype=bool)

    def seconds_at(self, *stages: Stage) -> float:
        """The job's seconds in these stages, over the whole run."""
        return float(self.by_label()[self.own & np.isin(self.stage, stages)].sum())

    @property
    def working_seconds(self) -> float:
        """All that the job does in Python except starting the interpreter, importing, idling and exiting."""
        return self.seconds_at(Stage.STEADY, Stage.WARMUP, Stage.BEFORE, Stage.AFTER)

    @property
    def unit(self) -> Unit:
        """What the times below are per."""
        return self.scale.unit if self.scale else "run"

    @property
    def units(self) -> float:
        """Units in the whole run."""
        return self.scale.units if self.scale else 1.0

    @property
    def per_step(self) -> float:
        """Units in a step."""
        return self.units / (self.totals.steps or 1)

    @property
    def window_units(self) -> float:
        """The units that the operators and the device's work cover."""
        if self.run.operator_steps and self.totals.steps:
            return self.run.operator_steps * self.per_step
        return max(1, self.pooled.windows) * self.units

    @functools.cached_property
    def rate(self) -> Floats:
        """See `Scale.rate`."""
        return self.scale.rate if self.scale else (self.stage <= Stage.AFTER).astype(np.float64)

    @functools.cached_property
    def ledger(self) -> Floats:
        """Each label's seconds per unit. They add up to `total`."""
        return self.by_label() * self.rate * self.own

    @property
    def uncounted_seconds(self) -> float:
        """The working time that the ledger leaves out, in all."""
        return float(self.by_label()[self.own & (self.stage <= Stage.AFTER) & (self.rate == 0)].sum())

    @functools.cached_property
    def total(self) -> float:
        """Seconds per unit."""
        return float(self.ledger.sum())

    @functools.cached_property
    def layers(self) -> dict[str, float]:
        """The ledger, summed by layer."""
        layers: defaultdict[str, float] = defaultdict(float)
        for label, seconds in zip(self.labels, self.ledger.tolist(), strict=True):
            if seconds:
                layers[label.layer] += seconds
        return dict(layers)

    def split_error(self, rows: Mask) -> float:
        """The standard error of these labels' seconds per unit, from dividing a device's work by a few traced steps."""
        device = self.run.device
        if not device or not device.split_error_ns:
            return 0.0
        launched = [bool(label.stack) and self.frames[label.stack[-1]].origin == "kernel" for label in self.labels]
        # With all of the device's work or none of it, the division does not matter.
        inside, outside = (float(self.ledger[chosen & launched].sum()) for chosen in (rows, ~rows))
        return min(device.split_error_ns / 1e9 / self.window_units, inside, outside)

    @property
    def ticks(self) -> float:
        """The independent samples behind the ledger."""
        return self.pooled.working_ticks if self.unit == "run" else self.pooled.steady_ticks

    @functools.cached_property
    def tick(self) -> float:
        """What one stack sample adds to the ledger; 0 when spans were timed exactly."""
        sampled = self.working_seconds if self.unit == "run" else self.seconds_at(Stage.STEADY)
        return sampled / self.units / self.ticks if self.ticks else 0.0
