"""Putting what the experiments showed into the findings: the proved ones come first, and the refuted ones last."""

import dataclasses
from collections.abc import Mapping, Sequence

from tracediff.experiments.search import share_of
from tracediff.model.changes import Change, RestoreSource, SetSetting
from tracediff.model.proof import Experiment, Proof
from tracediff.model.results import Comparison, Finding, Verification
from tracediff.report import causes
from tracediff.report.proof import sentence

_REFUTING_SHARE = 0.5
"""A finding is refuted if undoing what it blames surely saves less than this part of its cost."""


def with_proof(result: Comparison, proof: Proof, patches: Mapping[Experiment, str]) -> Comparison:
    """`patches` has the diff for each fix to source that may be shown."""
    alone = {one.changes[0].key: one for one in proof.experiments if len(one.changes) == 1 and not one.lines}
    cleared = {key for key, one in alone.items() if one.outcome == "refuted"}
    cleared -= {change.key for fix in proof.fixes for change in fix.changes}
    left, proved = list(result.findings), []
    for fix in proof.fixes:
        assert fix.saved
        about = [
            finding for finding in left if finding.in_gap and _keys(_named_by(finding, result)) & _keys(fix.changes)
        ]
        fitting = next((finding for finding in about if _agrees(finding, fix)), None)
        left = [finding for finding in left if finding is not fitting and not (finding in about and _is_tie(finding))]
        finding = _confirmed(fitting or causes.proved(result, fix.changes[0], fix.saved.value), fix, result)
        proved.append(dataclasses.replace(_tested(finding, fix, result), status="verified", patch=patches.get(fix)))
    rest = [_reconsidered(finding, alone, cleared, result) for finding in left]
    rest.sort(key=lambda finding: finding.status == "refuted")
    return dataclasses.replace(result, findings=(*proved, *rest), proof=proof)


def advice_of(finding: Finding, result: Comparison) -> list[Change]:
    """The setting that a finding advises, as a change to undo, unless it blames a change that can be undone."""
    blamed = finding.cause.blamed if finding.cause else ()
    advised = {} if any(change.undo for change in blamed) or not finding.in_gap else finding.override
    settings = result.candidate.settings
    return [Change("advice", key, value, settings.get(key), SetSetting(key, value)) for key, value in advised.items()]


def _agrees(finding: Finding, fix: Experiment) -> bool:
    """Whether the finding tells of this fix. One that blames another change would lend that one the proof."""
    blamed = _keys([change for change in finding.cause.blamed if change.undo]) if finding.cause else set()
    is_edit = finding.source is not None and finding.source.status != "same"
    return not _is_tie(finding) and (bool(blamed & _keys(fix.changes)) or not (blamed or is_edit))


def _confirmed(finding: Finding, fix: Experiment, result: Comparison) -> Finding:
    """It blames what the fix undid, and keeps what merely follows from that, such as a count of steps."""
    consequences = [change for change in finding.cause.blamed if not change.undo] if finding.cause else []
    known = {change.key: change for change in result.changes}
    told = [change for change in fix.changes if change.kind != "advice"]
    told = [change for change in told if change.type != "statement"] or told
    blamed = (*(known.get(change.key, change) for change in told), *consequences)
    # The release that holds a proved edit is what the advice pins.
    edited = {change.undo.package for change in fix.changes if isinstance(change.undo, RestoreSource)}
    releases = tuple(change for change in result.changes if change.kind == "package" and change.name in edited)
    finding = causes.reworded(finding, result.unit, certainty="proved", blamed=blamed, suspects=releases)
    return dataclasses.replace(finding, changes=tuple(change.key for change in blamed))


def _reconsidered(finding: Finding, alone: Mapping[str, Experiment], cleared: set[str], result: Comparison) -> Finding:
    """A finding that is not proved loses the suspects that were cleared, and tells how its own change fared."""
    if not (cause := finding.cause):
        return finding
    suspects = tuple(change for change in cause.suspects if change.key not in cleared)
    finding = causes.reworded(finding, result.unit, suspects=suspects)
    tried = next(
        (alone[change.key] for change in (*cause.blamed, *advice_of(finding, result)) if change.key in alone), None
    )
    if tried is None or share_of(tried) or _is_tie(finding):
        return finding
    finding = _tested(finding, tried, result)
    figures = finding.verified
    if tried.outcome == "refuted" and figures and (figures.high or 0) < _REFUTING_SHARE * figures.predicted:
        return dataclasses.replace(finding, status="refuted", advice="")
    return finding


def _tested(finding: Finding, experiment: Experiment, result: Comparison) -> Finding:
    verified = None
    if (saved := experiment.saved) and (share := experiment.share):
        run = result.candidate
        units = {"step": run.steps, "sample": run.samples, "token": run.tokens}.get(result.unit) or 1
        scale = units if finding.paid == "once" else 1
        low, high = (None if bound is None else scale * bound for bound in (saved.low, saved.high))
        verified = Verification(finding.seconds, scale * saved.value, low, high, share.value)
    return dataclasses.replace(finding, verified=verified, experiment=sentence(experiment))


def _named_by(finding: Finding, result: Comparison) -> tuple[Change, ...]:
    return (*finding.cause.blamed, *finding.cause.suspects, *advice_of(finding, result)) if finding.cause else ()


def _is_tie(finding: Finding) -> bool:
    return finding.cause is not None and finding.cause.kind == "tie"


def _keys(changes: Sequence[Change]) -> set[str]:
    return {change.key for change in changes}
