"""Runs the collectors in one process, from start-up or a fork to the end."""

from __future__ import annotations

import math
import os
import sys
import threading
import time
from _thread import allocate_lock, get_ident
from typing import TYPE_CHECKING, Any

from tracediff_collectors import faults, namespaces, probes
from tracediff_collectors.clock import clock_zero_ns, now_ns
from tracediff_collectors.counting import CallCounter
from tracediff_collectors.descriptors import read_status
from tracediff_collectors.device.dispatched import Dispatched
from tracediff_collectors.follower import Follower
from tracediff_collectors.inspection.compiler import Compiler
from tracediff_collectors.inspection.imported import Imported
from tracediff_collectors.loop import Loop, Threads
from tracediff_collectors.modules import ModuleSpans
from tracediff_collectors.notes import Notes
from tracediff_collectors.patching import Patches
from tracediff_collectors.sampling import outside
from tracediff_collectors.sampling.control import Sampling
from tracediff_collectors.sampling.gc_pause import without_collections
from tracediff_collectors.spool import Spool
from tracediff_collectors.watcher import Watcher, ask_main_thread
from tracediff_collectors.window import Window

if TYPE_CHECKING:
    from types import FrameType

    from tracediff_collectors.options import Options
    from tracediff_collectors.patching import Function
    from tracediff_collectors.turns.player import Player

FLUSH_NS = 800_000_000
MOST_SPOOL_FILES = 1024
_SOONEST_FLUSH_NS = 50_000_000
_WINDOW_WATCH_NS = 40_000_000

active: Recorder | None = None
_parents: list[object] = []
"""What a forked child has inherited. It is never freed, since freeing a device's memory or events there aborts."""


class Recorder:
    """The `Job` that the probes report to, and the `Schedule` of its follower."""

    def __init__(self, options: Options) -> None:
        global active
        self.options = options
        self.stopped = False
        self.notes = Notes()
        self._imported, self._compiler = Imported(), Compiler()
        self.patches, self._own_patches = Patches(self._fault), Patches(self._fault)
        self.sampling = Sampling(self._own_patches, self.notes)
        self.module_spans = ModuleSpans()
        self._player: Player | None = None
        if options.turns:
            from tracediff_collectors.turns import player

            self._player = self.notes.attempt("Taking turns", player.Player, options, self, self._own_patches)
        self._reset()
        self.threads = Threads(self._new_loop)
        probes.attach(self)
        self._own_patches.after_import("multiprocessing.process", self._on_multiprocessing)
        # Only then, since an audit hook doubles the time of code that calls `id` a lot, such as `copy.deepcopy`.
        self.patches.before_lookup(sys, "settrace", lambda: sys.addaudithook(self._give_way_to_tracers))
        if sys.platform == "linux":
            namespaces.make_way(self._own_patches, lambda: self.watcher.leave(), self._resume_watching)
        if options.undo:
            from tracediff_collectors import undoing

            undoing.attach(self, Patches(self._fault), options.undo)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._before_fork, after_in_child=self._after_fork)
        active = self

    def _reset(self) -> None:
        self.spool = Spool(self.options.spool)
        self._window = Window(self.spool.path("operators"), self.notes, self.options.kernels)
        self._window.modules = self.module_spans
        self.module_spans.on = False
        self._window.done = not self.options.operators
        self.follower = Follower(self.notes, self.sampling.sampler, self._window, self)
        self.follower.after_step = self._player.on_step if self._player else None
        self.dispatched = Dispatched(self.notes, self.sampling.sampler.awaited)
        self.watcher = Watcher(self._watch)
        self._counter = CallCounter(self.notes)
        self._loops: dict[int, Loop] = {}
        self._skipping, self._has_begun = self.options.first_step > 0, False
        self._begin_ns = self._loop_start_ns = self._watched_ns = 0
        self._flushed_ns = now_ns()
        self._flushing = allocate_lock()

    def begin(self) -> None:
        """Check in, and start sampling."""
        if self._has_begun or self.stopped:
            return
        self._has_begun, is_main = True, self.notes.facts["role"] == "main"
        if self._player and is_main:
            self._player.begin()
        self._start_recording()
        if self.options.count_calls and is_main:
            self.notes.notice("per_call_profiler", "Every call was counted, which overstates the time in Python code.")
            self._counter.start()

    def _start_recording(self) -> None:
        if self._begin_ns:
            return
        self._begin_ns, role, wanted = now_ns(), self.notes.facts["role"], self.options.sampler
        header = {"pid": os.getpid(), "role": role, "begin_ns": self._begin_ns, "clock_zero_ns": clock_zero_ns()}
        self.spool.append({**header, "main_thread": threading.main_thread().ident})
        self.notes.facts["sampler"] = "none"
        self.follower.read_process_state()
        if role == "worker" or not self._skipping:
            self._start_sampling("timer" if role == "worker" and wanted in outside.BY_NAME else wanted)
        self.notes.attempt("Starting the collectors' thread", self.watcher.start)

    def begin_in_pool(self) -> None:
        """See `Job`."""
        self.notes.facts["in_pool"] = True
        ours = self.options.sampler not in ("none", *outside.BY_NAME) and not (self._skipping or self.stopped)
        if ours and len(os.listdir(self.options.spool)) < MOST_SPOOL_FILES:
            self._start_recording()

    def begin_worker(self) -> None:
        """See `Job`, as for the next four."""
        self.notes.facts["role"] = "worker"
        self.threads.loop.stop()
        if len(os.listdir(self.options.spool)) < MOST_SPOOL_FILES:
            self.begin()

    def mark_stack(self, thread: int, marker: str) -> None:
        if marker and self._window.launches:
            self._window.launches.cut(thread)
        self.sampling.sampler.markers[thread] = marker

    def name_native_call(self, caller: FrameType, marker: str) -> None:
        self.sampling.sampler.stacks.name_native_call(caller, marker)

    def leave_profiler(self) -> None:
        self.follower.drive_window(self._window.close)
        self._window.decline()

    def leave_device(self, left: bool) -> None:
        self.follower.leave_device(left)

    def mark(self, rows: int | None) -> None:
        """The script marks a step."""
        loop = self.threads.loop
        if not loop.stopped:
            try:
                self.begin()
                loop.mark(max(0, int(rows or 0)))
            except Exception as error:
                self._fault("Marking a step", error)

    def note_exit_handlers(self) -> None:
        """The script and its threads have ended, and its exit handlers are about to run."""
        self.notes.facts["handlers_ns"] = now_ns()

    def finish_at_exit(self) -> None:
        """The interpreter is ending. A shell wrapper may hide from the launcher that it is because of an exception."""
        self.notes.facts["handlers_end_ns"] = now_ns()
        self.notes.facts["crashed"] = faults.ended_by_exception()
        self.finish()

    def finish(self, early: bool = False) -> None:
        """Stop, and write what is left."""
        global active
        if self.stopped:
            return
        self.stopped = True
        self._counter.stop(0)
        for loop in list(self._loops.values()):
            loop.stop()
        for part in (self.sampling.stop, self.watcher.stop, self.dispatched.finish, self.follower.finish):
            try:
                part()
            except Exception as error:
                self._fault("Finishing", error)
        if self._player:
            self._player.finish()
        name = read_status("/proc/self/comm").decode(errors="replace").rstrip("\n")
        self.notes.facts.update(end_ns=now_ns(), stopped_early=early, last_name=name)
        if self._begin_ns:
            self.notes.attempt("Writing the last records", self._flush)
        if self._player and early:
            self._player.allow_ending()
        if active is self:
            active = None
        self.patches.remove()
        self._own_patches.remove()

    def _fault(self, what: str, error: Exception) -> None:
        self.notes.fault(what, error)

    def _new_loop(self) -> Loop:
        """A thread that has an ended one's identifier goes on with its loop, so threads that come and go add none."""
        loop = self._loops.get(get_ident()) or self._loops.setdefault(get_ident(), Loop(self.follower))
        if self.stopped or self.notes.facts["role"] == "worker":
            loop.stop()
        return loop

    def _start_sampling(self, wanted: str) -> None:
        if wanted != "none":
            self.notes.attempt("Starting the sampler", self.sampling.start, wanted, self.spool, self.watcher)

    def on_progress(self, leader: Loop) -> tuple[int, int]:
        """See `Schedule`. This applies `--steps` and `--duration`."""
        options, now = self.options, now_ns()
        recorded = leader.steps - options.first_step
        if recorded <= 0:
            for loop in list(self._loops.values()):
                loop.forget()
            self._loop_start_ns = 0
            self._skipping = recorded < 0
            if not self._skipping and self.notes.facts["sampler"] == "none":
                self._start_sampling(options.sampler)  # It begins with the first wanted step, and so at its full rate.
            return recorded, 0
        if not self._loop_start_ns:
            self._loop_start_ns = now
            self.sampling.sampler.begin_loop()
            if self.notes.facts.pop("sampled_until_ns", 0):
                self._start_sampling(options.sampler)
        last_step = sys.maxsize if options.last_step is None else options.last_step
        if leader.steps >= last_step or now >= self.deadline_ns() or self.spool.broken:
            leader.touch()
            if self.sampling.outside and options.duration_seconds is None and options.last_step is None:
                self.notes.facts["sampler_limit_seconds"] = self.sampling.outside.MOST_SECONDS
            self.finish(early=not self.spool.broken)
            return 0, 0
        return recorded, last_step

    def deadline_ns(self) -> float:
        """See `Schedule`."""
        options, other = self.options, self.sampling.outside
        seconds = options.duration_seconds
        if other and (not self._loop_start_ns or (seconds is None and options.last_step is None)):
            seconds = max(other.MOST_SECONDS, seconds or 0)
        return math.inf if seconds is None else (self._loop_start_ns or self._begin_ns) + seconds * 1e9

    def _stop_outside_sampler(self) -> None:
        """It keeps every sample, and no loop has begun. If one does, it starts anew."""
        if self.sampling.outside and not self._loop_start_ns:
            self.notes.facts.update(sampled_until_ns=now_ns())
            self.notes.attempt("Stopping the sampler", self.sampling.stop_outside)

    def _watch(self) -> int:
        """One turn of the collectors' thread. Returns the time until the next."""
        sampler, watcher = self.sampling.sampler, self.watcher
        self.dispatched.look()
        if sampler.running:
            sampler.look(watcher.gil_was_free)
            watcher.keen = sampler.looks_alone
        now = now_ns()
        # An open window can take in a few hundred operator calls in a millisecond, and each adds to its stall.
        if now >= self._watched_ns or self._window.is_open:
            self._watched_ns = now + (_WINDOW_WATCH_NS if self.follower.watch_window() else 5 * _WINDOW_WATCH_NS)
            if not self._loop_start_ns and self.sampling.outside and now >= self.deadline_ns():
                ask_main_thread(self._stop_outside_sampler)
        # An `exec`, or the signal with which a pool ends its workers, loses whatever has not been written by then.
        early_ns = FLUSH_NS if self.notes.facts["role"] == "worker" else (now - self._begin_ns) // 8
        early_ns = max(_SOONEST_FLUSH_NS, early_ns)
        if now - self._flushed_ns >= min(FLUSH_NS, early_ns):
            self._flushed_ns = now
            if self.follower.device:
                self.follower.device.read_marks()
            self.follower.read_process_state()
            self.notes.attempt("Writing records", self._flush)
        delay_ns = sampler.time_to_next_look() if sampler.running else self._watched_ns - now
        return min(delay_ns, self._player.watch()) if self._player else delay_ns

    def _flush(self) -> None:
        if not self._flushing.acquire(timeout=1):
            return
        try:
            sampler = self.sampling.sampler
            self.notes.attempt("Listing the imported modules", self._imported.note_new, self.notes)
            self.notes.attempt("Reading torch.compile's records", self._compiler.note_new, self.notes)
            state = without_collections(self._state)
            # Stacks last: whatever the rest refers to has been numbered by then.
            queues: dict[str, list[Any]] = {
                **{f"samples {thread}": rows for thread, rows in sampler.finished_rows().items()},
                **{f"segments {key}": loop.finished for key, loop in list(self._loops.items()) if not self._skipping},
                **self.notes.rows,
                "stacks": sampler.stacks.new_stacks,
                "frames": sampler.stacks.new_frames,
            }
            record = {name: queue[:] for name, queue in queues.items() if queue}
            if record and (self.spool.append(record) or self.spool.broken):
                for name, written in record.items():
                    del queues[name][: len(written)]
            self.spool.replace_state(state)
        finally:
            self._flushing.release()

    def _state(self) -> dict[str, Any]:
        sampler = self.sampling.sampler
        loops = {} if self._skipping else dict(self._loops)
        return {
            **self.notes.state(),
            **self.follower.state(),
            "flushed_ns": now_ns(),
            "cpu_ns": time.process_time_ns(),
            "loops": {key: {"row": loop.running_row(), "model": loop.model} for key, loop in loops.items() if loop.row},
            "growing_samples": sampler.growing_rows(),
            "thread_names": dict(sampler.names),
            "periods": sampler.periods[:],
            "lone_looks": sampler.lone_looks[:],
        }

    def _on_multiprocessing(self, module: Any) -> None:
        def finishing(original: Function) -> Function:
            def bootstrap(*args: Any, **kwargs: Any) -> Any:
                status = 1
                try:
                    status = original(*args, **kwargs)
                    return status
                finally:
                    self.notes.facts["crashed"] = bool(status)
                    self.finish()  # A forked process leaves by os._exit, and runs no atexit.

            return bootstrap

        self._own_patches.wrap(module.BaseProcess, "_bootstrap", finishing)

    def _give_way_to_tracers(self, event: str, _arguments: object) -> None:
        if event != "sys.settrace" or self.stopped or sys.gettrace() is not None:
            return
        # A tracer that native code sets, as coverage's does, steps into nothing.
        if "settrace" in sys._getframe(1).f_code.co_names:
            sampler = self.sampling.sampler
            sampler.stop() if sampler.main_looks_at_itself else sampler.stop_timer()
            self.follower.drive_window(self._window.close)
            self.patches.remove()
            self.notes.notice(
                "debugger",
                "The job started a debugger or another tracer, which would have stepped into the probes. They were "
                "taken off, so later steps are not counted.",
            )

    def _resume_watching(self) -> None:
        self.notes.attempt("Starting the collectors' thread again", self.watcher.come_back)

    def _before_fork(self) -> None:
        if not self.stopped:
            # The child would inherit the profiler, and fill its memory.
            self.follower.drive_window(self._window.close)
            self.watcher.before_fork()

    def _after_fork(self) -> None:
        if not self.stopped:
            _parents.append(self.follower)
            self.watcher.abandon()
            self.notes = Notes()
            self.sampling.after_fork(self.notes)
            self._reset()
            self.threads.loop = self._new_loop()
