"""The device's queue of work: whether it is busy at each tick, and when it got through what was launched before."""

from __future__ import annotations

import collections
import sys
from _thread import allocate_lock
from typing import TYPE_CHECKING, Any, Callable

from tracediff_collectors.clock import now_ns

if TYPE_CHECKING:
    from tracediff_collectors.notes import Notes

MARK_EVERY_NS = 5_000_000
"""A mark costs some microseconds, so steps that are shorter than this share one."""
_DRAIN_EVERY_NS = 800_000_000
_ANCHOR_EVERY_NS = 10_000_000_000
"""The device's clock drifts from the host's, and torch gives the time between events as a 32-bit float."""
_MOST_WAITING = 65_536
_RELAXED_CAPTURE_MODE = 2
_FAILURE = "Following the device"


class Drained:
    """A device that can only be waited for, as MPS. Doing so now and then keeps its work within the steps' times."""

    def __init__(self, module: Any, notes: Notes) -> None:
        self.done_ns = 0
        """All that was launched before this time has been done."""
        self.left_alone = False
        self._module = module
        self._notes = notes
        notes.facts["device_followed"] = "drained"

    def mark_step(self, urgent: bool) -> None:
        """A step has ended. `urgent` if that end must be known exactly."""
        if (urgent or now_ns() - self.done_ns > _DRAIN_EVERY_NS) and not self.left_alone:
            self._notes.attempt(_FAILURE, self._module.synchronize)
            self.done_ns = now_ns()

    def drain(self) -> None:
        """A step has ended, and the job is about to be paused. Wait until the device has done all its work."""
        self.mark_step(urgent=True)

    def go_on(self) -> None:
        """The pause is over."""

    def leave_alone(self, left: bool) -> None:
        """Say whether nothing may touch the device."""
        self.left_alone = left

    def read_marks(self) -> None:
        """It has none."""


class Queue(Drained):
    """A device with streams and timed events, as CUDA and XPU have. Only the first mark waits for it."""

    def __init__(self, module: Any, index: int, notes: Notes) -> None:
        super().__init__(module, notes)
        self.index = index
        self._stream = module.current_stream(index)
        self._watched_stream = None
        self._is_capturing = getattr(module, "is_current_stream_capturing", bool)
        self._touching = allocate_lock()
        self._waiting: collections.deque[tuple[Any, int, str, tuple[Any, ...]]] = collections.deque()
        self._spare: list[Any] = []
        self._marked_ns = 0
        self._anchor = module.Event(enable_timing=True)
        self._exchange_mode = _capture_mode_exchanger()
        self._anchor_ns = self._anchored_ns = 0
        self._relaxed(self._set_anchor)
        notes.facts["device_followed"] = "sampled"
        notes.settings["hardware.gpu"] = module.get_device_name(index)

    def mark_step(self, urgent: bool) -> None:
        if urgent or now_ns() - self._marked_ns >= MARK_EVERY_NS:
            self._marked_ns = now_ns()
            self.mark("device_marks")

    def drain(self) -> None:
        self.mark_step(urgent=True)
        self._notes.attempt(_FAILURE, self._module.synchronize, self.index)

    def go_on(self) -> None:
        self._anchored_ns = -_ANCHOR_EVERY_NS  # The device's clock ran on, so the next mark must tie it to ours anew.
        self.mark("device_marks")

    def mark(self, table: str, *details: Any) -> None:
        """Add a row to `table`, later, of the time now, the time when the device got here, and `details`."""
        if not self.left_alone and len(self._waiting) < _MOST_WAITING:
            self._notes.attempt(_FAILURE, self._relaxed, self._record, table, details)

    def leave_alone(self, left: bool) -> None:
        with self._touching:
            self.left_alone = left

    def on_ticks(self, time_ns: int, weight_ns: int) -> None:
        """For the collectors' thread: note these ticks if the device is at work."""
        if self._touch(self._is_busy):
            rows = self._notes.rows["device_busy"]
            if rows and rows[-1][0] == time_ns - weight_ns:
                weight_ns += rows.pop()[1]
            rows.append([time_ns, weight_ns])

    def read_marks(self) -> None:
        """Turn the marks that the device has passed into rows, without waiting for any."""
        self._touch(self._read)

    def _touch(self, action: Any) -> Any:
        with self._touching:
            return None if self.left_alone else self._notes.attempt(_FAILURE, self._relaxed, action)

    def _relaxed(self, action: Callable[..., Any], *args: Any) -> Any:
        """Call `action` in relaxed capture mode. By default, a query breaks another thread's graph capture."""
        mode = self._exchange_mode(_RELAXED_CAPTURE_MODE)
        try:
            return action(*args)
        finally:
            self._exchange_mode(mode)

    def _set_anchor(self) -> None:
        for _ in range(2):  # The first time, the device may be busy, and the event has yet to be made.
            self._anchor.record(self._stream)
            self._anchor_ns = self._anchored_ns = now_ns()
            self._anchor.synchronize()

    def _record(self, table: str, details: tuple[Any, ...]) -> None:
        if self._module.current_device() == self.index and self._is_capturing():
            return
        stream = self._module.current_stream(self.index)
        event = self._spare.pop() if self._spare else self._module.Event(enable_timing=True)
        # An idle device passes the event at once, which ties its clock to the host's anew.
        anchors = now_ns() - self._anchored_ns > _ANCHOR_EVERY_NS and stream.query()
        event.record(stream)
        host_ns = now_ns()  # Afterwards, so that a host which is held up just here does not make the device look busy.
        if table == "device_marks":
            self._stream = stream
        if anchors:
            self._anchored_ns = host_ns
            self._waiting.append((event, host_ns, "", ()))
        self._waiting.append((event, host_ns, table, details))

    def _is_busy(self) -> bool:
        stream = self._stream
        # For torch's streams, `stream != None` is False.
        if self._watched_stream is None or stream != self._watched_stream:
            self._module.set_stream(stream)  # For this thread alone. It also picks the stream's device.
            self._watched_stream = stream
        try:
            return not (self._is_capturing() or stream.query())
        except RuntimeError:  # Another library is capturing a stream that the default one waits for.
            return False

    def _read(self) -> None:
        while self._waiting and self._waiting[0][0].query():
            event, host_ns, table, details = self._waiting.popleft()
            if not table:
                self._anchor, self._anchor_ns = event, host_ns
                continue
            device_ns = max(host_ns, self._anchor_ns + round(self._anchor.elapsed_time(event) * 1e6))
            self._notes.rows[table].append([host_ns, device_ns, *details])
            self.done_ns = host_ns
            if device_ns - self._anchor_ns > _ANCHOR_EVERY_NS:
                self._anchor, self._anchor_ns = event, device_ns
            elif event is not self._anchor:
                self._spare.append(event)


def _capture_mode_exchanger() -> Callable[[int], int]:
    """A function that sets the calling thread's CUDA capture mode and returns the old one. With no driver, a no-op."""
    try:
        import ctypes

        # A `PyDLL` keeps the GIL.
        driver = ctypes.PyDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        swap = driver.cuThreadExchangeStreamCaptureMode
    except (ImportError, OSError, AttributeError):
        return int

    def exchange(mode: int) -> int:
        cell = ctypes.c_int(mode)
        swap(ctypes.byref(cell))
        return cell.value

    return exchange


def follow(kind: str, index: int | None, notes: Notes) -> Drained | None:
    """The best way that torch offers to follow this device."""
    module: Any = sys.modules.get(f"torch.{kind}")
    if hasattr(module, "current_stream") and (
        queue := notes.attempt("Timing the device", Queue, module, index or 0, notes)
    ):
        return queue
    # With an index, a plain `synchronize` might open a context on another device.
    return Drained(module, notes) if hasattr(module, "synchronize") and not index else None
