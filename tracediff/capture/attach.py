"""Recording a job that is already running, from outside, with py-spy."""

import contextlib
import dataclasses
import math
import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from tracediff import readers
from tracediff.capture import pyspy
from tracediff.capture.launch import Outcome, spared
from tracediff.capture.recording import destination
from tracediff.model.builder import StackTable
from tracediff.model.capture_file import write_capture
from tracediff.model.errors import TracediffError
from tracediff.model.files import check_writable
from tracediff.model.redact import redact
from tracediff.model.run import SET_DURATION, Notice, Run
from tracediff.readers.spool.samplers import CAVEATS, entered, in_ticks

_POLL_SECONDS = 0.02
_SPARE_SECONDS = 10
"""py-spy stops by itself this long after it should have been stopped, in case we are killed."""
_NO_STEPS = Notice(
    SET_DURATION,
    "Recorded from outside for a set time, where steps cannot be seen. This shows how the time divides, and not how "
    "much work was done in it.",
)


def attach(pid: int, seconds: float, output: Path, *, keep_private: bool = False) -> Outcome:
    """Sample process `pid`. Ctrl-C ends the recording early, and never the job."""
    check_writable(output)
    command = _command_of(pid)
    with _asked_to_stop() as stop, tempfile.TemporaryDirectory(prefix="tracediff-") as folder:
        trace = Path(folder, "attached.py-spy")
        spy = pyspy.Spy(pid, trace, math.ceil(seconds) + _SPARE_SECONDS)
        try:
            while spy.running and not spy.has_begun and not stop.is_set():
                time.sleep(_POLL_SECONDS)
            deadline = time.monotonic() + seconds
            while spy.running and time.monotonic() < deadline and not stop.is_set():
                time.sleep(_POLL_SECONDS)
            ending = "it was interrupted" if stop.is_set() else None if spy.running else "the process ended"
        finally:
            spy.finish()
        if not spy.has_begun:
            raise TracediffError(f"Stopped before reaching process {pid}." if stop.is_set() else _refusal(pid, spy))
        try:
            (sampled,) = readers.read(trace)
        except TracediffError as error:
            raise TracediffError(f"py-spy found no Python code running in process {pid}. Record longer.") from error
    run = _run(in_ticks(sampled), command, ending)
    runs = (run if keep_private else redact(run),)
    path = destination(output, runs)
    write_capture(path, runs)
    return Outcome(0, path, runs, spared(output, path))


def _run(sampled: Run, command: tuple[str, ...], ending: str | None) -> Run:
    table = StackTable()
    samples = entered(sampled, table)
    notices = [_NO_STEPS, CAVEATS["py-spy"], *(notice for notice in sampled.notices if notice.id == "one_thread")]
    if ending:
        notices.append(Notice("incomplete", f"The capture is shorter than was asked for: {ending}."))
    run = Run("capture", sampled.wall_ns, table.frames, table.stacks, samples, sampler="py-spy", command=command)
    return dataclasses.replace(run, tick_ns=sampled.tick_ns, complete=not ending, notices=tuple(notices))


@contextlib.contextmanager
def _asked_to_stop() -> Iterator[threading.Event]:
    stop = threading.Event()
    with contextlib.ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, number, signal.signal(number, lambda *_: stop.set()))
        yield stop


def _command_of(pid: int) -> tuple[str, ...]:
    try:
        return tuple(os.fsencode(word).decode(errors="replace") for word in psutil.Process(pid).cmdline())
    except (psutil.NoSuchProcess, OverflowError) as error:
        raise TracediffError(f"There is no process {pid}.") from error
    except psutil.AccessDenied:
        return ()  # py-spy may have been given rights that we lack.


def _refusal(pid: int, spy: pyspy.Spy) -> str:
    said = spy.said()
    if not any(words in said.lower() for words in ("permission", "not permitted", "root", "access is denied")):
        return f"py-spy cannot read process {pid}. Is it Python, and not a shell that started Python? It said: {said}"
    remedy = "Run tracediff as root or administrator."
    if sys.platform == "linux":
        remedy = (
            "Run `sudo env PATH=$PATH tracediff capture ...`, or for your own processes allow it with `sudo sysctl "
            "kernel.yama.ptrace_scope=0`. In Docker, start the container with `--cap-add SYS_PTRACE`; on Kubernetes, "
            "add that capability. Only one debugger or profiler can be attached at a time."
        )
    return (
        f"Permission to attach to process {pid} (ptrace) was denied. {remedy} Starting the job under "
        "`tracediff capture --` needs no permission."
    )
