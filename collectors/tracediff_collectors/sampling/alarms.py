"""Ways for the sampling thread to sleep until a tick, and then get the GIL at once. `gil` gives the idea."""

from __future__ import annotations

import _ctypes
import contextlib
import ctypes
import os
import struct
import sys
import time
from typing import Protocol

from tracediff_collectors.descriptors import made_aside
from tracediff_collectors.sampling.gil import SwitchInterval

_CLOCK_MONOTONIC = 1
_PR_SET_TIMERSLACK = 29
_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}
_SLICE_NS = 100_000
_KEEN_SLACK_NS, _USUAL_SLACK_NS = 3_000, 50_000
_DEAR_WAIT_NS = 250_000
"""Waiting for the GIL this long on a core means that its holder shares that core, or is in a long native call."""
_SPINNING_SHARE = 0.05
_MOST_SPINNING_NS = 20_000_000
_LONGEST_NAP_NS = 50_000_000
_CALLING_CONVENTIONS = {"x86_64": 2, "arm64": 1, "aarch64": 1}
"""libffi's `FFI_DEFAULT_ABI`."""
_SIGNATURE_WORDS = 32
"""Several times the size of libffi's `ffi_cif`."""


class Alarm(Protocol):
    """Used by one thread, apart from `ring` and `close`."""

    def sleep(self, delay_ns: int, keen: bool) -> None:
        """Return after at most this long. `keen` asks for the GIL within microseconds, which costs more."""

    def ring(self) -> None:
        """End a sleep soon."""

    def close(self) -> None:
        """Give back what it holds."""


class PortableAlarm:
    """For macOS and any other POSIX system: libffi, on which ctypes is built, calls `usleep` and stores its result."""

    def __init__(self, interval: SwitchInterval) -> None:
        if os.name != "posix" or ctypes.sizeof(ctypes.c_ulong) != 8:
            raise OSError("this is no 64-bit POSIX system")
        self._interval = interval
        self._manners = _Manners()
        self._microseconds = ctypes.c_uint32()
        self._signature = (ctypes.c_uint64 * _SIGNATURE_WORDS)()
        self._values = (ctypes.c_void_p * 1)(ctypes.addressof(self._microseconds))
        self._arguments = (self._signature, ctypes.CDLL(None).usleep, ctypes.c_void_p(interval.address), self._values)
        library = ctypes.CDLL(
            "/usr/lib/libffi.dylib" if sys.platform == "darwin" else getattr(_ctypes, "__file__", None)
        )
        try:
            self._call, prepare = library.ffi_call, library.ffi_prep_cif
            # Taken as one byte, even the -1 of a failed sleep is a short interval.
            byte, word = library.ffi_type_uint8, library.ffi_type_uint32
        except AttributeError as error:
            raise OSError("this Python hides its libffi") from error
        self._types = (ctypes.c_void_p * 1)(ctypes.cast(word, ctypes.c_void_p))
        convention = _CALLING_CONVENTIONS.get(os.uname().machine)
        if convention is None or prepare(self._signature, convention, 1, byte, self._types):
            raise OSError("this processor's calling convention is unknown")

    def sleep(self, delay_ns: int, keen: bool) -> None:
        self._microseconds.value = -(-min(delay_ns, _LONGEST_NAP_NS) // 1000)
        self._manners.before_sleep(keen)
        self._call(*self._arguments)
        self._interval.restore()

    def ring(self) -> None:
        """No sleep is long."""

    def close(self) -> None:
        """It holds nothing between sleeps."""


class DescriptorAlarm:
    """For Linux, where a sleep can be ended early: reading a timer's descriptor stores a 1."""

    def __init__(self, interval: SwitchInterval) -> None:
        if not sys.platform.startswith("linux") or ctypes.sizeof(ctypes.c_ulong) != 8:
            raise OSError("this system has no timer descriptors")
        self._interval = interval
        self._read = ctypes.CDLL(None).read
        self._libc = ctypes.PyDLL(None)
        self._address = ctypes.c_void_p(interval.address)
        self._manners = _Manners()
        self._descriptor = -1

    def sleep(self, delay_ns: int, keen: bool) -> None:
        self._manners.before_sleep(keen)
        # The job may have closed the descriptor, and given its number to a file. Setting that fails.
        if not self._set(delay_ns):
            self._descriptor = made_aside(self._libc.timerfd_create, _CLOCK_MONOTONIC, os.O_CLOEXEC, lasting=True)
            if not self._set(delay_ns):
                raise OSError("the system refused a timer")
        self._read(self._descriptor, self._address, 8)
        self._interval.restore()

    def ring(self) -> None:
        self._set(0)

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        if not self._libc.timerfd_gettime(descriptor, ctypes.create_string_buffer(32)):
            os.close(descriptor)

    def _set(self, delay_ns: int) -> bool:
        setting = struct.pack("4l", 0, 0, *divmod(max(delay_ns, 1), 1_000_000_000))
        return not self._libc.timerfd_settime(self._descriptor, 0, setting, None)


class _Manners:
    """Asks Linux to wake the calling thread on time, and keeps its wait for the GIL from costing the job much.

    That wait polls, as often as the thread's timer slack allows.
    """

    def __init__(self) -> None:
        self._libc = ctypes.PyDLL(None) if sys.platform.startswith("linux") else None
        self._cores: set[int] = set()
        self._slack_ns = _USUAL_SLACK_NS
        self._cpu_ns = self._wall_ns = 0
        self._spun_ns = 0.0

    def before_sleep(self, keen: bool) -> None:
        if self._libc is None or sys.platform != "linux":
            return
        if not self._cores:
            self._cores = os.sched_getaffinity(0)
            if number := _SCHED_SETATTR.get(os.uname().machine):
                # From Linux 6.12, a thread that asks for short slices runs as soon as it wakes.
                request = struct.pack("IIQiIQQQ", 48, 0, 0, os.getpriority(os.PRIO_PROCESS, 0), 0, _SLICE_NS, 0, 0)
                self._libc.syscall(number, 0, request, 0)
        if keen:
            cpu_ns, wall_ns = time.thread_time_ns(), time.monotonic_ns()
            spent_ns, allowed_ns = cpu_ns - self._cpu_ns, _SPINNING_SHARE * (wall_ns - self._wall_ns)
            self._cpu_ns, self._wall_ns = cpu_ns, wall_ns
            self._spun_ns = max(0.0, self._spun_ns + spent_ns - allowed_ns)
            keen = self._spun_ns < _MOST_SPINNING_NS
            if spent_ns > _DEAR_WAIT_NS and len(self._cores) > 1:
                with contextlib.suppress(OSError):
                    os.sched_setaffinity(0, self._cores - {self._libc.sched_getcpu()})
        slack_ns = _KEEN_SLACK_NS if keen else _USUAL_SLACK_NS
        if slack_ns != self._slack_ns:
            self._slack_ns = slack_ns
            self._libc.prctl(_PR_SET_TIMERSLACK, ctypes.c_ulong(slack_ns), 0, 0, 0)
