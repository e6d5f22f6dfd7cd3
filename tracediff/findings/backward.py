"""The backward pass has no stacks of its own, yet goes back through whatever the forward pass has run."""

import dataclasses
from collections.abc import Iterable

from tracediff.findings.case import MOSTLY, Case, Claim, Group
from tracediff.findings.upgrades import is_the_only_change

_MOST_TIMES = 4
"""An operator's gradients cost about twice as much as it does. Far more than that needs a cause of its own."""


def with_backward_passes(case: Case, claims: Iterable[Claim]) -> list[Claim]:
    """The claims, where a library's changed function also has the other operators that follow from it backward."""
    claims = list(claims)
    effect = next((one for one in claims if one.finding.id == "more_work" and not one.finding.module), None)
    cause = next((one for one in claims if _changed_the_forward_pass(case, one)), None)
    if not (effect and cause):
        return claims
    backward, forward = _part(case, effect, "compute.backward"), _part(case, cause, "compute.forward")
    rest = case.group(effect.rows.difference(backward.rows))
    if case.grew(rest) or not 0 < backward.delta <= _MOST_TIMES * forward.delta:
        return claims
    finding = cause.finding
    sentence = (
        f" The backward pass runs other operators too, and adds {case.per_unit(backward.delta)}. That is counted"
        " here, since this function holds most of the forward pass's growth, and only its package changed."
    )
    finding = dataclasses.replace(
        finding, seconds=finding.seconds + backward.delta, evidence=finding.evidence + sentence
    )
    whole = Claim(finding, cause.rows.union(backward.rows))
    return [whole if one is cause else one for one in claims if one is not effect]


def _changed_the_forward_pass(case: Case, claim: Claim) -> bool:
    finding = claim.finding
    if not (finding.source and finding.package) or finding.paid == "once":
        return False
    holds_most = _part(case, claim, "compute.forward").delta > MOSTLY * case.layers("compute.forward").delta > 0
    return holds_most and is_the_only_change(case, finding.package.name)


def _part(case: Case, claim: Claim, layer: str) -> Group:
    return case.group(row for row in claim.rows if case.paths[row].layer == layer)
