"""Runs the collectors in one process, from start-up or a fork to the end."""

from __future__ import annotations

import math
import os
import sys
import threading
import time
from typing import Any

from tracediff_collectors import faults, other_samplers, probes
from tracediff_collectors.options import Options
from tracediff_collectors.patching import Patches
from tracediff_collectors.probes.inspection import Inspection
from tracediff_collectors.repeats import PATIENCE, Repeats
from tracediff_collectors.sampler import PERIOD_NS, Sampler
from tracediff_collectors.segments import Segments
from tracediff_collectors.spool import Spool, clock_zero_ns
from tracediff_collectors.usage import Usage
from tracediff_collectors.window import Window

FLUSH_NS = 800_000_000
_EARLY_SNAPSHOTS = (1, 2, 4, 8, 16)
"""So that a short run has its clocks read too."""
MOST_SPOOL_FILES = 1024
_DEVICE_WINDOW_PERIOD_NS = 997_331

active: Recorder | None = None


class Recorder:
    """What the probes report to."""

    def __init__(self, options: Options) -> None:
        global active
        self.options = options
        self._reset()
        self.patches = Patches(self.fault)
        probes.attach(self)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self.close_window, after_in_child=self._after_fork)
        active = self

    def _reset(self) -> None:
        self.busy = False
        """Whether the loop is inside a probed call. Calls nested in one are not events of the loop."""
        self.stopped = False
        self.loop_thread = 0
        self.spool = Spool(self.options.spool)
        self.segments = Segments(time.perf_counter_ns, self._on_step)
        self._repeats = Repeats(self.segments, time.perf_counter_ns, self._leave_short_cut)
        self.events: Segments | Repeats = self.segments
        """What takes the loop's events."""
        self.sampler = Sampler(self._on_sample, self.fault)
        self.window = Window(self.spool.path("operators"))
        self.window.declined = not self.options.operators
        self.inspection = Inspection(self.fault)
        self.facts: dict[str, Any] = {"role": "main"}
        self.worker_launches: list[list[Any]] = []
        self._usage = Usage()
        self._notices: dict[str, list[str]] = {}
        self._other_sampler: other_samplers.PySpy | other_samplers.Pyinstrument | None = None
        self._limit_seconds = self.options.duration_seconds
        self._skipping = self.options.first_step > 0
        self._begun = False
        self._trained = self._several_passes = False
        self._loop_start_ns = 0
        self._flushed_ns = self._snapshot_ns = time.perf_counter_ns()
        self._flushing = threading.Lock()

    def begin(self) -> None:
        """Check in, and start sampling."""
        if self._begun:
            return
        self._begun = True
        header = {"pid": os.getpid(), "role": self.facts["role"], "begin_ns": time.perf_counter_ns()}
        self.spool.append({**header, "clock_zero_ns": clock_zero_ns()})
        wanted = self.facts["sampler"] = self.options.sampler
        worker = self.facts["role"] == "worker"
        if (wanted != "none" and worker) or (wanted in ("auto", "timer") and not self._skipping):
            self._start_timer()

    def begin_worker(self) -> None:
        """This process is a DataLoader worker: sample it, and count no steps in it."""
        self.facts["role"] = "worker"
        self.busy = True
        if len(os.listdir(self.options.spool)) < MOST_SPOOL_FILES:
            self.begin()

    def claim_loop(self) -> None:
        """The calling thread runs the loop."""
        first = not self.loop_thread
        self.begin()
        self.loop_thread = threading.get_ident()
        self.sampler.follow(self.loop_thread)
        self.facts["loop_thread"] = self.loop_thread
        self.facts["off_main_thread"] = self.loop_thread != threading.main_thread().ident
        if not first:
            self.facts["thread_changes"] = self.facts.get("thread_changes", 0) + 1
            return
        self.inspection.read_process()
        if self.options.sampler in other_samplers.BY_NAME and not self._skipping:
            self._start_other_sampler()

    def mark(self, rows: int | None) -> None:
        """The script marks a step."""
        if not self.stopped and self.facts["role"] == "main":
            try:
                if self.loop_thread != threading.get_ident():
                    self.claim_loop()
                self.events.mark(max(0, int(rows or 0)))
            except Exception as error:
                self.fault("Marking a step", error)

    def notice(self, kind: str, message: str) -> None:
        """Leave a caveat with the capture."""
        messages = self._notices.setdefault(kind, [])
        if message not in messages and len(messages) < 8:
            messages.append(message)

    def fault(self, what: str, error: Exception) -> None:
        """Turn our failure into a warning. Call it from an `except` block."""
        if faults.belongs_to_job(error):
            raise error
        self.notice("probe_off", f"{what} failed and was left out ({type(error).__name__}: {str(error)[:200]}).")

    def stop_using_signals(self, reason: str) -> None:
        """The job is about to do something that the signal timer would disturb."""
        if self.sampler.uses_signals:
            self.sampler.fall_back()
            self._note_fallback(reason)

    def close_window(self) -> None:
        """End the operator window now. A forked child would inherit the profiler, and fill its memory."""
        if self.window.is_open:
            self._drive_window(self.window.close)

    def finish_at_exit(self) -> None:
        """The interpreter is ending. A shell wrapper may hide from the launcher that it is because of an exception."""
        self.facts["crashed"] = faults.ended_by_exception()
        self.finish()

    def finish(self, early: bool = False) -> None:
        """Stop, and write what is left."""
        global active
        if self.stopped:
            return
        self.stopped = self.busy = True
        try:
            self.sampler.stop()
            if self._other_sampler and (flaw := self._other_sampler.stop()):
                self.notice("sampler_displaced", flaw)
            self.close_window()
            if self.facts["role"] == "main":
                self.inspection.finish()
        except Exception as error:
            self.fault("Finishing", error)
        self.facts.update(end_ns=time.perf_counter_ns(), stopped_early=early)
        try:
            if self._begun:
                self._flush(wait_seconds=1)
        except Exception as error:
            self.fault("Finishing", error)
        if active is self:
            active = None
        if not self.options.overrides:
            self.patches.remove()

    def _start_timer(self) -> None:
        self.facts["sampler"] = "timer"
        reason = self.sampler.start()
        if reason:
            self._note_fallback(reason)

    def _start_other_sampler(self) -> None:
        name = self.options.sampler
        try:
            self._other_sampler = other_samplers.BY_NAME[name](self.spool)
        except other_samplers.RefusedError as refusal:
            self.notice("sampler_fallback", f"{name} could not be used ({refusal}), so the timer sampled instead.")
            self._start_timer()
            return
        self.facts["sampler_start_ns"] = time.perf_counter_ns()
        if self.options.duration_seconds is None and self.options.last_step is None:
            self._limit_seconds = self.facts["sampler_limit_seconds"] = self._other_sampler.MOST_SECONDS

    def _note_fallback(self, reason: str) -> None:
        self.facts["sampler"] = "thread"
        self.notice(
            "sampler_fallback",
            f"The signal timer could not be used: {reason}. A thread sampled instead, which sees too little of pure "
            "Python code. The gap is unaffected; for its layers, try --sampler py-spy.",
        )

    def _on_step(self) -> None:
        options, segments, now = self.options, self.segments, time.perf_counter_ns()
        if segments.training and not self._trained:
            self._trained = True
            segments.steps = 1
            self.sampler.begin_loop()
            self.inspection.start_over()
            self._drive_window(self.window.start_over)
        if segments.several_passes and not self._several_passes:
            self._several_passes = True  # What was taken for steps so far were passes of the first one.
            segments.steps = 1
            self._drive_window(self.window.start_over)
        recorded = segments.steps - options.first_step
        segments.due_step = 0
        if recorded <= 0:
            self._skip_step()
            return
        if not self._loop_start_ns:
            self._loop_start_ns = now
            self.sampler.begin_loop()
        last_step = math.inf if options.last_step is None else options.last_step
        end_ns = math.inf if self._limit_seconds is None else self._loop_start_ns + self._limit_seconds * 1e9
        if segments.steps >= last_step or now >= end_ns:
            segments.touch()
            self.finish(early=True)
            return
        if not (self.window.saved or self.window.declined):
            self._drive_window(self.window.on_step)
        if now - self._snapshot_ns >= FLUSH_NS or recorded in _EARLY_SNAPSHOTS:
            self._take_snapshot(recorded, now)
        if recorded >= _EARLY_SNAPSHOTS[-1] and not self.window.is_open:
            segments.due_step = int(min(last_step, sys.maxsize))
            segments.due_ns = int(min(end_ns, self._snapshot_ns + FLUSH_NS))
            self.events, self._repeats.patience = self._repeats, PATIENCE

    def _leave_short_cut(self) -> None:
        self.events = self.segments

    def _take_snapshot(self, recorded: int, now: int) -> None:
        self._snapshot_ns = now
        try:
            self._usage.snapshot(recorded, self.sampler.clocks())
        except Exception as error:
            self.fault("Reading the clocks", error)
        self.sampler.set_timer()
        self._flush_if_due(now)
        if self.spool.broken:
            self.finish()

    def _skip_step(self) -> None:
        """Sampling begins with the first wanted step, and so at its full rate."""
        self.segments.forget()
        self._loop_start_ns = 0
        was_skipping, self._skipping = self._skipping, self.segments.steps < self.options.first_step
        if was_skipping and not self._skipping:
            if self.facts["sampler"] in ("auto", "timer") and not self.sampler.running:
                self._start_timer()
            elif self.facts["sampler"] in other_samplers.BY_NAME and not self._other_sampler:
                self._start_other_sampler()

    def _drive_window(self, action: Any) -> None:
        # Elsewhere, Kineto prints an error into the job's output, and crashes it if the thread ends first.
        if threading.get_ident() != threading.main_thread().ident:
            return
        was_open = self.window.is_open
        try:
            action()
        except Exception as error:
            self.window.declined = True
            self.fault("The operator window", error)
        self.segments.untimed = self.window.is_open
        self.sampler.due_ns = 0
        if was_open != self.window.is_open:
            if was_open:
                self.segments.leave_untimed()
                self.inspection.count_held_masks()
            if self.window.on_device:
                # Placing host work on the device's critical path needs more samples than a few steps would get.
                usual_ns = self.sampler.periods[-1][1] if self.sampler.periods else PERIOD_NS
                self.sampler.set_period(usual_ns if was_open else _DEVICE_WINDOW_PERIOD_NS)

    def _on_sample(self, now: int) -> None:
        if not self.busy and self.window.overdue(now):
            self.close_window()
        self._flush_if_due(now)
        self.sampler.due_ns = 0 if self.window.is_open else self._flushed_ns + FLUSH_NS

    def _flush_if_due(self, now: int) -> None:
        if now - self._flushed_ns > FLUSH_NS:
            self._flushed_ns = now
            self._flush()

    def _flush(self, wait_seconds: float = 0) -> None:
        # The signal handler may land in the middle of a flush, and must not wait for it.
        if not self._flushing.acquire(timeout=wait_seconds):
            return
        try:
            # Samples first: whatever they refer to has been numbered by then.
            queues: dict[str, list[Any]] = {
                "samples": self.sampler.samples,
                "stacks": self.sampler.stacks.new_stacks,
                "frames": self.sampler.stacks.new_frames,
                "segments": self.segments.finished,
                "launches": self.worker_launches,
            }
            record = {name: queue[:] for name, queue in queues.items() if queue}
            if record and (self.spool.append(record) or self.spool.broken):
                for name, written in record.items():
                    del queues[name][: len(written)]
            self.spool.replace_state(self._state())
        finally:
            self._flushing.release()

    def _state(self) -> dict[str, Any]:
        return {
            **self.facts,
            "flushed_ns": time.perf_counter_ns(),
            "cpu_ns": time.process_time_ns(),
            "open_segment": self.events.running_row(),
            "periods": self.sampler.periods[:],
            "skipping": self._skipping,
            "window_starts_ns": self.window.step_starts_ns if self.window.saved else [],
            "counters": dict(self._usage.totals),
            "thread_places": dict(self._usage.thread_places),
            "notices": dict(self._notices),
            **self.inspection.state(),
        }

    def _after_fork(self) -> None:
        if not self.stopped:
            self.sampler.abandon()
            if self._other_sampler:
                self._other_sampler.abandon()
            self._reset()
