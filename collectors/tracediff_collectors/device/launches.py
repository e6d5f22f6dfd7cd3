"""Which Python stack launched the device's work, found in the steps of the operator window.

A profile function puts a mark in the device's queue wherever the thread may just have launched something. The time
that the device needs from one mark to the next, beyond the time at which the second was made, is that stack's work.
"""

from __future__ import annotations

import sys
from _thread import get_ident
from typing import TYPE_CHECKING, Any

from tracediff_collectors.clock import now_ns

if TYPE_CHECKING:
    from types import FrameType

    from tracediff_collectors.device.queue import Queue
    from tracediff_collectors.sampling.sampler import Sampler

_SHORTEST_LAUNCH_NS = 3_000
_MOST_MARKS = 30_000
_MOST_CALLS = 2_000_000


class LaunchTrace:
    """Adds rows of [host time, device time, [stack, the native function's name]] to `device_launches`."""

    def __init__(self, queue: Queue, sampler: Sampler) -> None:
        self._queue = queue
        self._sampler = sampler
        self._thread = get_ident()
        self._since_ns = 0
        self._marks = self._calls = 0
        self._on = False

    def start(self) -> None:
        """Begin on the calling thread, unless the job has a profile function of its own."""
        if sys.getprofile() is None:
            self._thread, self._marks, self._calls, self._since_ns, self._on = get_ident(), 0, 0, now_ns(), True
            sys.setprofile(self._on_event)

    def stop(self) -> bool:
        """End, and return whether nothing was missed."""
        whole = self._on and sys.getprofile() == self._on_event
        self._on = False
        if whole:
            sys.setprofile(None)
        return whole

    def cut(self, thread: int) -> None:
        """What `thread` does is about to change in the middle of a native call. Any thread may say so."""
        if self._on and thread == self._thread:
            self._mark(None, "")

    def _on_event(self, frame: FrameType, event: str, function: Any) -> None:
        self._calls += 1
        if now_ns() - self._since_ns >= _SHORTEST_LAUNCH_NS:
            self._mark(frame, getattr(function, "__name__", "") if event == "c_return" else "")
        if self._marks > _MOST_MARKS or self._calls > _MOST_CALLS or not self._on:
            self._on = False
            sys.setprofile(None)
        self._since_ns = now_ns()

    def _mark(self, frame: FrameType | None, function: str) -> None:
        self._marks += 1
        details = [0, function]
        self._queue.mark("device_launches", details)  # First, since the device's time until the mark is not counted.
        details[0] = self._sampler.stack_of(self._thread, frame)
