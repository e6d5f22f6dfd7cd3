"""The differences between two runs, as plain data. Field names are the JSON's.

A `Change` says what differs and how the candidate would be put back. Nothing here runs anything.
"""

from dataclasses import dataclass
from typing import Literal

from tracediff.model.run import Setting

PartKind = Literal["callback", "logger", "metric", "hook", "progress_bar", "gradient_checkpointing", "statement"]


@dataclass(frozen=True, slots=True)
class RestoreArguments:
    """Replace one flag with its values, or one stretch of positional words, by the baseline's.

    Places are indices into a side's command as `shlex` splits it, without the `NAME=value` words in front. Of several
    replacements in one command, make the one with the last `at` first. The words are as recorded, so a secret reads
    `REDACTED`: take the real ones from the baseline's command, at `baseline_at`.
    """

    candidate: tuple[str, ...]
    """Empty if only the baseline has the flag."""
    at: int
    baseline: tuple[str, ...]
    """Empty if only the candidate has the flag."""
    baseline_at: int
    action: Literal["restore_arguments"] = "restore_arguments"


@dataclass(frozen=True, slots=True)
class SetVariable:
    """Give an environment variable the baseline's value as recorded, or with None unset it."""

    name: str
    value: str | None
    action: Literal["set_variable"] = "set_variable"


@dataclass(frozen=True, slots=True)
class RestoreSource:
    """Put the baseline's text of a function in the place of the candidate's.

    Files are relative to their import root, since a capture keeps no absolute path. A side that lacks the function
    has None for its file and name. The function `<module>` stands for a file's top level.
    """

    file: str | None
    function: str | None
    """Its qualified name, such as `Dataset.filter` or `wrap.<locals>.inner`. Where a capture holds only fingerprints,
    as for the job's own code, the part up to `<locals>.` is unknown and left out."""
    baseline_file: str | None
    baseline_function: str | None
    package: str
    """The import name; empty for the job's own code."""
    action: Literal["restore_source"] = "restore_source"


@dataclass(frozen=True, slots=True)
class SwapPackage:
    """Run with the baseline's release of a package."""

    package: str
    """The import name."""
    distribution: str | None
    """The name by which it is installed; None for a checkout, or when that is unknown."""
    version: str
    action: Literal["swap_package"] = "swap_package"


@dataclass(frozen=True, slots=True)
class SetSetting:
    """Give a recorded setting, such as `torch.num_threads`, the baseline's value."""

    key: str
    value: Setting
    action: Literal["set_setting"] = "set_setting"


@dataclass(frozen=True, slots=True)
class LeaveOut:
    """Run without a part that the baseline lacks."""

    part: PartKind
    name: str
    """Its class, without the module. For a hook that is a function, its qualified name. Empty for checkpointing.
    For a statement, `file:line`."""
    action: Literal["leave_out"] = "leave_out"


Undo = RestoreArguments | SetVariable | RestoreSource | SwapPackage | SetSetting | LeaveOut


@dataclass(frozen=True, slots=True)
class Change:
    """One difference between the runs."""

    kind: str
    """`argument`, `variable`, `source`, `package`, `setting`, `part`, `count`, `shape` or `module`."""
    name: str
    """Such as `--window`, `torch.num_threads` or `datasets/arrow_dataset.py:Dataset.filter`."""
    baseline: Setting
    candidate: Setting
    """None stands for absent. For source, these are the package's versions, or for the job's own code None."""
    undo: Undo | None = None
    """None for what only follows from other changes, such as a count of steps, and for hardware."""
    seconds: float = 0.0
    """The growth per unit where it can act: about the most that undoing it could win. 0 when that place is unknown."""
    trait: str = ""
    """What differs in it, such as `kernel_size` for a module, or `passes` for a phase."""
    type: str = ""
    """A module's class, or the kind of a part."""
    key: str = ""
    """`kind:name`, and then `:trait` if there is one. It is unique in a comparison."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "key", ":".join(filter(None, (self.kind, self.name, self.trait))))
