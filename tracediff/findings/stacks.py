"""Giving each finding the stacks that it claims, so that a report can show them and no others."""

import dataclasses

from tracediff.compare.graph import call_graph, describe
from tracediff.findings.case import Case, Claim
from tracediff.model.results import Finding


def with_stacks(case: Case, claim: Claim) -> Finding:
    """The claim's finding, with its stacks in the same terms as its seconds, and with the functions in them."""
    finding = claim.finding
    paths = [case.paths[row] for row in sorted(claim.rows)]
    if finding.paid == "once":
        # The ledger may leave such time out, as it does imports, so it is read from the recordings.
        before, after = (side.by_label().tolist() for side in (case.baseline, case.candidate))
        rows = zip(sorted(claim.rows), paths, strict=True)
        paths = [dataclasses.replace(path, baseline=before[row], candidate=after[row]) for row, path in rows]
    paths = [path for path in paths if path.baseline or path.candidate]
    behind = [path for path in finding.behind if finding.node in path.nodes] or finding.behind
    if not any(finding.node in path.nodes for path in (*paths, *behind)):
        # The cause costs little itself, as a call that waits for the device does. Its stacks still say where it is.
        behind = [*behind, *(path for path in case.paths if finding.node in path.nodes)]
    functions = describe(call_graph((*paths, *behind)), case.alignment).nodes
    return dataclasses.replace(finding, paths=tuple(paths), behind=tuple(behind), functions=functions)
