"""One pair of runs, each in a view of its own, in which the turn goes to whichever job has done less of its work."""

import contextlib
import math
import os
import select
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from tracediff.capture.interleave import Job, Series, StoppedError
from tracediff.capture.runner import Runner
from tracediff.capture.turns import processes
from tracediff.capture.turns.live import ASIDE, LOOP, SET_UP, LiveJob
from tracediff.capture.turns.stopping import requests_to_stop
from tracediff.capture.turns.survey import Survey, longest_run_seconds
from tracediff.model.run import Run
from tracediff_collectors.options import Options
from tracediff_collectors.turns import board as slots
from tracediff_collectors.turns.board import NEVER

_TURN_NS = 20_000_000
"""A shared machine changes speed within a second. Shorter turns gain little, and each begins with cold caches."""
_HELPED_TURN_NS = 50_000_000
"""Workers run on for a moment around each pause, so a job that waits for its workers has fewer."""
_HELPED_SHARE = 0.05
_PATIENCE_NS = 40_000_000
"""A job that has made no offer this long after its turn is in a native call, and is stopped where it is."""
_LONGEST_PAUSE_SECONDS = 0.5
"""After this a paused job gets the next turn even if it is ahead, so that few of its timeouts fire."""
_BUSY_SHARE = 0.5
_LOOK_SECONDS = 0.03


@dataclass(frozen=True)
class Entry:
    """A job, and what the referee is to know of it."""

    job: Job
    options: Options
    survey: Survey
    work_ns: tuple[int, ...]
    """What it is expected to take, as `LiveJob.work_ns`."""


@dataclass
class Played:
    """How one job's run went."""

    runs: tuple[Run, ...] = ()
    cpu_seconds: float = 0.0
    work_ns: tuple[int, ...] = (0, 0, 0)
    waiting_ns: int = 0
    """The part of its working time in which its leading thread was blocked."""
    turns_ns: list[list[int]] = field(default_factory=lambda: [[], [], []])
    """The time in each turn, divided as `work_ns` is."""
    hindrance: str = ""
    """What last kept it from being paused."""

    @property
    def turns(self) -> float:
        """As many even turns would share the machine's luck as well. Those of the loop count, if there is one."""
        lengths = [float(length) for length in self.turns_ns[LOOP] or self.turns_ns[SET_UP]]
        return max(1.0, sum(lengths) ** 2 / (sum(length**2 for length in lengths) or math.inf))


class StuckError(Exception):
    """The pair took far longer than its jobs do by themselves."""


def play(entries: Sequence[Entry], series: Series, runner: Runner, first: int, end_early: bool) -> list[Played]:
    """Run both jobs to their ends. Raises `RunFailedError`, `ViewError`, `StuckError` or `StoppedError`."""
    with requests_to_stop() as requests, contextlib.ExitStack() as stack:
        lives = [stack.enter_context(LiveJob(one.job, one.options, series, runner, in_view=True)) for one in entries]
        referee = _Referee(entries, lives, first, end_early)
        referee.play(requests)
        for live, played in sorted(zip(lives, referee.played, strict=True), key=lambda pair: not pair[0].status):
            played.work_ns, played.cpu_seconds = tuple(live.work_ns), live.cpu_seconds
            played.waiting_ns = max(0, sum(live.work_ns[SET_UP:]) - live.awake_ns)
            played.runs = live.runs()
        return referee.played


class _Referee:
    def __init__(self, entries: Sequence[Entry], lives: Sequence[LiveJob], first: int, end_early: bool) -> None:
        self.played = [Played() for _ in entries]
        self._entries, self._lives, self._turn, self._end_early = entries, lives, first, end_early
        surveys = [entry.survey for entry in entries]
        helped = any(survey.share(survey.helped_ns) > _HELPED_SHARE for survey in surveys)
        self._turn_ns = _HELPED_TURN_NS if helped else _TURN_NS
        self._both_have_loops = all(entry.work_ns[LOOP] for entry in entries)
        self._deadline = time.monotonic() + longest_run_seconds(sum(survey.seconds for survey in surveys))
        self._waiting_threads = [0, 0]
        self._turn_began, self._turn_began_ns = time.monotonic(), [0, 0, 0]
        self._overdue: tuple[int, int] | None = None
        """When the job was last seen past its turn with no offer, and its CPU time then."""

    def play(self, requests: list[int]) -> None:
        """Until both have ended, or one has failed."""
        self._give(self._turn)
        while not requests:
            live, other = self._lives[self._turn], self._lives[1 - self._turn]
            if time.monotonic() > self._deadline:
                raise StuckError
            if not live.has_ended():
                self._watch(live)
                continue
            self._end_turn()
            if live.status or other.has_ended():
                return
            self._give(1 - self._turn)
        raise StoppedError(requests[0])

    def _watch(self, live: LiveJob) -> None:
        ready, _, _ = select.select([live.offers.fileno(), live.fileno()], [], [], _LOOK_SECONDS)
        offering = live.take_offer() if live.offers.fileno() in ready else None
        live.count_work()
        if self._end_early:
            live.end_if_recorded()
        if self._is_alone():
            live.resume(NEVER)
        elif offering is not None or self._must_be_stopped(live):
            self._overdue = None
            if live.keeps_the_turn() or not self._has_had_enough() or not self._hand_over(live, offering or 0):
                live.resume(self._turn_ns)

    def _is_alone(self) -> bool:
        return self._lives[1 - self._turn].status is not None

    def _must_be_stopped(self, live: LiveJob) -> bool:
        """Whether it is long past its turn, and computing. A wait is left to end, since a pause would shorten it."""
        now_ns, board = live.now_ns(), live.board
        if now_ns < board[slots.DUE] + _PATIENCE_NS // 2 or board[slots.ON_DEVICE] or live.keeps_the_turn():
            self._overdue = None
            return False
        threads = [thread for thread in live.threads() if not thread.hidden]
        busy_ns = sum(sum(processes.scheduler_times(thread.tid)[:2]) for thread in threads)
        before, self._overdue = self._overdue, (now_ns, busy_ns)
        was_busy = before is not None and busy_ns - before[1] > _BUSY_SHARE * (now_ns - before[0])
        return was_busy and any(thread.state == "R" for thread in threads)

    def _has_had_enough(self) -> bool:
        """Both are to import together, to begin their loops together, and to end them together."""
        other_has_waited = time.monotonic() - self._turn_began > _LONGEST_PAUSE_SECONDS
        return other_has_waited or self._progress(self._turn, self._turn_ns // 2) >= self._progress(1 - self._turn, 0)

    def _progress(self, side: int, more_ns: int) -> tuple[int, float]:
        live, expected_ns = self._lives[side], self._entries[side].work_ns
        doing = live.doing if live.started else ASIDE
        parts = (doing,) if doing == ASIDE or self._both_have_loops else (SET_UP, LOOP)
        done_ns = more_ns + sum(live.work_ns[part] for part in parts)
        return parts[0], done_ns / max(1, sum(expected_ns[part] for part in parts))

    def _hand_over(self, live: LiveJob, offering: int) -> bool:
        played, threads = self.played[self._turn], live.threads()
        if any(thread.would_be_cut_short() for thread in threads):
            played.hindrance = "it was blocked in a transfer through a pipe or a socket, which a pause would cut short"
            return False
        if not live.pause(threads):
            played.hindrance = "not all of its processes could be stopped"
            return False
        self._waiting_threads[self._turn] = offering
        self._end_turn()
        core = next((thread.core for thread in threads if thread.tid == offering), None)
        if (waiting := self._waiting_threads[1 - self._turn]) and core is not None:
            with contextlib.suppress(OSError):  # Cores differ in their luck. The thread undoes this once it is awake.
                if core in os.sched_getaffinity(waiting):
                    os.sched_setaffinity(waiting, {core})
        self._give(1 - self._turn)
        return True

    def _end_turn(self) -> None:
        for part, work_ns in enumerate(self._lives[self._turn].work_ns):
            if work_ns > self._turn_began_ns[part]:
                self.played[self._turn].turns_ns[part].append(work_ns - self._turn_began_ns[part])

    def _give(self, side: int) -> None:
        live, self._turn = self._lives[side], side
        self._turn_began, self._turn_began_ns = time.monotonic(), live.work_ns.copy()
        self._waiting_threads[side], self._overdue = 0, None
        (live.resume if live.started else live.start)(NEVER if self._is_alone() else self._turn_ns)
