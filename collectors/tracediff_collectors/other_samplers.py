"""This process's part in sampling with py-spy or pyinstrument."""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import sys
import time
from typing import Any

from tracediff_collectors.spool import Spool

_PR_SET_PTRACER = 0x59616D61
_ATTACH_WAIT_SECONDS = 5


def invite_py_spy(spool: Spool) -> str | None:
    """Ask the launcher to attach py-spy, and wait, so that a short loop is not over first. Returns why it failed."""
    if sys.platform.startswith("linux"):
        with contextlib.suppress(ImportError, OSError, ValueError, KeyError):
            import ctypes

            # Yama lets only ancestors trace a process. This admits the launcher's children too, and nobody else.
            with open(os.path.join(spool.folder, "launch.json")) as launch:
                ctypes.CDLL(None).prctl(_PR_SET_PTRACER, ctypes.c_ulong(json.load(launch)["pid"]), 0, 0, 0)
    with open(spool.path("invite"), "w"):
        pass
    deadline = time.monotonic() + _ATTACH_WAIT_SECONDS
    while os.path.exists(spool.path("invite")) and time.monotonic() < deadline:
        time.sleep(0.002)
    if os.path.exists(spool.path("refused")):
        with open(spool.path("refused"), errors="replace") as refusal:
            return refusal.read(200)
    return "it did not answer" if os.path.exists(spool.path("invite")) else None


class Pyinstrument:
    """Profiles the calling thread. Raises ImportError when the job's environment lacks pyinstrument."""

    def __init__(self) -> None:
        self._profiler: Any = importlib.import_module("pyinstrument").Profiler(async_mode="disabled")
        self._profiler.start()

    def save(self, path: str) -> None:
        """Stop, and write the recording."""
        self._profiler.stop().save(path)

    def abandon(self) -> None:
        """After a fork: stop slowing the child."""
        sys.setprofile(None)
