"""Results about the model's named modules, and about memory. Their field names are the JSON's."""

from dataclasses import dataclass
from typing import Literal

from tracediff.model.run import Setting


@dataclass(frozen=True, slots=True)
class ModuleTime:
    """One side of a module. Times are estimates in seconds per unit, and include the modules inside it.

    They are None where only the host was seen and the work is a device's, since launching work is not its cost.
    """

    name: str
    """Such as `encoder.layer.3.attention`. A whole model goes by its variable's or its class's name."""
    type: str
    calls: float
    """Per unit."""
    forward: float | None
    backward: float | None
    own: float | None
    """Forward and backward together, without the modules inside it."""


@dataclass(frozen=True, slots=True)
class Trait:
    """Something that differs in a module, such as `kernel_size`, `p` or `input`. None stands for absent."""

    name: str
    baseline: Setting
    candidate: Setting


@dataclass(frozen=True, slots=True)
class ModuleChange:
    """A module matched across the runs. Rows come in the model's order, each after the one that holds it."""

    name: str
    """The candidate's, where it has the module."""
    depth: int
    """0 for a whole model."""
    status: Literal["matched", "inserted", "removed"]
    baseline: ModuleTime | None
    candidate: ModuleTime | None
    delta: float | None
    """Forward and backward together, with the modules inside it."""
    differs: tuple[Trait, ...] = ()
    low: float | None = None
    high: float | None = None
    """The 95% interval of `delta`. None for a module with under 2% of the time."""


@dataclass(frozen=True, slots=True)
class MemorySummary:
    """The memory of the loop's process: what is resident on the host, or what torch has allocated on its device."""

    peak_bytes: int
    growth_bytes: int
    """The steady rise along the run, without what its first part allocates. 0 when there is none."""
    seconds: tuple[float, ...] = ()
    """With `bytes`, readings along the run."""
    bytes: tuple[int, ...] = ()
