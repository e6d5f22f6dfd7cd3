"""The words and the table for what experiments showed."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple

from tracediff.model import changes as undos
from tracediff.model.changes import Change
from tracediff.model.proof import Estimate, Experiment, Proof
from tracediff.model.results import Comparison, Overview
from tracediff.model.units import duration
from tracediff.report.text import listed, setting

PATCH_CAVEAT = "It puts in the baseline's code. Only its time was measured, so check what else that changes."
_MOST_GROUPS = 3
_WITHOUT_A_FIGURE = {"failed": "did not run", "less_work": "skips work", "no_effect": "took no effect"}


class Row(NamedTuple):
    """One line of the table of experiments. `undone` may hold spans of code."""

    undone: str
    saves: str
    share: str
    outcome: str


def of(result: Comparison | Overview) -> Proof | None:
    """The search, if there was one."""
    return result.proof if isinstance(result, Comparison) else None


def subject(experiment: Experiment) -> str:
    """What was done, such as ``Undoing `--window 3` ``."""
    if experiment.lines:
        places = listed([f"`{line}`" for line in experiment.lines])
        return f"Undoing the edit{'s' * (len(experiment.lines) > 1)} at {places}"
    kinds = {change.kind for change in experiment.changes}
    verb = "Leaving out" if kinds == {"part"} else "Using" if kinds == {"advice"} else "Undoing"
    return f"{verb} {named(experiment.changes)}"


def sentence(experiment: Experiment) -> str:
    """Such as ``Undoing `--window 3` wins back 96% (91% to 101%) of the slowdown.``"""
    done, share = subject(experiment), experiment.share
    match experiment.outcome:
        case "failed":
            return f"{done} gives a job that fails, which shows nothing. {experiment.reason}"
        case "less_work":
            return f"{done} is no fix, since the job then does less work than either side: it {experiment.reason}."
        case "no_effect":
            return f"{done} took no effect in this job. Make the change by hand to test it."
    assert share
    if experiment.outcome == "inconclusive":
        return f"{done} may win back {_share(share)} of the slowdown, which is too uncertain to tell."
    if experiment.outcome == "refuted":
        return f"{done} wins back little or none of the slowdown: {_share(share)}."
    return f"{done} wins back {_share(share)} of the slowdown."


def summary(result: Comparison | Overview) -> str:
    """What the search came to, for the top of a report."""
    if not (proof := of(result)):
        return ""
    sentences = [f"Proved: {sentence(proof.fixes[0])}" if proof.fixes else "No cause was proved."]
    if proof.out_of_time and not proof.fixes:
        sentences.append("The time for experiments ran out, and `--verify-budget` gives more.")
    if proof.withheld:
        sentences.append(f"Not tried, since they would run on the real files: {named(proof.withheld)}. Give `--yes`.")
    return " ".join(sentences)


def rows(result: Comparison | Overview) -> list[Row]:
    """Each experiment, the fixes first. After those that leave parts out comes what none of the parts explains."""
    if not (isinstance(result, Comparison) and (proof := result.proof)):
        return []
    whole, gap = proof.without_parts, result.gap.delta
    others = [one for one in proof.experiments if one not in proof.fixes and one != whole]
    # The groups by which the search narrowed its way say nothing more, once it has arrived.
    groups = [one for one in others if len(one.changes) > 1 and (proof.fixes or one.outcome != "proved")]
    groups = groups if len(groups) > _MOST_GROUPS else []
    others = [one for one in others if one not in groups]
    others.sort(key=lambda one: -one.share.value if one.share else 1e9)
    table = [_row(one, one in proof.fixes) for one in (*proof.fixes, *others)]
    if groups:
        table.append(Row(f"{len(groups)} other groups of changes, which `--json` lists", "", "", ""))
    if whole and whole.saved and whole.share:
        if len(whole.changes) > 1:
            table.append(_row(whole, False)._replace(undone=f"All {len(whole.changes)} parts together", outcome=""))
        low, high = (None if bound is None else 1 - bound for bound in (whole.share.high, whole.share.low))
        rest = _share(Estimate(1 - whole.share.value, low, high))
        table.append(Row("Left over without any of the parts", duration(gap - whole.saved.value), rest, ""))
    return table


def named(changes: Sequence[Change]) -> str:
    """The changes as a list of nouns. Functions come last, together."""
    edits = [change for change in changes if change.kind == "source"]
    nouns = [_noun(change) for change in changes if change.kind != "source"]
    if edits:
        nouns.append(f"the change{'s' * (len(edits) > 1)} to {_functions(edits)}")
    return listed(nouns)


def _row(experiment: Experiment, is_a_fix: bool) -> Row:
    undone = subject(experiment).removeprefix("Undoing ").removeprefix("Leaving out ")
    undone = undone[:1].upper() + undone[1:]
    if not (experiment.saved and experiment.share):
        return Row(undone, "", "", _WITHOUT_A_FIGURE[experiment.outcome])
    outcome = {"proved": "proved" if is_a_fix else "helps, as a whole", "refuted": "minor"}.get(
        experiment.outcome, "unclear"
    )
    if (experiment.share.high or 0) < 0:
        outcome = "slower still"
    return Row(undone, duration(experiment.saved.value), _share(experiment.share), outcome)


def _noun(change: Change) -> str:
    match undo := change.undo:
        case undos.RestoreArguments():
            return (
                f"`{shlex.join(undo.candidate)}`" if undo.candidate else f"the removal of `{shlex.join(undo.baseline)}`"
            )
        case undos.SwapPackage():
            return f"the move from {undo.distribution} {undo.version} to {change.candidate}"
        case undos.LeaveOut("statement"):
            return f"the call at `{undo.name}`"
        case undos.LeaveOut():
            return f"the {undo.part.replace('_', ' ')} `{undo.name}`" if undo.name else undo.part.replace("_", " ")
    if change.kind == "advice":
        return f"`{change.name}={setting(change.baseline)}`"
    if change.candidate is None:
        return f"the removal of `{change.name}`"
    return f"`{change.name}`" if change.name.endswith("PATH") else f"`{change.name}={setting(change.candidate)}`"


def _functions(edits: Sequence[Change]) -> str:
    places = {change.name.partition(":")[2]: change.name.partition(":") for change in edits}.values()
    return listed([f"the top level of `{file}`" if name == "<module>" else f"`{name}`" for file, _, name in places])


def _share(share: Estimate) -> str:
    value, low, high = (
        None if part is None else f"{round(100 * part)}%" for part in (share.value, share.low, share.high)
    )
    return f"{value} ({low} to {high})" if low and high else str(value)
