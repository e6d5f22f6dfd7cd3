"""Exact clocks that are cheap: CPU time by thread, waiting for a core, page faults, and garbage collection."""

from __future__ import annotations

import gc
import os
import sys
import threading
import time

from tracediff_collectors.clock import now_ns
from tracediff_collectors.descriptors import read_status
from tracediff_collectors.sampling import snapshot

_MOST_THREADS = 64


class Usage:
    """Counts from the first snapshot to the latest. Snapshots are taken on the loop's thread, between steps."""

    def __init__(self) -> None:
        self.totals: dict[str, int] = {}
        self.thread_places: dict[str, str] = {}
        self._first: dict[str, int] | None = None

    def snapshot(self, steps: int, clocks: dict[str, int]) -> None:
        """Bring the totals up to now. `clocks` are others that run along."""
        now = {
            "span_ns": now_ns(),
            "span_steps": steps,
            "cpu_ns": time.process_time_ns(),
            **kernel_work(),
            "loop_cpu_ns": time.thread_time_ns(),
            "waiting_for_core_ns": _scheduler_times(threading.get_native_id())[1],
            **clocks,
            **collections(),
            **self._other_threads(),
        }
        if self._first is None:
            self._first = now
        self.totals.update((key, value - self._first.get(key, 0)) for key, value in now.items())

    def _other_threads(self) -> dict[str, int]:
        others = [thread for thread in threading.enumerate() if thread is not threading.current_thread()]
        times = {}
        for thread in others[:_MOST_THREADS]:
            key = f"thread.{thread.name}"
            if key in self.totals or len(self.thread_places) < _MOST_THREADS:
                times[key] = _scheduler_times(thread.native_id or 0)[0]
                # What the thread was started to do says more than where it happens to be.
                codes = snapshot.of_thread(thread.ident or 0).codes
                started = [code for code in codes if not code.co_filename.endswith("threading.py")][-1:] or codes[:1]
                self.thread_places[key] = "".join(
                    f"{code.co_name} ({os.path.basename(code.co_filename)}:{code.co_firstlineno})" for code in started
                )
        return times


def graph_nodes() -> int:
    """How many operators this thread has recorded for a backward pass so far, or 0 if torch does not say."""
    count: int = getattr(sys.modules.get("torch.autograd"), "_get_sequence_nr", int)()
    return count


def collections() -> dict[str, int]:
    """How often the garbage collector has run, by generation."""
    return {f"gc.collections.{age}": stats["collections"] for age, stats in enumerate(gc.get_stats())}


def kernel_work() -> dict[str, int]:
    """The process's system time so far, and its page faults where the system counts them."""
    work = {"system_ns": round(os.times().system * 1e9)}
    if sys.platform != "win32":
        import resource

        usage = resource.getrusage(resource.RUSAGE_SELF)
        work["page_faults"] = usage.ru_minflt + usage.ru_majflt
    return work


def resident_bytes() -> int:
    """The process's memory now. Where only its peak is known, that; and 0 on Windows."""
    if sys.platform == "win32":
        return 0
    if sys.platform == "linux":
        pages = read_status("/proc/self/statm").split()
        return int(pages[1]) * os.sysconf("SC_PAGESIZE") if pages else 0
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _scheduler_times(thread: int) -> tuple[int, int]:
    """Nanoseconds on a core and waiting for one; zeros where the system does not say."""
    times = read_status(f"/proc/self/task/{thread}/schedstat").split()
    return (int(times[0]), int(times[1])) if times else (0, 0)
