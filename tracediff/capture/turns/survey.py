"""Running a job by itself, and noting what decides whether it could take turns with another."""

import os
import random
import re
import select
import signal
import time
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

from tracediff.capture import stdin
from tracediff.capture.effort import Effort, effort_of
from tracediff.capture.interleave import Job, RunFailedError, Series, StoppedError
from tracediff.capture.runner import Runner
from tracediff.capture.turns import processes
from tracediff.capture.turns.board import new_board
from tracediff.capture.turns.live import ASIDE, LiveJob
from tracediff.capture.turns.processes import Thread
from tracediff.capture.turns.stopping import requests_to_stop
from tracediff.capture.views.view import ViewError
from tracediff.model.errors import TracediffError
from tracediff.model.run import Run
from tracediff.profile.facts import counters
from tracediff_collectors.options import Options

_LOOK_SECONDS = 0.01
_LOOKING_SHARE = 0.05
"""A job with many threads is looked at less often, so that looking takes no more than this share of a core."""
_LOOKS_PER_LIST_OF_FILES = 4
_STALL_SECONDS = 0.001
"""A wait that is shorter than this has too little left to gain from a pause."""
_IDLE_SECONDS, _IDLE_SHARE = 15.0, 0.02
"""A job that has used less than this share of a core for this long may be waiting for something that will not come."""
_LEAST_LOOKS = 20
_MOST_HINDERED = 0.95
_DEVICE = re.compile(r"/dev/(nvidia\d|kfd|accel|dri/|neuron\d|vfio/\d|dxg)")


@dataclass
class Survey:
    """What a job did by itself. Only Linux tells more than `runs`, `seconds` and `cpu_seconds`."""

    runs: tuple[Run, ...] = ()
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    work_ns: tuple[int, ...] = (0, 0, 0)
    """As `LiveJob.work_ns`."""
    sleeping_ns: int = 0
    """The part of its work in which the leading thread slept for a set time."""
    stalls_ns: Counter[tuple[int, int]] = field(default_factory=Counter)
    """Each wait for something else in which no thread of the job ran, by the thread and the times that it had run."""
    helped_ns: int = 0
    """The part in which it waited for other threads or processes of the job."""
    peak_bytes: int = 0
    uses_a_device: bool = False

    @property
    def working_ns(self) -> int:
        """Its time, without imports and the exit."""
        return sum(self.work_ns) - self.work_ns[ASIDE]

    @property
    def unhindered_ns(self) -> tuple[int, ...]:
        """`work_ns` on a machine with a core to spare. Two runs by themselves may have met very different loads."""
        loop = counters(self.runs[0])
        kept = 1 - min(_MOST_HINDERED, loop.share(loop.waiting_for_core_ns))
        return tuple(round(kept * part_ns) for part_ns in self.work_ns)

    @cached_property
    def effort(self) -> Effort:
        """How much it did."""
        return effort_of(self.runs, self.cpu_seconds + self.sleeping_ns / 1e9 if self.cpu_seconds else None)

    def share(self, ns: int) -> float:
        """Of its working time."""
        return ns / max(1, self.working_ns)


def longest_run_seconds(alone_seconds: float) -> float:
    """How long work that took `alone_seconds` may take before it counts as stuck."""
    return 3 * alone_seconds + 10


def survey(
    job: Job, options: Options, series: Series, runner: Runner, in_view: bool, end_early: bool, first: Survey | None
) -> Survey:
    """Run it once. `first` is its first run, if any. Raises `RunFailedError`, `ViewError`, `StoppedError`."""
    if not processes.can_be_watched():
        return _unwatched(job, options, series, runner, first is None)
    found, idleness = Survey(), _Idleness()
    with (
        requests_to_stop() as requests,
        LiveJob(job, options, series, runner, in_view=in_view, first=not first) as live,
    ):
        began, looks, delay = time.monotonic(), 0, 0.0
        ending: Exception | None = None
        live.start()
        while not live.has_ended():
            while requests:
                ending = StoppedError(requests[0])
                live.send(requests.pop(0))
            if ending and in_view:  # It has nothing to save.
                break
            select.select([live], [], [], max(_LOOK_SECONDS, delay) * random.uniform(0.5, 1.5))
            cpu_seconds, threads = time.thread_time(), live.threads()
            _note_waiting(live, threads, found)
            if looks % _LOOKS_PER_LIST_OF_FILES == 0:
                _note_resources(threads, found)
            if end_early:
                live.end_if_recorded()
            if (late_seconds := time.monotonic() - began - job.most_seconds) > 0:
                live.send(signal.SIGKILL if late_seconds > _IDLE_SECONDS or in_view else signal.SIGTERM)
                reason = f"It was ended after {job.most_seconds:.0f} s, far longer than either side takes."
                ending = ending or RunFailedError(job, reason, "", series.unfinished(job)[0])
            if idleness.has_lasted(threads):
                overdue = bool(first and time.monotonic() - began > longest_run_seconds(first.seconds))
                if why := _hopeless(job, series, runner, threads, in_view and not first, overdue):
                    live.send(signal.SIGKILL if ending else signal.SIGTERM)
                    ending = ending or why
            looks, delay = looks + 1, (time.thread_time() - cpu_seconds) / _LOOKING_SHARE / 2 + delay / 2
        if ending:
            raise ending
        found.seconds, found.cpu_seconds, found.work_ns = time.monotonic() - began, live.cpu_seconds, (*live.work_ns,)
        found.runs = live.runs()
    return found


def _unwatched(job: Job, options: Options, series: Series, runner: Runner, first: bool) -> Survey:
    with new_board() as (folder, _), runner.input.for_a_run(first) as given:
        began, cpu_seconds = time.monotonic(), sum(os.times()[2:4])
        runs = series.run(job, options._replace(turns=str(folder)), given)
    return Survey(runs, time.monotonic() - began, sum(os.times()[2:4]) - cpu_seconds)


class _Idleness:
    """Tells when a job has done next to nothing for a long while."""

    def __init__(self) -> None:
        self._since, self._cpu_seconds = time.monotonic(), 0.0
        self._ready = self._looks = 0

    def has_lasted(self, threads: list[Thread]) -> bool:
        now, cpu_seconds = time.monotonic(), sum(thread.cpu_seconds for thread in threads if not thread.hidden)
        busy = abs(cpu_seconds - self._cpu_seconds) > _IDLE_SHARE * _IDLE_SECONDS
        # On a crowded machine, a job that is ready to run may get next to no time.
        self._ready += any(thread.state in "RD" for thread in threads if not thread.hidden)
        self._looks += 1
        busy = busy or (self._looks > _LEAST_LOOKS and self._ready > self._looks / 2)
        lasted = not busy and now - self._since > _IDLE_SECONDS
        if busy or lasted:
            self._since, self._cpu_seconds, self._ready, self._looks = now, cpu_seconds, 0, 0
        return lasted


def _hopeless(
    job: Job, series: Series, runner: Runner, threads: list[Thread], new_to_views: bool, overdue: bool
) -> Exception | None:
    """Why an idle job is not worth waiting for, if it is not."""
    if (pipe := runner.input.starved_pipe) and any(thread.waits_to_read(pipe) for thread in threads):
        return TracediffError(f"The {job.name} waits for standard input, a pipe that gives nothing. {stdin.ADVICE}")
    if new_to_views:
        return ViewError(f"it was idle for {_IDLE_SECONDS:.0f} s, and may wait for something outside a private view")
    if overdue:
        reason = "It was still waiting long after the time that its first run took, and was ended."
        return RunFailedError(job, reason, "", series.unfinished(job)[0])
    return None


def _note_waiting(live: LiveJob, threads: list[Thread], found: Survey) -> None:
    added_ns, tid = live.count_work(), live.leader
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


def _note_resources(threads: list[Thread], found: Survey) -> None:
    found.peak_bytes = max(found.peak_bytes, sum({thread.pid: thread.resident_bytes for thread in threads}.values()))
    found.uses_a_device |= any(_DEVICE.match(target) for target, _ in processes.open_files(threads))
