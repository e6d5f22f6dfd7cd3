"""One table of what grew: the loop, work done once, imports and workers, all in seconds per unit."""

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from tracediff.compare.align import Alignment
from tracediff.compare.edits import NEW
from tracediff.compare.sources import Sources
from tracediff.compare.work import Basis
from tracediff.model.frames import Frame
from tracediff.model.parts import ModuleChange
from tracediff.model.results import CallPath, Difference, OperatorChange, Phase
from tracediff.model.run import Run, Setting
from tracediff.profile.classify import within
from tracediff.profile.facts import Counters, counters
from tracediff.profile.form import Actor, Label, Mask, Profile, Records
from tracediff.stats.drift import device_rows, steady_seconds
from tracediff.stats.estimator import Estimator
from tracediff.stats.thresholds import PLAIN_Z, VERDICT_WITHOUT_INTERVAL

MOSTLY = 0.6
"""A part with this share speaks for the whole."""
NOTABLE = 0.15
"""A part with less than this share is one of many."""
MORE = 1.5
"""Times. Counts and sizes differ by less when batches vary, or when a run ends in the middle of an epoch."""
_LEAST_SHARE = 0.02
"""Of the baseline's time. A smaller cost is not worth a maintainer's attention."""
_LEAST_SHARE_OF_GAP = {True: 0.03, False: 0.1}
"""By whether the work is new. A large new cost evicts caches, and so slows code that has not changed."""
_LEAST_SHARE_ALONE = 0.1
"""Of a single run's time. Every job spends a little on its data and its logs."""
_HICCUP_SECONDS = 0.25
"""One sample up to this long may be the machine pausing the job."""
_Key = TypeVar("_Key", bound=Hashable)


@dataclass(eq=False, slots=True)
class Row:
    """One stack in one phase. `index` is that of its label, and means the same in every run."""

    index: int
    label: Label
    nodes: tuple[str, ...]
    baseline: float
    """After alignment: it includes what the baseline spent on the same work under other callers."""
    candidate: float
    recorded: float
    """What the baseline spent on exactly this stack."""

    @property
    def layer(self) -> str:
        """Its layer's id."""
        return self.label.layer

    @property
    def inside(self) -> tuple[str, ...]:
        """The functions from where its layer begins."""
        return self.nodes[self.label.anchor :]

    @property
    def callers(self) -> tuple[str, ...]:
        """The functions above its layer."""
        return self.nodes[: self.label.anchor]

    def below(self, node: str) -> tuple[str, ...]:
        """The functions under the innermost call of `node`."""
        return self.nodes[len(self.nodes) - self.nodes[::-1].index(node) :] if node in self.nodes else ()

    def path(self, scale: float = 1.0) -> CallPath:
        """The row as results hold it."""
        label, times = self.label, (self.baseline * scale, self.candidate * scale)
        return CallPath(self.nodes, label.anchor, label.layer, *times, label.phase, label.thread)


class Time:
    """A set of rows, and their time per unit."""

    def __init__(self, rows: Iterable[Row] = ()) -> None:
        self.rows = dict.fromkeys(rows)
        self.baseline = sum((row.baseline for row in self.rows), 0.0)
        self.candidate = sum((row.candidate for row in self.rows), 0.0)
        self.delta = self.candidate - self.baseline

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __or__(self, other: "Time") -> "Time":
        return Time(sorted(self.rows | other.rows, key=lambda row: row.index))

    def __and__(self, other: "Time") -> "Time":
        return self.where(other.rows.__contains__)

    def __sub__(self, other: "Time") -> "Time":
        return self.where(lambda row: row not in other.rows)

    @property
    def is_new(self) -> bool:
        """Whether the baseline has hardly any of it."""
        return self.baseline < NEW * self.candidate

    @property
    def recorded(self) -> float:
        """The baseline's time on exactly these stacks."""
        return sum(row.recorded for row in self.rows)

    def where(self, test: Callable[[Row], object]) -> "Time":
        """The rows that pass."""
        return Time(filter(test, self.rows))

    def layers(self, *layers: str) -> "Time":
        """The rows in these layers or families."""
        return self.where(lambda row: within(row.layer, *layers))

    def through(self, *nodes: str) -> "Time":
        """The rows that have any of these functions on their stacks."""
        wanted = frozenset(nodes)
        return self.where(lambda row: not wanted.isdisjoint(row.nodes))

    def split(self, key: Callable[[Row], _Key | None]) -> dict[_Key, "Time"]:
        """The rows by `key`, largest growth first. Rows whose key is None are left out."""
        groups = defaultdict(list)
        for row in self.rows:
            if (name := key(row)) is not None:
                groups[name].append(row)
        return dict(sorted(((name, Time(rows)) for name, rows in groups.items()), key=lambda item: -item[1].delta))

    def leader(self, key: Callable[[Row], _Key | None]) -> _Key | None:
        """The value of `key` that grew most."""
        return next(iter(self.split(key)), None)

    def is_mostly(self, part: "Time") -> bool:
        """Whether most of the growth lies in the rows that `part` has too."""
        return (self & part).delta > MOSTLY * self.delta > 0


@dataclass(frozen=True, eq=False)
class Growth:
    """Both runs, aligned, with the test that growth must pass."""

    basis: Basis
    estimator: Estimator
    alignment: Alignment
    differences: Sequence[Difference]
    operators: Sequence[OperatorChange]
    phases: Sequence[Phase]
    modules: Sequence[ModuleChange] = ()
    alone: bool = False
    """Whether it is one run, set against a baseline that does nothing."""

    @property
    def baseline(self) -> Profile:
        """The baseline's mean, scaled to the unit."""
        return self.alignment.baseline.mean

    @property
    def candidate(self) -> Profile:
        """The candidate's mean, scaled to the unit."""
        return self.alignment.candidate.mean

    @property
    def sides(self) -> tuple[Profile, Profile]:
        """The baseline and the candidate."""
        return self.baseline, self.candidate

    @property
    def runs(self) -> tuple[Run, Run]:
        """Each side's facts."""
        return self.baseline.run, self.candidate.run

    @functools.cached_property
    def counters(self) -> tuple[Counters, Counters]:
        """Each side's clocks and counts."""
        return counters(self.baseline.run), counters(self.candidate.run)

    @functools.cached_property
    def frames(self) -> dict[str, Frame]:
        """Each function, by its node."""
        return dict(zip(self.alignment.nodes, self.alignment.frames, strict=True))

    @functools.cached_property
    def sources(self) -> Sources:
        """Each function's source in both runs."""
        return Sources(self.alignment)

    @functools.cached_property
    def job(self) -> Time:
        """All of the job's own time, also what the gap leaves out."""
        return self._rows.where(lambda row: row.label.actor == Actor.JOB)

    @functools.cached_property
    def gap(self) -> Time:
        """The rows that the gap is the growth of."""
        counted = (self.baseline.ledger + self.candidate.ledger).tolist()
        return self.job.where(lambda row: counted[row.index])

    @functools.cached_property
    def model(self) -> Time:
        """Compute, and the operators that the script calls beside the model, which no frame sets apart."""
        compute = self.gap.layers("compute", "padding")
        callers = {node for row in compute for node in row.callers}
        return compute | self.gap.layers("user").where(
            lambda row: self.innermost(row, "script") in callers and self.frames[row.nodes[-1]].origin != "stdlib"
        )

    def behind(self, actor: Actor) -> Time:
        """What the workers or the late rank did while the job waited."""
        return self._rows.where(lambda row: row.label.actor == actor)

    @functools.cached_property
    def _rows(self) -> Time:
        rated = (self.baseline.rate + self.candidate.rate) > 0
        left_out = self.candidate.own / self.candidate.units
        before, after = ((side.by_label() * np.where(rated, side.rate, left_out)).tolist() for side in self.sides)
        rows = [
            Row(index, label, tuple(self.alignment.nodes[frame] for frame in label.stack), old, new, old)
            for index, (label, old, new) in enumerate(zip(self.candidate.labels, before, after, strict=True))
            if old or new
        ]
        self._align(row for row in rows if rated[row.index] and row.label.actor == Actor.JOB and row.nodes)
        return Time(rows)

    def _align(self, rows: Iterable[Row]) -> None:
        """Set work that only moved against itself, so that a new wrapper is charged only its own time.

        If the baseline runs `fit > forward` and the candidate `fit > infer > forward`, then the time of the stack that
        is gone becomes the baseline of the stack that is new.
        """
        moved: defaultdict[Hashable, tuple[list[Row], list[Row]]] = defaultdict(lambda: ([], []))
        for row in rows:
            # A new caller can also take the job's own function into another layer.
            is_jobs = self.frames[row.nodes[-1]].origin == "script"
            gone, come = moved[row.nodes[-1], row.label.mode, is_jobs or row.layer]
            if not row.candidate:
                gone.append(row)
            elif not row.baseline:
                come.append(row)

        def is_rewrapped(row: Row) -> bool:
            return any(self.alignment.status[node] != "matched" for node in row.nodes)

        for gone, come in moved.values():
            come = come if any(map(is_rewrapped, gone)) else list(filter(is_rewrapped, come))
            old, new = sum(row.baseline for row in gone), sum(row.candidate for row in come)
            for row in come:
                row.baseline = min(old, new) * row.candidate / new
            for row in gone:
                row.baseline *= 1 - min(old, new) / old

    def setting(self, key: str) -> Setting:
        """The candidate's value."""
        return self.candidate.run.settings.get(key)

    def changed(self, *prefixes: str) -> list[Difference]:
        """The differences whose keys start with one of these."""
        return [difference for difference in self.differences if difference.key.startswith(prefixes)]

    def under(self, test: Callable[[Frame], object]) -> Time:
        """The job's rows that have such a function on their stacks."""
        return self.job.through(*(node for node, frame in self.frames.items() if test(frame)))

    def is_place(self, node: str) -> bool:
        """Whether a finding may be placed at this function. Plumbing only passes a call on, and names nothing."""
        frame = self.frames[node]
        has_a_name = not frame.name.endswith(">") or frame.name == "<module>"
        is_code = frame.origin in ("script", "library")
        return frame.origin == "operator" or (is_code and has_a_name and not self.candidate.rules.is_plumbing(frame))

    def entry(self, row: Row) -> str | None:
        """The function at which the row's layer begins, or if that is plumbing, the one that it passes the call to."""
        first = next((node for node in row.inside if not self.candidate.rules.is_plumbing(self.frames[node])), None)
        return first or next(filter(self.is_place, reversed(row.nodes)), next(iter(row.inside), None))

    def callee(self, row: Row, node: str) -> str | None:
        """The next function on the row's stack, plumbing aside."""
        return next(filter(self.is_place, row.below(node)), None)

    def innermost(self, row: Row, *origins: str) -> str | None:
        """The innermost function of the row's layer with the first of these origins that it has; else its last."""
        found = (node for origin in origins for node in reversed(row.inside) if self.frames[node].origin == origin)
        return next(found, row.inside[-1] if row.inside else None)

    def name(self, node: str | None) -> str:
        """A function's name; empty for none."""
        return self.frames[node].name if node else ""

    def mask(self, time: Time) -> Mask:
        """The labels of these rows."""
        return np.isin(np.arange(len(self.candidate.labels)), [row.index for row in time])

    def part(self, time: Time, test: Callable[[Records], Mask], side: int = 1) -> float:
        """One side's time in these rows, in the samples that pass."""
        profile = self.sides[side]
        return float((profile.by_label(test(profile.samples)) * profile.rate)[self.mask(time)].sum())

    def longest(self, time: Time) -> float:
        """The seconds of the candidate's longest sample in these rows."""
        samples = self.candidate.samples
        return float(samples["longest"][self.mask(time)[samples["label"]]].max(initial=0))

    def grew(self, time: Time) -> bool:
        """Whether the growth matters, and is more than sampling and the machine's drift could explain."""
        if not self._matters(time.baseline, time.candidate):
            return False
        hiccup = min(self.longest(time), _HICCUP_SECONDS) / self.candidate.units
        steady = 0.0
        if self.candidate.run.device:
            steady = steady_seconds(*self.sides, device_rows(self.candidate) & self.mask(time))
        before, after = time.baseline - steady, max(0.0, time.candidate - steady - hiccup)
        return self.alone or self.estimator.plainly_grew(before, after)

    def rose(self, before: float, after: float) -> bool:
        """The same test for a time that has no rows, such as a module's or the system's."""
        return self._matters(before, after) and (self.alone or self.estimator.plainly_grew(before, after))

    def agrees(self, time: Time) -> bool:
        """The test for growth that exact counts or shapes predict. With no interval, times need only agree."""
        if self.alone or self.estimator.gap().low is not None:
            return self.grew(time)
        return self.grew(time) or min(self.gap.delta, time.delta) > VERDICT_WITHOUT_INTERVAL * self.baseline.total

    def _matters(self, before: float, after: float) -> bool:
        if self.alone:
            return after > max(_LEAST_SHARE_ALONE * self.candidate.total, PLAIN_Z**2 * self.candidate.tick)
        of_gap = _LEAST_SHARE_OF_GAP[before < NEW * after] * abs(self.gap.delta)
        return after - before >= max(_LEAST_SHARE * self.baseline.total, of_gap)
