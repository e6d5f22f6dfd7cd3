"""From a comparison and both sides' logs to a script that has been checked."""

import contextlib
import json
import os
import re
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tracediff.capture.command import Command
from tracediff.model.errors import TracediffError
from tracediff.model.results import Comparison, Reproducer
from tracediff.overlays.environment import Environment, Package
from tracediff.reproduce.carve import BlockedError, carve
from tracediff.reproduce.cuts import cuts
from tracediff.reproduce.draft import IMPORTS, SIDES, Draft, package_of
from tracediff.reproduce.edits import edited
from tracediff.reproduce.privacy import Words, rounded
from tracediff.reproduce.recording import Log
from tracediff.reproduce.shrink import LEAST_RATIO, Checker, Culprit, Shown
from tracediff.reproduce.trials import Bench, locates_packages
from tracediff_collectors.inspection.environment import VARIABLES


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
    nodes = [node for node in shares if node.name.replace(".", "").isidentifier() and is_library(_package(node.file))]
    blamed = result.findings[0].node if result.findings and result.verdict == "slower" else None
    named = [node for node in nodes if node.id == blamed and shares[node] >= 0.25]
    if not (found := named or [node for node in nodes if shares[node] >= 0.5]):
        raise TracediffError(
            "No library's function holds the gap, and a script never has your own code. `tracediff run` says where the "
            "time went. If that is in a checkout or a private package that you may name, add --library NAME."
        )
    node = min(found, key=lambda node: (max(node.baseline, node.candidate), -node.baseline_self - node.candidate_self))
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
        logs = sides[slow].log, sides[1 - slow].log
        for site, slow_cut, fast_cut in cuts(*logs, is_one_job=_job(sides[0]) == _job(sides[1])):
            label, imports = site.rpartition(" ")[2].removesuffix(".call"), dict(IMPORTS)
            say(f"Trying {label}")
            try:
                source = carve(logs[0], slow_cut, words, imports)
                other = carve(logs[1], fast_cut, words, imports) if fast_cut else source
                draft = edited(Draft((other, source) if slow else (source, other), variables, imports))
                if draft.sources not in tried:
                    tried.add(draft.sources)
                    return _finished(checker, checker.first(draft), sides, name, seconds)
            except (BlockedError, SyntaxError) as error:
                obstacles.setdefault(f"`{label}` at {':'.join(site.split(':')[:2])}", str(error))
    reasons = " ".join(f"For {call}, what stood in the way was {what}." for call, what in obstacles.items())
    nothing = "No call that your code makes into a library was slower. Calls in worker processes are not seen."
    raise TracediffError(f"No script shows the slowdown, so none was written. {reasons or nothing}")


def _job(side: Side) -> object:
    """Its command, less what chooses the packages."""
    variables = side.command.variables.items()
    return side.command.words[1:], {name: value for name, value in variables if not locates_packages(name)}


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
        shown, found = checker.anonymous(start), []
        heading, commands = _heading(shown, sides, checker.culprit, name)
        for warms_up in (True,) if any(bench.has_timed_imports for bench in checker.benches) else (False, True):
            text = heading + shown.draft.text(sys.stdlib_module_names, warms_up)
            alone = checker.by_itself(text, shown)
            times = [alone.slow.seconds, alone.fast.seconds][:: -1 if checker.slow_side else 1]
            found.append((alone.ratio, Reproducer(name, text, checker.culprit.name, times[0], times[1], commands)))
            if alone.bears_out(shown):
                break
        ratio, best = max(found, key=lambda pair: pair[0])
        if ratio >= LEAST_RATIO:
            return best
    raise BlockedError(f"a script that takes {times[0]:.2f} s and {times[1]:.2f} s when it is run by itself")


def _heading(shown: Shown, sides: Sequence[Side], culprit: Culprit, name: str) -> tuple[str, tuple[str, ...]]:
    """The script's dependencies as in PEP 723, and what it is for. Also the command that runs each side."""
    used = {*map(package_of, shown.draft.needed()), _package(culprit.file)}
    # A backend, such as torch under Keras, is loaded and never imported by name.
    used |= (_named(sides[0]) | _named(sides[1]) | _differing(sides)).intersection(shown.slow.packages)
    # A version's local part, such as `+cpu`, is not on an index.
    packages = ([side.libraries[module] for module in used if module in side.libraries] for side in sides)
    pins = [{f"{package.name}=={package.version.partition('+')[0]}" for package in found} for found in packages]
    shared = pins[0] & pins[1]
    listed = sorted(shared | {pin.partition("==")[0] for pin in pins[0] ^ pins[1]})
    flags = ([f"--with={pin}" for pin in sorted(side - shared)] for side in pins)
    commands = tuple(shlex.join(["uv", "run", *given, name, side]) for given, side in zip(flags, SIDES, strict=True))
    purpose = f"Prints the seconds taken by calls that lead to {culprit.name}. The data is made up."
    lines = ["/// script", f"dependencies = {json.dumps(listed)}", "///", purpose, *(f"  {line}" for line in commands)]
    return "".join(f"# {line}\n" for line in lines), commands


def _package(file: str) -> str:
    return re.split(r"[/.]", file)[0] if file.endswith(".py") else ""


def _differing(sides: Sequence[Side]) -> set[str]:
    first, second = (side.libraries for side in sides)
    return {module for module in first.keys() & second.keys() if first[module].version != second[module].version}


def _named(side: Side) -> set[str]:
    """The libraries that the job called by name."""
    nodes = (node for call in side.log.calls for node in call.node.walk())
    return {package_of(node.facts["needs"]) for node in nodes if "needs" in node.facts}
