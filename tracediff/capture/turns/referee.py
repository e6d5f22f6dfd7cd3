"""One pair of runs, in which the turn goes to whichever job has done less of its work."""

import contextlib
import math
import os
import select
import signal
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from tracediff.capture.interleave import Job, Series, StoppedError
from tracediff.capture.turns import files, processes
from tracediff.capture.turns.live import LiveJob
from tracediff.capture.turns.stopping import requests_to_stop
from tracediff.capture.turns.survey import Survey, writing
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
_BUSY_SHARE = 0.5
_LOOK_SECONDS = 0.03
_STUCK_RATIO, _STUCK_SECONDS = 3, 10
"""A turn that outlasts the job's whole run by this ratio and this much more is a wait for the job that is paused."""


@dataclass(frozen=True)
class Entry:
    """A job, and what the referee is to know of it."""

    job: Job
    options: Options
    survey: Survey
    work_ns: tuple[int, ...]
    """What it is expected to take, before its loop and since."""


@dataclass
class Played:
    """How one job's run went."""

    runs: tuple[Run, ...] = ()
    work_ns: tuple[int, ...] = (0, 0)
    waiting_ns: int = 0
    """The part of that in which its leading thread was blocked."""
    turns_ns: list[list[int]] = field(default_factory=lambda: [[], []])
    """The work in each turn, before the loop and since."""
    hindrance: str = ""
    """What last kept it from being paused."""

    @property
    def turns(self) -> float:
        """As many even turns would share the machine's luck as well. Those of the loop count, if there is one."""
        lengths = [float(length) for length in self.turns_ns[1] or self.turns_ns[0]]
        return max(1.0, sum(lengths) ** 2 / (sum(length**2 for length in lengths) or math.inf))


class StuckError(Exception):
    """One job waited for the other, which was paused."""


def play(entries: Sequence[Entry], series: Series, first: int, end_early: bool) -> list[Played]:
    """Run both jobs to their ends. Raises `RunFailedError`, `StuckError` or `StoppedError`."""
    with requests_to_stop() as requests, contextlib.ExitStack() as stack:
        lives = []
        for entry in entries:
            # Left alone, two jobs would run at once, with nobody to keep them out of each other's files. So the paused
            # one is killed, unless it has outputs of its own that would be left half written.
            fate = signal.SIGCONT if entry.survey.footprint.paths and not end_early else signal.SIGKILL
            lives.append(stack.enter_context(LiveJob(entry.job, entry.options, series, fate)))
        referee = _Referee(entries, lives, first, end_early)
        referee.play(requests)
        for live, played in zip(lives, referee.played, strict=True):
            played.work_ns, played.waiting_ns = tuple(live.work_ns), max(0, sum(live.work_ns) - live.awake_ns)
            played.runs = live.runs()
        return referee.played


class _Referee:
    def __init__(self, entries: Sequence[Entry], lives: Sequence[LiveJob], first: int, end_early: bool) -> None:
        self.played = [Played() for _ in entries]
        self._entries, self._lives, self._turn, self._end_early = entries, lives, first, end_early
        surveys = [entry.survey for entry in entries]
        helped = any(survey.share(survey.helped_ns) > _HELPED_SHARE for survey in surveys)
        self._turn_ns = _HELPED_TURN_NS if helped else _TURN_NS
        self._in_stages = all(entry.work_ns[1] for entry in entries)
        patterns = [survey.footprint.patterns for survey in surveys]
        self._own_files = [patterns[0] - patterns[1], patterns[1] - patterns[0]]
        self._older = set(os.listdir(tempfile.gettempdir()))
        self._waiting_threads = [0, 0]
        self._turn_began, self._turn_began_ns = time.monotonic(), (0, 0)
        self._overdue: tuple[int, int] | None = None
        """When the job was last seen past its turn with no offer, and its CPU time then."""
        self._stop_signal, self._stuck = 0, False

    def play(self, requests: list[int]) -> None:
        self._give(self._turn)
        while True:
            live, other = self._lives[self._turn], self._lives[1 - self._turn]
            while requests:
                self._stop_signal = requests.pop(0)
                for one in (live, other) if self._stuck else (live,):
                    one.resume(NEVER)
                    one.send(self._stop_signal)
            if not live.has_ended():
                self._watch(live, other)
                continue
            self._end_turn()
            if other.has_ended() or (self._stop_signal and not other.started):
                break
            if self._stop_signal:  # One after the other, since each may save its state when it is asked to stop.
                other.send(self._stop_signal)
            self._give(1 - self._turn)
        if self._stop_signal:
            raise StoppedError(self._stop_signal)
        if self._stuck:
            raise StuckError

    def _watch(self, live: LiveJob, other: LiveJob) -> None:
        ready, _, _ = select.select([live.offers.fileno(), live.ending or 0], [], [], _LOOK_SECONDS)
        offering = live.take_offer() if live.offers.fileno() in ready else None
        live.count_work()
        if self._end_early:
            live.end_if_recorded(lambda: not writing(live, live.threads(), self._older))
        if self._is_alone():
            live.resume(NEVER)
        elif offering is not None or self._must_be_stopped(live):
            self._overdue = None
            if live.keeps_the_turn() or not self._is_ahead() or not self._hand_over(live, offering or 0):
                live.resume(self._turn_ns)
        elif other.started and time.monotonic() - self._turn_began > self._longest_turn_seconds():
            self._stuck = True
            other.resume(NEVER)

    def _is_alone(self) -> bool:
        return bool(self._lives[1 - self._turn].status is not None or self._stop_signal or self._stuck)

    def _longest_turn_seconds(self) -> float:
        return _STUCK_RATIO * self._entries[self._turn].survey.seconds + _STUCK_SECONDS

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

    def _is_ahead(self) -> bool:
        """Both are to begin their loops together, and to end together."""
        return self._progress(self._turn, self._turn_ns // 2) >= self._progress(1 - self._turn, 0)

    def _progress(self, side: int, more_ns: int) -> tuple[int, float]:
        live, expected_ns = self._lives[side], self._entries[side].work_ns
        if not self._in_stages:
            return 0, (sum(live.work_ns) + more_ns) / max(1, sum(expected_ns))
        stage = live.board[slots.IN_LOOP]
        return stage, (live.work_ns[stage] + more_ns) / max(1, expected_ns[stage])

    def _hand_over(self, live: LiveJob, offering: int) -> bool:
        played, threads = self.played[self._turn], live.threads()
        if any(thread.would_be_cut_short() for thread in threads):
            played.hindrance = "it was blocked in a transfer through a pipe or a socket, which a pause would cut short"
            return False
        if (stopped := live.pause(threads)) is None:
            played.hindrance = "not all of its processes could be stopped"
            return False
        # So two jobs never have one file open for writing, whatever code opened it.
        for path in writing(live, stopped, self._older):
            if files.pattern(path) not in self._own_files[self._turn]:
                played.hindrance = f"it was writing {path}, which the other command might write too"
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
        for stage, work_ns in enumerate(self._lives[self._turn].work_ns):
            if work_ns > self._turn_began_ns[stage]:
                self.played[self._turn].turns_ns[stage].append(work_ns - self._turn_began_ns[stage])

    def _give(self, side: int) -> None:
        live, self._turn = self._lives[side], side
        self._turn_began, self._turn_began_ns = time.monotonic(), (live.work_ns[0], live.work_ns[1])
        self._waiting_threads[side], self._overdue = 0, None
        live.resume(NEVER if self._is_alone() else self._turn_ns)
        if not live.started:
            live.start()
