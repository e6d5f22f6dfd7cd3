"""Readings of the process's memory, and of torch's on its device."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from tracediff_collectors.clock import now_ns
from tracediff_collectors.descriptors import read_status
from tracediff_collectors.usage import resident_bytes

if TYPE_CHECKING:
    from tracediff_collectors.notes import Notes

_READINGS_PER_DOUBLING = 32
"""A long run is read ever more seldom, so that its readings stay few."""


class Memory:
    """Adds rows of the time, the bytes in use and their peak so far to the tables `memory` and `device_memory`."""

    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        self._first_ns = now_ns()
        self._due_ns = {"memory": 0, "device_memory": 0}

    def read_host(self, last: bool = False) -> None:
        """For any thread."""
        if self._is_due("memory") or last:
            self._add("memory", self._notes.attempt("Reading the memory", _host))

    def read_device(self, kind: str, index: int | None) -> None:
        """For the loop's thread. The allocator's counts are kept on the host, so this does not wait for the device."""
        if self._is_due("device_memory"):
            self._add("device_memory", self._notes.attempt("Reading the device's memory", _device, kind, index))

    def _is_due(self, table: str) -> bool:
        now = now_ns()
        due = now >= self._due_ns[table]
        if due:
            self._due_ns[table] = now + (now - self._first_ns) // _READINGS_PER_DOUBLING
        return due

    def _add(self, table: str, reading: tuple[int, int] | None) -> None:
        if reading and reading[1]:
            self._notes.rows[table].append([now_ns(), *reading])


def _host() -> tuple[int, int]:
    if sys.platform == "linux":
        # `getrusage` would give the peak of the process that started this one, if that was higher.
        text = read_status("/proc/self/status")
        now, peak = (int((text.partition(key)[2].split() or [b"0"])[0]) * 1024 for key in (b"VmRSS:", b"VmHWM:"))
        return now, max(now, peak)
    peak = resident_bytes()
    return peak, peak


def _device(kind: str, index: int | None) -> tuple[int, int] | None:
    backend = getattr(sys.modules.get("torch"), kind, None)
    if hasattr(backend, "memory_stats_as_nested_dict"):
        counts = backend.memory_stats_as_nested_dict(index).get("allocated_bytes", {}).get("all")  # type: ignore[union-attr]
        return (counts["current"], counts["peak"]) if counts else None
    if hasattr(backend, "current_allocated_memory"):  # Apple's keeps no peak.
        now = backend.current_allocated_memory()  # type: ignore[union-attr]
        return now, now
    return None
