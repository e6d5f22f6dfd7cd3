"""Running a job by itself, to warm the caches and to see whether it could take turns with another."""

import contextlib
import os
import random
import re
import select
import signal
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field

from tracediff.capture.interleave import Job, Series, StoppedError
from tracediff.capture.turns import files, processes
from tracediff.capture.turns.live import LiveJob
from tracediff.capture.turns.processes import Thread
from tracediff.capture.turns.stopping import requests_to_stop
from tracediff.model.run import Run
from tracediff_collectors.turns import board as slots

_LOOK_SECONDS = 0.01
_LOOKING_SHARE = 0.05
"""A job with many threads is looked at less often, so that looking takes no more than this share of a core."""
_LOOKS_PER_LIST_OF_FILES, _LISTS_PER_LIST_OF_PORTS = 4, 4
_STALL_SECONDS = 0.001
"""A wait that is shorter than this has too little left to gain from a pause."""
_DEVICE = re.compile(r"/dev/(nvidia\d|kfd|accel|dri/|neuron\d|vfio/\d|dxg)")


@dataclass
class Survey:
    """What a job did by itself."""

    runs: tuple[Run, ...] = ()
    seconds: float = 0.0
    work_ns: tuple[int, ...] = (0, 0)
    """Before its loop began, and since."""
    sleeping_ns: int = 0
    """The part of that in which the leading thread slept for a set time."""
    stalls_ns: Counter[tuple[int, int]] = field(default_factory=Counter)
    """Each wait for something else in which no thread of the job ran, by the thread and the times that it had run."""
    helped_ns: int = 0
    """The part in which it waited for other threads or processes of the job."""
    peak_bytes: int = 0
    ports: set[int] = field(default_factory=set)
    uses_a_device: bool = False
    footprint: files.Footprint = field(default_factory=files.Footprint)
    was_warm: bool = False
    """Whether the job had run just before."""

    def share(self, ns: int) -> float:
        """Of its work."""
        return ns / max(1, sum(self.work_ns))


def survey(job: Job, series: Series, end_early: bool) -> Survey:
    """Raises `RunFailedError` or `StoppedError`."""
    found, written, older = Survey(), set[str](), set(os.listdir(tempfile.gettempdir()))
    with requests_to_stop() as requests, LiveJob(job, job.options, series, signal.SIGCONT) as live:
        (listing := live.folder / slots.WRITTEN_FILE).touch()
        # Files take their dates from a clock that lags, and the listing's is read from the same.
        began_ns, began, stop_signal, looks, delay = listing.stat().st_ctime_ns, time.monotonic(), 0, 0, 0.0
        live.start()
        while not live.has_ended():
            while requests:
                live.send(stop_signal := requests.pop(0))
            select.select([live.ending or 0], [], [], max(_LOOK_SECONDS, delay) * random.uniform(0.5, 1.5))
            cpu_seconds, threads = time.thread_time(), live.threads()
            _note_waiting(live, threads, found)
            if looks % _LOOKS_PER_LIST_OF_FILES == 0:
                written |= _note_resources(
                    threads, found, looks % (_LOOKS_PER_LIST_OF_FILES * _LISTS_PER_LIST_OF_PORTS) == 0
                )
            if end_early:
                live.end_if_recorded(lambda: not writing(live, live.threads(), older))
            looks, delay = looks + 1, (time.thread_time() - cpu_seconds) / _LOOKING_SHARE / 2 + delay / 2
        if stop_signal:
            raise StoppedError(stop_signal)
        found.seconds, found.work_ns = time.monotonic() - began, tuple(live.work_ns)
        written |= set(map(os.fsdecode, listing.read_bytes().split(b"\0")[:-1]))
        written |= set(files.changed_since(began_ns, _places(job)))
        ours = live.own_folders
        found.footprint = files.footprint(
            (path for path in written - _our_output() if not os.path.realpath(path).startswith(ours)), older
        )
        found.runs = live.runs()
    return found


def writing(live: LiveJob, threads: list[Thread], older: set[str]) -> list[str]:
    """The files that the job has open for writing, other than those that nobody else can know."""
    ours = live.own_folders
    paths = {path for path, writable in processes.open_files(threads) if writable and not path.startswith(ours)}
    return sorted(path for path in paths if not files.is_private(path, older))


def _note_waiting(live: LiveJob, threads: list[Thread], found: Survey) -> None:
    added_ns, tid = live.count_work(), live.board[slots.THREAD]
    leader = next((thread for thread in threads if thread.tid == tid), None)
    if not added_ns or leader is None or leader.state == "R":
        return
    if leader.is_sleeping():
        found.sleeping_ns += added_ns
        return
    if any(thread.hidden and thread.state == "R" for thread in threads):
        return  # The collectors' thread has the GIL.
    others = [thread for thread in threads if not thread.hidden]
    if not any(thread.state == "R" for thread in others):
        before = [processes.scheduler_times(thread.tid) for thread in others]
        time.sleep(_STALL_SECONDS)
        moved = before != [processes.scheduler_times(thread.tid) for thread in others]
        if not (moved or any(thread.state == "R" for thread in live.threads() if not thread.hidden)):
            found.stalls_ns[tid, processes.scheduler_times(tid)[2]] += added_ns
            return
    found.helped_ns += added_ns


def _note_resources(threads: list[Thread], found: Survey, with_ports: bool) -> set[str]:
    """Returns the files that are open for writing."""
    found.peak_bytes = max(found.peak_bytes, sum({thread.pid: thread.resident_bytes for thread in threads}.values()))
    opened = list(processes.open_files(threads))
    found.uses_a_device |= any(_DEVICE.match(target) for target, _ in opened)
    if with_ports:
        found.ports |= processes.listening_ports(target for target, _ in opened)
    return {target for target, writable in opened if writable}


def _places(job: Job) -> list[str]:
    """The job's folder, and whatever its command names."""
    folder = os.path.abspath(job.folder or ".")
    words = (part for word in job.command.words[1:] for part in re.split(r"[\s=;&|<>'\"]+", word))
    named = (os.path.join(folder, os.path.expanduser(word)) for word in words if word.strip("/"))
    return [*(path for path in named if os.path.exists(path)), folder]


def _our_output() -> set[str]:
    """The files to which tracediff's own messages were sent."""
    found = set()
    for descriptor in (1, 2):
        with contextlib.suppress(OSError):
            found.add(os.readlink(f"/proc/self/fd/{descriptor}"))
    return found
