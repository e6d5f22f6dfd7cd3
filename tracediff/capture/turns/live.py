"""One run of a job, from its launch to its capture, under a launcher that can pause it."""

import contextlib
import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from tracediff.capture import launch
from tracediff.capture.interleave import Job, Series
from tracediff.capture.recording import Recording
from tracediff.capture.turns import processes
from tracediff.capture.turns.pausing import Brake
from tracediff.capture.turns.processes import Thread
from tracediff.model.run import Run
from tracediff.readers.spool.process import unfinished_loops
from tracediff_collectors.options import Options
from tracediff_collectors.turns import board as slots
from tracediff_collectors.turns.board import NEVER

_STOPPING_SECONDS = 0.1
"""A thread that has not stopped by then is waiting for a disk, or for a child that we have stopped."""
_ANSWER_SECONDS = 1


class LiveJob:
    """Use it in a `with` block, which leaves no process of the job stopped."""

    def __init__(self, job: Job, options: Options, series: Series, if_abandoned: signal.Signals) -> None:
        self.job = job
        self.status: int | None = None
        self.cut = False
        """Whether we ended it, since its recording was complete."""
        self.work_ns = [0, 0]
        """The timed work so far, before its loop began and since."""
        self.awake_ns = 0
        """The part of it in which the leading thread was running, or ready to."""
        self._series = series
        self._brake = Brake(if_abandoned)
        self._process: subprocess.Popen[bytes] | None = None
        self._recording: Recording | None = None
        self._problem: launch.Outcome | None = None
        self._lines: list[socket.socket] = []
        self._counted_ns, self._counted_thread = 0, (0, 0)
        with contextlib.ExitStack() as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tracediff-turns-")))
            (self.folder / slots.BOARD_FILE).write_bytes(bytes(slots.BYTES))
            self.board = slots.open_board(str(self.folder))
            self.board[slots.CEILING] = self.board[slots.DUE] = NEVER
            self.offers = stack.enter_context(socket.socket(socket.AF_UNIX))
            slots.at_socket(str(self.folder), self.offers.bind)
            self.offers.listen(socket.SOMAXCONN)
            self._options = options._replace(turns=str(self.folder))
            self._cleanup = stack.pop_all()
        self.ending: int | None = None
        """A descriptor that is readable once the command has ended."""

    def __enter__(self) -> "LiveJob":
        return self

    def __exit__(self, *_: object) -> None:
        if self._process and self.status is None:  # tracediff itself has failed.
            self._brake.abandon()
        self.board[slots.DUE] = NEVER
        self.resume()
        if self._recording:
            self._recording.discard()
        self._cleanup.close()

    @property
    def started(self) -> bool:
        """Whether it has had its first turn."""
        return bool(self._process or self._problem)

    @property
    def own_folders(self) -> tuple[str, ...]:
        """Where the job writes on our behalf."""
        folders = (self.folder, self._series.folder, *([self._recording.folder] if self._recording else []))
        return tuple(os.path.realpath(folder) + os.sep for folder in folders)

    def now_ns(self) -> int:
        """The job's own clock."""
        return min(self.board[slots.CEILING], time.perf_counter_ns() - self.board[slots.PAUSED])

    def start(self) -> None:
        """Launch it, in a process group of its own."""
        job, (log, scratch) = self.job, self._series.unfinished(self.job)
        self._recording = recording = Recording(scratch, job.command.words, self._options, self._series.keep_private)
        environment = {**os.environ, **job.command.variables}
        # Such a group is stopped if it touches the terminal, unless these are blocked.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGTTIN, signal.SIGTTOU))
        try:
            with log.open("wb") as output:
                self._process = subprocess.Popen(
                    job.command.words,
                    env={**environment, **recording.variables(environment)},
                    cwd=job.folder,
                    close_fds=False,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    process_group=0,
                )
        except OSError as error:
            self._problem = launch.not_started(job.command.words[0], error)
            self.status = self._problem.status
            return
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        recording.watch(self._process.pid, self.now_ns)
        self.ending = os.pidfd_open(self._process.pid)
        self._cleanup.callback(os.close, self.ending)
        self._counted_ns = self.now_ns()

    def has_ended(self) -> bool:
        """Look, and if it has, let whatever outlives the command run on."""
        if self.status is None and self._process and self._recording and self._process.poll() is not None:
            self.status = 0 if self.cut else self._process.returncode
            self.board[slots.DUE] = NEVER
            self.resume()
            self._recording.end(self.status, interrupted=False, paused_ns=self.board[slots.PAUSED])
            self.offers.close()
            if not self.cut:
                launch.wait_for_other_ranks(self._recording.folder)
        return self.status is not None

    def threads(self) -> list[Thread]:
        """Of all its processes."""
        return processes.threads_of(self._process.pid) if self._process and self.status is None else []

    def keeps_the_turn(self) -> bool:
        """Whether it is doing something that is not timed, or has yet to start Python."""
        holder = self.board[slots.HOLDER]
        return not self.board[slots.THREAD] or (bool(holder) and processes.exists(holder))

    def count_work(self) -> int:
        """Add the time since the last call to `work_ns`, unless it was not timed. Returns what was added."""
        now_ns, tid = self.now_ns(), self.board[slots.THREAD]
        awake_ns, (last_tid, last_awake_ns) = sum(processes.scheduler_times(tid)[:2]), self._counted_thread
        added_ns = 0 if self.keeps_the_turn() else max(0, now_ns - self._counted_ns)
        self.work_ns[self.board[slots.IN_LOOP]] += added_ns
        if added_ns:
            self.awake_ns += awake_ns - last_awake_ns if tid == last_tid and awake_ns else added_ns
        self._counted_ns, self._counted_thread = now_ns, (tid, awake_ns)
        return added_ns

    def take_offer(self) -> int:
        """The thread that offers the turn, and waits until `resume`; 0 if it has gone."""
        line, _ = self.offers.accept()
        self._lines.append(line)
        line.settimeout(_ANSWER_SECONDS)
        with contextlib.suppress(OSError, ValueError):
            return int(line.recv(32))
        return 0

    def pause(self, threads: list[Thread]) -> list[Thread] | None:
        """Stop its clock and its processes. Returns their threads, or None if not all of them have stopped."""
        self.board[slots.CEILING] = self.now_ns()
        deadline = time.monotonic() + _STOPPING_SECONDS
        while time.monotonic() < deadline:
            try:
                self._brake.stop(thread.group for thread in threads)
            except OSError:
                return None
            threads = self.threads()
            if all(thread.state in "TtZX" for thread in threads):
                return threads
            time.sleep(0.0001)
        return None

    def resume(self, turn_ns: int | None = None) -> None:
        """Let it and its clock go on, and have it offer the turn after `turn_ns`."""
        board = self.board
        if turn_ns is not None:
            board[slots.DUE] = min(NEVER, self.now_ns() + turn_ns)
        if board[slots.CEILING] != NEVER:
            board[slots.PAUSED] = time.perf_counter_ns() - board[slots.CEILING]
            board[slots.CEILING] = NEVER
        while self._lines:
            self._lines.pop().close()
        self._brake.release()

    def send(self, number: int) -> None:
        """Signal the command's group, as a terminal would. SIGKILL goes to its descendants' groups too."""
        if self._process and self.status is None:
            others = {thread.group for thread in self.threads()} if number == signal.SIGKILL else set()
            for group in {self._process.pid, *others} - {os.getpgrp()}:
                with contextlib.suppress(OSError):
                    os.killpg(group, number)

    def end_if_recorded(self, may_end: Callable[[], bool]) -> None:
        """Kill it once nothing more is being recorded. A gentler signal would have it save a half-trained model."""
        if not (self.board[slots.RECORDED] and self._recording) or self.cut or self.status is not None:
            return
        if not unfinished_loops(self._recording.folder) and may_end():
            self.cut = True
            self.send(signal.SIGKILL)

    def runs(self) -> tuple[Run, ...]:
        """What was recorded, once it has ended. Raises `RunFailedError` if it failed."""
        recording, self._recording = self._recording, None
        outcome = self._problem
        if recording and outcome:
            recording.discard()
        elif recording:
            outcome = launch.saved(
                recording, self._series.unfinished(self.job)[1], self.job.command.words, self.status or 0
            )
        return self._series.checked(self.job, outcome or launch.Outcome(0))
