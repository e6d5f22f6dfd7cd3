"""Where each framework's settings act. A setting that differs is blamed only for time that grew there."""

import fnmatch
import functools
import tomllib
from collections.abc import Mapping
from importlib import resources
from typing import Literal

import msgspec

from tracediff.model.results import Difference
from tracediff.model.run import Setting


class Reach(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One place in which a setting acts. Every condition that it gives must hold. Patterns are the shell's."""

    key: str
    advice: str = ""
    """`{baseline}` stands for the baseline's value."""
    effect: str = ""
    """A sentence on what the setting does there."""
    becomes: Literal["other", "larger", "smaller", "true", "false"] = "other"
    """The change that costs time."""
    unset_is_false: bool = False
    when: dict[str, str] = {}
    """The candidate has these settings."""
    layers: tuple[str, ...] = ()
    """Most of the growth is in these layers or families."""
    under: tuple[str, ...] = ()
    """Most of the growth is under a `file:function` like one of these."""
    reads: str = ""
    """Most of the growth is under a function whose source has this name in it."""
    thread: str = ""
    """The growth comes from another thread, which runs this function."""
    operators: tuple[str, ...] = ()
    """The model's growth is largely in operators named like these."""

    def fits(self, change: Difference, settings: Mapping[str, Setting]) -> bool:
        """Whether the setting changed in the costly direction, in a run with these settings."""
        before, after = change.baseline, change.candidate
        if not all(key in settings and fnmatch.fnmatchcase(str(settings[key]), own) for key, own in self.when.items()):
            return False
        if self.becomes in ("true", "false"):
            # A setting that one run lacks, as a plain loop lacks a trainer's, is unknown there. Some are only ever on.
            known = self.unset_is_false or (before is not None and after is not None)
            return known and bool(before) != bool(after) == (self.becomes == "true")
        if self.becomes == "other":
            return before is not None and after is not None
        numbers = isinstance(before, int | float) and isinstance(after, int | float)
        return numbers and (float(after or 0) > float(before or 0)) == (self.becomes == "larger")


def reaches(key: str) -> list[Reach]:
    """This setting's, of which the first that holds is used."""
    return [reach for reach in _built_in() if reach.key == key]


@functools.cache
def _built_in() -> tuple[Reach, ...]:
    folders = sorted(resources.files(__package__).iterdir(), key=lambda folder: folder.name)
    texts = (file.read_text(encoding="utf-8") for folder in folders if (file := folder / "settings.toml").is_file())
    return tuple(reach for text in texts for reach in msgspec.convert(tomllib.loads(text)["setting"], list[Reach]))
