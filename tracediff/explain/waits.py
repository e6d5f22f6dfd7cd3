"""What a finding's thread waits in, and for a lock, who held it."""

from collections.abc import Iterator

from tracediff.explain.growth import Growth, Time
from tracediff.model.causes import Fact


def waited_in(growth: Growth, time: Time) -> Iterator[Fact]:
    """The longest wait in the function at which most of the growth ends."""
    if not (leaf := time.leader(lambda row: row.nodes[-1] if row.nodes else None)):
        return
    frame = growth.frames[leaf]
    waits = [
        wait for wait in growth.candidate.run.waits if (wait.frame.file, wait.frame.name) == (frame.file, frame.name)
    ]
    if wait := max(waits, key=lambda wait: wait.weight_ns, default=None):
        yield Fact("waits_in", None, wait.frame.where, wait.call)
        if wait.held_in:
            yield Fact("lock_holder", None, wait.held_in.where, wait.holder or "unnamed")
