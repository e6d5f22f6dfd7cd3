"""A candidate that needs far more memory, or a run whose memory keeps growing."""

from collections.abc import Iterator

from tracediff.compare.memory import summarise_memory
from tracediff.explain.claims import Claim, Grounds
from tracediff.explain.growth import MORE, Growth, Time
from tracediff.explain.locate import Place
from tracediff.model.causes import Fact

_LEAST_BYTES = 150_000_000
"""Two runs of one job differ by up to about half of this, through the allocator and the operator window."""
_LEAST_SHARE = 0.2
"""Of the baseline's peak."""


def claims(growth: Growth) -> Iterator[Claim]:
    """On the host and on the device. It has a time only where getting the memory is what slowed the model."""
    for name in ("memory", "device_memory"):
        before, after = (summarise_memory(getattr(side.run, name), side.totals) for side in growth.sides)
        if not after or not (before or growth.alone):
            continue
        peak, rise = (before.peak_bytes, before.growth_bytes) if before else (after.peak_bytes - after.growth_bytes, 0)
        # A longer run of the same leaking program reaches a higher peak, and is no worse for that.
        longer, added = max(1.0, growth.candidate.units / growth.baseline.units), after.peak_bytes - peak
        if added - rise * (longer - 1) <= max(_LEAST_BYTES, _LEAST_SHARE * peak):
            continue
        grows = after.growth_bytes - rise * longer > added / 2
        in_kernel = kernel_time(growth, growth.model.delta) if grows and before and name == "memory" else ()
        steady = (Fact("memory_rise", None, after.growth_bytes / growth.candidate.totals.steps),) if grows else ()
        fields = {"paid": "per_step" if grows else "once", "bytes": added}
        yield Claim(
            "growing_memory" if grows else "more_memory",
            growth.model if in_kernel else Time(),
            Grounds.STALL,
            "memory",
            subject="device" if name == "device_memory" else "host",
            facts=(Fact("peak_memory", peak, after.peak_bytes), *steady, *in_kernel),
            holds=lambda time: True,
            place=Place(),
            fields=fields
            if in_kernel
            else fields | {"layer": "user" if name == "memory" else "device", "in_gap": False},
        )


def kernel_time(growth: Growth, seconds: float) -> tuple[Fact, ...]:
    """The system's time and the page faults per unit, if that time rose by much of `seconds`. Else nothing."""
    if any(
        bool(counts.span_steps) != bool(side.totals.steps)
        for counts, side in zip(growth.counters, growth.sides, strict=True)
    ):
        return ()
    units = [
        counts.span_steps * side.per_step or side.units
        for counts, side in zip(growth.counters, growth.sides, strict=True)
    ]
    before, after = (counts.system_ns / 1e9 / each for counts, each in zip(growth.counters, units, strict=True))
    if not (growth.rose(before, after) and after - before > seconds / 2 > 0):
        return ()
    old, new = (counts.page_faults / each for counts, each in zip(growth.counters, units, strict=True))
    return (Fact("system_time", before, after), *[Fact("page_faults", old, new)] * (new > MORE * old))
