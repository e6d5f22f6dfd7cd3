"""What a change or an effect tells `assign`: where it can act, on what grounds, and how much it would explain."""

import enum
import importlib
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from tracediff.explain.growth import Growth, Time
from tracediff.explain.locate import Place
from tracediff.model.causes import Fact
from tracediff.model.changes import Change, SetSetting, SetVariable
from tracediff.model.results import Difference
from tracediff.model.run import Setting


class Grounds(enum.IntEnum):
    """Why a claim should get the growth in its reach, the strongest first."""

    STALL = 0
    """A clock or a count shows what the time is, such as imports or waiting for a late rank."""
    CHANGE = 1
    """A setting, a count, a shape or a module changed, and the time grew where it acts."""
    EDIT = 2
    """A function changed, and the runs part ways in it."""
    WORKERS = 3
    """What other processes did meanwhile says what a wait was for."""
    LAYER = 4
    """The layer says what the time is."""
    OPERATORS = 5
    """The model runs other operators, for no reason that a change shows."""
    REST = 6
    PATH = 7
    """The change merely lies on these stacks. It gets no time, and is a suspect for the findings there."""


@dataclass(frozen=True, eq=False)
class Claim:
    """An offer to explain some growth."""

    kind: str
    """The `Cause.kind`. One that the report has no title for is worded from its changes."""
    reach: Time
    grounds: Grounds
    id: str = ""
    """The finding's id. By default it follows from the layer that grew most."""
    changes: tuple[Change, ...] = ()
    subject: str = ""
    facts: tuple[Fact, ...] = ()
    factor: float | None = None
    """By how much the change multiplies the work, where that is known."""
    at_most: bool = False
    """Whether it cannot explain more than `factor`, as a count cannot. A wider type of number can."""
    seconds: float | None = None
    """The cost, where a clock gives it and the rows only bound it."""
    shows_as: tuple[str, ...] = ()
    """The kinds of change that follow from this one, as a `shape` follows from `num_beams`."""
    holds: Callable[[Time], bool] | None = None
    """The test of the part of its reach that is still unexplained. By default that must have grown plainly."""
    place: Place | None = None
    """By default it is searched for."""
    behind: Time = field(default_factory=Time)
    """The rows of other processes that the job waited for."""
    fields: Mapping[str, Any] = field(default_factory=dict)
    """Fields of the finding that do not follow from the rows, such as `module` or `bytes`."""
    values: Mapping[str, Setting] = field(default_factory=dict)
    """What the tables of advice may test and quote, beside the settings."""


def acting(kind: str, reach: Time, id_: str, changes: tuple[Change, ...], **more: Any) -> Claim:
    """The claim of changes that can explain the growth in their reach. `more` are its other fields."""
    return Claim(kind, reach, Grounds.CHANGE, id_, changes, **more)


def on_path(change: Change, reach: Time | None = None) -> Claim:
    """A change that claims no time. With no reach, where it acts is unknown."""
    return Claim(change.kind, reach or Time(), Grounds.PATH, changes=(change,))


def setting_change(difference: Difference) -> Change:
    """A recorded difference as a change. Hardware cannot be put back, nor can a setting that the baseline lacks."""
    key, before, after = difference.key, difference.baseline, difference.candidate
    if key.startswith("env."):
        name = key.removeprefix("env.")
        return Change("variable", name, before, after, SetVariable(name, None if before is None else str(before)))
    fixed = key.startswith(("hardware.", "version.", "job.", "trace.")) or (before is None and key != "torch.autocast")
    return Change("setting", key, before, after, None if fixed else SetSetting(key, before))


def settings_changed(growth: Growth, *prefixes: str) -> tuple[Change, ...]:
    """The changes to the settings whose keys start with one of these."""
    return tuple(map(setting_change, growth.changed(*prefixes)))


def modules_of(package: ModuleType) -> list[ModuleType]:
    """Every module in a package. Each has a function `claims(growth)`, so a new kind needs only its file."""
    names = (module.name for module in pkgutil.iter_modules(package.__path__))
    return [importlib.import_module(f"{package.__name__}.{name}") for name in names]
