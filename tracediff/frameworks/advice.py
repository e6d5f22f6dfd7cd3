"""What each framework's folder advises for a finding, and under which conditions."""

import fnmatch
import functools
import re
import tomllib
from collections.abc import Mapping
from importlib import resources

import msgspec

from tracediff.model.run import Setting


class Advice(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """It applies when every condition that it gives holds. The first that applies is used."""

    finding: str
    text: str
    """`{name}` stands for the candidate's setting of that name, or for a value that the finder gives."""
    package: str = ""
    """A condition: most of the cost is entered through this library."""
    when: dict[str, str] = {}
    """A condition: the candidate has these settings, whose values fit these shell patterns."""
    changed: str = ""
    """A condition: a setting whose name starts like this differs between the runs."""
    evidence: str = ""
    """What this framework adds to the finding's evidence."""
    override: dict[str, Setting] = {}
    """The setting that would test the advice."""
    interval: str = ""
    """The setting that says after how many steps the cost comes again."""
    usual_interval: int = 0


def advice_for(finding: str, settings: Mapping[str, Setting], package: str = "", changed: str = "") -> Advice | None:
    """`changed` is the name of a setting that differs."""
    return next(
        (
            advice
            for advice in _built_in()
            if advice.finding == finding and advice.package in ("", package) and changed.startswith(advice.changed)
            if all(key in settings and fnmatch.fnmatchcase(str(settings[key]), own) for key, own in advice.when.items())
        ),
        None,
    )


def filled(text: str, values: Mapping[str, Setting]) -> str:
    """With each `{name}` replaced. `{name!r}` puts text in quotes."""
    return re.sub(r"\{([\w.]+)(!r)?\}", lambda found: (repr if found[2] else str)(values.get(found[1])), text)


@functools.cache
def _built_in() -> tuple[Advice, ...]:
    folders = sorted(resources.files(__package__).iterdir(), key=lambda folder: folder.name)
    texts = (file.read_text(encoding="utf-8") for folder in folders if (file := folder / "advice.toml").is_file())
    return tuple(advice for text in texts for advice in msgspec.convert(tomllib.loads(text)["advice"], list[Advice]))
