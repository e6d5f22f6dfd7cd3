"""Starting and stopping the sampler that was asked for, or the best one that can be had in its place."""

from __future__ import annotations

import contextlib
import signal
import sys
import time
from typing import TYPE_CHECKING

from tracediff_collectors.clock import now_ns
from tracediff_collectors.sampling import outside, snapshot
from tracediff_collectors.sampling.sampler import Sampler

if TYPE_CHECKING:
    from tracediff_collectors.notes import Notes
    from tracediff_collectors.patching import Patches
    from tracediff_collectors.sampling.gil import SwitchInterval
    from tracediff_collectors.spool import Spool
    from tracediff_collectors.watcher import Watcher

_INTERVAL_IN_USE = "the job uses the switch interval"


class Sampling:
    """One for the process and all that it forks, since it has changed the interpreter for all of them."""

    def __init__(self, patches: Patches, notes: Notes) -> None:
        self.sampler = Sampler(notes)
        self.outside: outside.PySpy | outside.Pyinstrument | None = None
        self._patches = patches
        self._notes = notes
        self._interval: SwitchInterval | None = None
        self._watcher: Watcher | None = None
        self._job_uses_interval = self._job_uses_wakeups = False

    def start(self, wanted: str, spool: Spool, watcher: Watcher) -> None:
        """Begin, and note the name of the sampler that is really used."""
        facts = self._notes.facts
        if wanted in outside.BY_NAME:
            try:
                self.outside = outside.BY_NAME[wanted](spool)
                facts.update(sampler=wanted, sampler_start_ns=now_ns())
                return
            except outside.RefusedError as refusal:
                message = f"{wanted} could not be used ({refusal}), so the timer sampled instead."
                self._notes.notice("sampler_fallback", message)
        linux = sys.platform == "linux" and wanted != "portable"
        self._watcher, self.sampler.main_looks_at_itself = watcher, not snapshot.has_gil()
        watcher.on_waking = self.sampler.glance
        try:
            facts["sampler"] = self._wake_on_time(watcher, linux)
        except (ImportError, OSError) as error:
            self._wait_for_turns(str(error))
        self.sampler.scatters = not self._notes.facts.get("has_loop")
        self.sampler.start(thread_clocks=linux and hasattr(time, "pthread_getcpuclockid"))
        if facts["sampler"] == "timer" and not self._job_uses_wakeups:
            from tracediff_collectors.sampling.cpu_timer import CpuTimer

            with contextlib.suppress(OSError):
                self.sampler.use_timer(CpuTimer(self.sampler.on_signal))
        watcher.wake()

    def stop(self) -> None:
        """End whichever is running."""
        self.sampler.stop()
        self.stop_outside()

    def stop_outside(self) -> None:
        """End py-spy or pyinstrument."""
        running, self.outside = self.outside, None
        if running and (flaw := running.stop()):
            self._notes.notice("sampler_displaced", flaw)

    def after_fork(self, notes: Notes) -> None:
        """In the child: the timers and the thread stayed with the parent."""
        if self._interval and not self._job_uses_interval:
            self._interval.restore()
        self._watcher = None
        self.sampler.timer = None
        self.sampler.stop()
        if self.outside:
            self.outside.abandon()
        self.sampler, self.outside, self._notes = Sampler(notes), None, notes

    def _wake_on_time(self, watcher: Watcher, linux: bool) -> str:
        if self.sampler.main_looks_at_itself:
            self._notes.notice(
                "sampler_fallback", "This Python runs without the GIL, so only its main thread is sampled."
            )
            return "thread"
        if self._job_uses_interval:
            raise OSError(_INTERVAL_IN_USE)
        from tracediff_collectors.sampling import alarms, cpu_timer, gil

        if self._interval is None:
            self._interval = gil.SwitchInterval()
            for name in ("getswitchinterval", "setswitchinterval"):
                self._patches.before_lookup(sys, name, self._leave_interval)
            if linux:
                self._patches.before_lookup(signal, "set_wakeup_fd", self._leave_wakeups)
                cpu_timer.give_way_to_the_job(
                    self._patches, lambda: self.sampler.timer, lambda: self.sampler.stop_timer()
                )
        if linux:
            with contextlib.suppress(OSError):
                watcher.alarm = alarms.DescriptorAlarm(self._interval)
                return "timer"
        watcher.alarm = alarms.PortableAlarm(self._interval)
        return "portable"

    def _leave_interval(self) -> None:
        """The job may read or set the switch interval at any moment from now on, so the alarm must not write to it."""
        self._job_uses_interval = True
        if self._watcher and self._watcher.alarm:
            self._watcher.drop_alarm()
            self._wait_for_turns(_INTERVAL_IN_USE)

    def _leave_wakeups(self) -> None:
        """Each of the timer's signals would write to the job's wake-up descriptor."""
        self._job_uses_wakeups = True
        self.sampler.stop_timer()

    def _wait_for_turns(self, reason: str) -> None:
        self._notes.facts["sampler"] = "thread"
        self._notes.notice(
            "sampler_fallback",
            f"The sampling thread must wait its turn here ({reason}), and so may see too little of pure Python code. "
            "The gap is unaffected; for its layers, try --sampler py-spy.",
        )
