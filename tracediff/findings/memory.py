"""A candidate that needs far more memory, or a run whose memory keeps growing."""

import dataclasses
from collections.abc import Iterator

from tracediff.compare.memory import summarise_memory
from tracediff.findings.case import MOSTLY, Case, Claim, Group
from tracediff.findings.model import model_time
from tracediff.model.parts import MemorySummary
from tracediff.model.units import byte_size
from tracediff.profile.facts import counters
from tracediff.profile.form import Profile
from tracediff.stats.drift import system_seconds

_LEAST_BYTES = 150_000_000
"""Two runs of one job differ by up to about half of this, through the allocator and the operator window."""
_LEAST_SHARE = 0.2
"""Of the baseline's peak."""
_KEEPS = "Look for a list, a cache or a running total that holds on to each step's data."


def memory(case: Case) -> Iterator[Claim]:
    """On the host and on the device. It has a time only where getting the memory is what slowed the model."""
    for name in ("memory", "device_memory"):
        before, after = (
            summarise_memory(getattr(own.run, name), own.totals) for own in (case.baseline, case.candidate)
        )
        if before and after and (claim := _compared(case, name == "device_memory", before, after)):
            yield claim


def growing_memory(case: Case) -> Iterator[Claim]:
    """For one run by itself."""
    for name in ("memory", "device_memory"):
        own = summarise_memory(getattr(case.candidate.run, name), case.candidate.totals)
        if own and _matters(own.growth_bytes, own.peak_bytes - own.growth_bytes):
            evidence = f"{_rise(case.candidate, own)}, to a peak of {byte_size(own.peak_bytes)}."
            yield _claim(case, name == "device_memory", own.growth_bytes, True, evidence)


def _compared(case: Case, on_device: bool, before: MemorySummary, after: MemorySummary) -> Claim | None:
    added = after.peak_bytes - before.peak_bytes
    # A longer run of the same leaking program reaches a higher peak, and is no worse for that.
    longer = max(1.0, case.candidate.units / case.baseline.units)
    leaked = after.growth_bytes - before.growth_bytes * longer
    if not _matters(added - before.growth_bytes * (longer - 1), before.peak_bytes):
        return None
    evidence = f"Its peak is {byte_size(after.peak_bytes)}, against {byte_size(before.peak_bytes)} in the baseline."
    if grows := leaked > added / 2:
        evidence += f" {_rise(case.candidate, after)}."
    claim = _claim(case, on_device, added, grows, evidence)
    # Memory that is new to the process is cleared by the kernel, inside whichever operator first touches it.
    model = model_time(case)
    in_kernel = Group((), system_seconds(case.baseline), system_seconds(case.candidate))
    if on_device or not grows or not (case.grew(in_kernel) and in_kernel.delta > MOSTLY * model.delta > 0):
        return claim
    evidence += f" The system takes {case.per_unit(in_kernel.delta)} more to supply fresh memory to the operators."
    finding = dataclasses.replace(
        claim.finding,
        evidence=evidence,
        seconds=model.delta,
        in_gap=True,
        layer=case.leader(model, lambda path: path.layer) or "compute",
    )
    return Claim(finding, frozenset(model.rows))


def _matters(added_bytes: float, usual_bytes: float) -> bool:
    return added_bytes > max(_LEAST_BYTES, _LEAST_SHARE * usual_bytes)


def _rise(profile: Profile, own: MemorySummary) -> str:
    each = byte_size(own.growth_bytes / profile.totals.steps)
    return f"It rises steadily along the loop, by {each} per step and {byte_size(own.growth_bytes)} in all"


def _claim(case: Case, on_device: bool, added_bytes: int, grows: bool, evidence: str) -> Claim:
    place = "device memory" if on_device else "memory"
    advice = _KEEPS if grows else ""
    if grows and counters(case.candidate.run).backwards:
        advice += " A tensor that is kept without `detach()` keeps its graph too."
    return case.claim(
        "memory",
        case.group(()),
        None,
        title=f"{place.capitalize()} keeps growing" if grows else f"More {place}",
        evidence=evidence,
        advice=advice,
        layer="device" if on_device else "user",
        paid="per_step" if grows else "once",
        in_gap=False,
        bytes=added_bytes,
    )
