"""From a comparison and both sides' logs to a script that has been checked."""

import contextlib
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tracediff.capture.command import Command
from tracediff.model.errors import TracediffError
from tracediff.model.results import Comparison, Reproducer
from tracediff.overlays.environment import Environment, Package
from tracediff.reproduce.carve import BlockedError, Cut, carve
from tracediff.reproduce.draft import IMPORTS, SIDES, Draft, package_of
from tracediff.reproduce.edits import edited
from tracediff.reproduce.privacy import Words, rounded
from tracediff.reproduce.recording import Call, Log
from tracediff.reproduce.shrink import LEAST_RATIO, Checker, Culprit, Shown
from tracediff.reproduce.trials import Bench, locates_packages
from tracediff_collectors.inspection.environment import VARIABLES

_MOST_SITES = 3
_TIMED_SECONDS = 1.2
"""A repeated call is made often enough to take about this long on the slow side."""
_SCRIPT_LIMIT_SECONDS = 180.0
_CHECKS = 2


@dataclass(frozen=True)
class Side:
    """One command, with all that is known of it."""

    command: Command
    environment: Environment
    libraries: Mapping[str, Package]
    log: Log


def slow_side(result: Comparison) -> int:
    """0 for the baseline, and 1 for the candidate."""
    if result.verdict not in ("slower", "faster"):
        raise TracediffError("There is no slowdown to reproduce: neither command was shown to be slower.")
    return int(result.verdict == "slower")


def culprit_of(result: Comparison, is_library: Callable[[str], bool]) -> Culprit:
    """The first finding's function if it is a library's, or else the innermost one of those that hold the gap."""
    shares = {node: (node.candidate - node.baseline) / result.gap.delta for node in result.graph.nodes}
    nodes = [node for node in shares if node.file.endswith(".py") and is_library(re.split(r"[/.]", node.file)[0])]
    blamed = result.findings[0].node if result.findings and result.verdict == "slower" else None
    named = [node for node in nodes if node.id == blamed and shares[node] >= 0.25]
    if not (found := named or [node for node in nodes if shares[node] >= 0.5]):
        raise TracediffError(
            "No library's function holds the gap, and a script never has your own code. `tracediff run` says where the "
            "time went. If that is in a checkout or a private package that you may name, add --library NAME."
        )
    node = min(
        found, key=lambda node: (max(node.baseline, node.candidate), -max(node.baseline_self, node.candidate_self))
    )
    return Culprit(node.name, node.file, shares[node])


def reproduce(
    sides: Sequence[Side],
    slow: int,
    culprit: Culprit,
    name: str,
    bytecode: Path,
    seconds: float,
    say: Callable[[str], None],
) -> Reproducer:
    """Try the likeliest calls until one gives a script. `name` is its file's, and shrinking may take `seconds`."""
    words = Words(sorted({file for side in sides for file in side.log.files}))
    obstacles: dict[str, str] = {}
    with contextlib.ExitStack() as stack:
        function = culprit.file, culprit.name.rpartition(".")[2]
        benches = [
            stack.enter_context(Bench(side.environment, index, function, bytecode)) for index, side in enumerate(sides)
        ]
        checker, tried = Checker(benches, slow, culprit, words, say), set()
        variables = tuple(_variables(side, words) for side in sides)
        for site, cuts in _cuts(sides, slow):
            label, imports = site.rpartition(" ")[2].removesuffix(".call"), dict(IMPORTS)
            say(f"Trying {label}")
            try:
                sources = {index: carve(sides[index].log, cut, words, imports) for index, cut in cuts.items()}
                draft = edited(Draft(tuple(sources.get(index, sources[slow]) for index in (0, 1)), variables, imports))
                if draft.sources not in tried:
                    tried.add(draft.sources)
                    return _finished(checker, checker.first(draft), sides, name, seconds)
            except BlockedError as error:
                obstacles.setdefault(f"`{label}` at {':'.join(site.split(':')[:2])}", str(error))
    reasons = " ".join(f"For {call}, what stood in the way was {what}." for call, what in obstacles.items())
    nothing = "No call that your code makes into a library was slower. Calls in worker processes are not seen."
    raise TracediffError(f"No script shows the slowdown, so none was written. {reasons or nothing}")


def _cuts(sides: Sequence[Side], slow: int) -> Iterator[tuple[str, dict[int, Cut]]]:
    """What to time, likeliest first. Where only the packages differ, the slow side's calls serve for both."""
    log, other = sides[slow].log, sides[1 - slow].log
    given = [
        {name: value for name, value in side.command.variables.items() if not locates_packages(name)} for side in sides
    ]
    is_one_job = sides[0].command.words[1:] == sides[1].command.words[1:] and given[0] == given[1]
    gaps = {
        key: site.seconds - (other.sites[key].seconds if key in other.sites else 0) for key, site in log.sites.items()
    }
    most = max(gaps.values(), default=0)
    likely = [key for key, gap in gaps.items() if gap > most / 5 > 0 and _calls_at(log, key)]
    # A call that holds the gap from inside another, as in a training step under `fit`, gives the smaller script.
    likely.sort(key=lambda key: (gaps[key] < most / 2, -log.sites[key].depth * is_one_job, -gaps[key]))
    for key in likely[:_MOST_SITES]:
        calls, site = _calls_at(log, key), log.sites[key]
        share = _TIMED_SECONDS / site.seconds if site.count > 1 else 1
        if is_one_job:
            for cut in Cut(calls[:1], share), Cut(calls[:1], share, True), Cut(calls[-1:], share), Cut(calls[:1], 1e-9):
                yield key, {slow: cut}
        elif twins := _calls_at(other, key):
            share = max(share, 1 / min(site.count, other.sites[key].count))
            for follows in (False, True):
                yield key, {slow: Cut(calls[:1], share, follows), 1 - slow: Cut(twins[:1], share, follows)}
    if likely and (loops := [_main_loop(log), _main_loop(other)]) and all(loops):
        share = min(1, _TIMED_SECONDS / log.sites[likely[0]].seconds) if is_one_job else 1
        cuts = {slow: Cut(loops[0], share, True), 1 - slow: Cut(loops[1], share, True)}
        yield likely[0], {slow: cuts[slow]} if is_one_job else cuts


def _calls_at(log: Log, site: str) -> list[Call]:
    return [call for call in log.calls if call.site == site]


def _main_loop(log: Log) -> list[Call]:
    """The first call of each outermost site that is in one loop with the costliest."""
    outer: dict[str, list[Call]] = {}
    for call in log.calls:
        if call.site and not log.sites[call.site].depth:
            outer.setdefault(call.site, []).append(call)
    # A first call may be costly only because it imports something, as that of an optimizer does.
    repeated = [calls for calls in outer.values() if len(calls) > 1 or calls[0].end > calls[0].id + 1]
    if not (hot := max(repeated or outer.values(), key=lambda calls: log.sites[calls[0].site].seconds, default=None)):
        return []
    return [
        calls[0]
        for calls in outer.values()
        if calls is hot
        or (calls[0].id < hot[-1].id and (calls[-1].end if calls[0].items else calls[-1].id) > hot[0].id)
    ]


def _variables(side: Side, words: Words) -> dict[str, str]:
    """Those that the command or the job sets, or that bear a library's name, if libraries know name and value."""
    prefixes = tuple(f"{package.upper()}_" for package in _named(side))
    inherited = {name: value for name, value in os.environ.items() if name.startswith(prefixes) or name in VARIABLES}
    found = {}
    for name, value in (inherited | side.command.variables | side.log.variables).items():
        if not locates_packages(name) and name.isidentifier() and (name in VARIABLES or words.is_known(name)):
            if value.isdecimal():
                found[name] = str(rounded(int(value)))
            elif words.is_known(value) and not re.search("USER|NAME|PROJECT|ENTITY|KEY|TOKEN$|SECRET|PASS", name):
                found[name] = value
    return found


def _finished(checker: Checker, first: Shown, sides: Sequence[Side], name: str, seconds: float) -> Reproducer:
    """The smallest form that shows the slowdown when it is run as its reader will run it."""
    for start in (checker.shrunk(first, seconds), first):
        shown, best = checker.anonymous(start), None
        for warms_up in (False, True):
            checker.say("Checking the script")
            heading, commands = _heading(shown, sides, checker.culprit, name)
            text = heading + shown.draft.text(sys.stdlib_module_names, warms_up)
            rounds = [
                [bench.run_script(text, _SCRIPT_LIMIT_SECONDS) for bench in checker.benches] for _ in range(_CHECKS)
            ]
            if error := next((trial.error for trials in rounds for trial in trials if trial.error), ""):
                raise BlockedError(f"a script that failed by itself: {error}")
            times = [min(trial.seconds for trial in trials) for trials in zip(*rounds, strict=True)]
            ratio = times[checker.slow_side] / max(1e-6, times[1 - checker.slow_side])
            if ratio >= (best[0] * 1.2 if best else LEAST_RATIO):
                best = ratio, Reproducer(name, text, checker.culprit.name, times[0], times[1], commands)
            if best and (ratio > 0.7 * min(4, shown.ratio) or warms_up):
                return best[1]
    raise BlockedError(f"a script that takes {times[0]:.2f} s and {times[1]:.2f} s when it is run by itself")


def _heading(shown: Shown, sides: Sequence[Side], culprit: Culprit, name: str) -> tuple[str, tuple[str, ...]]:
    """The script's dependencies as in PEP 723, and its docstring. Also the command that runs each side."""
    used = {*map(package_of, shown.draft.needed()), re.split(r"[/.]", culprit.file)[0]}
    # A backend, such as torch under Keras, is loaded and never imported by name.
    used |= (_named(sides[0]) | _named(sides[1]) | _differing(sides)).intersection(shown.slow.packages)
    pins = [
        # Without a local part such as `+cpu`, which an index does not have.
        {
            package.name: package.version.partition("+")[0]
            for module, package in side.libraries.items()
            if module in used
        }
        for side in sides
    ]
    shared = {package: version for package, version in pins[0].items() if pins[1].get(package) == version}
    listed = (
        f"{package}=={shared[package]}" if package in shared else package for package in sorted(pins[0] | pins[1])
    )
    commands = tuple(
        shlex.join(
            [
                "uv",
                "run",
                *(f"--with={package}=={version}" for package, version in sorted(own.items()) if package not in shared),
                name,
                side,
            ]
        )
        for own, side in zip(pins, SIDES, strict=True)
    )
    dependencies = ", ".join(f'"{requirement}"' for requirement in listed)
    lines = [
        "# /// script",
        f"# dependencies = [{dependencies}]",
        "# ///",
        f"# Prints the seconds taken by calls that lead to {culprit.name}. The data is made up.",
    ]
    return "\n".join([*lines, *(f"#   {command}" for command in commands), ""]), commands


def _differing(sides: Sequence[Side]) -> set[str]:
    first, second = (side.libraries for side in sides)
    return {module for module in first.keys() & second.keys() if first[module].version != second[module].version}


def _named(side: Side) -> set[str]:
    """The libraries that the job called by name."""
    nodes = (node for call in side.log.calls for node in call.node.walk())
    return {package_of(node.facts["needs"]) for node in nodes if "needs" in node.facts}
