"""This process's part in sampling with py-spy or pyinstrument."""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import sys
import threading
import time
from typing import Any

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
        try:
            with open(os.path.join(spool.folder, "launch.json")) as file:
                launch = json.load(file)
        except (OSError, ValueError) as error:
            raise RefusedError("the launcher cannot be reached") from error
        if not same_clock(launch["clock_zero_ns"], clock_zero_ns()):
            raise RefusedError("this process is on another machine than tracediff")
        if sys.platform.startswith("linux"):
            with contextlib.suppress(ImportError, OSError):
                import ctypes

                # Yama lets only ancestors trace a process. This admits the launcher's children too, and nobody else.
                ctypes.CDLL(None).prctl(_PR_SET_PTRACER, ctypes.c_ulong(launch["pid"]), 0, 0, 0)
        self._touch("invite")
        deadline = time.monotonic() + _ATTACH_WAIT_SECONDS
        while os.path.exists(spool.path("invite")):
            if time.monotonic() > deadline:
                self.stop()
                raise RefusedError("it did not answer")
            time.sleep(0.002)
        if os.path.exists(spool.path("refused")):
            with open(spool.path("refused"), errors="replace") as refusal:
                raise RefusedError(refusal.read(200))

    def stop(self) -> str | None:
        """Have the launcher detach it."""
        self._touch("dismiss")
        return None

    def abandon(self) -> None:
        """After a fork: it stayed with the parent."""

    def _touch(self, suffix: str) -> None:
        with open(self._spool.path(suffix), "w"):
            pass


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
