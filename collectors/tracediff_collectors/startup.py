"""Starting the collectors in a process that has inherited the launcher's environment."""

from __future__ import annotations

import atexit
import os
import sys
import threading

from tracediff_collectors.options import inherited


def start() -> None:
    """Do as the launcher asked."""
    options = inherited()
    if options is None:
        return
    try:
        files = os.listdir(options.spool)
    except OSError:
        return  # This process has outlived the capture, or is on a machine that does not see its folder.
    from tracediff_collectors.recorder import MOST_SPOOL_FILES, Recorder

    if options.call_log:
        from tracediff_collectors.carving import log, rewrite

        rewrite.install(log.Log(options.call_log))
    recorder = Recorder(options)
    atexit.register(recorder.finish_at_exit)
    # The handler that is registered last runs first, so this one is registered as the interpreter begins to end.
    if when_ending := getattr(threading, "_register_atexit", None):  # From Python 3.9.
        when_ending(atexit.register, recorder.note_exit_handlers)
    # These stay idle until they turn out to run a loop or to be a worker: multiprocessing's helpers and children,
    # and whatever comes late in a job that keeps starting Python.
    helper = sys.argv[:1] == ["-c"] and any(name.startswith(f"{os.getppid()}-") for name in files)
    if not helper and len(files) < MOST_SPOOL_FILES:
        recorder.begin()
