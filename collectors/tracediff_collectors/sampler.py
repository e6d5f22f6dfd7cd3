"""Stack samples, each weighted by the ticks that have come due since the last."""

from __future__ import annotations

import sys
import threading
import time
from typing import TYPE_CHECKING, Callable

from tracediff_collectors.stacks import Stacks
from tracediff_collectors.timer import SignalTimer, ThreadTimer

if TYPE_CHECKING:
    from types import FrameType

PERIOD_NS = 4_987_331
"""About 200 Hz, and no round number, so that it keeps in step with no loop."""
SAMPLES_PER_DOUBLING = 30_000
"""After this many samples the period doubles, which bounds the file however long the job runs."""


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
        self.own_ns = 0
        self.kind = "timer"
        self._after_sample = after_sample
        self._on_fault = on_fault
        self._clock = clock
        self._timer: SignalTimer | ThreadTimer | None = None
        self._counted_ns = clock()
        self._cpu_ns = 0
        self._until_doubling = SAMPLES_PER_DOUBLING
        self._sampling = False

    @property
    def running(self) -> bool:
        """Whether a timer is set."""
        return self._timer is not None

    def start(self) -> str | None:
        """Start, and return why the signal timer could not be used, if it could not."""
        try:
            self._timer = SignalTimer(self.tick)
        except OSError as error:
            self.fall_back()
            return str(error)
        self.set_period(self.period_ns)
        return None

    def fall_back(self) -> None:
        """Go on without signals."""
        self.stop()
        self.kind = "thread"
        self._timer = ThreadTimer(self.tick)
        self.set_period(self.period_ns)

    def set_period(self, period_ns: int) -> None:
        """Change the rate."""
        self.period_ns = period_ns
        self._counted_ns = self._clock()
        if self._timer:
            self._timer.set_period(period_ns)

    def stop(self) -> None:
        """Stop sampling."""
        timer, self._timer = self._timer, None
        if timer:
            timer.stop()

    def abandon(self) -> None:
        """After a fork: the timer stayed with the parent."""
        self._timer = None
        self._sampling = True

    def tick(self, _signal: int, frame: FrameType | None) -> None:
        """Give the ticks that are due to the current stack."""
        if self._sampling:
            return
        self._sampling = True
        try:
            now = self._clock()
            # Whole ticks, and not the time since the last sample: a long native call delays the handler, and would
            # swallow the Python time that came before it.
            weight_ns = (now - self._counted_ns) // self.period_ns * self.period_ns
            if weight_ns:
                self._counted_ns += weight_ns
                blocked = 0
                if frame is None or self.thread != self._main:
                    frame = sys._current_frames().get(self.thread)
                else:
                    cpu_ns = time.thread_time_ns()
                    blocked = int((cpu_ns - self._cpu_ns) * 5 < weight_ns)
                    self._cpu_ns = cpu_ns
                self.samples.append((self._counted_ns, self.stacks.number(frame, self.marker), weight_ns, blocked))
                self._until_doubling -= 1
                if not self._until_doubling:
                    self._until_doubling = SAMPLES_PER_DOUBLING
                    self.set_period(self.period_ns * 2 + 1)
                self._after_sample(now)
                self.own_ns += self._clock() - now
        except RecursionError:
            pass  # The job is near its limit; the ticks stay due or are dropped.
        except Exception as error:
            self._on_fault("The sampler", error)
            self.stop()
        finally:
            self._sampling = False
