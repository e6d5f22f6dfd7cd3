"""When the garbage collector ran, and on which thread, recorded without running any Python code.

A Python function in `gc.callbacks` would be where a signal that arrived during the collection is handled, and what a
callback raises is discarded. The job would lose a Ctrl-C, a timeout or a `sys.exit` from its SIGTERM handler.
"""

from __future__ import annotations

import collections
import functools
import gc
import operator
from _thread import get_ident
from typing import Callable, Iterator

_MOST_WAITING = 65_536
_MOST_KEPT = 512


class Collections:
    """Holds the times of the latest collections."""

    def __init__(self, clock: Callable[[], int]) -> None:
        self.total_ns = 0
        self._running: tuple[int, int] | None = None
        self._spans: collections.deque[tuple[int, int, int]] = collections.deque(maxlen=_MOST_KEPT)
        """(end, start, thread), the latest first."""
        self._events: collections.deque[tuple[int, int]] = collections.deque(maxlen=_MOST_WAITING)
        """A start as its time, and a stop as the negative of its time, with the thread."""

        def stamping(times: Iterator[int]) -> property:
            return property(functools.partial(next, map(self._events.append, zip(times, iter(get_ident, None)))))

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

    def ticks(self, thread: int, from_ns: int, until_ns: int, period_ns: int) -> int:
        """How many of the ticks after `from_ns`, up to the one at `until_ns`, fell in a collection on `thread`."""
        while self._events:
            time_ns, collector = self._events.popleft()
            if time_ns < 0 and self._running:
                self._spans.appendleft((-time_ns, *self._running))
                self.total_ns += -time_ns - self._running[0]
            self._running = (time_ns, collector) if time_ns > 0 else None
        # A finalizer lets us in while the collection is still going on.
        spans = [(until_ns, *self._running)] if self._running else []
        for span in self._spans:
            if span[0] <= from_ns:
                break
            spans.append(span)
        ticks = 0
        for end_ns, start_ns, collector in spans:
            if collector == thread:
                ticks += (min(end_ns, until_ns) - from_ns) // period_ns
                ticks -= max(0, min(start_ns, until_ns) - from_ns) // period_ns
        return ticks
