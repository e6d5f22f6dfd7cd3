"""The operator window: which warm steps are recorded in detail. They stay out of the timings."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Generator

from tracediff_collectors import gloo_safety
from tracediff_collectors.clock import now_ns
from tracediff_collectors.counting import CallCounter
from tracediff_collectors.modules import ModuleSpans
from tracediff_collectors.profiler import Profiler
from tracediff_collectors.usage import graph_nodes, resident_bytes

if TYPE_CHECKING:
    from tracediff_collectors.device.launches import LaunchTrace
    from tracediff_collectors.loop import Loop
    from tracediff_collectors.notes import Notes

WARM_STEPS = 4
STEPS = 3
_SLOW_NS = 500_000_000
"""Steps as long as this get a shorter warm-up and a shorter window, since such runs have few of them."""
_PATIENCE_NS = 1_000_000_000
_MOST_ATTEMPTS = 3
_LONGEST_CYCLE, _LAST_CHANCE = 64, 256
"""A window takes in up to this many steps to reach from one update to the next, and opens no later than this step."""
_MOST_QUIET_STEPS = 64
"""A loop may always have a collective under way. Those that it began while being recorded are done by then."""
_EVENT_BYTES, _EVENT_PEAK_BYTES = 460, 3_000
"""What torch's profiler holds for each operator call while it runs, and when it stops. Stopping takes 25 µs a call."""
_LEAST_EVENTS, _MOST_EVENTS, _SHARE_OF_MEMORY = 25_000, 60_000, 0.1
"""The operator calls that a window may hold: the least in any job, and more if that is a small share of its memory."""
_EVENTS_PER_MODULE, _EVENTS_PER_NODE = 10, 16
"""Typical operator calls for each module that is called and for each node of the backward graph."""
_UNFORESEEN_EVENTS = 10_000
"""This many calls beyond twice the typical number come from a Python loop over tensors, which may go on and on."""
_QUICKEST_EVENT_NS = 3_000
_LOPSIDED = 4
"""A step with this many times the calls of the one before the window holds other work, such as an evaluation."""


class Window:
    """Opens and closes on the main thread, at the ends of steps."""

    def __init__(self, path: str, notes: Notes, kernels: bool = False) -> None:
        self.path = path
        self.done = False
        """Whether it will not open again in this loop."""
        self.slows_steps = False
        self.launches: LaunchTrace | None = None
        self.modules = ModuleSpans()
        self.device: tuple[str, int] | None = None
        self._kernels = kernels
        self._notes = notes
        self._counter = CallCounter(notes)
        self._recording: Generator[None, None, None] | None = None
        self._profiler: Profiler | None = None
        self._opening = False
        self._guarded, self._outgrown = True, False
        self._most_events = _LEAST_EVENTS
        self._usual_bytes = self._opened_ns = 0
        self._restart()

    @property
    def is_open(self) -> bool:
        """Whether the profiler is running."""
        return self._profiler is not None

    def on_step(self, loop: Loop) -> None:
        """A step has just ended."""
        if self.done or "torch" not in sys.modules:
            self.done = True
            return
        self._measure_step(loop)
        if self._recording is None and (steps := self._steps_to_record()):
            self._recording = self._record(steps)
        if self._recording and next(self._recording, True):
            self._recording = None
        self._step_began_ns = now_ns()

    def must_close(self) -> bool:
        """For the collectors' thread: whether the profiler, which keeps all that it sees, is running away."""
        now, resident = now_ns(), resident_bytes()
        if not self.is_open:
            self._usual_bytes = max(self._usual_bytes, resident)
            return False
        events = min((resident - self._usual_bytes) // _EVENT_BYTES, (now - self._opened_ns) // _QUICKEST_EVENT_NS)
        self._outgrown = self._outgrown or (self._guarded and events > self._most_events)
        return self._outgrown or now - self._step_began_ns > _PATIENCE_NS + 4 * self._longest_step_ns

    def pause(self) -> None:
        """Record nothing more, where it is not safe to stop. The window closes at the end of the step."""
        if self._profiler:
            self.modules.stop()
            self._profiler.pause()
            self._counter.stop(None)
            self._outgrown = True

    def close(self) -> None:
        """Stop now. The step that is under way is not counted."""
        recording = self._recording
        if recording and not recording.gi_running:  # type: ignore[attr-defined]
            self._recording = None
            recording.close()

    def decline(self) -> None:
        """The job wants the profiler for itself."""
        if not self._opening:
            self.done, self._gave_up = True, False

    def start_over(self) -> None:
        """The steps so far were not the loop's: evaluation ahead of training, say."""
        self.close()
        self.done = self.done and not self._gave_up
        if self._held is not None:
            self._notes.facts.pop("window_ns", None)
            self._notes.rows["calls"].append([0, []])  # The reader takes the latest counts.
        self._notes.retract("no_operators")
        self._restart()

    def _restart(self) -> None:
        self._attempts, self._gave_up = 0, False
        self._steps_seen = self._step_began_ns = self._longest_step_ns = self._step_events = 0
        self._slow = self._lopsided = False
        self._usual_events = 0
        self._counts = (0, 0, 0)
        self._updates = [0]
        """The steps that ended with an update, after the start."""
        self._held: range | None = None
        """The steps that the saved trace holds."""

    def _measure_step(self, loop: Loop) -> None:
        counts, before = (loop.calls, graph_nodes(), loop.updates), self._counts
        self._counts = counts
        self._step_events = _EVENTS_PER_MODULE * (counts[0] - before[0]) + _EVENTS_PER_NODE * (counts[1] - before[1])
        self._lopsided |= self.is_open and self._step_events > _LOPSIDED * self._usual_events > 0
        step_ns = now_ns() - self._step_began_ns if self._steps_seen else 0
        self._longest_step_ns, self._slow = max(self._longest_step_ns, step_ns), step_ns > _SLOW_NS
        self._steps_seen += 1
        if counts[2] > before[2]:
            self._updates.append(self._steps_seen)

    def _steps_to_record(self) -> int:
        """How many, beginning now. With accumulation, or GradScaler's early skips, only whole cycles are typical."""
        seen, updates = self._steps_seen, self._updates
        if seen < WARM_STEPS and not self._slow:
            return 0
        roomy = int(_SHARE_OF_MEMORY * resident_bytes() / _EVENT_PEAK_BYTES)
        self._most_events = min(max(_LEAST_EVENTS, roomy), _MOST_EVENTS)
        affordable = min(self._most_events // max(1, self._step_events), _LONGEST_CYCLE)
        cycle = updates[-1] - updates[-2] if updates[-1] == seen else 0
        wanted = min(1 if self._slow else STEPS, affordable)
        whole_cycles = cycle * max(1, wanted // cycle) if 0 < cycle <= affordable else 0
        if self._attempts >= _MOST_ATTEMPTS or seen > _LAST_CHANCE:
            return self._give_up()
        if not affordable:
            self._say_why_empty()
            return 0  # This step may have held an evaluation, and the next be an ordinary one.
        if self._held is None or self._lopsided:
            return whole_cycles or wanted
        if len(updates) < 3 or cycle != updates[-2] - updates[-3]:
            return 0  # Whether the trace is typical is known once updates come regularly.
        typical = sum(step in self._held for step in updates) * cycle == len(self._held)
        if not typical and not whole_cycles:
            message = f"The weights are updated every {cycle} steps, which is more than the operator window can hold."
            self._notes.notice("partial_cycle", message)
        return self._give_up() if typical or not whole_cycles else whole_cycles

    def _give_up(self) -> int:
        self.done = self._gave_up = True
        self._say_why_empty()
        return 0

    def _say_why_empty(self) -> None:
        if self._held is None:
            self._notes.notice(
                "no_operators", "No operators were recorded: a whole step of them would have stalled the job."
            )

    def _record(self, steps: int) -> Generator[None, None, None]:
        """Each `yield` lasts a step."""
        if Profiler.in_use():
            self.done = True
            return
        if gloo_safety.has_unawaited_work(sys.modules["torch"]):
            # A fork or the job's end shuts the window at once, with no step in which that work could finish.
            self.done = True
            if self._held is None:
                message = "No operators were recorded: a collective outlasts its step, which makes the profiler unsafe."
                self._notes.notice("no_operators", message)
            return
        self._attempts += 1
        self._usual_events, self._lopsided = self._step_events, False
        self._most_events = min(self._most_events, 2 * steps * self._step_events + _UNFORESEEN_EVENTS)
        self.slows_steps = True
        try:
            try:
                self._opening = True  # The probe that notices the job's own profiler will notice ours.
                profiler = Profiler(self.device if self._kernels else None)
            finally:
                self._opening = False
            yield from self._profile(profiler, steps)
            if self._notes.facts.get("world_size", 1) > 1:
                yield  # Each rank takes its own time to stop, and the next step waits for the slowest.
        finally:
            self.slows_steps = False

    def _profile(self, profiler: Profiler, steps: int) -> Generator[None, None, None]:
        bounds_ns: list[int] = []
        self._usual_bytes = max(self._usual_bytes, resident_bytes())
        self._profiler, self._opened_ns, self._outgrown = profiler, now_ns(), False
        try:
            if self.device:
                self._counter.start()  # The later steps need the profile hook, and the host's usual pace.
                yield  # The first profiled step is slow, and by a different time on each rank.
                self._counter.stop(1)
            first = self._steps_seen + 1
            profiler.start()
            self.modules.start(self._notes)
            if self.launches:
                self.launches.start()
            if not self.device:
                self._counter.start()
            bounds_ns.append(profiler.begin_step(0))
            while len(bounds_ns) <= steps:
                yield
                if self._outgrown:
                    break
                bounds_ns.append(profiler.begin_step(len(bounds_ns)) if len(bounds_ns) < steps else now_ns())
            self._counter.stop(None if self._outgrown else steps)
            quiet_steps = int(profiler.needs_quiet_step and not self._outgrown)
            for step in range(_MOST_QUIET_STEPS):
                if step >= quiet_steps and not profiler.may_be_recording_elsewhere():
                    break
                self.modules.stop()
                profiler.pause()
                yield
        finally:
            self.modules.stop()
            self._counter.stop(None)
            traced = bool(self.launches and self.launches.stop())
            self._profiler = None
            whole = len(bounds_ns) > 1
            events = profiler.stop(self.path if whole else None)
            if whole:
                self._notes.retract("no_operators")
                self._held = range(first, first + len(bounds_ns) - 1)
                self._notes.facts.update(window_ns=bounds_ns, launches_traced=traced)
                self._notes.rows["modules"].append(self._notes.attempt("Describing modules", self.modules.table) or [])
            elif self._outgrown:
                # If the trace is small, it was the job's own memory that grew.
                self._guarded = events > self._most_events // 2
                self._attempts = _MOST_ATTEMPTS if self._guarded else self._attempts
