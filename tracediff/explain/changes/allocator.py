"""Settings of the memory allocator. Fresh memory is cleared by the kernel, inside whatever code first touches it."""

from collections.abc import Iterator

from tracediff.explain.claims import Claim, acting, settings_changed
from tracediff.explain.effects.memory import kernel_time
from tracediff.explain.growth import Growth, Time
from tracediff.explain.locate import Place

_VARIABLES = ("env.MALLOC_", "env.PYTHONMALLOC", "env.GLIBC_TUNABLES", "env.NUMPY_MADVISE", "env.THP_MEM")


def claims(growth: Growth) -> Iterator[Claim]:
    """A changed variable is blamed if the system's time holds most of the growth."""
    time = growth.gap.layers("compute", "padding", "user", "preprocess", "data.fetch", "data.collate", "framework")
    if (changes := settings_changed(growth, *_VARIABLES)) and (facts := kernel_time(growth, time.delta)):
        yield acting("allocator", time, "memory", changes, facts=facts, holds=_holds, place=Place())


def _holds(time: Time) -> bool:
    """The system's clock vouches for the growth, which the samples alone would take for a slower machine."""
    return time.delta > 0
