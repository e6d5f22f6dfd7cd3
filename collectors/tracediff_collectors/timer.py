"""A periodic signal aimed at the main thread, from a POSIX timer.

setitimer would take the job's one alarm. A POSIX timer is our own, and goes away at fork and at exec. SIGURG is
ignored by default, so a signal that is still pending then does no harm.
"""

from __future__ import annotations

import signal
import sys
import threading
from typing import TYPE_CHECKING, Any, Callable

if TYPE_CHECKING:
    from types import FrameType

_CLOCK_MONOTONIC = 1
_SIGEV_THREAD_ID = 4


class SignalTimer:
    """Calls `handler` on the main thread once a period. Raises OSError where that cannot be had."""

    def __init__(self, handler: Callable[[int, FrameType | None], None]) -> None:
        if not sys.platform.startswith("linux"):
            raise OSError("this platform has no POSIX timers")
        if threading.current_thread() is not threading.main_thread():
            raise OSError("recording began off the main thread")
        current = signal.getsignal(signal.SIGURG)
        if callable(current) and not getattr(current, "__module__", "").startswith(__package__):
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
        self._interval = ctypes.c_long * 4
        self._id = ctypes.c_void_p()
        event = Event(None, signal.SIGURG, _SIGEV_THREAD_ID, threading.get_native_id())
        if self._library.timer_create(_CLOCK_MONOTONIC, ctypes.byref(event), ctypes.byref(self._id)):
            raise OSError("the system refused a timer")
        self._handler = handler
        signal.signal(signal.SIGURG, handler)
        signal.siginterrupt(signal.SIGURG, False)

    def set_period(self, period_ns: int) -> None:
        """Fire every `period_ns` from now on."""
        self._library.timer_settime(self._id, 0, self._interval(*divmod(period_ns, 10**9) * 2), None)

    def stop(self) -> None:
        """Delete the timer."""
        self._library.timer_delete(self._id)
        if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGURG) == self._handler:
            signal.signal(signal.SIGURG, signal.SIG_DFL)


class ThreadTimer:
    """The fallback. A thread runs only when the GIL is released, so it sees too little of pure Python."""

    def __init__(self, handler: Callable[[int, FrameType | None], None]) -> None:
        self._handler = handler
        self._period_seconds = 0.0
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="tracediff-sampler", daemon=True)

    def set_period(self, period_ns: int) -> None:
        """Fire every `period_ns` from now on."""
        self._period_seconds = period_ns / 1e9
        if self._thread.ident is None:
            self._thread.start()

    def stop(self) -> None:
        """End the thread."""
        self._stopped.set()
        if self._thread is not threading.current_thread():
            self._thread.join(1)

    def _run(self) -> None:
        while not self._stopped.wait(self._period_seconds):
            self._handler(0, None)
