"""A whole search, from a subject to the comparison of the two neighbours."""

import dataclasses
import importlib.metadata
import os
from collections.abc import Sequence
from pathlib import Path

from tracediff.experiments.bisect.answer import Blame, Found, Outcome, conclude
from tracediff.experiments.bisect.bench import Bench, Settings
from tracediff.experiments.bisect.mixtures import Mixtures
from tracediff.experiments.bisect.search import CannotRunError, Search, Step
from tracediff.experiments.bisect.subject import Subject, Version
from tracediff.experiments.bisect.swaps import Swapped
from tracediff.experiments.lab import Desk
from tracediff.model.errors import TracediffError
from tracediff.model.results import Comparison, Difference
from tracediff.overlays import cache, store
from tracediff.overlays.installers import NotInstallableError

_LISTED = 12


def folder_of(subject: Subject, words: Sequence[str], settings: Settings) -> Path:
    """Where a search keeps its notes. With another script, environment or flags, it is another search."""
    files = [(stat.st_size, stat.st_mtime_ns) for word in words if _is_script(word) and (stat := os.stat(word))]
    job = os.getcwd(), list(words), files, os.environ.get("PYTHONPATH")
    ends = subject.line[0].key, subject.line[-1].key
    tool = importlib.metadata.version("tracediff-ml"), settings.options, settings.plan, settings.keep_private
    return cache.place("searches", subject.kind, subject.identity, ends, job, tool)


def hunt(
    subject: Subject, words: Sequence[str], bench: Bench, settings: Settings, desk: Desk | None
) -> tuple[Comparison, str]:
    """The comparison, which is of the ends if no slowdown showed. With a `desk`, the patch that was proved, if any."""
    try:
        outcome = (_among_packages if subject.kind == "environments" else _along_line)(subject, bench, settings)
        good, bad = outcome.pair
        if desk and outcome.found:
            result, patch = bench.prove(good, bad, desk)
        else:
            result, patch = bench.explain(good, bad, "confirming" if outcome.found else "ends"), ""
    except CannotRunError as error:
        which = error.version.label if isinstance(error.version, Version) else "one of the environments"
        raise TracediffError(f"The search cannot go on without {which}. {error.details}") from error
    baseline, candidate = (
        dataclasses.replace(run, name=f"{subject.name} {version.label}".strip(), command=tuple(words))
        for run, version in ((result.baseline, good), (result.candidate, bad))
    )
    whole = dataclasses.replace(
        result,
        baseline=baseline,
        candidate=candidate,
        differences=(*_other_versions(result, good, bad), *result.differences),
        bisect=conclude(subject, outcome),
    )
    return whole, patch


def _along_line(subject: Subject, bench: Bench, settings: Settings) -> Outcome:
    def watch(left: Sequence[Version]) -> None:
        labels = [version.label for version in left[1:-1]]
        listed = ", ".join(labels) if len(labels) <= _LISTED else f"{labels[0]} to {labels[-1]}"
        settings.say(f"{len(labels)} left between {left[0].label} and {left[-1].label}: {listed}.")

    search = Search(subject.line, bench, watch)
    steps = search.steps()
    for end in () if steps else (subject.line[0], subject.line[-1]):
        if reason := subject.unused(end, bench.imports(end)):
            bench.forget()
            raise TracediffError(reason)
    found = []
    for step in steps:
        one = Found(step, where=_where(bench, step))
        found.append(_with_dependencies(one, subject.name, bench, settings) if subject.kind == "releases" else one)
    return Outcome(subject.line, search.levels, search.broken, found)


def _with_dependencies(found: Found, package: str, bench: Bench, settings: Settings) -> Found:
    """A release may be slow only through another version of something that it requires."""
    mixtures = Mixtures(found.step.before, found.step.after, bench, "confirming", settings.say)
    others = tuple(map(mixtures.change, sorted(mixtures.changed - {package})))
    if not others:
        return found
    settings.say(f"Dependencies differ too: {', '.join(others)}.")
    blames = tuple(_blame(mixtures, swap) for swap in mixtures.search().steps())
    return dataclasses.replace(found, blames=blames, also_changed=others)


def _among_packages(subject: Subject, bench: Bench, settings: Settings) -> Outcome:
    good, bad = subject.line
    for end in subject.line:
        try:
            with settings.progress(f"Preparing {end.label}"):
                _ = end.setup
        except NotInstallableError as error:
            raise CannotRunError(end, str(error), str(error)) from error
    mixtures = Mixtures(good, bad, bench, "ends", settings.say)
    if not mixtures.changed:
        raise TracediffError(f"{good.label} and {bad.label} give the job the same packages.")
    search = mixtures.search()
    found = []
    for swap in search.steps():
        step = Step(mixtures.version(swap.before), mixtures.version(swap.after), swap.rise)
        found.append(Found(step, (_blame(mixtures, swap),), _where(bench, step)))
    mixed = sorted(dict.fromkeys([*search.line, *search.levels, *search.broken]), key=len)
    return Outcome(
        [mixtures.version(swapped) for swapped in mixed],
        {mixtures.version(swapped): level for swapped, level in search.levels.items()},
        {mixtures.version(swapped): reason for swapped, reason in search.broken.items()},
        found,
    )


def _blame(mixtures: Mixtures, swap: Step[Swapped]) -> Blame:
    added, partners = mixtures.ordered(swap.after - swap.before), mixtures.ordered(swap.before)
    return Blame((*added, *partners), tuple(map(mixtures.change, added)), tuple(map(mixtures.change, partners)))


def _where(bench: Bench, step: Step[Version]) -> str | None:
    findings = bench.explain(step.before, step.after, "confirming").findings
    return findings[0].where if findings else None


def _other_versions(result: Comparison, good: Version, bad: Version) -> list[Difference]:
    """A capture knows the versions only of packages that it saw imported."""
    inventories = [version.setup.environment.inventory.packages for version in (good, bad)]
    old, new = map(store.versions, inventories)
    known = {difference.key for difference in result.differences}
    return [
        Difference(f"version.{name}", old.get(name), new.get(name))
        for name in sorted(old.keys() | new.keys())
        if old.get(name) != new.get(name)
        and not any(
            f"version.{module}" in known for has in inventories if name in has for module in (name, *has[name].modules)
        )
    ]


def _is_script(word: str) -> bool:
    """Other files that a command names may be its output."""
    return word.endswith((".py", ".sh")) and os.path.isfile(word)
