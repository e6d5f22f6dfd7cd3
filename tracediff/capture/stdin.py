"""Giving every run of a job the standard input that tracediff was given."""

import array
import contextlib
import ctypes
import os
import select
import socket
import stat
import subprocess
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from tracediff.model.errors import TracediffError
from tracediff.model.units import byte_size

if sys.platform == "linux":
    import fcntl
    import termios

_CHUNK = 1 << 16
_MOST_BYTES = 1 << 30
_POLL_SECONDS = 0.02
_PATIENCE_SECONDS = 2
ADVICE = "Save the input in a file and give that, as in `< rows.txt`, or give none, with `< /dev/null`."


class Input:
    """A file is opened anew for each run. What a job's first run reads from a pipe is kept for its later ones.

    A pipe that no job reads is left untouched, since it may be a shell loop's. A terminal is never read.
    """

    def __init__(self, folder: Path, descriptor: int = 0) -> None:
        self.starved_pipe = 0
        """The inode of the running job's pipe, while there is nothing to put in it and the input has not ended."""
        self._source, self._copy = descriptor, folder / "input"
        self._copy.touch()
        self._mode = self._offset = 0
        self._is_read = self._ended = self._too_long = False
        with contextlib.suppress(OSError):
            self._mode = os.fstat(descriptor).st_mode
            self._offset = os.lseek(descriptor, 0, os.SEEK_CUR)

    @contextlib.contextmanager
    def for_a_run(self, first: bool) -> Iterator[IO[bytes] | int]:
        """What to give as standard input. First runs must follow each other."""
        is_stream = stat.S_ISFIFO(self._mode) or stat.S_ISSOCK(self._mode)
        if stat.S_ISREG(self._mode):
            # On Linux, where two runs may read at once, this gives each a position of its own.
            with open(f"/dev/fd/{self._source}" if sys.platform == "linux" else os.dup(self._source), "rb") as file:
                os.lseek(file.fileno(), self._offset, os.SEEK_SET)
                yield file
        elif not is_stream:
            yield subprocess.DEVNULL
        elif first and not self._ended and sys.platform == "linux":
            with self._feeding() as pipe:
                yield pipe
        else:
            if first and not self._ended:
                self._read_it_all()
            with self._copy.open("rb") as file:
                yield file
        if self._too_long:
            raise TracediffError(f"Over {byte_size(_MOST_BYTES)} came on standard input, too much to repeat. {ADVICE}")

    @contextlib.contextmanager
    def _feeding(self) -> Iterator[int]:
        (reading, writing), done = os.pipe(), threading.Event()
        os.set_blocking(writing, False)
        feeder = threading.Thread(target=self._feed, args=(writing, done), daemon=True)
        feeder.start()
        try:
            yield reading
        finally:
            done.set()
            feeder.join()
            os.close(reading)

    def _feed(self, pipe: int, done: threading.Event) -> None:
        with open(pipe, "wb", buffering=0), self._copy.open("rb", buffering=0) as copy:
            if not self._is_read:
                self._offer(pipe, done)
                copy.seek(0, os.SEEK_END)
            while not done.is_set():
                data = copy.read(_CHUNK)
                if not (data or self._ended) and self._has_more(pipe, done):
                    data = self._take(_CHUNK)
                    copy.seek(0, os.SEEK_END)
                if not data:
                    return
                while data and not done.is_set():
                    if select.select([], [pipe], [], _POLL_SECONDS)[1]:
                        data = data[os.write(pipe, data) :]

    def _offer(self, pipe: int, done: threading.Event) -> None:
        """Show the job a copy of the first bytes, and take them from the source only once it has read some."""
        if not self._has_more(pipe, done):
            return
        if stat.S_ISSOCK(self._mode):
            with socket.socket(fileno=os.dup(self._source)) as source:
                offered = os.write(pipe, source.recv(_CHUNK, socket.MSG_PEEK))
        else:
            offered = ctypes.CDLL(None).tee(self._source, pipe, ctypes.c_size_t(_CHUNK), 0)
        while offered > 0 and _unread(pipe) == offered:
            if done.wait(_POLL_SECONDS) and _unread(pipe) == offered:
                return
        self._is_read = True
        self._take(max(1, offered))

    def _has_more(self, pipe: int, done: threading.Event) -> bool:
        """Wait for more input or for its end. Returns False if the run is over first."""
        self.starved_pipe = os.fstat(pipe).st_ino
        while not done.is_set() and not select.select([self._source], [], [], _POLL_SECONDS)[0]:
            pass
        self.starved_pipe = 0
        return not done.is_set()

    def _take(self, most: int) -> bytes:
        """Read from the source, and add it to the copy."""
        data = os.read(self._source, most)
        self._ended = not data
        try:
            with self._copy.open("ab") as copy:
                self._too_long |= copy.tell() > _MOST_BYTES
                copy.write(b"" if self._too_long else data)
        except OSError:  # The disk is full. The running job still gets all of its input.
            self._too_long = True
        return data

    def _read_it_all(self) -> None:
        """For systems that cannot look into a pipe. One that stays open and silent counts as empty."""

        def read() -> None:
            while self._take(_CHUNK) and not self._too_long:
                pass

        (reader := threading.Thread(target=read, daemon=True)).start()
        reader.join(_PATIENCE_SECONDS)
        if reader.is_alive() and self._copy.stat().st_size:
            raise TracediffError(f"Standard input is a pipe that has not ended, so it cannot be repeated. {ADVICE}")
        self._ended = True


def _unread(pipe: int) -> int:
    count = array.array("i", [0])
    fcntl.ioctl(pipe, termios.FIONREAD, count)
    return count[0]
