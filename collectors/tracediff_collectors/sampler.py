"""Stack samples, each weighted by the ticks that have come due since the last."""

from __future__ import annotations

import threading
import time
from typing import TYPE_CHECKING, Callable

from tracediff_collectors.garbage import Collections
from tracediff_collectors.stacks import Stacks, current_frames
from tracediff_collectors.timer import SignalTimer, ThreadTimer

if TYPE_CHECKING:
    from types import FrameType

PERIOD_NS = 4_987_331
"""About 200 Hz, and no round number, so that it keeps in step with no loop."""
SAMPLES_PER_DOUBLING = 30_000
"""After this many samples the period doubles, so a job that runs twice as long adds only as many again."""
EARLY_DOUBLINGS = (100, 400)
"""A loop's first doublings come after so many samples each. A short loop needs the full rate, though it is dear.

Going straight to 50 Hz saves little, and a cost of a tenth of a two-second loop is then often missed.
"""


class Sampler:
    """Samples one thread."""

    def __init__(
        self,
        after_sample: Callable[[int], None],
        on_fault: Callable[[str, Exception], None],
        clock: Callable[[], int] = time.perf_counter_ns,
    ) -> None:
        self.stacks = Stacks()
        self.samples: list[tuple[int, int, int, int]] = []
        """(time, stack, weight, whether the thread was blocked)"""
        self.marker = ""
        """Names what the thread is doing where its stack cannot show it."""
        self.thread = self._main = threading.main_thread().ident or 0
        self.period_ns = PERIOD_NS
        self.periods: list[tuple[int, int]] = []
        """(time, period) for each doubling."""
        self.own_ns = 0
        self.due_ns = 0
        """From when `after_sample` wants to be called."""
        self._after_sample = after_sample
        self._on_fault = on_fault
        self._clock = clock
        self._collections = Collections(clock)
        self._signal_timer: SignalTimer | None = None
        self._thread_timer: ThreadTimer | None = None
        self._counted_ns = clock()
        self._cpu_ns = 0
        self._until_doubling = SAMPLES_PER_DOUBLING
        self._early: list[int] = []
        self._sampling = False

    @property
    def uses_signals(self) -> bool:
        """Whether the signal timer exists."""
        return self._signal_timer is not None

    @property
    def running(self) -> bool:
        """Whether either timer does."""
        return self.uses_signals or self._thread_timer is not None

    def clocks(self) -> dict[str, int]:
        """The time spent so far in sampling and in garbage collection."""
        return {"sampler_ns": self.own_ns, "gc.ns": self._collections.total_ns} if self.running else {}

    def start(self) -> str | None:
        """Start, and return why the signal timer could not be used, if it could not."""
        self._collections.watch()
        self._counted_ns = self._clock()
        try:
            self._signal_timer = SignalTimer(self.tick)
        except OSError as error:
            self.fall_back()
            return str(error)
        self.follow(self.thread)
        return None

    def follow(self, thread: int) -> None:
        """Sample this thread. A signal handler cannot: it does not run while the main thread waits in `join`."""
        self.thread = thread
        if self.running and thread != self._main:
            self._start_thread_timer()
        self.set_timer()

    def fall_back(self) -> None:
        """Go on without signals."""
        self._stop_signal_timer()
        self._start_thread_timer()

    def begin_loop(self) -> None:
        """Have the first doublings come early."""
        if not self.periods:
            self._until_doubling, *self._early = EARLY_DOUBLINGS

    def set_period(self, period_ns: int) -> None:
        """Change the rate."""
        self.period_ns = period_ns
        self._counted_ns = self._clock()
        self.set_timer()

    def set_timer(self) -> None:
        """Ask for a signal at the next tick. Asking again does no harm, and makes up for a signal that was lost."""
        timer = self._signal_timer
        if timer and self.thread == self._main:
            timer.fire_in(self.period_ns - (self._clock() - self._counted_ns) % self.period_ns)

    def stop(self) -> None:
        """Stop sampling."""
        self._collections.leave()
        self._stop_signal_timer()
        timer, self._thread_timer = self._thread_timer, None
        if timer:
            timer.stop()

    def abandon(self) -> None:
        """After a fork: the timers stayed with the parent."""
        self._collections.leave()
        self._signal_timer = self._thread_timer = None
        self._sampling = True

    def tick(self, number: int, frame: FrameType | None) -> None:
        """Give the ticks that are due to the current stack. `number` is the signal's, or 0 from the thread."""
        if self._sampling or (not number and self._signal_timer and self.thread == self._main):
            return
        now = self._clock()
        try:
            self._sampling = True
            if now - self._counted_ns >= self.period_ns:
                self._sample(now, frame if self.thread == self._main else None)
                if now >= self.due_ns:
                    self._after_sample(now)
        except RecursionError:
            pass  # The job is near its limit; the ticks stay due or are dropped.
        except Exception as error:
            self._on_fault("The sampler", error)
            self.stop()
        finally:
            self._sampling = False
            self.set_timer()
            self.own_ns += self._clock() - now

    def _sample(self, now: int, frame: FrameType | None) -> None:
        # Whole ticks, and not the time since the last sample: a long native call delays the handler, and would
        # swallow the Python time that came before it.
        from_ns, period_ns = self._counted_ns, self.period_ns
        weight_ns = (now - from_ns) // period_ns * period_ns
        self._counted_ns = until_ns = from_ns + weight_ns
        blocked = 0
        if frame is None:
            frame = current_frames().get(self.thread)
        else:
            cpu_ns = time.thread_time_ns()
            blocked = int((cpu_ns - self._cpu_ns) * 5 < weight_ns)
            self._cpu_ns = cpu_ns
        garbage, garbage_ns = self._collections, 0
        if garbage.events or garbage.running_since_ns:
            garbage_ns = garbage.take_ticks(from_ns, until_ns, period_ns) * period_ns
        if garbage_ns:
            self.samples.append((until_ns, self.stacks.number(frame, "garbage collection"), garbage_ns, 0))
        if weight_ns > garbage_ns:
            self.samples.append((until_ns, self.stacks.number(frame, self.marker), weight_ns - garbage_ns, blocked))
        self._until_doubling -= 1
        if not self._until_doubling:
            self._until_doubling = self._early.pop(0) if self._early else SAMPLES_PER_DOUBLING
            self.period_ns = period_ns * 2 + 1
            self.periods.append((now, self.period_ns))

    def _start_thread_timer(self) -> None:
        if self._thread_timer is None:
            self._thread_timer = ThreadTimer(self.tick, lambda: self.period_ns)

    def _stop_signal_timer(self) -> None:
        timer, self._signal_timer = self._signal_timer, None
        if timer:
            timer.stop()
