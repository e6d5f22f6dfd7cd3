"""The evidence that finders work from, and the tests that it must pass."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

from tracediff.compare.align import Alignment
from tracediff.compare.edits import NEW
from tracediff.compare.sources import Sources
from tracediff.compare.work import Basis
from tracediff.model.frames import Frame
from tracediff.model.parts import ModuleChange
from tracediff.model.results import CallPath, Difference, Finding, OperatorChange, Paid, Phase
from tracediff.model.run import Setting
from tracediff.model.units import duration
from tracediff.profile.classify import within
from tracediff.profile.form import Actor, Label, Mask, Mode, Profile, Records, Stage
from tracediff.stats.drift import device_rows, steady_seconds, waiting_share
from tracediff.stats.estimator import Estimator
from tracediff.stats.thresholds import BUSY_SHARE, PLAIN_Z

_LEAST_SHARE = 0.02
"""Of the baseline's time. A smaller cost is not worth a maintainer's attention."""
_LEAST_SHARE_OF_GAP = 0.03
_LEAST_SHARE_OF_GAP_IF_OLD = 0.1
"""A large new cost evicts caches, and so slows code that has not changed."""
_HICCUP_SECONDS = 0.25
"""One sample up to this long may be the machine pausing the job."""
MOSTLY = 0.6
"""A part with this share speaks for the whole."""
_NOTABLY_BLOCKED = 0.25
_NEARLY_ALL = 0.95
_LEAST_STEPS_TO_GROW = 30
"""With fewer, the loop's thirds differ by a tenth or more in their number of steps."""
_LEAST_RISE = 1.8
"""From the loop's first third to its last, beyond the rest of the step. A cost that grows steadily rises 5-fold."""
_LEAST_OWN_RISE = 1.5
_MOST_LATE = 2.5
"""Times the mean. More in the last third is one event, and no steady rise."""
_LEAST_REST = 0.1
"""Of the group. With less, the rest of the step is too small to show how the machine changed."""


@dataclass(frozen=True)
class Group:
    """Some labels, by their rows, and their time per unit."""

    rows: tuple[int, ...]
    baseline: float
    candidate: float

    @property
    def delta(self) -> float:
        """Candidate minus baseline."""
        return self.candidate - self.baseline

    @property
    def is_new(self) -> bool:
        """Whether the baseline has hardly any of it."""
        return self.baseline < NEW * self.candidate


class Claim(NamedTuple):
    """A finding, and the rows whose time it explains."""

    finding: Finding
    rows: frozenset[int]


@dataclass(frozen=True, eq=False)
class Case:
    """Both runs, aligned. A row is an index into `labels` and `paths`, and means the same in every run."""

    basis: Basis
    estimator: Estimator
    alignment: Alignment
    paths: Sequence[CallPath]
    frames: dict[str, Frame]
    """By node."""
    graph: "nx.DiGraph[str]"
    differences: Sequence[Difference]
    operators: Sequence[OperatorChange]
    phases: Sequence[Phase]
    sources: Sources
    modules: Sequence[ModuleChange] = ()
    taken: frozenset[int] = frozenset()
    """The rows that claims on better grounds have already explained."""

    @property
    def baseline(self) -> Profile:
        """The baseline's mean, scaled to the unit."""
        return self.alignment.baseline.mean

    @property
    def candidate(self) -> Profile:
        """The same for the candidate."""
        return self.alignment.candidate.mean

    @property
    def labels(self) -> Sequence[Label]:
        """Each row's."""
        return self.candidate.labels

    def setting(self, key: str) -> Setting:
        """The candidate's value."""
        return self.candidate.run.settings.get(key)

    def changed(self, *prefixes: str) -> list[Difference]:
        """The differences whose keys start with one of these."""
        return [difference for difference in self.differences if difference.key.startswith(prefixes)]

    def group(self, rows: Iterable[int]) -> Group:
        """These rows together."""
        rows, paths = tuple(rows), self.paths
        return Group(rows, sum(paths[row].baseline for row in rows), sum(paths[row].candidate for row in rows))

    def where(self, test: Callable[[Label], object]) -> Group:
        """The time in the ledger that is not yet taken, under the labels that pass."""
        timed = np.flatnonzero(self.baseline.ledger + self.candidate.ledger).tolist()
        return self.group(row for row in timed if row not in self.taken and test(self.labels[row]))

    def layers(self, *layers: str) -> Group:
        """The same, in these layers or families."""
        return self.where(lambda label: within(label.layer, *layers))

    def mask(self, rows: Iterable[int]) -> Mask:
        """For `Estimator.gap`."""
        return np.isin(np.arange(len(self.labels)), list(rows))

    def behind(self, actor: Actor) -> dict[int, CallPath]:
        """By row, what workers or the late rank did, per unit. None of it is in the ledger."""
        before, after = ((side.by_label() * side.rate).tolist() for side in (self.baseline, self.candidate))
        name = "workers" if actor == Actor.WORKERS else "late rank"
        return {
            row: dataclasses.replace(self.paths[row], baseline=before[row], candidate=after[row], thread=name)
            for row, label in enumerate(self.labels)
            if label.actor == actor and (before[row] or after[row])
        }

    def split(self, group: Group, key: Callable[[CallPath], str | None]) -> dict[str, Group]:
        """The group by `key`, largest growth first."""
        rows = defaultdict(list)
        for row in group.rows:
            if (name := key(self.paths[row])) is not None:
                rows[name].append(row)
        groups = {name: self.group(members) for name, members in rows.items()}
        return dict(sorted(groups.items(), key=lambda item: -item[1].delta))

    def leader(self, group: Group, key: Callable[[CallPath], str | None]) -> str | None:
        """The value of `key` that grew most."""
        return next(iter(self.split(group, key)), None)

    def is_place(self, node: str) -> bool:
        """Whether a finding may be placed at this function. Plumbing only passes a call on, and names nothing."""
        frame = self.frames[node]
        has_a_name = not frame.name.endswith(">") or frame.name == "<module>"
        is_code = frame.origin in ("script", "library")
        return frame.origin == "operator" or (is_code and has_a_name and not self.candidate.rules.is_plumbing(frame))

    def entry(self, path: CallPath) -> str | None:
        """The function at which the path's layer begins, or if that is plumbing, the one that it passes the call to."""
        inside, frames = path.nodes[path.anchor :], self.frames
        first = next((node for node in inside if not self.candidate.rules.is_plumbing(frames[node])), None)
        return first or next(filter(self.is_place, reversed(path.nodes)), inside[0] if inside else None)

    def innermost(self, path: CallPath, *origins: str) -> str | None:
        """The innermost function of the path's layer with the first of these origins that it has; else its last."""
        nodes, frames = path.nodes[path.anchor :], self.frames
        for origin in origins:
            if found := next((node for node in reversed(nodes) if frames[node].origin == origin), None):
                return found
        return nodes[-1] if nodes else None

    def package(self, group: Group) -> str:
        """The library through which most of the growth enters its layer."""
        return self.leader(group, lambda path: self.frames[path.nodes[path.anchor]].package if path.nodes else "") or ""

    def grew(self, group: Group) -> bool:
        """Whether the growth matters, and is beyond doubt."""
        baseline, candidate = self.baseline, self.candidate
        of_gap = _LEAST_SHARE_OF_GAP if group.is_new else _LEAST_SHARE_OF_GAP_IF_OLD
        if group.delta < max(_LEAST_SHARE * baseline.total, of_gap * abs(candidate.total - baseline.total)):
            return False
        hiccup = min(self._longest(group), _HICCUP_SECONDS) / candidate.units
        steady = 0.0
        if candidate.run.device:
            steady = steady_seconds(baseline, candidate, device_rows(candidate) & self.mask(group.rows))
        return self.estimator.plainly_grew(group.baseline - steady, max(0.0, group.candidate - steady - hiccup))

    def part(self, group: Group, test: Callable[[Records], Mask], profile: Profile | None = None) -> float:
        """The group's time per unit in the samples that pass. It is the candidate's unless `profile` is given."""
        profile = profile or self.candidate
        return float((profile.by_label(test(profile.samples)) * profile.rate)[list(group.rows)].sum())

    def paid(self, group: Group) -> Paid:
        """How the cost recurs."""
        totals, labels = self.candidate.totals, self.labels
        if self.group(row for row in group.rows if labels[row].stage != Stage.STEADY).delta > MOSTLY * group.delta:
            # Outside the loop, one long call is paid once, and anything else is the cost of some other loop.
            again = self.basis.unit == "run" and self._longest(group) <= MOSTLY * group.candidate
            within_the_loop = self.group(row for row in group.rows if labels[row].stage == Stage.STEADY)
            if not again and within_the_loop.is_new and within_the_loop.delta > NEW * group.delta:
                return "per_epoch"  # The last of several, as a score after each epoch, falls after the loop.
            return "per_step" if again else "once"
        each_epoch = {one.name for one in self.phases if 1 < (one.candidate_count or 0) <= totals.epochs + 1}
        between = (row for row in group.rows if labels[row].phase in each_epoch or labels[row].mode == Mode.VALIDATION)
        at_epochs = max(self.part(group, lambda samples: samples["epoch_start"]), self.group(between).candidate)
        if totals.steps >= 2 * totals.epochs > 0 and at_epochs > MOSTLY * group.candidate:
            return "per_epoch"
        return "growing" if self._grows(group) else "per_step"

    def _longest(self, group: Group) -> float:
        samples = self.candidate.samples
        return float(samples["longest"][self.mask(group.rows)[samples["label"]]].max(initial=0))

    def _thirds(self, group: Group) -> tuple[float, float]:
        """The time per unit in the loop's first third, and in its last."""
        early, late = (3 * self.part(group, lambda samples, at=at: samples["third"] == at) for at in (0, 2))  # type: ignore[misc]
        return early, late

    def _grows(self, group: Group) -> bool:
        if waiting_share(self.candidate) > BUSY_SHARE:
            return False  # Other programs come and go.
        if self.candidate.totals.steps < _LEAST_STEPS_TO_GROW:
            return False
        early, late = self._thirds(group)
        # Measured against the rest of the step, since a machine that slows down makes everything grow.
        rest_early, rest_late = self._thirds(
            self.group(set(np.flatnonzero(self.candidate.own).tolist()) - {*group.rows})
        )
        expected = early * (rest_late / rest_early if rest_early > _LEAST_REST * early else 1.0)
        noise = (3 * self.candidate.tick * (early + late)) ** 0.5
        steady_rise = early < group.candidate < late and _LEAST_OWN_RISE * early < late < _MOST_LATE * group.candidate
        return steady_rise and late > _LEAST_RISE * expected and late - expected > PLAIN_Z * noise

    def per_unit(self, seconds: float) -> str:
        """Such as `1.20 ms per step`."""
        return duration(seconds) + ("" if self.basis.unit == "run" else f" per {self.basis.unit}")

    def times(self, group: Group) -> str:
        """Such as `1.20 ms per step, against 300 µs in the baseline`."""
        return self.per_unit(group.candidate) + self.against(duration(group.baseline) if group.baseline else "none")

    def against(self, baseline: str) -> str:
        """What follows the candidate's figure. A finder that `show` uses speaks of the baseline in no other way."""
        return f", against {baseline} in the baseline"

    def name(self, node: str | None) -> str:
        """A function's name, as code."""
        return f"`{self.frames[node].name}`" if node else "code that was not recorded"

    def blocked(self, group: Group) -> str:
        """A sentence on waiting, if there was much."""
        share = self.part(group, lambda samples: samples["blocked"]) / (group.candidate or 1)
        if (
            share <= _NOTABLY_BLOCKED or waiting_share(self.candidate) > BUSY_SHARE
        ):  # Waiting for a core looks the same.
            return ""
        part = "Nearly all" if share > _NEARLY_ALL else f"At least {share:.0%}"
        return f" {part} of it is waiting, as for a disk, a server or a lock."

    def claim(self, kind: str, group: Group, node: str | None, **fields: Any) -> Claim:
        """A claim to the group. `fields` are the finding's, and replace what is worked out here.

        `seconds` and `saving` are per unit, and are turned into totals here if the cost is paid once.
        """
        paid = fields.pop("paid", None) or self.paid(group)
        if paid == "growing":
            early, late = map(duration, self._thirds(group))
            fields["evidence"] += f" It grows: {early} in the first third of the run and {late} in the last."
        if self.changed("hardware.gpu") and kind in ("more_work", "hotspot"):
            fields["evidence"] += " The GPU differs too, and may account for any part of this."
        if thread := self.leader(group, lambda path: path.thread):
            fields["evidence"] += f" That is on the thread `{thread}`, which the loop waits for."
        units = self.candidate.units if paid == "once" else 1
        worked_out: dict[str, Any] = {
            "id": kind,
            "layer": self.leader(group, lambda path: path.layer),
            "seconds": fields.pop("seconds", group.delta) * units,
            "saving": (saving := fields.pop("saving", None)) and saving * units,
            "paid": paid,
            "where": self.frames[node].where if node else None,
            "node": node,
            "paths": tuple(self.paths[row] for row in sorted(group.rows)),
        }
        return Claim(Finding(**(worked_out | fields)), frozenset(group.rows))


def spell(differences: Iterable[Difference]) -> str:
    """Such as `` `torch.num_threads` went from 1 to 16 ``."""
    return "; ".join(f"`{row.key}` went from {_value(row.baseline)} to {_value(row.candidate)}" for row in differences)


def _value(setting: Setting) -> str:
    return "unset" if setting is None else str(setting)
