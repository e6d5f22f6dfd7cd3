"""What each framework's folder advises for a finding, and under which conditions. Nothing else gives stock advice."""

import fnmatch
import functools
import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import resources

import msgspec
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from tracediff.model.frames import Frame
from tracediff.model.run import Setting


class Advice(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """It applies when every condition that it gives holds. The first that applies is used. Patterns are the shell's."""

    finding: str
    """The kind of the finding's cause."""
    text: str
    """`{name}` stands for the candidate's setting of that name, or for a value that the claim gives."""
    evidence: str = ""
    """What this framework adds to the finding's evidence."""
    override: dict[str, Setting] = {}
    """The setting that would test the advice."""
    interval: str = ""
    """The setting that says after how many steps the cost comes again."""
    usual_interval: int = 0

    package: str = ""
    """Most of the cost is entered through this library."""
    when: dict[str, str] = {}
    """The candidate has these settings, with values like these. `|` separates alternatives."""
    versions: dict[str, str] = {}
    """It has these packages, in releases such as `>=2.1`."""
    under: tuple[str, ...] = ()
    """Most of the cost is under a `file:function` like one of these."""
    facts: tuple[str, ...] = ()
    """All of these hold of the cost: `new` in the candidate, `every_step`, `per_step`, `recurs`, in the job's
    `own_code`, or `called_by_own_code`."""
    layer: str = ""
    """Most of the cost is in this layer."""


@dataclass(frozen=True)
class Situation:
    """What the conditions are tested against."""

    settings: Mapping[str, Setting]
    package: str = ""
    layer: str = ""
    facts: frozenset[str] = frozenset()
    is_under: Callable[[tuple[str, ...]], bool] = lambda patterns: False

    def meets(self, advice: Advice) -> bool:
        """Whether every condition holds."""
        settings = self.settings
        return (
            advice.package in ("", self.package)
            and advice.layer in ("", self.layer)
            and self.facts.issuperset(advice.facts)
            and all(key in settings and _fits(settings[key], patterns) for key, patterns in advice.when.items())
            and all(_is_among(settings.get(f"version.{name}"), own) for name, own in advice.versions.items())
            and (not advice.under or self.is_under(advice.under))
        )


def advice_for(finding: str, situation: Situation) -> Advice | None:
    """The first that applies. A framework's comes before any that holds for Python at large."""
    return next((own for own in built_in() if own.finding == finding and situation.meets(own)), None)


def is_like(frame: Frame, patterns: tuple[str, ...]) -> bool:
    """Whether the frame's `file:function`, with or without its class, fits one of the shell patterns."""
    names = [f"{frame.file}:{name}" for name in (frame.name, frame.function)]
    return any(fnmatch.filter(names, pattern) for pattern in patterns)


def filled(text: str, values: Mapping[str, Setting]) -> str:
    """With each `{name}` replaced. `{name!r}` puts text in quotes."""
    return re.sub(r"\{([\w.]+)(!r)?\}", lambda found: (repr if found[2] else str)(values.get(found[1])), text)


@functools.cache
def built_in() -> tuple[Advice, ...]:
    """In the order in which they are tried."""
    folders = sorted(resources.files(__package__).iterdir(), key=lambda folder: (folder.name == "python", folder.name))
    texts = (file.read_text(encoding="utf-8") for folder in folders if (file := folder / "advice.toml").is_file())
    return tuple(advice for text in texts for advice in msgspec.convert(tomllib.loads(text)["advice"], list[Advice]))


def _fits(value: Setting, patterns: str) -> bool:
    return any(fnmatch.fnmatchcase(str(value), pattern) for pattern in patterns.split("|"))


def _is_among(version: Setting, releases: str) -> bool:
    try:
        return SpecifierSet(releases).contains(Version(str(version)).base_version)
    except InvalidVersion:
        return False
