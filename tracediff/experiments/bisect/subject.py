"""What a search goes through, whether that is releases, commits or packages."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tracediff.model.bisection import Kind
from tracediff.overlays.environment import Environment


@dataclass(frozen=True)
class Setup:
    """How to run the job under one version."""

    words: tuple[str, ...]
    environment: Environment


@dataclass(frozen=True)
class Version:
    """One state of the code. Nothing is installed until its `setup` is asked for."""

    key: str
    """The same when a search is resumed."""
    label: str = field(compare=False)
    prepare: Callable[[], Setup] = field(compare=False, repr=False)
    note: str = field(compare=False, default="")
    """Such as a commit's subject."""

    @functools.cached_property
    def setup(self) -> Setup:
        """Raises `NotInstallableError`."""
        return self.prepare()


class Subject(ABC):
    """Making one installs nothing."""

    kind: Kind
    name: str
    line: Sequence[Version]
    """From the good end to the bad."""
    plan: str
    """What will be installed or checked out, for the user to see first."""
    identity: object
    """With the job and the ends, this tells a search that may be resumed from another."""

    @abstractmethod
    def reproduce(self, good: Version, bad: Version) -> list[str]:
        """Shell commands that compare the two again."""

    def unused(self, version: Version, imports: Mapping[str, set[Path]]) -> str | None:
        """Why the job did not run this version's code, if it did not. `imports` is from its import log."""
        return None
