"""Following the thread that runs the job's loop: its settings, its device, the operator window and the clocks.

Every thread's events are counted, and the spool's reader decides in the end whose were the steps. Meanwhile the thread
with the best claim leads, and only its steps drive anything.
"""

from __future__ import annotations

import os
import sys
import threading
from typing import TYPE_CHECKING, Any, Callable, Protocol

from tracediff_collectors.clock import now_ns
from tracediff_collectors.device import queue
from tracediff_collectors.device.launches import LaunchTrace
from tracediff_collectors.inspection import settings
from tracediff_collectors.inspection.inspection import Inspection
from tracediff_collectors.memory import Memory
from tracediff_collectors.unseen import unseen
from tracediff_collectors.usage import Usage, collections, graph_nodes, kernel_work
from tracediff_collectors.watcher import ask_main_thread
from tracediff_collectors.window import Window

if TYPE_CHECKING:
    from tracediff_collectors.loop import Loop
    from tracediff_collectors.notes import Notes
    from tracediff_collectors.sampling.sampler import Sampler

_SNAPSHOT_NS = 800_000_000
_EARLY_SNAPSHOTS = (1, 2, 4, 8, 16)
"""So that a short run has its clocks read too."""
_CLAIM_EVERY_NS = 200_000_000
_EARLY_CLAIMS = 8


class Schedule(Protocol):
    """Decides what is recorded."""

    def begin(self) -> None:
        """A thread has turned out to run a loop."""

    def on_progress(self, leader: Loop) -> tuple[int, int]:
        """The leader has ended a step. Returns how many are recorded, and the step at which to be told again."""

    def deadline_ns(self) -> float:
        """The first step that ends after this time is the last that is recorded."""


class Follower:
    """The `Observer` of every thread's loop."""

    def __init__(self, notes: Notes, sampler: Sampler, window: Window, schedule: Schedule) -> None:
        self.leader: Loop | None = None
        self.inspection = Inspection(notes)
        self.device: queue.Drained | None = None
        self.after_step: Callable[[Loop], None] | None = None
        self._notes = notes
        self._sampler = sampler
        self._window = window
        self._schedule = schedule
        self._usage = Usage()
        self._memory = Memory(notes)
        self._main = threading.main_thread().ident
        self._trained = self._several_passes = False
        self._snapshot_ns = 0

    def on_model(self, loop: Loop, root: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """The first model call of a segment begins."""
        with unseen():
            has_weights, device = settings.place_of(root, args, kwargs)
        if has_weights:
            loop.model = id(root)
        if hasattr(root, "forward"):
            loop.model_type = type(root)
        if not self._leads(loop):
            loop.look_ns = 0 if loop.steps < _EARLY_CLAIMS else now_ns() + _CLAIM_EVERY_NS
            return
        if device and "device" not in self._notes.facts:
            self._follow_device(*device)
        self.inspection.on_model(loop, root, args, kwargs, self.device.done_ns if self.device else 0)

    def on_later_model(self, root: Any) -> None:
        """Another model call of that segment begins."""
        self.inspection.on_later_model(root)

    def on_step(self, loop: Loop) -> None:
        """A step has ended."""
        now = now_ns()
        if not self._leads(loop):
            loop.due_step, loop.due_ns = sys.maxsize, now + _CLAIM_EVERY_NS
            return
        if loop.training and not self._trained:
            self._trained, loop.steps, loop.look_ns = True, 1, 0
            self._sampler.begin_loop()
            self.inspection.start_over()
            self.drive_window(self._window.start_over)
        if loop.several_passes and not self._several_passes:
            self._several_passes, loop.steps = True, 1  # What was taken for steps so far were passes of the first one.
            self.drive_window(self._window.start_over)
        recorded, due_step = self._schedule.on_progress(loop)
        loop.due_step = 0
        if recorded <= 0:
            return
        slowed = loop.untimed
        if not self._window.done:
            self.drive_window(self._window.on_step, loop)
        if self.device:
            self.device.mark_step(urgent=slowed or loop.untimed or recorded in _EARLY_SNAPSHOTS)
        if now - self._snapshot_ns >= _SNAPSHOT_NS or recorded in _EARLY_SNAPSHOTS:
            self._snapshot_ns = now
            clocks = {**self._sampler.clocks(), "graph_nodes": graph_nodes()}
            self._notes.attempt("Reading the clocks", self._usage.snapshot, recorded, clocks)
            self._memory.read_host()
            if self.device and not self.device.left_alone:
                self._memory.read_device(self._notes.facts["device"], getattr(self.device, "index", None))
        if recorded >= _EARLY_SNAPSHOTS[-1] and (self._window.done or loop.thread != self._main):
            loop.due_step = due_step
            due_ns = now + queue.MARK_EVERY_NS if self.device else self._snapshot_ns + _SNAPSHOT_NS
            loop.due_ns = int(min(due_ns, self._schedule.deadline_ns()))
        if self.after_step:
            self._notes.attempt("Taking turns", self.after_step, loop)

    def drive_window(self, action: Callable[..., None], *args: Any) -> None:
        """Do something that may open or close the window."""
        # Elsewhere, Kineto prints an error into the job's output, and crashes it if the thread ends first.
        loop, window = self.leader, self._window
        if loop is None or threading.get_ident() != self._main or loop.thread != self._main:
            return
        try:
            action(*args)
        except Exception as error:
            window.done = True
            self._notes.fault("The operator window", error)
        finally:
            if loop.untimed and not window.slows_steps:
                loop.leave_untimed()
            loop.untimed = window.slows_steps

    def watch_window(self) -> bool:
        """For the collectors' thread: keep the window within its bounds. Returns whether that is still needed."""
        if self.leader is None or self._window.done:
            return False
        if self._notes.attempt("Watching the operator window", self._window.must_close):
            ask_main_thread(self._end_window)
        return self._window.is_open or self.leader.just_active()

    def read_process_state(self) -> None:
        """For any thread: note the memory, or in a worker the cores that it may run on."""
        if self._notes.facts["role"] == "main":
            self._memory.read_host()
        elif hasattr(os, "sched_getaffinity"):
            cores = self._notes.attempt("Reading a worker's cores", os.sched_getaffinity, os.getpid())
            self._notes.facts["cores"] = sorted(cores or ())

    def leave_device(self, left: bool) -> None:
        """Say whether nothing of ours may touch the device."""
        if left:
            self.drive_window(self._window.close)
        if self.device:
            self.device.leave_alone(left)

    def finish(self) -> None:
        """The recording is ending."""
        self.drive_window(self._window.close)
        if self.device:
            self.device.read_marks()
        if self._notes.facts["role"] == "main":
            self._memory.read_host(last=True)
            self.inspection.finish(self.device.done_ns if self.device else 0)

    def state(self) -> dict[str, Any]:
        """What is not in the notes, for the spool."""
        usage = self._usage
        # With no steps, the counts are the whole process's.
        counters = dict(usage.totals) or {**collections(), **kernel_work()}
        return {"counters": counters, "thread_places": dict(usage.thread_places), **self.inspection.state()}

    def _end_window(self) -> None:
        if self.leader:
            self.drive_window(self._window.pause if self.leader.busy else self._window.close)

    def _leads(self, loop: Loop) -> bool:
        leader = self.leader
        if leader is loop:
            return True
        if leader is not None:
            mine, theirs = ((one.marked, one.training, bool(one.model)) for one in (loop, leader))
            silent = not (leader.busy or leader.just_active())
            if mine < theirs or (mine == theirs and loop.thread != self._main and not silent):
                return False
            if leader.thread == self._main and self._window.is_open:
                ask_main_thread(self._end_window)
                return False
            leader.untimed = False
            self._usage = Usage()
            self.inspection.follow_another_thread()
        self.leader, loop.look_ns = loop, 0
        self._notes.facts["has_loop"], self._sampler.scatters = True, False
        self._schedule.begin()
        self.inspection.read_process()
        return True

    def _follow_device(self, kind: str, index: int | None) -> None:
        self._notes.facts["device"] = kind
        self.device = device = queue.follow(kind, index, self._notes)
        if isinstance(device, queue.Queue):
            self._window.device, self._window.launches = (kind, device.index), LaunchTrace(device, self._sampler)
            # A host that spins while it waits for the device gets the signal only afterwards, when the device is idle.
            self._sampler.stop_timer()
            self._sampler.on_ticks = device.on_ticks
