"""Making the launcher transparent to signals: the job gets each one exactly once, and its death looks like ours."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from types import FrameType

_RELAYED = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGXCPU")
_ASKS_TO_STOP = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")
_WAKE_SECONDS = 0.1

# Answers whether it has been sent the signal that it is asked about. Its mask is inherited, and blocks them all.
_WITNESS = """
import os, signal, time
while asked := os.read(0, 1):
    if asked[0] not in signal.sigpending():
        time.sleep(0.05)
    seen = asked[0] in signal.sigpending()
    if seen:
        signal.sigwait(asked)
    os.write(1, bytes([seen]))
"""


class Relay:
    """Passes on a signal that was sent to the launcher alone.

    Ctrl-C and `kill` of the group reach the job by themselves, and a second copy would turn a graceful stop into a
    forced one. Nothing in a signal says which kind it is, so an idle process in the same group bears witness.
    """

    def __init__(self) -> None:
        self.job: subprocess.Popen[bytes] | None = None
        self.stop_signal: int | None = None
        """The last signal that asked the job to stop."""
        self._witness: subprocess.Popen[bytes] | None = None
        self._received: list[int] = []
        self._missed: list[int] = []
        self._asking = threading.Lock()

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        """Take over the signals. One that is ignored, as under nohup, stays ignored for the job to inherit."""
        numbers = [getattr(signal, name) for name in _RELAYED if hasattr(signal, name)]
        numbers = [number for number in numbers if signal.getsignal(number) not in (signal.SIG_IGN, None)]
        if threading.current_thread() is not threading.main_thread():
            numbers = []
        with contextlib.ExitStack() as stack:
            if numbers and os.name == "posix":
                mask = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
                try:
                    command = [sys.executable, "-I", "-S", "-c", _WITNESS]
                    witness = subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
                    self._witness = stack.enter_context(witness)
                finally:
                    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            for number in numbers:
                stack.callback(signal.signal, number, signal.signal(number, self._on_signal))
            yield

    def start(self, job: "subprocess.Popen[bytes]") -> None:
        """The job now exists. It missed whatever came before."""
        self.job = job
        while self._missed:
            job.send_signal(self._missed.pop(0))

    def _on_signal(self, number: int, _frame: FrameType | None) -> None:
        if signal.Signals(number).name in _ASKS_TO_STOP:
            self.stop_signal = number
        self._received.append(number)
        # A second signal interrupts this handler, and must not take the answer that the first is waiting for.
        while self._received and self._asking.acquire(blocking=False):
            try:
                self._pass_on(self._received.pop(0))
            finally:
                self._asking.release()

    def _pass_on(self, number: int) -> None:
        job = self.job
        sent_to_group = self._witnessed(number)
        if job is None:
            self._missed.append(number)
        elif job.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                # A command such as `timeout` moves to a group of its own.
                if not sent_to_group or (os.name == "posix" and os.getpgid(job.pid) != os.getpgrp()):
                    os.kill(job.pid, number)

    def _witnessed(self, number: int) -> bool:
        witness = self._witness
        if witness is None or witness.stdin is None or witness.stdout is None:
            return os.name != "posix"  # On Windows, the console tells every process.
        try:
            witness.stdin.write(bytes([number]))
            return witness.stdout.read(1) == b"\x01"
        except (OSError, ValueError):
            return False


def wait_for(job: "subprocess.Popen[bytes]") -> int:
    """The job's status, as soon as it ends.

    A signal that lands on another thread, or just before a wait begins, does not interrupt that wait, and Python runs
    its handler only when the main thread wakes. So another thread waits, and this one wakes now and then.
    """
    waiter = threading.Thread(target=job.wait, name="tracediff-wait", daemon=True)
    with contextlib.suppress(RuntimeError):  # There is no thread to be had.
        waiter.start()
    while waiter.is_alive():
        waiter.join(_WAKE_SECONDS)
    return job.wait()


def leave_like(status: int) -> int:
    """Die of the signal that ended the job, so that a calling shell reacts as it would have. Else return `status`."""
    if status >= 0:
        return status
    with contextlib.suppress(ImportError):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Our core dump would overwrite the job's.
    with contextlib.suppress(OSError):
        signal.signal(-status, signal.SIG_DFL)
    os.kill(os.getpid(), -status)
    return 128 - status
