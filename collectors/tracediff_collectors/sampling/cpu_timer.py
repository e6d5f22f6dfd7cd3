"""A signal on the main thread's CPU clock, which samples that thread exactly even when every core is busy.

A signal on the wall clock would end a blocked `write` or `recv` early. This one is raised by the thread itself, on its
way back to user code, and so never finds it inside a system call. A POSIX timer leaves the job's alarms alone, and goes
away at fork and at exec. SIGURG is ignored by default, so a signal that is still pending then does no harm.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import ctypes
import os
import signal
import struct
import sys
import threading
import time
from typing import TYPE_CHECKING, Any, Callable

from tracediff_collectors import faults
from tracediff_collectors.descriptors import read_status

if TYPE_CHECKING:
    from types import FrameType

    from tracediff_collectors.patching import Function, Patches

_FIRST_SAFE_KERNELS = {"x86_64": (5, 10), "aarch64": (5, 16)}
"""Earlier ones raise a CPU timer's signal from the tick's interrupt, which may come inside a system call."""
_SIGEV_THREAD_ID = 4
_TIMER_ABSTIME = 1


class CpuTimer:
    """Calls `handler` on the main thread as it uses the CPU. Raises OSError where that would not be safe."""

    def __init__(self, handler: Callable[[int, FrameType | None], None]) -> None:
        if not _kernel_is_safe():
            raise OSError("this system's CPU timers may interrupt a system call")
        if threading.current_thread() is not threading.main_thread():
            raise OSError("recording began off the main thread")
        current = signal.getsignal(signal.SIGURG)
        if current is None or (callable(current) and not faults.is_ours(current)):
            raise OSError("the job handles SIGURG itself")
        wakeup = _signal.set_wakeup_fd(-1)
        if wakeup != -1:
            _signal.set_wakeup_fd(wakeup)
            raise OSError("the job has a signal wake-up descriptor, which the timer would flood")
        # PyDLL keeps the GIL, so that these calls never hand it to another thread.
        libc = ctypes.PyDLL(None)
        self._libc: Any = libc if hasattr(libc, "timer_create") else ctypes.PyDLL("librt.so.1")
        thread = threading.get_native_id()
        self._status_file = f"/proc/self/task/{thread}/stat"
        self.is_asleep()
        # The thread's CPU time as counted in the kernel's ticks. It moves exactly when the timer can fire.
        self._clock = ~thread << 3 | 4
        self.jiffy_ns = round(time.clock_getres(self._clock) * 1e9)
        self._id = ctypes.c_void_p()
        event = struct.pack("Piii64x", 0, signal.SIGURG, _SIGEV_THREAD_ID, thread)
        if self._libc.timer_create(self._clock, event, ctypes.byref(self._id)):
            raise OSError("the system refused a timer")
        self.handler, self._thread = handler, threading.get_ident()
        signal.signal(signal.SIGURG, handler)
        signal.siginterrupt(signal.SIGURG, False)

    def cpu_ns(self) -> int:
        """The clock that the timer runs on."""
        return time.clock_gettime_ns(self._clock)

    def fire(self, first_ns: int, period_ns: int) -> None:
        """Fire when that clock reaches `first_ns`, and once a period from then on."""
        setting = struct.pack("4l", *divmod(period_ns, 1_000_000_000), *divmod(first_ns, 1_000_000_000))
        self._libc.timer_settime(self._id, _TIMER_ABSTIME, setting, None)

    def is_asleep(self) -> bool:
        """Whether the main thread is waiting for something other than a core."""
        status = read_status(self._status_file)
        if not status:
            raise OSError("the system does not say whether a thread sleeps")
        return not status.rpartition(b") ")[2].startswith(b"R")

    def stop(self) -> None:
        """Delete the timer."""
        self._libc.timer_delete(self._id)
        if threading.get_ident() == self._thread and signal.getsignal(signal.SIGURG) == self.handler:
            signal.signal(signal.SIGURG, signal.SIG_DFL)


def _kernel_is_safe() -> bool:
    if not sys.platform.startswith("linux"):
        return False
    system = os.uname()
    version = tuple(int(part) for part in system.release.partition("-")[0].split(".")[:2] if part.isdigit())
    return system.machine in _FIRST_SAFE_KERNELS and version >= _FIRST_SAFE_KERNELS[system.machine]


def give_way_to_the_job(patches: Patches, running: Callable[[], CpuTimer | None], stop: Callable[[], None]) -> None:
    """Have `stop` called before the job handles the timer's signal itself."""

    def handling(original: Function) -> Function:
        def probe(signalnum: Any, handler: Any) -> Any:
            faults.remember_handler(handler)
            timer = running() if signalnum == getattr(signal, "SIGURG", None) else None
            # Lightning saves every handler and puts each back. Ours does nothing that ignoring the signal would not.
            if timer and not (handler in (signal.SIG_DFL, signal.SIG_IGN) or faults.is_ours(handler)):
                stop()
                timer = None
            try:
                previous = original(signalnum, timer.handler if timer else handler)
            except BaseException as error:
                faults.step_out(error)
                raise
            if timer:
                signal.siginterrupt(signal.SIGURG, False)
            return previous

        return probe

    patches.wrap(signal, "signal", handling)
