"""When the garbage collector ran, recorded without running any Python code.

A Python function in `gc.callbacks` would be where a signal that arrived during the collection is handled, and what a
callback raises is discarded. The job would lose a Ctrl-C, a timeout or a `sys.exit` from its SIGTERM handler.
"""

from __future__ import annotations

import collections
import functools
import gc
import operator
from typing import Callable, Iterator

_MOST_WAITING = 65_536


class Collections:
    """Holds the times of collections until they are taken."""

    def __init__(self, clock: Callable[[], int]) -> None:
        self.total_ns = 0
        self.running_since_ns = 0
        self.events: collections.deque[int] = collections.deque(maxlen=_MOST_WAITING)
        """A start as its time, and a stop as the negative of its time."""

        def stamping(times: Iterator[int]) -> property:
            return property(functools.partial(next, map(self.events.append, times)))

        # The collector calls `callback(phase, info)`, which here is `getattr(phases, phase, info)`.
        stamps = {"start": stamping(iter(clock, None)), "stop": stamping(map(operator.neg, iter(clock, None)))}
        self.callback = functools.partial(getattr, type("Phases", (), stamps)())

    def watch(self) -> None:
        """Begin."""
        if self.callback not in gc.callbacks:
            gc.callbacks.append(self.callback)

    def leave(self) -> None:
        """End."""
        if self.callback in gc.callbacks:
            gc.callbacks.remove(self.callback)

    def take_ticks(self, from_ns: int, until_ns: int, period_ns: int) -> int:
        """How many of the ticks after `from_ns`, up to the one at `until_ns`, fell in a collection."""

        def ticks_by(time_ns: int) -> int:
            return max(0, min(time_ns, until_ns) - from_ns) // period_ns

        ticks = 0
        while self.events:
            event = self.events.popleft()
            if event < 0 and self.running_since_ns:
                ticks += ticks_by(-event) - ticks_by(self.running_since_ns)
                self.total_ns += -event - self.running_since_ns
            self.running_since_ns = max(0, event)
        if self.running_since_ns:  # A finalizer lets us in while the collection is still going on.
            ticks += ticks_by(until_ns) - ticks_by(self.running_since_ns)
        return ticks
