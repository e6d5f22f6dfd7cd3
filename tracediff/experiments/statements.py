"""Lines of the job's own code that only report on it, such as `self.log("auc", ...)`, as parts to leave out."""

import re

from tracediff.experiments.splice import statement_at
from tracediff.experiments.trees import Tree
from tracediff.model.changes import Change, LeaveOut
from tracediff.model.results import Comparison

_WHERE = re.compile(r"\((.+):(\d+)\)$")
_SPARE_LAYERS = ("logging", "hooks", "checkpoint", "gc")
_MOSTLY = 0.9


def statements(result: Comparison, tree: Tree) -> dict[Change, Change | None]:
    """The costly calls whose results go unused, and that the baseline never makes. Costliest first.

    One that feeds the job's only metric has that metric with it, since whoever drops the metric drops that line too.
    """
    metrics = [change for change in result.changes if change.type == "metric"]
    sites = [site for finding in result.findings if finding.cause and finding.in_gap for site in finding.cause.sites]
    found: dict[Change, Change | None] = {}
    for site in sorted(sites, key=lambda site: -site.seconds):
        callees = {node.id: node for node in result.graph.nodes if node.name == site.callee and not node.baseline}
        paths = [path for path in result.paths if callees.keys() & path.nodes]
        spare = sum(path.candidate for path in paths if path.layer.startswith(_SPARE_LAYERS))
        place = _WHERE.search(site.where)
        is_spare = spare > _MOSTLY * sum(path.candidate for path in paths)
        if place and is_spare and (statement := statement_at(tree.source(place[1]), int(place[2]))):
            name = f"{place[1]}:{statement.lineno}"
            change = Change("part", name, None, True, LeaveOut("statement", name), type="statement")
            feeds = len(metrics) == 1 and any(node.file.startswith("torchmetrics/") for node in callees.values())
            found[change] = metrics[0] if feeds else found.get(change)
    return found
