"""The releases of one package."""

import functools
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from packaging import version as versions
from packaging.requirements import Requirement
from packaging.utils import InvalidName, canonicalize_name

from tracediff.experiments.bisect.subject import Setup, Subject, Version
from tracediff.model.errors import TracediffError
from tracediff.overlays import cache, store
from tracediff.overlays.environment import Environment, interpreter_of
from tracediff.overlays.requirements import parse_requirements


class Releases(Subject):
    """`pins` are requirements that hold under every release, such as an old NumPy that all of them need."""

    kind = "releases"

    def __init__(
        self, name: str, good: str, bad: str, words: Sequence[str], pins: Sequence[str], say: Callable[[str], None]
    ) -> None:
        try:
            self.name = canonicalize_name(name, validate=True)
            ends = versions.Version(good), versions.Version(bad)
        except InvalidName as error:
            raise TracediffError(f"`{name}` is not the name of a package. Give it as you would to pip.") from error
        except versions.InvalidVersion as error:
            raise TracediffError(f"{error}. With --package, --good and --bad are releases, such as 4.10.3.") from error
        if ends[0] == ends[1]:
            raise TracediffError(f"--good and --bad are the same release, {good}.")
        self._words, self._pins = tuple(words), parse_requirements(pins)
        if self.name in (canonicalize_name(pin.name) for pin in self._pins):
            raise TracediffError(f"--pin cannot hold {name} itself.")
        self._store = store.Store(Environment(interpreter_of(words, {})), say)
        between = self._store.installer.releases(self.name, min(ends), max(ends))
        numbers = sorted([*ends, *between], reverse=ends[0] > ends[1])
        self.line = [Version(str(one), str(one), functools.partial(self._prepare, one)) for one in numbers]
        self.identity = (
            self.name,
            pins,
            self._store.installer.settings,
            store.versions(self._store.base.inventory.packages),
        )
        self.plan = (
            f"{len(numbers)} releases of {self.name}: {', '.join(map(str, numbers))}.\n"
            f"Those that are tried will be installed in {cache.root()}, with any dependencies that "
            f"{self._store.base.python} lacks, and their code will run. Your environment stays as it is."
        )

    def reproduce(self, good: Version, bad: Version) -> list[str]:
        """See `Subject`."""
        own = store.versions(self._store.base.inventory.packages)
        words = ["tracediff", "run"]
        for version in (good, bad):
            has = store.versions(version.setup.environment.inventory.packages)
            others = [
                f"{name}=={number}" for name, number in has.items() if name != self.name and own.get(name) != number
            ]
            words += ["--with", " ".join([f"{self.name}=={version.label}", *others])]
        return [shlex.join([*words, shlex.join(self._words)])]

    def unused(self, version: Version, imports: Mapping[str, set[Path]]) -> str | None:
        """See `Subject`."""
        return version.setup.environment.inventory.unused([self.name], imports)

    def _prepare(self, number: versions.Version) -> Setup:
        return Setup(self._words, self._store.providing([Requirement(f"{self.name}=={number}"), *self._pins]))
