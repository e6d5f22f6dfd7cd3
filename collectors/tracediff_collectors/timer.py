"""What wakes the sampler: a signal aimed at the main thread, from a POSIX timer, or else a thread.

setitimer would take the job's one alarm. A POSIX timer is our own, and goes away at fork and at exec. SIGURG is
ignored by default, so a signal that is still pending then does no harm.

The timer fires once, and the handler sets it again. So a native call is interrupted once at most: a repeating signal
would keep a wait that restarts its timeout, or a large fork on an older kernel, from ever ending.
"""

from __future__ import annotations

import _thread
import signal
import sys
import threading
from typing import TYPE_CHECKING, Any, Callable

from tracediff_collectors import faults

if TYPE_CHECKING:
    from types import FrameType

_CLOCK_MONOTONIC = 1
_SIGEV_THREAD_ID = 4


class SignalTimer:
    """Calls `handler` on the main thread. Raises OSError where that cannot be had."""

    def __init__(self, handler: Callable[[int, FrameType | None], None]) -> None:
        if not sys.platform.startswith("linux"):
            raise OSError("this platform has no POSIX timers")
        if threading.current_thread() is not threading.main_thread():
            raise OSError("recording began off the main thread")
        current = signal.getsignal(signal.SIGURG)
        if callable(current) and not faults.is_ours(current):
            raise OSError("the job handles SIGURG itself")
        wakeup = signal.set_wakeup_fd(-1)
        if wakeup != -1:
            signal.set_wakeup_fd(wakeup)
            raise OSError("the job has a signal wake-up descriptor, which the timer would flood")
        try:
            import ctypes
        except ImportError as error:
            raise OSError("this Python has no ctypes") from error

        class Event(ctypes.Structure):
            _fields_ = (
                ("value", ctypes.c_void_p),
                ("signal", ctypes.c_int),
                ("notify", ctypes.c_int),
                ("thread", ctypes.c_int),
                ("padding", ctypes.c_byte * 64),
            )

        # PyDLL keeps the GIL, so that setting the timer never hands it to another thread.
        library = ctypes.PyDLL(None)
        self._library: Any = library if hasattr(library, "timer_create") else ctypes.PyDLL("librt.so.1")
        self._setting = (ctypes.c_long * 4)()
        self._id = ctypes.c_void_p()
        event = Event(None, signal.SIGURG, _SIGEV_THREAD_ID, threading.get_native_id())
        if self._library.timer_create(_CLOCK_MONOTONIC, ctypes.byref(event), ctypes.byref(self._id)):
            raise OSError("the system refused a timer")
        self._handler, self._thread = handler, threading.get_ident()
        signal.signal(signal.SIGURG, handler)
        signal.siginterrupt(signal.SIGURG, False)

    def fire_in(self, delay_ns: int) -> None:
        """Fire once."""
        self._setting[2], self._setting[3] = divmod(delay_ns, 1_000_000_000)
        self._library.timer_settime(self._id, 0, self._setting, None)

    def stop(self) -> None:
        """Delete the timer."""
        self._library.timer_delete(self._id)
        if threading.get_ident() == self._thread and signal.getsignal(signal.SIGURG) == self._handler:
            signal.signal(signal.SIGURG, signal.SIG_DFL)


class ThreadTimer:
    """Calls `handler` once a period. A thread runs only when the GIL is released, so it sees too little of pure Python.

    `threading` does not know this thread, so a job that joins all of its threads does not wait for it.
    """

    def __init__(self, handler: Callable[[int, FrameType | None], None], period_ns: Callable[[], int]) -> None:
        self._going, self._alive = _thread.allocate_lock(), _thread.allocate_lock()
        self._going.acquire()
        self._alive.acquire()
        self._thread = _thread.start_new_thread(self._run, (handler, period_ns))

    def stop(self) -> None:
        """End the thread."""
        self._going.release()
        if self._thread != threading.get_ident():
            self._alive.acquire(timeout=1)

    def _run(self, handler: Callable[[int, FrameType | None], None], period_ns: Callable[[], int]) -> None:
        try:
            while not self._going.acquire(timeout=period_ns() / 1e9):
                handler(0, None)
        finally:
            self._alive.release()
