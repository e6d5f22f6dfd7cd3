"""`tracediff run --verify`: measuring the candidate against itself, with one thing changed."""

import dataclasses

from tracediff import overlays
from tracediff.capture.command import Command
from tracediff.capture.contest import Contest
from tracediff.capture.interleave import Job, RunFailedError, Series
from tracediff.capture.plan import Plan
from tracediff.capture.runner import Runner
from tracediff.capture.solo import Surveys
from tracediff.cli import verification
from tracediff.cli.console import say
from tracediff.cli.narration import narrated
from tracediff.model.errors import TracediffError
from tracediff.model.redact import redact_text
from tracediff.model.results import Comparison, Finding
from tracediff.overlays.environment import Environment, interpreter_of

_LONGEST_QUOTE = 300


def verify(result: Comparison, series: Series, runner: Runner, candidate: Job, plan: Plan) -> Comparison:
    """The candidate runs again as it is, too: the machine may have changed since its first runs."""
    findings = verification.testable(result)
    if not findings:
        say("Nothing to verify: no finding has a setting or a changed package behind it.")
        return result
    changes = "".join(f"\n  with {verification.change(finding)}" for finding in findings)
    say(f"To test the advice, the candidate will now be measured against itself:{changes}")
    surveys: Surveys = {}
    tested = {
        id(finding): _test(finding, number, result, series, runner, candidate, plan, surveys)
        for number, finding in enumerate(findings, 1)
    }
    return dataclasses.replace(result, findings=tuple(tested.get(id(old), old) for old in result.findings))


def _test(
    finding: Finding,
    number: int,
    result: Comparison,
    series: Series,
    runner: Runner,
    candidate: Job,
    plan: Plan,
    surveys: Surveys,
) -> Finding:
    control = dataclasses.replace(candidate, name=f"control-{number}")
    try:
        changed = _changed(candidate, f"experiment-{number}", finding)
        with narrated(f"Testing {verification.change(finding)}. ") as progress:
            contest = Contest(changed, control, series, runner, progress, surveys)
            contest.measure(dataclasses.replace(plan, per=verification.unit_for(finding, plan.per)))
            rerun = contest.as_measured()
    except RunFailedError as error:
        what = "The unchanged candidate" if error.job is control else f"The run with {verification.change(finding)}"
        say(f"{what} failed. {error}")
        lead = "The unchanged candidate did not run. " if error.job is control else ""
        return verification.failed(finding, lead + _quote(error, series.keep_private))
    except TracediffError as error:
        say(str(error))
        return verification.failed(finding, str(error) if series.keep_private else redact_text(str(error)))
    return verification.conclude(finding, result.unit, result.candidate, rerun)


def _changed(candidate: Job, name: str, finding: Finding) -> Job:
    if finding.override:
        return dataclasses.replace(candidate, name=name, options=candidate.options._replace(overrides=finding.override))
    words, variables = candidate.command.words, candidate.command.variables
    module, version = verification.changed_package(finding) or ("", "")
    # An import name may be anybody's on the index. Only the package that is installed says what to ask for.
    installed = Environment(interpreter_of(words, variables), tuple(variables.items())).inventory.packages.values()
    owners = [package.name for package in installed if module in package.modules and not package.editable]
    if len(owners) != 1:
        raise TracediffError(f"`{module}` does not come from one installed release.")
    variables = overlays.with_releases(words, variables, [f"{owners[0]}=={version}"], say)
    return dataclasses.replace(candidate, name=name, command=Command(words, variables))


def _quote(error: RunFailedError, keep_private: bool) -> str:
    """The reason, for a report that may be published."""
    clean = str if keep_private else redact_text
    # Redacted before it is cut, since half a secret would not be recognised.
    line = clean(error.output.rpartition("\n")[2]).strip()[:_LONGEST_QUOTE].rstrip(".")
    return clean(error.reason) + (f" Its last line was: {line}." if line else "")
