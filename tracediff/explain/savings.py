"""What the candidate spends less on: the findings of the runs exchanged, turned round."""

import dataclasses
import itertools
from collections.abc import Iterable
from typing import Literal

from tracediff.compare.graph import call_graph
from tracediff.explain.growth import Growth
from tracediff.model.causes import Cause
from tracediff.model.changes import Change, RestoreSource
from tracediff.model.results import CallPath, Finding, PackageChange, SourceDiff, SourceLine

_OPPOSITE: dict[str, Literal["added", "removed"]] = {"added": "removed", "removed": "added"}


def turned(growth: Growth, cost: Finding, cause: Cause) -> Finding:
    """A cost of the baseline as a saving of the candidate. `growth` has the runs the right way round."""
    paths, behind, package = _paths(cost.paths), _paths(cost.behind), cost.package
    blamed = tuple(map(_change, cause.blamed))
    if package:
        versions, times = (package.candidate_version, package.baseline_version), (package.candidate, package.baseline)
        package = PackageChange(package.name, *versions, *times, -package.delta)
    return dataclasses.replace(
        cost,
        node=cost.node if any(cost.node in row.nodes for row in growth.gap) else None,
        override={},
        saving=None,
        paths=paths,
        behind=behind,
        functions=call_graph((*paths, *behind), growth.alignment).nodes,
        module=next((row.name for row in growth.modules if row.baseline and row.baseline.name == cost.module), None),
        source=cost.source and _diff(cost.source),
        calls=None,
        package=package,
        changes=(),
        cause=Cause(cause.kind, cause.candidate, cause.baseline or 0.0, cause.certainty, cause.subject, blamed=blamed),
    )


def _change(change: Change) -> Change:
    undo = None
    if isinstance(old := change.undo, RestoreSource):
        undo = RestoreSource(old.baseline_file, old.baseline_function, old.file, old.function, old.package)
    return dataclasses.replace(change, baseline=change.candidate, candidate=change.baseline, undo=undo)


def _paths(paths: Iterable[CallPath]) -> tuple[CallPath, ...]:
    return tuple(dataclasses.replace(path, baseline=path.candidate, candidate=path.baseline) for path in paths)


def _line(line: SourceLine) -> SourceLine:
    kind = _OPPOSITE.get(line.kind) or line.kind
    return SourceLine(
        kind, line.text, line.candidate_line, line.baseline_line, line.candidate, line.baseline, line.costly
    )


def _diff(diff: SourceDiff) -> SourceDiff:
    lines = []
    for _, stretch in itertools.groupby(diff.lines, key=lambda line: line.kind in _OPPOSITE):
        lines += sorted(map(_line, stretch), key=lambda line: line.kind == "added")
    status = _OPPOSITE.get(diff.status) or diff.status
    return dataclasses.replace(diff, status=status, lines=tuple(lines))
