"""This process's part in sampling with py-spy or pyinstrument."""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import signal
import sys
import threading
import time
from typing import Any, Callable

from tracediff_collectors import options
from tracediff_collectors.clock import clock_zero_ns, same_clock
from tracediff_collectors.spool import Spool

_PR_SET_PTRACER = 0x59616D61
_ATTACH_WAIT_SECONDS = 10


class RefusedError(Exception):
    """The sampler cannot be used. The message says why."""


class PySpy:
    """Asks the launcher to attach py-spy, and waits, so that a short loop is not over first."""

    MOST_SECONDS = 600
    """It keeps every sample, so unless told otherwise, recording ends after this long."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._child = 0
        if (asked := options.inherited()) and asked.native_sampler:
            self._start_as_child(asked.native_sampler)
            return
        try:
            with open(os.path.join(spool.folder, "launch.json")) as file:
                launch = json.load(file)
        except (OSError, ValueError) as error:
            raise RefusedError("the launcher cannot be reached") from error
        if not same_clock(launch["clock_zero_ns"], clock_zero_ns()):
            raise RefusedError("this process is on another machine than tracediff")
        _admit_tracer(launch["pid"])
        self._touch("invite")
        if not _wait_until(lambda: not os.path.exists(spool.path("invite"))):
            self.stop()
            raise RefusedError("it did not answer")
        if os.path.exists(spool.path("refused")):
            with open(spool.path("refused"), errors="replace") as refusal:
                raise RefusedError(refusal.read(200))

    def stop(self) -> str | None:
        """Have it let go. A child is waited for, since a private view ends with the job."""
        child, self._child = self._child, 0
        with contextlib.suppress(ChildProcessError):  # The job may have waited for it.
            if child and not os.waitpid(child, os.WNOHANG)[0]:
                os.kill(child, signal.SIGINT)
                if not _wait_until(lambda: os.waitpid(child, os.WNOHANG)[0]):
                    os.kill(child, signal.SIGKILL)
        self._touch("dismiss")
        return None

    def abandon(self) -> None:
        """After a fork: it stayed with the parent."""

    def _start_as_child(self, command: list[str]) -> None:
        """py-spy unwinds a thread by the id that the thread knows, and so must run in the same private view."""
        log = self._spool.path("log")
        words = [*command, "--pid", str(os.getpid()), "--output", self._spool.path("py-spy")]
        streams = [
            (os.POSIX_SPAWN_OPEN, number, log, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600) for number in range(3)
        ]
        self._touch("log")
        self._child = os.posix_spawn(words[0], words, {}, file_actions=streams, setpgroup=0)
        _admit_tracer(self._child)

        def said() -> str:
            with open(log, errors="replace") as file:
                return " ".join(file.read().split())

        _wait_until(lambda: any(map(said().__contains__, ("Sampling process", "Error", "Permission"))))
        if "Sampling process" not in said():
            self.stop()
            raise RefusedError(said()[:200] or "it did not answer")

    def _touch(self, suffix: str) -> None:
        with open(self._spool.path(suffix), "w"):
            pass


def _admit_tracer(pid: int) -> None:
    """Yama lets only ancestors trace a process. This admits `pid` and its children too, and nobody else."""
    if sys.platform.startswith("linux"):
        with contextlib.suppress(ImportError, OSError):
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_PTRACER, ctypes.c_ulong(pid), 0, 0, 0)


def _wait_until(test: Callable[[], object]) -> bool:
    """Returns False if it took too long."""
    deadline = time.monotonic() + _ATTACH_WAIT_SECONDS
    while not test():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.002)
    return True


class Pyinstrument:
    """Profiles the main thread."""

    MOST_SECONDS = 60
    """It keeps every sample in the job's memory."""

    def __init__(self, spool: Spool) -> None:
        if threading.current_thread() is not threading.main_thread():
            raise RefusedError("the loop is not on the main thread")
        if sys.getprofile() is not None:
            raise RefusedError("it would displace the job's own profiler")
        try:
            self._profiler: Any = importlib.import_module("pyinstrument").Profiler(async_mode="disabled")
        except ImportError as error:
            raise RefusedError("the job's Python does not have it") from error
        self._path = spool.path("pyinstrument")
        self._profiler.start()
        self._hook = sys.getprofile()

    def stop(self) -> str | None:
        """Write the recording, and return what is wrong with it."""
        if sys.getprofile() is not self._hook:
            # Stopping would now take off the job's profiler.
            return "The job's own profiler displaced pyinstrument. The default sampler works beside it."
        self._profiler.stop().save(self._path)
        return None

    def abandon(self) -> None:
        """After a fork: stop slowing the child."""
        if sys.getprofile() is self._hook:
            sys.setprofile(None)


BY_NAME: dict[str, type[PySpy | Pyinstrument]] = {"py-spy": PySpy, "pyinstrument": Pyinstrument}
