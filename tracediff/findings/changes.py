"""Findings whose cause is a change in the source, in whichever layers its cost lies."""

from collections.abc import Iterator

from tracediff.compare.edits import Bearing
from tracediff.findings import culprit as search
from tracediff.findings.case import Case, Claim, Group
from tracediff.findings.explain import headline, with_culprit

_MOST = 3
_KINDS = {
    "logging.logger": "logger",
    "logging.progress_bar": "progress_bar",
    "logging.metrics": "metrics",
    "checkpoint": "checkpoint",
    "data.fetch": "slow_dataset",
    "data.collate": "slow_dataset",
    "hooks.callback": "hook",
    "hooks.module": "hook",
    "hooks.tensor": "hook",
}
"""By the layer with most of the cost. Any other's is `hotspot`."""


def in_libraries(case: Case) -> Iterator[Claim]:
    """A library's function that changed. Garbage collections fall on whoever is running, and are no evidence."""
    yield from blamed(case, case.where(lambda label: label.layer != "gc"), "library")


def blamed(case: Case, group: Group, origin: str) -> Iterator[Claim]:
    """A claim for each function of this origin whose change explains a part of the group's growth."""
    paths = search.paths_of(case, group)
    for _ in range(_MOST):
        if not (culprit := search.changed(case, paths, case.grew, (origin,))):
            return
        time = culprit.time
        # Between releases most of a framework is edited and a little slower. Such a function explains no lesser part.
        if time.delta < group.delta / 2 and (time.delta < time.baseline or culprit.edit.bearing <= Bearing.INPUTS):
            return
        kind = _KINDS.get(case.leader(time, lambda path: path.layer) or "", "hotspot")
        subject = "It takes" if search.through(culprit.paths, culprit.node) == culprit.paths else "The work takes"
        evidence = f"{subject} {case.times(time)}.{case.blocked(time)}"
        claim = case.claim(kind, time, culprit.node, title=headline(case, culprit), evidence=evidence, advice="")
        yield with_culprit(case, claim, culprit)
        paths = {row: path for row, path in paths.items() if row not in culprit.paths}
