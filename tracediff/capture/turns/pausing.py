"""Stopping and continuing process groups, so that none is left stopped however tracediff ends.

Before a group is first stopped, it is made the owner of both ends of a pipe that only tracediff holds. When one end of
a pipe closes, the kernel signals the owner of the other. So our death sends the signal, even a death by SIGKILL.
"""

import contextlib
import functools
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterable

from tracediff.capture.turns import processes

if sys.platform == "linux":
    import fcntl

_TEST_SECONDS = 5


class Brake:
    """Pauses one job. If tracediff dies meanwhile, the job's processes get the signal `if_abandoned`."""

    def __init__(self, if_abandoned: signal.Signals) -> None:
        self._if_abandoned = if_abandoned
        self._pipes: dict[int, tuple[int, int]] = {}

    def stop(self, groups: Iterable[int]) -> None:
        """Stop these process groups. Raises OSError if one of them is not ours to stop."""
        for group in set(groups) - {os.getpgrp()}:
            with contextlib.suppress(ProcessLookupError):
                self.arm(group)
                os.killpg(group, signal.SIGSTOP)

    def arm(self, group: int) -> None:
        """Have the group signalled if the pipe closes."""
        if group not in self._pipes:
            self._pipes[group] = os.pipe()
            for end in self._pipes[group]:
                fcntl.fcntl(end, fcntl.F_SETOWN, -group)
                fcntl.fcntl(end, fcntl.F_SETSIG, self._if_abandoned)
                fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)

    def release(self) -> None:
        """Continue all that were stopped."""
        for group, ends in self._pipes.items():
            with contextlib.suppress(OSError):
                os.killpg(group, signal.SIGCONT)
            for end in ends:
                fcntl.fcntl(end, fcntl.F_SETFL, 0)
        self.abandon()

    def abandon(self) -> None:
        """Close the pipes, as our death would."""
        while self._pipes:
            for end in self._pipes.popitem()[1]:
                os.close(end)


@functools.cache
def works() -> bool:
    """Whether this system can show what a process does, and continues a stopped one for us. Sandboxes may not."""
    if sys.platform != "linux" or not processes.CALLS:
        return False
    brake = Brake(signal.SIGCONT)
    with subprocess.Popen([sys.executable, "-ISc", "input()"], stdin=subprocess.PIPE, process_group=0) as child:
        try:
            os.close(os.pidfd_open(child.pid))
            brake.stop([child.pid])
            stopped = _comes_to(child.pid, stopped=True)
            for name in ("syscall", "children", "schedstat"):
                with open(f"/proc/{child.pid}/task/{child.pid}/{name}", "rb") as file:
                    file.read()
            brake.abandon()
            return stopped and _comes_to(child.pid, stopped=False)
        except OSError:
            return False
        finally:
            child.kill()
            brake.abandon()


def _comes_to(pid: int, stopped: bool) -> bool:
    deadline = time.monotonic() + _TEST_SECONDS
    while time.monotonic() < deadline:
        if [thread.state == "T" for thread in processes.threads_of(pid)] == [stopped]:
            return True
        time.sleep(0.001)
    return False
