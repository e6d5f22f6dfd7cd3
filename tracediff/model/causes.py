"""What a finding rests on, as plain data. Its sentences are made from these fields, and can state nothing else."""

from dataclasses import dataclass
from typing import Literal

from tracediff.model.changes import Change
from tracediff.model.run import Setting

Certainty = Literal["proved", "measured", "likely", "suspect"]
"""`proved`: an experiment undid the change and won the time back. `measured`: the finding says where time went, and
blames no change. `likely`: the change acts where the time grew, and explains it best. `suspect`: the change only lies
on the costly path, or ties with another."""


@dataclass(frozen=True, slots=True)
class Fact:
    """One measurement in both runs, such as the calls of a function. Times are seconds per unit."""

    kind: str
    baseline: Setting = None
    candidate: Setting = None
    """None stands for unknown."""
    subject: str = ""


@dataclass(frozen=True, slots=True)
class Site:
    """A line of the job's own code, and the part of a finding's growth that lies under it."""

    where: str
    callee: str
    seconds: float


@dataclass(frozen=True)
class Cause:
    """Times are in the same terms as the finding's `seconds`."""

    kind: str
    """What happened, such as `logger`, `edit` or `smaller_batches`. It is finer than the finding's id."""
    baseline: float | None
    candidate: float
    """The time of the finding's stacks in each run. Their growth is more than `seconds` if findings share them.
    A run by itself has no baseline."""
    certainty: Certainty = "measured"
    subject: str = ""
    """The function, hook, phase or package that it is about."""
    share: float | None = None
    """`seconds` as a part of the gap. None for a cost outside the gap, and when the candidate is not slower."""
    blamed: tuple[Change, ...] = ()
    """The changes that it is put down to. For the kind `tie`, any one of them would explain it."""
    suspects: tuple[Change, ...] = ()
    """Other changes that can act on the same stacks."""
    facts: tuple[Fact, ...] = ()
    sites: tuple[Site, ...] = ()
    """Largest first."""
    remedy: str = ""
    """What a framework's table advises, where this run meets the table's conditions."""
