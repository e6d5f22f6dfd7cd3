"""The commits between two revisions. Each is checked out in the cache, so the user's repository is only read."""

import dataclasses
import functools
import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from tracediff.experiments.bisect.subject import Setup, Subject, Version
from tracediff.model.errors import TracediffError
from tracediff.overlays import cache, store
from tracediff.overlays.checkout import check_out, commit_of, git
from tracediff.overlays.environment import Environment, interpreter_of
from tracediff.overlays.installers import NotInstallableError
from tracediff.overlays.requirements import parse_requirements

_SHORT = 10
_USUAL_ROOTS = ("src", ".")


class Commits(Subject):
    """With `build`, each commit is installed, and otherwise its folder and its `src` are put on the import path."""

    kind = "commits"

    def __init__(
        self,
        folder: Path,
        good: str,
        bad: str,
        words: Sequence[str],
        pins: Sequence[str],
        build: bool,
        say: Callable[[str], None],
    ) -> None:
        self._given, self._words, self._build, self._say = folder, tuple(words), build, say
        self._pins = parse_requirements(pins)
        self._top = Path(git(folder, "rev-parse", "--show-toplevel").rstrip("\n")).resolve()
        self._project = folder.resolve().relative_to(self._top)
        self._store = store.Store(Environment(interpreter_of(words, {})), say)
        self.name = folder.resolve().name
        ends = commit_of(self._top, good), commit_of(self._top, bad)
        subjects = self._between(*ends) or dict(reversed(self._between(*ends[::-1]).items()))
        if not subjects:
            how = "the same commit" if ends[0] == ends[1] else "on different branches. Try their `git merge-base`"
            raise TracediffError(f"`{good}` and `{bad}` are {how}.")
        self.line = [
            Version(commit, commit[:_SHORT], functools.partial(self._prepare, commit), subject)
            for commit, subject in subjects.items()
        ]
        self._tracked = {word: path for word in words if (path := self._at_both(word, ends))}
        self.identity = self._top, self._project, pins, build, store.versions(self._store.base.inventory.packages)
        self.plan = (
            f"{len(self.line)} commits of {self.name}, from {good} to {bad}.\nThose that are tried will be checked out "
            f"{'and built ' if build else ''}in {cache.root()}, and their code will run. Your tree stays as it is."
        ) + (f"\nEach commit's own copy is used of: {', '.join(self._tracked)}." if self._tracked else "")

    def reproduce(self, good: Version, bad: Version) -> list[str]:
        """See `Subject`."""
        flags = ["--build"] * self._build + [word for pin in self._pins for word in ("--pin", str(pin))]
        search = ["--repository", str(self._given), *flags, "--good", good.label, "--bad", bad.label]
        return [shlex.join(["tracediff", "bisect", *search, "--", *self._words])]

    def unused(self, version: Version, imports: Mapping[str, set[Path]]) -> str | None:
        """See `Subject`."""
        roots, files = version.setup.environment.first, set().union(*imports.values())
        if self._tracked or any(file.is_relative_to(root) for root in roots for file in files):
            return None
        return (
            f"The job imports nothing from the checkout of {version.label}. Give --repository the folder that holds "
            "the package or its `src`, or add --build."
        )

    def _between(self, older: str, newer: str) -> dict[str, str]:
        """Subjects by commit, oldest first, along first parents where they lead there. Empty if nothing does."""
        log = git(self._top, "rev-list", "--ancestry-path", "--format=%H %P%x00%s", f"{older}..{newer}")
        found = {}
        for line in log.split("\n"):
            if "\0" in line:
                commits, _, subject = line.partition("\0")
                found[commits.split()[0]] = commits.split()[1:], subject
        if not found:
            return {}
        path, commit = [], newer
        while commit != older:
            parents, subject = found[commit]
            path.append((commit, subject))
            commit = next(parent for parent in parents if parent in found or parent == older)
        path.append((older, git(self._top, "rev-list", "-1", "--format=%s", older).split("\n")[1]))
        return dict(reversed(path))

    def _at_both(self, word: str, ends: Sequence[str]) -> str | None:
        """Where in the repository a word of the command is, if it is a file that both ends have."""
        if not os.path.isfile(word) or not Path(word).resolve().is_relative_to(self._top):
            return None
        path = Path(word).resolve().relative_to(self._top).as_posix()
        listed = (git(self._top, "--literal-pathspecs", "ls-tree", end, "--", path) for end in ends)
        return path if all(listed) else None

    def _prepare(self, commit: str) -> Setup:
        place = cache.place("commits", commit[:_SHORT], "whole", commit, self._top)
        tree = cache.built(place, functools.partial(check_out, self._top, commit))
        project, environment = tree / self._project, self._store.providing(self._pins)
        if self._build:
            roots: tuple[Path, ...] = (self._store.built(project, f"{self.name} at {commit[:_SHORT]}"),)
        else:
            roots = tuple(project / name for name in _USUAL_ROOTS if (project / name).is_dir())
        if not roots:
            raise NotInstallableError(f"It has no folder {self._project}.")
        words = tuple(str(tree / self._tracked[word]) if word in self._tracked else word for word in self._words)
        return Setup(words, dataclasses.replace(environment, first=roots))
