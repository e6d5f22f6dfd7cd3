"""What an experiment says about a finding's advice."""

import dataclasses
import json

from tracediff.model.results import Comparison, Finding, RunSummary, Unit, Verification
from tracediff.model.run import Setting
from tracediff_collectors.probes.overrides import PREFIX

MOST_EXPERIMENTS = 3
_VERIFIED_SHARE = 0.25
"""Of the prediction. A smaller saving, however certain, is not the one that the finding spoke of."""
_REFUTED_SHARE = 0.5


def testable(result: Comparison) -> list[Finding]:
    """The costliest findings that have a setting behind them, or a package that is not tried for a costlier one."""
    found: list[Finding] = []
    for finding in result.findings:
        package = changed_package(finding)
        if finding.override or (package and package not in map(changed_package, found)):
            found.append(finding)
    return found[:MOST_EXPERIMENTS]


def changed_package(finding: Finding) -> tuple[str, str] | None:
    """The import name and the baseline's version of the package to go back to, if no setting would test the finding."""
    package = finding.package
    if finding.override or not (finding.in_gap and package and package.baseline_version and package.candidate_version):
        return None
    return (package.name, package.baseline_version) if package.baseline_version != package.candidate_version else None


def change(finding: Finding) -> str:
    """Such as `` `torch.num_threads` set to 1 ``."""
    if package := changed_package(finding):
        return "`{}` back at {}".format(*package)
    return " and ".join(f"`{key}` set to {json.dumps(value)}" for key, value in finding.override.items())


def unit_for(finding: Finding, asked: Unit | None) -> Unit | None:
    """What the experiment's times are to be per. A time per step may leave a one-time cost out."""
    return "run" if finding.paid == "once" else asked


def failed(finding: Finding, reason: str) -> Finding:
    """The advice stays untested: an experiment that did not happen refutes nothing."""
    return dataclasses.replace(finding, experiment=f"The experiment with {change(finding)} failed. {reason}")


def obstacle(finding: Finding, control: RunSummary, changed: RunSummary) -> str | None:
    """Why the changed runs are no test of the advice, if they are none."""
    if control.steps and not changed.steps:
        return "The job made no steps."
    if not all(_took_effect(key, value, control, changed) for key, value in finding.override.items()):
        return "The setting never took effect in this job, so make the change by hand to test it."
    if (package := changed_package(finding)) and changed.settings.get(f"version.{package[0]}") != package[1]:
        return "The job did not import that version, so install it by hand to test it."
    return None


def conclude(finding: Finding, unit: Unit, candidate: RunSummary, result: Comparison) -> Finding:
    """Judge by `result`, whose baseline is the job as changed, so that a saving is a positive gap.

    The finding comes from the earlier runs of `candidate`, whose times are per `unit`. The saving is stated at their
    speed, or the machine's drift since then would look like an error in the prediction.
    """
    if reason := obstacle(finding, result.candidate, result.baseline):
        return failed(finding, reason)
    scale = candidate.seconds_per_unit / result.candidate.seconds_per_unit
    if finding.paid == "once":
        scale = candidate.working_seconds / result.candidate.working_seconds * _units(result)
    elif unit == "run" and result.unit != "run":
        scale = _units(result)
    low, high = (None if bound is None else bound * scale for bound in (result.gap.low, result.gap.high))
    predicted = finding.seconds if finding.saving is None else finding.saving
    measured = Verification(predicted, result.gap.delta * scale, low, high)
    saves = low is not None and low > 0
    tested, rerun = dataclasses.replace(finding, verified=measured), f"Rerun with {change(finding)}"
    if saves and measured.measured >= _VERIFIED_SHARE * predicted:
        return dataclasses.replace(tested, status="verified", experiment=f"{rerun}, the candidate was faster.")
    if high is not None and high < _REFUTED_SHARE * predicted:
        how = "saved only a little" if saves else "was slower still" if high < 0 else "was not measurably faster"
        return dataclasses.replace(tested, status="refuted", experiment=f"{rerun}, the candidate {how}.")
    doubt = "the result was inconclusive: the noise could hide the saving. More rounds would narrow it."
    return dataclasses.replace(tested, experiment=f"{rerun}, {doubt}")


def _units(result: Comparison) -> int:
    run = result.candidate
    return {"step": run.steps, "sample": run.samples, "token": run.tokens}.get(result.unit) or 1


def _took_effect(key: str, value: Setting, control: RunSummary, changed: RunSummary) -> bool:
    """What the model was given is better evidence than a setting, and a setting better than having set it."""
    if key == "tokenizer.padding" and control.padding and changed.padding:
        return changed.padding.width < 0.98 * control.padding.width
    if key == "pipeline.batch_size" and control.samples and changed.samples:
        return changed.samples / (changed.steps or 1) > 1.02 * control.samples / (control.steps or 1)
    if key in changed.settings:
        return changed.settings[key] == value
    return PREFIX + key in changed.settings
