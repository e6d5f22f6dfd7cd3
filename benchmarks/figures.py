"""What must hold of every comparison's findings, whatever their cause. The tests and corpus.py both check it."""

import math

from tracediff.model.units import duration


def figure_faults(result):
    """Where a finding's amounts disagree with its stacks or its words, or its share with the gap."""
    slack = 1e-6 * max(result.baseline.seconds_per_unit, result.candidate.seconds_per_unit)
    keys = [change.key for change in result.changes]
    if len(keys) != len(set(keys)):
        yield "a change is listed twice"
    for finding in result.findings:
        cause, name = finding.cause, f"{finding.id} at {finding.where}"
        before, after = (sum(getattr(path, side) for path in finding.paths) for side in ("baseline", "candidate"))
        if not all(map(math.isclose, (before, after), (cause.baseline, cause.candidate))):
            yield f"{name} has other times than its stacks"
        if finding.seconds < 0 or (finding.paths and finding.seconds > (after - before) * (1 + 1e-6) + slack):
            yield f"{name} costs {finding.seconds:.3g} s, and its stacks grew by {after - before:.3g} s"
        if not all(duration(seconds) in finding.evidence for seconds in (before, after) if seconds):
            yield f"{name} does not state its times"
        if cause.share and finding.paid != "once" and abs(cause.share * result.gap.delta - finding.seconds) > slack:
            yield f"{name} has a share that is not its part of the gap"
        if not set(finding.changes) <= set(keys):
            yield f"{name} names a change that is not listed"
    recurring = [finding for finding in result.findings if finding.paths and finding.paid != "once"]
    # Each finding has its own objects for a stack that it shares, and equal stacks in one finding are other rows.
    stacks = {(path, finding.paths[:at].count(path)) for finding in recurring for at, path in enumerate(finding.paths)}
    if sum(finding.seconds for finding in recurring) > sum(p.candidate - p.baseline for p, _ in stacks) + slack:
        yield "some time is charged twice"
    largest = max(result.layers, key=lambda layer: layer.delta).id
    layers = {path.layer for finding in result.findings for path in finding.paths}
    if result.verdict == "slower" and largest not in layers:
        yield f"the layer {largest} grew most, and has no finding"
