"""Putting what a search found into the result, and into words."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tracediff.experiments.bisect.search import SMALLEST_GAP, Rise, Step
from tracediff.experiments.bisect.subject import Subject, Version
from tracediff.model.bisection import Bisection, Slowdown, Trial
from tracediff.report.text import listed
from tracediff.stats.thresholds import NO_DIFFERENCE_WITHIN

_LIKE_AN_END = 0.25
"""A version is like an end if its time is within this share of the gap from it."""
_UNEXPLAINED = 0.3
"""The share of the gap by which the slowdowns may miss it without remark, since each is measured with noise."""
_MORE_ROUNDS = "which a longer job or more --rounds would show."


@dataclass(frozen=True)
class Blame:
    """What swapping showed. Each change is as `name old -> new`."""

    names: tuple[str, ...]
    changes: tuple[str, ...]
    """Several only if they do not run apart."""
    partners: tuple[str, ...]
    """The changes without which those are harmless."""


@dataclass(frozen=True)
class Found:
    """One slowdown."""

    step: Step[Version]
    blames: tuple[Blame, ...] = ()
    where: str | None = None
    also_changed: tuple[str, ...] = ()
    """Between two releases, the dependencies that differ too."""


@dataclass(frozen=True)
class Outcome:
    """All that a search learnt."""

    line: Sequence[Version]
    levels: Mapping[Version, Rise]
    broken: Mapping[Version, str]
    found: Sequence[Found]
    """Largest first."""

    @property
    def gap(self) -> Rise:
        """Between the ends."""
        return self.levels[self.line[-1]]

    @property
    def pair(self) -> tuple[Version, Version]:
        """The two versions that the report compares."""
        return (self.found[0].step.before, self.found[0].step.after) if self.found else (self.line[0], self.line[-1])


def conclude(subject: Subject, outcome: Outcome) -> Bisection:
    """The `bisect` field of the result."""
    good, bad = outcome.pair
    guilty = [name for found in outcome.found[:1] for blame in found.blames for name in blame.names]
    return Bisection(
        kind=subject.kind,
        package=subject.name or " + ".join(guilty),
        good=good.label,
        bad=bad.label,
        summary=" ".join(_sentences(subject, outcome)),
        tried=tuple(trial for version in outcome.line if (trial := _trial(version, outcome))),
        versions=tuple(version.label for version in outcome.line),
        slowdowns=tuple(map(_slowdown, outcome.found)),
        reproduce=tuple(subject.reproduce(good, bad)),
    )


def _trial(version: Version, outcome: Outcome) -> Trial | None:
    if version not in outcome.levels:
        reason = outcome.broken.get(version)
        return None if reason is None else Trial(version.label, "skipped", None, None, None, reason)
    level, gap = outcome.levels[version], outcome.gap
    share = level.value / gap.value if gap.shows(SMALLEST_GAP) else 0.0
    if share < _LIKE_AN_END:
        return Trial(version.label, "good", *level.ratios)
    return Trial(version.label, "bad" if share > 1 - _LIKE_AN_END else "between", *level.ratios)


def _slowdown(found: Found) -> Slowdown:
    step = found.step
    packages = tuple(change for blame in found.blames for change in (*blame.changes, *blame.partners))
    skipped = tuple(version.label for version in step.skipped)
    return Slowdown(step.before.label, step.after.label, *step.rise.ratios, skipped, packages, found.where)


def _sentences(subject: Subject, outcome: Outcome) -> list[str]:
    gap, found, (good, bad) = outcome.gap, outcome.found, (outcome.line[0], outcome.line[-1])
    ends = f"{_called(subject, bad)} takes {_times(gap)} the time of {good.label}"
    if (-gap).shows(SMALLEST_GAP):
        return [f"Nothing was searched, since the bad end is the faster: {ends}. Swap --good and --bad to find why."]
    if not gap.shows(SMALLEST_GAP):
        if not gap.shows(0) and max(gap.ratios[2] - 1, 1 - gap.ratios[1]) > NO_DIFFERENCE_WITHIN:
            missed = f"A slowdown of up to {gap.ratios[2] - 1:.0%} may have been missed, {_MORE_ROUNDS}"
            return [f"Nothing was searched, since the ends are undecided: {ends}.", missed]
        why = "differ too little to tell one version from the next" if gap.shows(0) else "show no difference"
        return [f"Nothing was searched, since the ends {why}: {ends}."]
    if not found:
        return [
            f"Between the ends, {ends}, but no one change was shown to hold that. It may have come in many small steps."
        ]
    sentences = [f"The slowdown came in {len(found)} steps."] if len(found) > 1 else []
    for one in found:
        sentences += _of_swap(one) if subject.kind == "environments" else _of_neighbours(subject, one)
    held = sum(one.step.rise.value for one in found)
    if subject.kind == "environments":  # Each was measured from the good end, so their seconds add, not their ratios.
        held = math.log1p(sum(math.expm1(one.step.rise.value) for one in found))
    if held < (1 - _UNEXPLAINED) * gap.value:
        sentences.append(f"That is only a part: {ends}, and no one change was shown to hold the rest.")
    elif held > (1 + _UNEXPLAINED) * gap.value + gap.margin:
        sentences.append(f"Other changes won some of it back: {ends}, and what remains may have another cause.")
    if len(found) > 1:
        sentences.append(
            f"The report is of the largest, {found[0].step.before.label} against {found[0].step.after.label}."
        )
    return sentences


def _of_neighbours(subject: Subject, found: Found) -> list[str]:
    step = found.step
    sentences = [f"{_called(subject, step.after)} takes {_times(step.rise)} the time of {_noted(step.before)}."]
    if step.skipped:
        skipped = listed([version.label for version in step.skipped])
        sentences.append(f"That is a range: {skipped} between them could not be measured, and may hold the change.")
    if found.also_changed and not found.blames:
        sentences.append(f"Swapping did not tell it from the dependencies that differ: {listed(found.also_changed)}.")
    for blame in found.blames:
        if blame.names == (subject.name,):
            sentences.append(f"Its dependencies differ too, but swapping shows that it is {subject.name} itself.")
        else:
            sentences.append(f"Its dependencies differ too, and swapping shows that it is {_cause(blame)}.")
    return sentences


def _of_swap(found: Found) -> list[str]:
    return [f"The job takes {_times(found.step.rise)} the time with {_cause(blame)}." for blame in found.blames]


def _cause(blame: Blame) -> str:
    cause = listed(blame.changes) + (", which do not run apart" if len(blame.changes) > 1 else "")
    return cause + (f", but only together with {listed(blame.partners)}" if blame.partners else "")


def _called(subject: Subject, version: Version) -> str:
    return {"releases": f"{subject.name} ", "commits": "Commit ", "environments": ""}[subject.kind] + _noted(version)


def _noted(version: Version) -> str:
    return f'{version.label} ("{version.note}")' if version.note else version.label


def _times(rise: Rise) -> str:
    digits = 1 if rise.value > math.log(10) else 2
    ratio, low, high = (f"{number:.{digits}f}" for number in rise.ratios)
    return f"{ratio}x ({low} to {high})"
