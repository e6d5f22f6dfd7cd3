"""The evidence that finders work from, and the tests that it must pass."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import networkx as nx

from tracediff.compare.align import Alignment
from tracediff.compare.drift import steady_seconds
from tracediff.compare.judge import Judge
from tracediff.compare.ledger import Ledger
from tracediff.compare.work import Basis
from tracediff.model.results import CallPath, Difference, Finding, OperatorChange, Paid
from tracediff.model.run import Setting
from tracediff.model.units import duration
from tracediff.profile.classify import within
from tracediff.profile.form import Part

_LEAST_SHARE = 0.02
"""Of the baseline's time. A smaller cost is not worth a maintainer's attention."""
_LEAST_SHARE_OF_GAP = 0.03
_LEAST_SHARE_OF_GAP_IF_OLD = 0.1
"""A large new cost evicts caches, and so slows code that has not changed."""
_CROWDED = 0.15
"""The share of its time that a loop on a busy machine waits for a core."""
_HICCUP_SECONDS = 0.25
"""One sample up to this long may be the machine pausing the job."""


@dataclass(frozen=True)
class Group:
    """Some rows of the alignment, and their time per unit."""

    rows: tuple[int, ...]
    baseline: float
    candidate: float

    @property
    def delta(self) -> float:
        """Candidate minus baseline."""
        return self.candidate - self.baseline


@dataclass(eq=False)
class Case:
    """Both runs, aligned."""

    basis: Basis
    judge: Judge
    alignment: Alignment
    graph: "nx.DiGraph[str]"
    differences: Sequence[Difference]
    operators: Sequence[OperatorChange]
    claimed: set[int] = field(default_factory=set)

    @property
    def baseline(self) -> Ledger:
        """The baseline's ledger."""
        return self.judge.baseline.mean

    @property
    def candidate(self) -> Ledger:
        """The candidate's ledger."""
        return self.judge.candidate.mean

    def setting(self, key: str) -> Setting:
        """The candidate's value."""
        return self.candidate.profile.run.settings.get(key)

    def changed(self, *prefixes: str) -> list[Difference]:
        """The differences whose keys start with one of these."""
        return [difference for difference in self.differences if difference.key.startswith(prefixes)]

    def group(self, rows: Iterable[int]) -> Group:
        """These rows together."""
        rows, paths = tuple(rows), self.alignment.paths
        return Group(rows, sum(paths[row].baseline for row in rows), sum(paths[row].candidate for row in rows))

    def layers(self, *layers: str) -> Group:
        """The unclaimed time in these layers or families."""
        return self.group(
            row
            for row, path in enumerate(self.alignment.paths)
            if (path.baseline or path.candidate) and row not in self.claimed and within(path.layer, *layers)
        )

    def split(self, group: Group, key: Callable[[CallPath], str | None]) -> dict[str, Group]:
        """The group by `key`, largest growth first."""
        rows = defaultdict(list)
        for row in group.rows:
            if (name := key(self.alignment.paths[row])) is not None:
                rows[name].append(row)
        groups = {name: self.group(members) for name, members in rows.items()}
        return dict(sorted(groups.items(), key=lambda item: -item[1].delta))

    def leader(self, group: Group, key: Callable[[CallPath], str | None]) -> str | None:
        """The value of `key` that grew most."""
        return next(iter(self.split(group, key)), None)

    def entry(self, path: CallPath) -> str | None:
        """The function at which the path's layer begins."""
        return path.nodes[path.anchor] if path.nodes else None

    def innermost(self, path: CallPath, *origins: str) -> str | None:
        """The innermost function of the path's layer with the first of these origins that it has; else its last."""
        nodes, frames = path.nodes[path.anchor :], self.alignment.frames
        for origin in origins:
            if found := next((node for node in reversed(nodes) if frames[node].origin == origin), None):
                return found
        return nodes[-1] if nodes else None

    def grew(self, group: Group) -> bool:
        """Whether the growth matters, and is beyond doubt."""
        gap = self.candidate.total - self.baseline.total
        of_gap = _LEAST_SHARE_OF_GAP if group.baseline < 0.2 * group.candidate else _LEAST_SHARE_OF_GAP_IF_OLD
        if group.delta < max(_LEAST_SHARE * self.baseline.total, of_gap * gap):
            return False
        longest = self.alignment.candidate[list(group.rows), Part.LONGEST].max(initial=0)
        hiccup = min(float(longest), _HICCUP_SECONDS) / self.candidate.units
        steady = steady_seconds(self.alignment, [self.alignment.paths[row] for row in group.rows])
        return self.judge.plainly_grew(group.baseline - steady, max(0.0, group.candidate - steady - hiccup))

    def part(self, group: Group, part: Part) -> float:
        """The candidate's time in one part of the run, per unit."""
        return float(self.alignment.candidate[list(group.rows), part].sum()) / self.candidate.per_step

    def part_growth(self, group: Group, part: Part) -> float:
        """How much more that is than the baseline's."""
        before = float(self.alignment.baseline[list(group.rows), part].sum()) / self.baseline.per_step
        return self.part(group, part) - before

    def paid(self, group: Group) -> Paid:
        """How the cost recurs."""
        totals = self.candidate.profile.totals
        if self.basis.unit == "run":
            return "once"
        if totals.steps >= 2 * totals.epochs and self.part(group, Part.EPOCH_START) > 0.6 * group.candidate:
            return "per_epoch"
        return "growing" if self._grows(group) else "per_step"

    def _crowded(self) -> bool:
        counters = self.candidate.profile.run.counters
        return counters.get("waiting_for_core_ns", 0) > _CROWDED * counters.get("span_ns", 0)

    def _grows(self, group: Group) -> bool:
        if self._crowded():
            return False  # Other programs come and go.
        early, late = self.part(group, Part.EARLY), self.part(group, Part.LATE)
        # Measured against the rest of the step, since a machine that slows down makes everything grow.
        whole_early, whole_late = self.alignment.candidate[:, [Part.EARLY, Part.LATE]].sum(axis=0).tolist()
        rest_early, rest_late = (
            whole_early / self.candidate.per_step - early,
            whole_late / self.candidate.per_step - late,
        )
        expected = early * (rest_late / rest_early if rest_early > 0.1 * early else 1.0)
        noise = (3 * self.candidate.tick * (early + late)) ** 0.5
        steady_rise = early < group.candidate < late and 1.5 * early < late < 2.5 * group.candidate
        return steady_rise and late > 1.8 * expected and late - expected > 3 * noise

    def per_unit(self, seconds: float) -> str:
        """Such as `1.20 ms per step`."""
        return duration(seconds) + ("" if self.basis.unit == "run" else f" per {self.basis.unit}")

    def times(self, group: Group) -> str:
        """Such as `1.20 ms per step, against 300 µs in the baseline`."""
        before = duration(group.baseline) if group.baseline else "none"
        return f"{self.per_unit(group.candidate)}, against {before} in the baseline"

    def name(self, node: str | None) -> str:
        """A function's name, as code."""
        return f"`{self.alignment.frames[node].name}`" if node else "code that was not recorded"

    def blocked(self, group: Group) -> str:
        """A sentence on waiting, if there was much."""
        share = self.part(group, Part.BLOCKED) / (group.candidate or 1)
        if share <= 0.25 or self._crowded():  # Waiting for a core looks the same.
            return ""
        return f" At least {share:.0%} of it is waiting, as for a disk, a server or a lock."

    def explain(self, kind: str, group: Group, node: str | None, **fields: Any) -> Finding:
        """Claim the group, and make its finding. `fields` are the finding's, and replace what is worked out here."""
        self.claimed.update(group.rows)
        paid = fields.pop("paid", None) or self.paid(group)
        if paid == "growing":
            early, late = duration(self.part(group, Part.EARLY)), duration(self.part(group, Part.LATE))
            fields["evidence"] += f" It grows: {early} in the first third of the run and {late} in the last."
        if self.changed("hardware.gpu") and kind in ("more_work", "hotspot"):
            fields["evidence"] += " The GPU differs too, and may account for any part of this."
        worked_out: dict[str, Any] = {
            "id": kind,
            "layer": self.leader(group, lambda path: path.layer),
            "seconds": group.delta,
            "paid": paid,
            "where": self.alignment.frames[node].where if node else None,
            "node": node if node in self.graph else None,
        }
        return Finding(**(worked_out | fields))


def spell(differences: Iterable[Difference]) -> str:
    """Such as `` `torch.num_threads` went from 1 to 16 ``."""
    return "; ".join(f"`{row.key}` went from {_value(row.baseline)} to {_value(row.candidate)}" for row in differences)


def _value(setting: Setting) -> str:
    return "unset" if setting is None else str(setting)
