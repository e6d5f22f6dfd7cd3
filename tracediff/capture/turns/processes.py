"""What /proc says of a job's threads, which psutil does not: their state, system calls and waits for a core.

Any of them may end at any moment, which reads as having nothing.
"""

import contextlib
import functools
import os
import platform
import re
import stat
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil


class _Calls(NamedTuple):
    """The numbers of system calls."""

    writes: tuple[int, ...]
    receives: dict[int, int]
    """With the position of their flags."""
    sleeps: tuple[int, ...]
    selects: tuple[int, ...]
    """With no descriptors, these are `time.sleep` before Python 3.11."""
    reads: tuple[int, ...]
    polls: tuple[int, ...]


CALLS = {
    "x86_64": _Calls((1, 20, 40, 44, 46), {45: 4, 47: 3}, (35, 230), (23, 270), (0, 19), (7, 232, 271, 281)),
    "aarch64": _Calls((64, 66, 71, 206, 211), {207: 4, 212: 3}, (101, 115), (72,), (63, 65), (22, 73)),
}.get(platform.machine())
_WAIT_FOR_ALL = 0x100
_ALL_SIGNALS = 0x7FFBFEFF
"""The first 31, but for the two that cannot be blocked."""


@dataclass(frozen=True)
class Thread:
    """One thread, at one moment."""

    pid: int
    tid: int
    state: str
    group: int
    core: int
    resident_bytes: int
    """Of its process."""
    cpu_seconds: float
    """For a main thread, with those of the children that its process has waited for."""
    hidden: bool
    """Whether it blocks every signal, as the collectors' thread does."""

    @property
    def folder(self) -> str:
        """Its own in /proc."""
        return f"/proc/{self.pid}/task/{self.tid}"

    def would_be_cut_short(self) -> bool:
        """Whether it is blocked in a transfer that a stop would end early, with only a part of the bytes moved."""
        call = self._call() if self.state == "S" else []
        if not (call and CALLS):
            return False
        return call[0] in CALLS.writes or bool(
            call[0] in CALLS.receives and call[CALLS.receives[call[0]]] & _WAIT_FOR_ALL
        )

    def is_sleeping(self) -> bool:
        """Whether it waits for a set time, and for nothing else."""
        call = self._call()
        return bool(call and CALLS and (call[0] in CALLS.sleeps or (call[0] in CALLS.selects and not call[1])))

    def waits_to_read(self, pipe: int) -> bool:
        """Whether it may be blocked on the pipe with this inode: in a read of it, or in a poll with it as input."""
        if not ((call := self._call()) and CALLS) or self.is_sleeping():
            return False
        descriptor = call[1] if call[0] in CALLS.reads else 0 if call[0] in (*CALLS.polls, *CALLS.selects) else None
        with contextlib.suppress(OSError):
            return os.readlink(f"/proc/{self.pid}/fd/{descriptor}") == f"pipe:[{pipe}]"
        return False

    def own_id(self) -> int:
        """The id by which it knows itself, which differs from `tid` in a view."""
        ids = re.search(rb"^NSpid:.*\b(\d+)$", _read(f"{self.folder}/status"), re.MULTILINE)
        return int(ids[1]) if ids else 0

    def _call(self) -> list[int]:
        words = _read(f"{self.folder}/syscall").split()
        return [int(word, 0) for word in words] if len(words) > 1 else []


@functools.cache
def can_be_watched() -> bool:
    """Whether this system shows what a process does. Only Linux does, and a sandbox may hide it."""
    if sys.platform != "linux" or not CALLS:
        return False
    try:
        os.close(os.pidfd_open(os.getpid()))
    except OSError:
        return False
    return all(os.access(f"/proc/thread-self/{name}", os.R_OK) for name in ("syscall", "children", "schedstat"))


def threads_of(root: int) -> list[Thread]:
    """Those of a process and of all its descendants."""
    found, pids = [], [root]
    for pid in pids:
        for name in _names(f"/proc/{pid}/task"):
            # The name of the program comes first, and may hold anything.
            if fields := _read(f"/proc/{pid}/task/{name}/stat").rpartition(b") ")[2].split():
                resident_bytes, hidden = int(fields[21]) * os.sysconf("SC_PAGESIZE"), int(fields[29]) == _ALL_SIGNALS
                cpu_seconds = sum(map(int, fields[11 : 15 if int(name) == pid else 13])) / os.sysconf("SC_CLK_TCK")
                state, group, core = fields[0].decode(), int(fields[2]), int(fields[36])
                found.append(Thread(pid, int(name), state, group, core, resident_bytes, cpu_seconds, hidden))
                pids += map(int, _read(f"/proc/{pid}/task/{name}/children").split())
    return found


def scheduler_times(tid: int) -> tuple[int, int, int]:
    """A thread's nanoseconds on a core, those that it waited for one, and how often it has been given one."""
    running_ns, waiting_ns, slices = map(int, _read(f"/proc/{tid}/task/{tid}/schedstat").split() or (0, 0, 0))
    return running_ns, waiting_ns, slices


def open_files(threads: Iterable[Thread]) -> Iterator[tuple[str, bool]]:
    """What each of their descriptors refers to, and whether that is a plain file which is open for writing."""
    for pid in {thread.pid for thread in threads}:
        for name in _names(f"/proc/{pid}/fd"):
            link = f"/proc/{pid}/fd/{name}"
            try:
                target = os.readlink(link)
                writable = target.startswith("/") and bool(os.lstat(link).st_mode & stat.S_IWUSR)
                writable = writable and stat.S_ISREG((status := os.stat(link)).st_mode) and status.st_nlink > 0
            except OSError:
                continue
            yield target, writable


def is_writing(threads: Iterable[Thread], our_folders: Iterable[str]) -> bool:
    """Whether they have a file open for writing that could be an output of the job's."""
    others = ("/dev/", *(folder + "/" for folder in our_folders))
    return any(writable and not path.startswith(others) for path, writable in open_files(threads))


def available_bytes() -> int:
    """The memory that new processes could have, within the limit of the control group that we are in."""
    rooms = [psutil.virtual_memory().available]
    for line in _read("/proc/self/cgroup").decode(errors="replace").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers not in ("", "memory"):
            continue
        own = Path("/sys/fs/cgroup", controllers, path.lstrip("/"))
        for folder in (own, *own.parents):
            limit = _read(f"{folder}/{'memory.limit_in_bytes' if controllers else 'memory.max'}").strip()
            if limit.isdigit():
                used = dict(line.split()[:2] for line in _read(f"{folder}/memory.stat").splitlines())
                rooms.append(int(limit) - int(used.get(b"total_rss" if controllers else b"anon", 0)))
    return min(rooms)


def _names(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _read(path: str) -> bytes:
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        return file.readall()
    return b""
