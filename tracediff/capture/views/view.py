"""Starting a job in a view, from the launcher's side."""

import contextlib
import functools
import json
import os
import re
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tracediff.capture.views.keeper import Order

_KEEPER = "import sys; sys.path.append(sys.argv[1]); from views import keeper; keeper.main(int(sys.argv[2]))"
_READY_SECONDS = 30
"""A view is made in a tenth of a second, unless a network disk has stopped answering."""


class ViewError(Exception):
    """No view can be made, or it will not do for this job. The message is a clause that can follow "since"."""


@dataclass(frozen=True)
class Start:
    """All that a job is started with."""

    words: Sequence[str]
    environment: Mapping[str, str]
    folder: Path | None = None
    stdin: IO[bytes] | int = subprocess.DEVNULL
    output: IO[bytes] | int = subprocess.DEVNULL


class View:
    """One job in a view. Closing it, or the launcher's death, kills the job and throws its writes away."""

    def __init__(self, start: Start, shared: Iterable[Path], bytecode: Path, place: str | None = None) -> None:
        """Make the view, with the real `shared` folders in it. The job waits for `go`. Raises `ViewError`."""
        self.cpu_seconds = 0.0
        self.command_pid = 0
        """The id by which the command knew itself, once it has ended."""
        self._status: int | None = None
        self._unread = b""
        folder = os.path.abspath(start.folder or ".")
        try:
            self._scratch = os.path.realpath(tempfile.mkdtemp(prefix="tracediff-view-", dir=place or _scratch_place()))
        except OSError as error:
            raise ViewError(f"there is no room for a private view of the files ({error.strerror})") from error
        order: Order = {
            "words": list(start.words),
            "environment": dict(start.environment),
            "folder": folder,
            "scratch": self._scratch,
            "shared": [os.path.abspath(path) for path in shared],
            "in_use": _folders_in_use(start, folder),
            "bytecode": os.path.abspath(bytecode),
        }
        self._line, theirs = socket.socketpair()
        with theirs:
            self._keeper = subprocess.Popen(
                [sys.executable, "-ISc", _KEEPER, str(Path(__file__).parents[1]), str(theirs.fileno())],
                stdin=start.stdin,
                stdout=start.output,
                stderr=start.output,
                pass_fds=[theirs.fileno()],
                process_group=0,
            )
        try:
            with contextlib.suppress(OSError):
                self._line.sendall(json.dumps(order).encode() + b"\n")
            if not self._next_event(_READY_SECONDS):
                raise ViewError("a private view of the files could not be made in time")
        except BaseException:
            self.close()
            raise

    @property
    def pid(self) -> int:
        """The process under which all of the job's are."""
        return self._keeper.pid

    def fileno(self) -> int:
        """A descriptor that is readable when `poll` has news."""
        return self._line.fileno()

    def go(self) -> None:
        """Start the job."""
        self._line.sendall(b"!")

    def poll(self) -> int | None:
        """The command's status once it has ended. Raises `OSError` if it could not start, and `ViewError`."""
        while event := self._next_event(0):
            if "not_started" in event:
                raise OSError(*event["not_started"])
            self._status, self.cpu_seconds, self.command_pid = event["ended"], event["cpu_seconds"], event["pid"]
        return self._status

    def close(self) -> None:
        """Kill whatever is left in it."""
        self._line.close()
        try:
            self._keeper.wait(_READY_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(self._keeper.pid, signal.SIGKILL)
        shutil.rmtree(self._scratch, ignore_errors=True)

    def _next_event(self, seconds: float) -> dict[str, Any]:
        while b"\n" not in self._unread:
            if not select.select([self._line], [], [], seconds)[0]:
                return {}
            if not (data := self._line.recv(4096)):
                raise ViewError("the process that kept its private view ended")
            self._unread += data
        text, _, self._unread = self._unread.partition(b"\n")
        event: dict[str, Any] = json.loads(text)
        if "refused" in event:
            raise ViewError(f"this system gives no private view of the files ({event['refused']})")
        if "outside" in event:
            raise ViewError(event["outside"])
        return event


def why_unavailable() -> str | None:
    """Why this system has no views, if it has none."""
    try:
        _scratch_place()
    except ViewError as error:
        return str(error)
    return None


def _scratch_place() -> str:
    found = _first_place_that_works(tempfile.gettempdir())
    if isinstance(found, ViewError):
        raise found
    return found


@functools.cache
def _first_place_that_works(temporary: str) -> str | ViewError:
    if sys.platform != "linux" or os.uname().machine not in ("x86_64", "aarch64"):
        return ViewError("only Linux can give each run a private view of the files")
    errors = []
    disks = sorted(filter(os.path.isdir, (temporary, "/var/tmp")), key=lambda disk: -shutil.disk_usage(disk).free >> 30)
    for place in (*disks, "/dev/shm"):  # In a container both disks may be overlays, which cannot take another's writes.
        try:
            with tempfile.TemporaryDirectory(prefix="tracediff-") as empty:
                View(Start((), {}), (), Path(empty), place).close()
            return place
        except ViewError as error:
            errors.append(error)
    return errors[0]


def _folders_in_use(start: Start, folder: str) -> list[str]:
    """The job's folder, the temporary ones, and whatever its arguments and variables name."""
    words = (part for word in (*start.words, *start.environment.values()) for part in re.split(r"[\s=:;'\"]+", word))
    paths = {os.path.join(folder, word) for word in words if "/" in word}
    return sorted({folder, tempfile.gettempdir(), "/tmp", "/var/tmp", *paths})
