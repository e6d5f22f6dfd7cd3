"""The collectors' one thread, which samples the job and writes the spool."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import threading
import time
import warnings
from _thread import _count, allocate_lock, get_ident, start_new_thread
from typing import TYPE_CHECKING, Any, Callable

if TYPE_CHECKING:
    from tracediff_collectors.sampling.alarms import Alarm

if sys.platform == "linux":
    import resource

_STOP_WAIT_SECONDS = 1


def _sleeps() -> int:
    """How often the calling thread has gone to sleep."""
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw if sys.platform == "linux" else 0


class Watcher:
    """Calls `work` again and again, sleeping for the nanoseconds that it returns.

    `threading` does not know this thread, so a job that joins or counts its threads does not meet it.
    """

    def __init__(self, work: Callable[[], int]) -> None:
        self.alarm: Alarm | None = None
        """With none, the thread waits its turn for the GIL like any other."""
        self.keen = False
        self.on_waking: Callable[[], object] = bool
        """Is called before anything else, when the alarm has got the GIL."""
        self._alarm_in_use = allocate_lock()
        self.gil_was_free = False
        """Whether the thread got the GIL without waiting when it last woke. Only Linux tells."""
        self._work = work
        self._thread = self._task = 0
        """Its numbers in Python and in Linux."""
        self._stopping = self._away = False
        self._asleep, self._alive = allocate_lock(), allocate_lock()
        self._asleep.acquire()
        self._fork_filter: Any = None

    def start(self) -> None:
        """Start the thread with every signal blocked, so that those sent to the process reach the job's threads."""
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals()) if os.name == "posix" else None
        try:
            self._alive.acquire()
            self._thread = start_new_thread(self._run, ())
        finally:
            if mask is not None:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def wake(self) -> None:
        """Have `work` called soon."""
        if self._asleep.locked():
            self._asleep.release()
        if alarm := self.alarm:
            alarm.ring()

    def drop_alarm(self) -> None:
        """Go on without the alarm. When this returns, it has rung for the last time."""
        alarm, self.alarm = self.alarm, None
        if alarm:
            while not self._alarm_in_use.acquire(timeout=0.001):
                alarm.ring()
            self._alarm_in_use.release()
            alarm.close()

    def stop(self) -> None:
        """End the thread."""
        self._stopping = True
        if self._thread and self._thread != get_ident():
            self.wake()
            self._alive.acquire(timeout=_STOP_WAIT_SECONDS)

    def leave(self) -> None:
        """For the main thread, on Linux: end our thread until `come_back`."""
        if self._thread and not self._stopping:
            self._stopping = self._away = True
            self.wake()
            # The kernel counts a thread for a moment longer than Python does.
            with self._alive, contextlib.suppress(OSError):
                while os.sched_getaffinity(self._task):
                    time.sleep(0.001)
            self._thread = 0

    def come_back(self) -> None:
        """Undo `leave`. Raises `RuntimeError` after `unshare(CLONE_NEWPID)`, which allows no new thread."""
        if self._away:
            self._stopping = self._away = False
            self.start()

    def before_fork(self) -> None:
        """From 3.12, Python warns of a fork in a process with threads. Ours alone is no reason to, for a moment."""
        if sys.version_info >= (3, 12) and self._thread and not self._fork_filter:
            tasks = "/proc/self/task"
            if (len(os.listdir(tasks)) if os.path.isdir(tasks) else _count() + 1) <= 2:
                warnings.filterwarnings("ignore", r"This process \(pid=\d+\) is multi-threaded", DeprecationWarning)
                self._fork_filter = warnings.filters[0]

    def abandon(self) -> None:
        """After a fork: the thread stayed with the parent."""
        self._thread = 0
        self._drop_fork_filter()
        if self.alarm:
            self.alarm.close()

    def _run(self) -> None:
        try:
            self._task = threading.get_native_id() if sys.platform == "linux" else 0
            while not self._stopping:
                lapsed = self._fork_filter
                delay_ns = max(0, self._work())
                if self._stopping:
                    break
                sleeps = _sleeps()
                self._sleep(delay_ns)
                self.gil_was_free = _sleeps() - sleeps == 1
                if lapsed:
                    self._drop_fork_filter()
        finally:
            self._drop_fork_filter()
            if not self._away:
                self.drop_alarm()
            self._alive.release()

    def _sleep(self, delay_ns: int) -> None:
        try:
            with self._alarm_in_use:
                if alarm := self.alarm:
                    alarm.sleep(delay_ns, self.keen)
                    self.on_waking()
                    return
        except OSError:
            pass  # The job has taken every descriptor or thread, and may give some back.
        self._asleep.acquire(timeout=delay_ns / 1e9)

    def _drop_fork_filter(self) -> None:
        entry, self._fork_filter = self._fork_filter, None
        filters: Any = warnings.filters
        if entry in filters:
            filters.remove(entry)


class _Errand:
    """There is one, since Python 3.11 hangs if a pending call is added while another runs under a profiler."""

    def __init__(self) -> None:
        self.action: Callable[[], None] | None = None
        self.taken = allocate_lock()

    def __bool__(self) -> bool:
        try:
            if self.action:
                self.action()
        except RecursionError:
            pass  # The job is near its limit.
        finally:
            self.action = None
            self.taken.release()
        return False


_errand = _Errand()


def ask_main_thread(action: Callable[[], None]) -> None:
    """Have the main thread call `action` between two of its bytecodes, as it would a signal handler.

    Nothing happens if it has an errand already, so ask until the action has had its effect.
    """
    import ctypes

    # A ctypes callback would swallow a Ctrl-C that came meanwhile. `PyObject_IsTrue` hands it on to the job.
    add = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.py_object)(("Py_AddPendingCall", ctypes.pythonapi))
    if _errand.taken.acquire(blocking=False):
        _errand.action = action
        if add(ctypes.pythonapi.PyObject_IsTrue, _errand):
            _errand.taken.release()
