"""One run of a job on Linux, from its launch to its capture, under a launcher that watches it and can pause it."""

import contextlib
import os
import signal
import socket
import subprocess
import time
from collections.abc import Iterator
from typing import IO

import psutil

from tracediff.capture import launch, pyspy
from tracediff.capture.interleave import Job, Series
from tracediff.capture.recording import Recording
from tracediff.capture.runner import Runner
from tracediff.capture.turns import processes
from tracediff.capture.turns.board import new_board
from tracediff.capture.turns.processes import Thread
from tracediff.capture.views.view import Start, View
from tracediff.model.run import Run
from tracediff.readers.spool.process import unfinished_loops
from tracediff_collectors.options import Options
from tracediff_collectors.turns import board as slots
from tracediff_collectors.turns.board import NEVER

_STOPPING_SECONDS = 0.1
"""A thread that has not stopped by then is waiting for a disk, or for a child that we have stopped."""
_ANSWER_SECONDS = 1
ASIDE, SET_UP, LOOP = range(3)
"""What a job is doing: importing or exiting, working before its loop began, or working since."""


class _Direct:
    """A job on the real files, with the methods of a `View`. It is never paused, and runs on if the launcher dies."""

    def __init__(self, start: Start) -> None:
        self.pid, self.command_pid, self.cpu_seconds = 0, 0, 0.0
        self._start = start
        self._ending = -1

    def go(self) -> None:
        start = self._start
        self._process = subprocess.Popen(
            start.words,
            env=start.environment,
            cwd=start.folder,
            close_fds=False,
            stdin=start.stdin,
            stdout=start.output,
            stderr=start.output,
            process_group=0,
        )
        self.pid = self.command_pid = self._process.pid
        self._ending = os.pidfd_open(self.pid)

    def fileno(self) -> int:
        return self._ending

    def poll(self) -> int | None:
        pid, status, usage = os.wait4(self.pid, os.WNOHANG)
        if pid:
            self._process.returncode = os.waitstatus_to_exitcode(status)
            self.cpu_seconds = usage.ru_utime + usage.ru_stime
        return self._process.returncode

    def close(self) -> None:
        if self.pid:
            os.close(self._ending)


class LiveJob(contextlib.ExitStack):
    """Use it in a `with` block. Making one and `has_ended` raise `ViewError` if a view will not do for the job."""

    def __init__(
        self, job: Job, options: Options, series: Series, runner: Runner, *, in_view: bool, first: bool = False
    ) -> None:
        """Get ready to start. A `first` run may read what tracediff's standard input has not yet given."""
        super().__init__()
        self.job = job
        self.status: int | None = None
        self.started = False
        self.cut = False
        """Whether we ended it, since its recording was complete."""
        self.work_ns = [0, 0, 0]
        """Its time so far at each of `ASIDE`, `SET_UP` and `LOOP`. The operator window is at none."""
        self.awake_ns = 0
        """The part of the last two in which the leading thread was running, or ready to."""
        self._series, self._in_view = series, in_view
        self._problem: launch.Outcome | None = None
        self._lines: list[socket.socket] = []
        self._stopped_groups: set[int] = set()
        self._machine_ids: dict[int, int] = {}
        self._counted_ns, self._counted_thread = 0, (0, 0)
        try:
            self._prepare(options, runner, self.enter_context(runner.input.for_a_run(first)))
        except BaseException:
            self.close()
            raise

    def _prepare(self, options: Options, runner: Runner, stdin: IO[bytes] | int) -> None:
        job, (log, scratch) = self.job, self._series.unfinished(self.job)
        folder, self.board = self.enter_context(new_board())
        self.offers = self.enter_context(socket.socket(socket.AF_UNIX))
        slots.at_socket(str(folder), self.offers.bind)
        self.offers.listen(socket.SOMAXCONN)
        self._recording = recording = Recording(
            scratch, job.command.words, options._replace(turns=str(folder)), self._series.keep_private
        )
        self.board[slots.CEILING] = self.now_ns()  # Its clock stands until it starts.
        self._unsaved = self.enter_context(contextlib.ExitStack())
        self._unsaved.callback(recording.discard)
        self._spies = self.enter_context(contextlib.ExitStack())
        if options.sampler == "py-spy":
            pyspy.executable()
            self._spies.enter_context(pyspy.accepting_invitations(recording.folder, self.machine_id))
        environment = {**os.environ, **job.command.variables}
        output = self.enter_context(log.open("wb"))
        start = Start(job.command.words, environment | recording.variables(environment), job.folder, stdin, output)
        with _clear_of_the_terminal():
            shared = (folder, recording.folder, *job.shared)
            self._process = View(start, shared, runner.bytecode) if self._in_view else _Direct(start)
        self.callback(self._process.close)

    @property
    def cpu_seconds(self) -> float:
        """Of all its processes, once it has ended."""
        return self._process.cpu_seconds

    @property
    def doing(self) -> int:
        """`ASIDE`, `SET_UP` or `LOOP`."""
        return ASIDE if self._names_a_process(slots.ASIDE) else SET_UP + self.board[slots.IN_LOOP]

    @property
    def leader(self) -> int:
        """The machine's id of the thread that runs the loop, or else of the latest main thread; 0 if there is none."""
        return self.machine_id(self.board[slots.THREAD])

    def fileno(self) -> int:
        """A descriptor that is readable once the command has ended."""
        return self._process.fileno()

    def machine_id(self, own_id: int) -> int:
        """The id by which we know a process or a thread. In a view it knows itself by another. 0 if it has gone."""
        if not (self._in_view and own_id):
            return own_id
        if own_id not in self._machine_ids:
            self._machine_ids |= {own_id: 0} | {thread.own_id(): thread.tid for thread in self.threads()}
        return self._machine_ids[own_id]

    def now_ns(self) -> int:
        """The job's own clock."""
        return min(self.board[slots.CEILING], time.perf_counter_ns() - self.board[slots.PAUSED])

    def start(self, turn_ns: int | None = None) -> None:
        """Launch it, in a process group of its own."""
        self.started = True
        self.resume(turn_ns)
        self._counted_ns = self.now_ns()
        with self._noting_a_failed_start(), _clear_of_the_terminal():
            self._process.go()
            if self._recording.options.sampler != "none":
                self._recording.watch(self._process.pid, self.now_ns, self._in_view)

    def has_ended(self) -> bool:
        """Look, and if it has, let whatever outlives the command run on."""
        if self.status is not None or not self.started:
            return self.status is not None
        with self._noting_a_failed_start():
            if (status := self._process.poll()) is not None:
                self.count_work()
                self.resume(NEVER)
                paused_ns, pid = self.board[slots.PAUSED], self._process.command_pid
                self._recording.end(0 if self.cut else status, False, paused_ns, pid)
                self.offers.close()
                if not self.cut:
                    launch.wait_for_other_ranks(self._recording.folder, self.machine_id)
                self.status = 0 if self.cut else status
        return self.status is not None

    def threads(self) -> list[Thread]:
        """Of all its processes. A view's keepers are not among them."""
        if not self.started or self.status is not None:
            return []
        return [thread for thread in processes.threads_of(self._process.pid) if not self._keeps_the_view(thread)]

    def keeps_the_turn(self) -> bool:
        """Whether it is in the operator window, which is not timed."""
        return self._names_a_process(slots.HOLDER)

    def count_work(self) -> int:
        """Add the time since the last call to `work_ns`, unless it was not timed. Returns the work among it."""
        now_ns, tid, doing = self.now_ns(), self.leader, self.doing
        awake_ns, (last_tid, last_awake_ns) = sum(processes.scheduler_times(tid)[:2]), self._counted_thread
        added_ns = 0 if self.keeps_the_turn() else max(0, now_ns - self._counted_ns)
        self.work_ns[doing] += added_ns
        self._counted_ns, self._counted_thread = now_ns, (tid, awake_ns)
        if doing == ASIDE or not added_ns:
            return 0
        self.awake_ns += awake_ns - last_awake_ns if tid == last_tid and awake_ns else added_ns
        return added_ns

    def take_offer(self) -> int:
        """The thread that offers the turn, and waits until `resume`; 0 if it has gone."""
        line, _ = self.offers.accept()
        self._lines.append(line)
        line.settimeout(_ANSWER_SECONDS)
        with contextlib.suppress(OSError, ValueError):
            return self.machine_id(int(line.recv(32)))
        return 0

    def pause(self, threads: list[Thread]) -> bool:
        """Stop its clock and its processes. Returns whether all of them have stopped."""
        self.board[slots.CEILING] = self.now_ns()
        deadline = time.monotonic() + _STOPPING_SECONDS
        while time.monotonic() < deadline:
            groups = {thread.group for thread in threads}
            self._stopped_groups |= groups
            _signal(groups, signal.SIGSTOP)
            threads = self.threads()
            if all(thread.state in "TtZX" for thread in threads):
                return True
            time.sleep(0.0001)
        return False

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
        _signal(self._stopped_groups, signal.SIGCONT)
        self._stopped_groups.clear()

    def send(self, number: int) -> None:
        """Signal the command's group, as a terminal would. SIGKILL goes to its descendants' groups too."""
        groups = [thread.group for thread in self.threads()]
        _signal(set(groups if number == signal.SIGKILL else groups[:1]), number)

    def end_if_recorded(self) -> None:
        """Kill it once nothing more is being recorded. A gentler signal would have it save a half-trained model."""
        if not self.board[slots.RECORDED] or self.cut or unfinished_loops(self._recording.folder):
            return
        ours = (self._series.folder, self._recording.folder, self._recording.options.turns)
        if self._in_view or not processes.is_writing(self.threads(), [os.path.realpath(path) for path in ours]):
            self.cut = True
            self.send(signal.SIGKILL)

    def runs(self) -> tuple[Run, ...]:
        """What was recorded, once it has ended. Raises `RunFailedError` if it failed."""
        self._spies.close()
        outcome = self._problem
        if outcome is None:
            self._unsaved.pop_all()
            scratch = self._series.unfinished(self.job)[1]
            outcome = launch.saved(self._recording, scratch, self.job.command.words, self.status or 0)
        return self._series.checked(self.job, outcome)

    def _keeps_the_view(self, thread: Thread) -> bool:
        return self._in_view and thread.group == self._process.pid

    def _names_a_process(self, slot: int) -> bool:
        return bool(pid := self.machine_id(self.board[slot])) and psutil.pid_exists(pid)

    @contextlib.contextmanager
    def _noting_a_failed_start(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._problem = launch.not_started(self.job.command.words[0], error)
            self.status = self._problem.status


@contextlib.contextmanager
def _clear_of_the_terminal() -> Iterator[None]:
    """A process group of its own is stopped if it touches the terminal, unless it starts with these signals blocked."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGTTIN, signal.SIGTTOU))
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _signal(groups: set[int], number: int) -> None:
    for group in groups - {0, os.getpgrp()}:
        with contextlib.suppress(OSError):
            os.killpg(group, number)
