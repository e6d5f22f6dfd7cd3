"""Work that a library goes on with after the call has returned, as JAX does, and that only its result can tell of."""

from __future__ import annotations

import collections
from _thread import allocate_lock
from typing import TYPE_CHECKING, Callable, NamedTuple

from tracediff_collectors.clock import now_ns

if TYPE_CHECKING:
    from tracediff_collectors.notes import Notes

_LEAST_LAG_NS = 5_000_000
"""About one look. A shorter lag is not seen reliably, and marks that lie closer would only fill the spool."""
_MOST_UNDER_WAY = 1024
_MARKER = "dispatched work"


class _Call(NamedTuple):
    returned_ns: int
    is_done: Callable[[], bool | None]
    """None if the result is gone, and so cannot be asked."""


class Dispatched:
    """Never waits. Its marks pair a time on the host with when all that was dispatched before it had been done."""

    def __init__(self, notes: Notes, awaited: dict[int, str]) -> None:
        self._notes = notes
        self._awaited = awaited
        self._calls: collections.deque[_Call] = collections.deque()
        self._asking = allocate_lock()
        self._thread = self._busy_ns = self._marked_ns = 0
        self._level_ns = 0
        """The latest time at which the work was level with the host, if that has no mark yet."""
        self._lagging = False
        self._lost_ns = 0
        """When the latest call returned, if its result went before it was seen to be ready."""

    def add(self, thread: int, began_ns: int, is_done: Callable[[], bool | None]) -> None:
        """A call has returned, in a step or a pass that began at `began_ns`."""
        with self._asking:
            self._take_finished()
            calls = self._calls
            if not calls and not self._lost_ns:
                self._mark(began_ns, 0)
            elif calls and calls[-1].returned_ns < began_ns:
                calls[-1] = _Call(began_ns, calls[-1].is_done)  # So that its mark falls on the bound between the steps.
            if len(calls) == _MOST_UNDER_WAY:
                calls.pop()
            calls.append(_Call(now_ns(), is_done))
            self._thread = thread

    def look(self) -> None:
        """For the collectors' thread, ahead of a sample. A thread that is blocked during its work is waiting for it."""
        if self._thread and self._asking.acquire(blocking=False):
            try:
                self._notes.attempt("Following dispatched work", self._take_finished)
                self._awaited.clear()
                if self._calls:
                    self._awaited[self._thread] = _MARKER
            finally:
                self._asking.release()

    def finish(self) -> None:
        """The recording is ending. Work whose end was not seen took at least until it was last seen under way."""
        self.look()
        if returned_ns := self._calls[-1].returned_ns if self._calls else self._lost_ns:
            self._calls.clear()
            self._mark(returned_ns, self._busy_ns - returned_ns)

    def _take_finished(self) -> None:
        calls = self._calls
        while calls:
            done = calls[0].is_done()
            if done is False:
                self._busy_ns = now_ns()
                return
            returned_ns, _ = calls.popleft()
            self._lost_ns = 0 if done else returned_ns
            if done:
                self._mark(returned_ns, self._busy_ns - returned_ns)

    def _mark(self, host_ns: int, lag_ns: int) -> None:
        rows = self._notes.rows
        if lag_ns < _LEAST_LAG_NS:
            self._level_ns = max(self._level_ns, host_ns)
            if self._lagging:
                rows["dispatch_marks"].append([host_ns, host_ns])
            self._lagging = False
        elif not (self._lagging and self._calls and host_ns + lag_ns - self._marked_ns < _LEAST_LAG_NS):
            if self._level_ns:
                rows["dispatch_marks"].append([self._level_ns, self._level_ns])
            self._level_ns, self._lagging, self._marked_ns = 0, True, host_ns + lag_ns
            rows["dispatch_marks"].append([host_ns, self._marked_ns])
