"""Two environments, each given as an interpreter, or as a requirements or lock file."""

import functools
import os
import re
import shlex
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tracediff.experiments.bisect.subject import Setup, Subject, Version
from tracediff.model.errors import TracediffError
from tracediff.overlays import cache, store
from tracediff.overlays.environment import Environment, interpreter_of, is_python
from tracediff.overlays.requirements import Listing, read_listing

_COMES_WITH_TORCH = re.compile(r"torch(vision|audio)?|(pytorch-)?triton|nvidia-.*-cu\d+|cuda-.*")
"""These are built for one torch, and are as large."""


class Environments(Subject):
    """Its line is only the two ends. What lies between them is known once both are installed."""

    kind = "environments"
    name = ""

    def __init__(self, good: str, bad: str, words: Sequence[str], say: Callable[[str], None]) -> None:
        self._ends, self._words, self._say = (good, bad), tuple(words), say
        pythons = {end: python for end in self._ends if (python := _interpreter(end))}
        listings = {end: read_listing(Path(end)) for end in self._ends if end not in pythons}
        plan = [f"{end} is the environment of {python}." for end, python in pythons.items()]
        prepare = {end: functools.partial(self._in_interpreter, python) for end, python in pythons.items()}
        environments = [Environment(python) for python in pythons.values()]
        if listings:
            environments.append(own := Environment(interpreter_of(words, {})))
            if kept := _keep_torch(own, list(listings.values())):
                plan.append(f"Both files agree on {', '.join(kept)}, so what {own.python} has serves for these.")
            for end, listing in listings.items():
                new = [
                    str(one)
                    for one in listing.requirements
                    if own.inventory.applies(one) and not own.inventory.has(one)
                ]
                plan.append(f"{end} is laid over {own.python}, with: {', '.join(new) or 'nothing new'}.")
                plan += [f"Left out of it: {', '.join(listing.left_out)}."] if listing.left_out else []
                prepare[end] = functools.partial(self._from_listing, own, listing)
        self.line = [Version(key, end, prepare[end]) for key, end in zip(("good", "bad"), self._ends, strict=True)]
        self.identity = (
            [(one.python, store.versions(one.inventory.packages)) for one in environments],
            list(listings.values()),
        )
        self.plan = "\n".join(plan) + (
            f"\nWhat has to be installed goes in {cache.root()}, with its dependencies, and its code will run. "
            "Your environments stay as they are."
        )

    def reproduce(self, good: Version, bad: Version) -> list[str]:
        """See `Subject`."""
        lines = [
            shlex.join(["tracediff", "bisect", "--good", self._ends[0], "--bad", self._ends[1], "--", *self._words])
        ]
        ends = [version.setup.environment for version in (self.line[0], good, bad)]
        start, *pair = (store.versions(environment.inventory.packages) for environment in ends)
        names = sorted({name for has in pair for name in has if has[name] != start.get(name)})
        # `run` can neither take a package away, nor change the interpreter.
        if names and ends[1].hidden == ends[2].hidden and ends[1].python == ends[2].python:
            pins = [" ".join(f"{name}=={has[name]}" for name in names if name in has) for has in pair]
            flags = [word for side in pins if side for word in ("--with", side)]
            lines += [f"# Or, in the environment of {self._ends[0]}:"]
            lines += [shlex.join(["tracediff", "run", *flags, shlex.join(self._words)])]
        return lines

    def _in_interpreter(self, python: str) -> Setup:
        variables = {"PATH": os.pathsep.join((os.path.dirname(python), os.environ.get("PATH", os.defpath)))}
        words = list(self._words)
        if (index := next((index for index, word in enumerate(words) if is_python(word)), None)) is not None:
            words[index] = python
        elif os.path.dirname(interpreter_of(words, variables)) != os.path.dirname(python):
            raise TracediffError(f"`{words[0]}` would not run under {python}. Begin the command with `python -m`.")
        return Setup(tuple(words), Environment(python, tuple(variables.items())))

    def _from_listing(self, own: Environment, listing: Listing) -> Setup:
        overlays = store.Store(own, self._say, listing.options, listing.origins)
        return Setup(self._words, overlays.providing(listing.requirements, locked=listing.locked))


def _interpreter(end: str) -> str | None:
    """None for a file of requirements. Links are not followed, since a virtual environment's Python is one."""
    if os.path.isdir(end):
        folders = os.pathsep.join(os.path.join(end, name) for name in ("bin", "Scripts", ""))
        if found := shutil.which("python", path=folders):
            return os.path.abspath(found)
        raise TracediffError(f"The folder {end} has no Python. For a git repository, give --repository.")
    if is_python(end) and (found := shutil.which(end)):
        return os.path.abspath(found)
    if not os.path.exists(end):
        raise TracediffError(
            f"`{end}` is no interpreter, requirements file or lock file. If it is a release, give --package, and if it "
            "is a commit, give --repository."
        )
    return None


def _keep_torch(own: Environment, listings: Sequence[Listing]) -> list[str]:
    """Take torch out of both listings if it is not in question, and one is installed. Returns what was taken out."""

    def named(listing: Listing, pattern: str | re.Pattern[str]) -> set[Requirement]:
        return {one for one in listing.requirements if re.fullmatch(pattern, canonicalize_name(one.name))}

    packages = own.inventory.packages
    if (
        len(listings) < 2
        or store.HELD not in packages
        or named(listings[0], store.HELD) != named(listings[1], store.HELD)
    ):
        return []
    agreed = named(listings[0], _COMES_WITH_TORCH) & named(listings[1], _COMES_WITH_TORCH)
    kept = {one for one in agreed if not one.name.startswith("torch") or canonicalize_name(one.name) in packages}
    for listing in listings:
        listing.requirements = [one for one in listing.requirements if one not in kept]
    return sorted({one.name for one in kept if not own.inventory.has(one)})
