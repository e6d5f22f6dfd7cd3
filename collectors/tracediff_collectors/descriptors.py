"""File descriptors that cannot be mistaken for the job's.

A job may close descriptors that it never opened, as a daemon does, and its next file then gets the lowest number. Had
that been ours a moment ago, we would write into its file, or close it. So we hold a low number only while no other
thread can run Python code, and move a descriptor far up if we need it for longer.
"""

from __future__ import annotations

import errno
import itertools
import os
import sys
from typing import Any, Callable

_libc: Any = None
if sys.platform != "win32":
    try:
        import ctypes
        from fcntl import F_DUPFD_CLOEXEC

        _libc = ctypes.PyDLL(None)  # Its calls keep the GIL.
        # Apple's processors pass a variadic function's fixed arguments differently.
        _libc.open.argtypes, _libc.fcntl.argtypes = (ctypes.c_char_p, ctypes.c_int), (ctypes.c_int, ctypes.c_int)
    except (ImportError, OSError):
        pass

_USUAL_LIMIT = 1024
_LONGEST_STATUS = 4096


def _call_between(make: Callable[..., int], making: tuple[Any, ...], use: Callable[..., int], *using: Any) -> int:
    """`use(make(*making), *using)` and then `close`, with no bytecode between them at which threads could switch."""
    to_use, to_close = itertools.tee(itertools.starmap(make, [making]))
    return next(zip(map(use, to_use, *zip(using)), map(_libc.close, to_close)))[0]


def made_aside(make: Callable[..., int], *args: Any, lasting: bool = False) -> int:
    """The descriptor that a function of a `ctypes.PyDLL` makes, under a high number; or -1.

    A `lasting` one never gets the number that files get, since another of our threads may be about to write to that.
    """
    assert sys.platform != "win32"
    limit = os.sysconf("SC_OPEN_MAX")
    lowest = (limit if 0 < limit < _USUAL_LIMIT else _USUAL_LIMIT) // 2
    return _call_between(make, args, _libc.fcntl, F_DUPFD_CLOEXEC, lowest + lasting)


def read_status(path: str) -> bytes:
    """The start of a file under `/proc`, or nothing if it cannot be read."""
    if _libc is None:
        return b""
    text = ctypes.create_string_buffer(_LONGEST_STATUS)
    length = _call_between(_libc.open, (path.encode(), os.O_RDONLY | os.O_CLOEXEC), _libc.read, text, len(text))
    return text.raw[: max(0, length)]


def write(path: str, mode: int, data: bytes) -> None:
    """Write to a file that only the user may read. `mode` is `os.O_APPEND` or `os.O_TRUNC`."""
    while data:
        descriptor = _open(path, os.O_WRONLY | os.O_CREAT | mode | getattr(os, "O_BINARY", 0))
        try:
            try:
                while data:
                    data, mode = data[os.write(descriptor, data) :], os.O_APPEND
            finally:
                os.close(descriptor)
        except OSError as error:
            if error.errno != errno.EBADF:  # That means that the job has closed it.
                raise


def _open(path: str, flags: int) -> int:
    for _ in range(3 if _libc else 0):  # A thread of the job's may be halfway through closing everything.
        if (descriptor := made_aside(_libc.open, os.fsencode(path), flags | os.O_CLOEXEC, 0o600)) >= 0:
            return descriptor
    return os.open(path, flags, 0o600)  # This says what is wrong.
