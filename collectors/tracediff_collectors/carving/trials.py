"""Timing draft scripts under one side's Python. It is run by its path, and imports nothing of the collectors.

Each line of standard input is a request, and gets one line in reply. Imports are paid for once, and each draft then
runs in a forked copy of this process. With a file's name as its argument, it runs that script as `python` would.
"""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import resource
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from typing import Any

_SAMPLE_SECONDS, _LOOK_SECONDS = 0.002, 0.1


def _refuse_the_network(event: str, arguments: tuple[Any, ...]) -> None:
    """A draft repeats the job's calls with made-up arguments, and none of them may reach a service."""
    is_sending = event in ("socket.connect", "socket.sendto") and arguments[0].family != socket.AF_UNIX
    if is_sending or event == "socket.getaddrinfo":
        raise RuntimeError("it reaches for the network")


def _clock() -> float:
    """Seconds, less those in which this thread waited for a core. Only Linux tells them."""
    try:
        with open("/proc/thread-self/schedstat", "rb", buffering=0) as file:
            return time.perf_counter() - int(file.read().split()[1]) / 1e9
    except OSError:
        return time.perf_counter()


class _Stopwatch:
    """Stands in for the draft's clock. Between its two readings, it samples whether the culprit is running."""

    def __init__(self, file: str, function: str) -> None:
        self.readings: list[float] = []
        self.modules: list[int] = []
        self.in_culprit = self._last = 0.0
        self._file, self._function = file, function

    def __call__(self) -> float:
        signal.signal(signal.SIGALRM, self._sample)
        signal.setitimer(signal.ITIMER_REAL, 0 if self.readings else _SAMPLE_SECONDS, _SAMPLE_SECONDS)
        self._last = _clock()
        self.readings.append(self._last)
        self.modules.append(len(sys.modules))
        return self._last

    def _sample(self, *_: object) -> None:
        now = _clock()  # The next signal may come during this call.
        last, self._last = self._last, now
        codes = (frame.f_code for top in sys._current_frames().values() for frame, _ in traceback.walk_stack(top))
        if any(code.co_name == self._function and code.co_filename.endswith(self._file) for code in codes):
            self.in_culprit += now - last


def _peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _limit_memory(most_bytes: int) -> None:
    """A limit on the address space would stop CUDA, so this looks at what is really used."""
    while _peak_bytes() < (most_bytes or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2):
        time.sleep(_LOOK_SECONDS)
    os._exit(1)


def _draft(request: dict[str, Any]) -> dict[str, Any]:
    stopwatch, start, known = _Stopwatch(*request["culprit"]), _clock(), set(sys.modules)
    threading.Thread(target=_limit_memory, args=(request["memory"],), daemon=True).start()
    try:
        source = compile(request["source"].replace("time.perf_counter()", "__clock__()"), "<draft>", "exec")
        main = sys.modules["__main__"] = type(sys)("__main__")
        vars(main)["__clock__"] = stopwatch
        exec(source, vars(main))
        reply = {"seconds": stopwatch.readings[1] - stopwatch.readings[0], "in_culprit": stopwatch.in_culprit}
        reply["timed_imports"] = stopwatch.modules[1] - stopwatch.modules[0]
    except BaseException as error:
        lines = [
            line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == "<draft>"
        ]
        reply = {"error": f"{type(error).__name__}: {error}"[:300], "lines": lines}  # type: ignore[dict-item]
    signal.setitimer(signal.ITIMER_REAL, 0)
    reply.update(whole_seconds=_clock() - start, peak_bytes=_peak_bytes())
    return {**reply, "imported": [name for name in sys.modules if name not in known]}


def _afresh(request: dict[str, Any]) -> dict[str, Any]:
    with open("script.py", "w") as file:
        file.write(request["source"])
    done = subprocess.run([sys.executable, __file__, "script.py", *sys.argv[1:]], capture_output=True, text=True)
    return {"error": done.stderr[-300:]} if done.returncode else {"seconds": float(done.stdout.split()[-1])}


def _in_a_child(request: dict[str, Any]) -> dict[str, Any]:
    reading, writing = os.pipe()
    with tempfile.TemporaryDirectory(dir=os.getcwd()) as folder, open(reading, "rb") as replies:
        if not (child := os.fork()):
            try:
                os.setpgid(0, 0)
                os.chdir(folder)
                os.environ["TMPDIR"] = tempfile.tempdir = folder
                with open(writing, "w") as file:
                    file.write(json.dumps((_afresh if request["afresh"] else _draft)(request)) + "\n")
            finally:
                os._exit(0)
        os.close(writing)
        try:
            # Standard input becomes readable only when tracediff has gone.
            is_done = replies in select.select([replies, sys.stdin], [], [], request["limit"])[0]
            line = replies.readline() if is_done else b'{"error": "it took too long", "too_long": true}'
        finally:
            with contextlib.suppress(OSError):
                os.killpg(child, signal.SIGKILL)
            os.waitpid(child, 0)
    reply: dict[str, Any] = json.loads(line or b'{"error": "it crashed, or used too much memory"}')
    return reply


def _serve() -> None:
    replies, nowhere = os.fdopen(os.dup(1), "w", buffering=1), os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    os.dup2(nowhere, 2)
    for request in map(json.loads, sys.stdin):
        sys.argv[1:] = [request["side"]]
        with contextlib.suppress(Exception):  # The draft will fail in the same way, and say where.
            exec(request["imports"], {})
        reply = _in_a_child(request)
        for name in reply.get("imported", ()):  # What a library imports on first use is no part of later drafts.
            with contextlib.suppress(Exception):
                importlib.import_module(name)
        reply["packages"] = sorted({name.partition(".")[0] for name in sys.modules})
        replies.write(json.dumps(reply) + "\n")


if __name__ == "__main__":
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    sys.addaudithook(_refuse_the_network)
    if sys.argv[1:]:
        del sys.argv[0]
        runpy.run_path(sys.argv[0], run_name="__main__")
    else:
        _serve()
