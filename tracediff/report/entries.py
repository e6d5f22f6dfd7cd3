"""Findings and savings, numbered as every output lists them."""

from collections.abc import Sequence
from dataclasses import dataclass

from tracediff.model.results import Comparison, Finding, Unit
from tracediff.model.units import byte_size, duration
from tracediff.report import wording
from tracediff.report.wording import Result

_LEADING_SHARE = 0.25
"""Of the first finding. One with less would push the answer off the screen and add little to it."""
_DEVICE_LAYERS = ("compute", "padding", "device")
_CARDS = {
    "padding": ("padding",),
    "worker_startup": ("workers",),
    "slow_dataset": ("workers",),
    "straggler": ("ranks",),
    "memory": ("memory",),
    "more_work": ("operators",),
    "dtype": ("operators",),
    "batching": ("operators",),
}


@dataclass(frozen=True)
class Entry:
    """A finding, or a saving, at its place in the list."""

    number: int
    finding: Finding
    unit: Unit
    saves: bool = False
    leads: bool = False
    """Whether it is a large part of the answer, and so is shown with its source and unfolded."""

    @property
    def per(self) -> str:
        """What its seconds, and those of its stacks, are per."""
        return "once" if self.finding.paid == "once" else wording.per(self.unit)

    @property
    def amount(self) -> str:
        """What it costs or saves."""
        finding = self.finding
        parts = [] if finding.bytes is None else [byte_size(finding.bytes)]
        if finding.seconds or not parts:
            parts.append(f"{duration(finding.seconds)} {self.per}")
        return ("saves " if self.saves else "") + " and ".join(parts)

    @property
    def cards(self) -> list[str]:
        """The ids of the HTML report's sections that hold more of its evidence, if the report has them."""
        finding = self.finding
        along_the_run = finding.paid in ("per_epoch", "growing")
        on_device = finding.id == "device_sync" or finding.layer.partition(".")[0] in _DEVICE_LAYERS
        linked = {"kernels": on_device, "device": on_device, "modules": finding.module, "steps": along_the_run}
        return [*_CARDS.get(finding.id, ()), *(card for card, wanted in linked.items() if wanted)]


def groups(result: Result) -> dict[str, list[Entry]]:
    """Each heading's entries. What explains the verdict comes first, and an empty list only if it is that."""
    savings = result.savings if isinstance(result, Comparison) else ()
    lists = [("Findings", wording.findings(result)), ("Savings", sorted(savings, key=lambda one: not one.in_gap))]
    if isinstance(result, Comparison) and result.verdict == "faster" and savings:
        lists.reverse()
    numbered: dict[str, list[Entry]] = {}
    for heading, found in lists:
        if found or (not numbered and isinstance(result, Comparison)):
            first = 1 + sum(map(len, numbered.values()))
            numbered[heading] = [
                Entry(number, one, result.unit, heading == "Savings", first == 1 and _leads(one, found))
                for number, one in enumerate(found, first)
            ]
    return numbered


def _leads(finding: Finding, found: Sequence[Finding]) -> bool:
    first = found[0]
    comparable = finding.in_gap and (finding.paid == "once") == (first.paid == "once")
    return finding is first or (
        comparable and finding in found[:3] and finding.seconds >= _LEADING_SHARE * first.seconds
    )


def entries(result: Result) -> list[Entry]:
    """All of them, in order."""
    return [entry for group in groups(result).values() for entry in group]
