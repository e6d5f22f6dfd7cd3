"""Stack samples of every thread, each weighted by the ticks that have come due since the last.

The collectors' thread looks at all threads at each tick of the wall clock. When no core is free it gets its turn late,
most often just as the job goes to sleep. So on Linux the main thread's running time is sampled by a `CpuTimer`
instead, and looks count for that thread only while it sleeps, and for no longer than its CPU clock stood still. That
takes knowing who held the GIL, so while other threads are at work too, looks alone count for all of them.

Free-threaded Python has no GIL to hold a thread still. There the main thread is asked to look at itself.
"""

from __future__ import annotations

import contextlib
import itertools
import sys
import threading
import time
from _thread import allocate_lock, get_ident
from typing import TYPE_CHECKING, Callable

from tracediff_collectors.clock import now_ns
from tracediff_collectors.sampling import snapshot
from tracediff_collectors.sampling.garbage import Collections
from tracediff_collectors.sampling.gc_pause import without_collections
from tracediff_collectors.sampling.stacks import Stacks
from tracediff_collectors.watcher import ask_main_thread

if TYPE_CHECKING:
    from types import FrameType

    from tracediff_collectors.notes import Notes
    from tracediff_collectors.sampling.cpu_timer import CpuTimer

PERIOD_NS = 4_987_331
"""About 200 Hz, and no round number, so that it keeps in step with no loop."""
TICKS_PER_DOUBLING = 30_000
"""After this many ticks the period doubles, so a job that runs twice as long adds only as many samples again."""
EARLY_DOUBLINGS = (100, 400)
"""A loop's first doublings come after so many ticks each. A short loop needs the full rate, though it is dear.

Going straight to 50 Hz saves little, and a cost of a tenth of a two-second loop is then often missed.
"""
RUNNING, BLOCKED, ON_CPU = range(3)
"""A sample's state. The weight of one that is `ON_CPU` is CPU time, and leaves out waiting for a core."""
_BLOCKED_SHARE = 0.2
"""A thread counts as blocked if it ran for less than this share of the time since the last look."""
_NO_SLEEP_NS = 50_000
"""A thread that was off the CPU for less than this since the last look is not asleep now."""
_SLEEP_CREDIT_TICKS = (-4, 50)
"""How far the ticks that found the main thread asleep may run ahead of its clocks by chance, or fall behind."""
_SHARED_FROM, _SHARING_MEMORY_NS = 0.1, 200_000_000
"""Other threads are at work while they have used this share of a core, over about this long."""
_FEW_THREADS, _LOOKING_SHARE = 8, 0.03
"""With more threads than this, looks may take this share of the time."""
_LATE_NS = 250_000
"""A look that comes this long after its tick may miss a good part of Python code that runs for a millisecond."""
_MOST_NAMES = _MOST_PUT_OFF = 256
_GARBAGE = "garbage collection"


class Track:
    """One thread's samples."""

    def __init__(self) -> None:
        self.rows: list[list[int]] = []
        """[time, stack, weight, state]"""
        self.growing: list[int] | None = None
        """The latest row, which takes in the ticks that find the thread in the same place."""
        self.clock: int | None = None
        self.cpu_ns = 0
        self.seen_ns = 0

    def end_row(self) -> None:
        """Have the next tick begin a row of its own."""
        row, self.growing = self.growing, None
        if row:
            self.rows.append(row)


class Sampler:
    """`look` is for the collectors' thread, and `on_signal` for the main one."""

    def __init__(self, notes: Notes, clock: Callable[[], int] = now_ns) -> None:
        self.stacks = Stacks()
        self.tracks: dict[int, Track] = {}
        self.names: dict[int, str] = {}
        self.markers: dict[int, str] = {}
        """By thread: names what it is doing where its stack cannot show it."""
        self.awaited: dict[int, str] = {}
        """The same, for as long as the thread is blocked."""
        self.period_ns = PERIOD_NS
        self.periods: list[tuple[int, int]] = []
        """(time, period) for each doubling."""
        self.own_ns = 0
        self.lone_looks = [0, 0]
        """How many came on time and how many late, while there was nothing but looks to go by."""
        self.running = False
        self.scatters = False
        """Whether each lone look comes at a chance moment within a period after its tick.

        Regular looks can fall in with a loop's rhythm, and then see some parts of it only. Once there are steps, the
        reader evens that out, for which it needs the looks on their ticks.
        """
        self.main_looks_at_itself = False
        self.timer: CpuTimer | None = None
        self.on_ticks: Callable[[int, int], None] | None = None
        """Is told the time and the weight of each look, before the stacks are read."""
        self._notes = notes
        self._clock = clock
        self._main = threading.main_thread().ident or 0
        self._collections = Collections(clock)
        self._lock = allocate_lock()
        self._has_clocks = False
        self._others_share = 0.0
        self._counted_ns = self._looked_ns = self._look_ns = self._counted_cpu_ns = self._sleep_credit_ns = 0
        self._until_doubling = TICKS_PER_DOUBLING
        self._early: list[int] = []
        self._at_work: list[tuple[int, Callable[[], snapshot.Snapshot]]] = []
        """While looks alone count: the threads that ran since the look before, the busiest first."""
        self._glanced: dict[int, snapshot.Snapshot] = {}
        self._put_off: list[tuple[int, int, snapshot.Snapshot]] = []
        """The CPU clock, the time and the stack at each signal that came during a look."""

    @property
    def looks_alone(self) -> bool:
        """Whether the samples of running code come from looks, which must then get the GIL within microseconds."""
        return self.timer is None or self._others_share > _SHARED_FROM

    def clocks(self) -> dict[str, int]:
        """The time spent so far in sampling and in garbage collection."""
        return {"sampler_ns": self.own_ns, "gc.ns": self._collections.total_ns} if self.running else {}

    def start(self, thread_clocks: bool) -> None:
        """Count ticks from now. Without `thread_clocks`, which macOS lacks, no sample says whether it was blocked."""
        self._has_clocks = thread_clocks
        self._collections.watch()
        self._counted_ns = self._looked_ns = self._clock()
        self.running = True

    def use_timer(self, timer: CpuTimer) -> None:
        """Leave the main thread's running time to `timer`."""
        self._arm(timer)
        self.timer = timer

    def stop_timer(self) -> None:
        """Go on with looks alone. The other thread may be halfway through a look, which then keeps its timer."""
        timer, self.timer = self.timer, None
        if timer:
            timer.stop()

    def begin_loop(self) -> None:
        """Have the first doublings come early."""
        if not self.periods:
            self._until_doubling, *self._early = EARLY_DOUBLINGS

    def stop(self) -> None:
        """Stop sampling."""
        self.running = False
        self._collections.leave()
        self.stop_timer()

    def glance(self) -> None:
        """Copy the stacks of the threads at work for the next look. Call it as soon as the GIL has been taken.

        The thread that gave the GIL up may ask for it back within 50 µs, which is less than a look takes. The look
        would then go on only when that thread next lets go by itself, and see nothing but its native calls.
        """
        self._glanced.clear()
        if self._at_work:
            without_collections(self._copy_those_at_work)

    def look(self, gil_was_free: bool) -> None:
        """Give the ticks that are due to each thread's stack."""
        now = self._clock()
        if self.main_looks_at_itself and get_ident() != self._main:
            ask_main_thread(lambda: self.look(gil_was_free))
        elif self._ticks_due(now) > 0:
            self._guarded(without_collections, self._look, now, gil_was_free)
            self._look_ns = self._clock() - now

    def time_to_next_look(self) -> int:
        """That is the next tick, unless there are so many threads that looking at each tick would slow the job."""
        rest_ns = min(int(self._look_ns / _LOOKING_SHARE), 8 * self.period_ns) if len(self.tracks) > _FEW_THREADS else 0
        then_ns = self._clock() + rest_ns
        tick_ns = self._counted_ns + (max(0, self._ticks_due(then_ns)) + 1) * self.period_ns
        return rest_ns + tick_ns + self._lag_ns(tick_ns) - then_ns

    def on_signal(self, _number: int, frame: FrameType | None) -> None:
        """The CPU timer has fired."""
        try:
            # A look that lost the GIL halfway gets it back in a native call, which must not be given these ticks.
            if self._lock.locked() and frame and (timer := self.timer) and len(self._put_off) < _MOST_PUT_OFF:
                without_collections(self._put_signal_off, timer, frame)
            # Near the job's recursion limit, a collection that began here would fail to call its callbacks.
            self._guarded(without_collections, self._take_cpu_ticks, frame)
        except RecursionError:
            pass  # The job is near its limit, where even `contextlib.suppress` has no room.

    def stack_of(self, thread: int, frame: FrameType | None) -> int:
        """The number of a stack that is wanted for something other than a sample. Give `frame` on `thread` alone."""
        with self._lock:
            return self.stacks.number(self._stack(thread, frame), self.markers.get(thread, ""))

    def finished_rows(self) -> dict[int, list[list[int]]]:
        """By thread, the rows that will not grow any more. The caller removes from these lists what it has written."""
        for thread, track in list(self.tracks.items()):
            if track.seen_ns < self._looked_ns and thread != self._main:
                track.end_row()
                if not track.rows:
                    del self.tracks[thread]
        return {thread: track.rows for thread, track in list(self.tracks.items())}

    def growing_rows(self) -> dict[int, list[int]]:
        """By thread, the row that may still grow."""
        return {thread: row[:] for thread, track in list(self.tracks.items()) if (row := track.growing)}

    def _put_signal_off(self, timer: CpuTimer, frame: FrameType) -> None:
        self._put_off.append((timer.cpu_ns(), self._clock(), snapshot.of_frame(frame)))

    def _copy_those_at_work(self) -> None:
        for thread, copy in self._at_work:
            self._glanced[thread] = copy()
        self._at_work.clear()

    def _stack(self, thread: int, frame: FrameType | snapshot.Snapshot | None) -> snapshot.Snapshot:
        if isinstance(frame, snapshot.Snapshot):
            return frame
        if frame is None and thread != get_ident():
            return snapshot.of_thread(thread)
        return snapshot.of_frame(frame or sys._getframe(1))

    def _arm(self, timer: CpuTimer) -> None:
        self._counted_cpu_ns = timer.cpu_ns()
        timer.fire(self._counted_cpu_ns + self.period_ns, self.period_ns)

    def _lag_ns(self, tick_ns: int) -> int:
        return hash((tick_ns, 0)) % self.period_ns if self.scatters and self.looks_alone else 0

    def _ticks_due(self, now: int) -> int:
        ticks, since_ns = divmod(now - self._counted_ns, self.period_ns)
        return ticks - (since_ns < self._lag_ns(now - since_ns))

    def _guarded(self, action: Callable[..., None], *args: object) -> None:
        # Either thread may find the other stopped halfway through a sample. Its own ticks then stay due.
        if not self.running or self._lock.locked():
            return
        began_ns = self._clock()
        try:
            with self._lock:
                action(*args)
        except RecursionError:
            pass  # The job is near its limit.
        except Exception as error:
            self._notes.fault("The sampler", error)
            self.stop()
        finally:
            self.own_ns += self._clock() - began_ns

    def _look(self, now: int, gil_was_free: bool) -> None:
        # Whole ticks, and not the time since the last look: a native call that keeps the GIL delays the look, and
        # would swallow the Python time that came before it.
        period_ns = self.period_ns
        ticks = self._ticks_due(now)
        self._counted_ns += ticks * period_ns
        elapsed_ns, self._looked_ns = now - self._looked_ns, now
        self.lone_looks[now - self._counted_ns - self._lag_ns(self._counted_ns) > _LATE_NS] += self.looks_alone
        if self.on_ticks:
            self.on_ticks(self._counted_ns, ticks * period_ns)
        threads = {self._main} if self.main_looks_at_itself else set(snapshot.thread_ids()) - {get_ident()}
        others_ns, glanced, self._glanced = 0, self._glanced, {}
        ran: dict[int, int] = {}
        for thread in threads:
            track = self.tracks.get(thread) or self.tracks.setdefault(thread, Track())
            ran_ns, track.seen_ns = self._time_run(thread, track), now
            counted, blocked = ticks, ran_ns is not None and ran_ns < _BLOCKED_SHARE * elapsed_ns
            ran[thread] = thread == self._main if ran_ns is None else ran_ns
            if thread != self._main:
                others_ns += min(ran_ns or 0, elapsed_ns)
            elif (timer := self.timer) and not self.looks_alone:
                self._take_cpu_ticks(None)  # Any that are due belong to a native call that has not returned yet.
                off_cpu_ns = 0 if ran_ns is None else elapsed_ns - ran_ns
                counted, blocked = self._ticks_asleep(timer, ticks, off_cpu_ns, gil_was_free), True
            state = BLOCKED if blocked else RUNNING
            self._add(thread, glanced.get(thread), self._counted_ns, counted, state, moved=ran_ns != 0)
        busiest = sorted(filter(ran.get, ran), key=ran.__getitem__, reverse=True)[:_FEW_THREADS]
        if not self.looks_alone or self.main_looks_at_itself:
            busiest = []
        self._at_work = [(thread, snapshot.prepared(thread)) for thread in busiest]
        self._others_share += (others_ns - self._others_share * elapsed_ns) / max(_SHARING_MEMORY_NS, elapsed_ns)
        self._until_doubling -= ticks
        if self._until_doubling <= 0:
            self._until_doubling = self._early.pop(0) if self._early else TICKS_PER_DOUBLING
            self.period_ns = period_ns * 2 + 1
            self.periods.append((now, self.period_ns))
            if timer := self.timer:
                self._arm(timer)

    def _time_run(self, thread: int, track: Track) -> int | None:
        """The thread's CPU time since the last look at it, if that is known."""
        # A thread that has only just started has no name yet.
        if not self.names.get(thread) and len(self.names) < _MOST_NAMES:
            self.names[thread] = getattr(vars(threading)["_active"].get(thread), "name", "")
        before_ns = track.cpu_ns
        if track.clock is not None:
            try:
                track.cpu_ns = time.clock_gettime_ns(track.clock)
                return track.cpu_ns - before_ns
            except OSError:  # The thread has ended, and a new one has its identifier.
                track.clock = None
        if self._has_clocks and (clock := _thread_clocks().get(thread)) is not None:
            with contextlib.suppress(OSError):
                track.clock, track.cpu_ns = clock, time.clock_gettime_ns(clock)
        return None

    def _ticks_asleep(self, timer: CpuTimer, ticks: int, off_cpu_ns: int, gil_was_free: bool) -> int:
        period_ns = self.period_ns
        least, most = _SLEEP_CREDIT_TICKS
        self._sleep_credit_ns += off_cpu_ns
        # Ticks that we missed while the thread was off the CPU: it waited for something without letting go of the GIL.
        asleep = min(ticks - 1, max(0, off_cpu_ns) // period_ns)
        if gil_was_free and off_cpu_ns > _NO_SLEEP_NS:
            with contextlib.suppress(OSError):
                asleep += timer.is_asleep()
        asleep = min(asleep, self._sleep_credit_ns // period_ns - least)
        self._sleep_credit_ns = min(self._sleep_credit_ns - asleep * period_ns, most * period_ns)
        return asleep

    def _take_cpu_ticks(self, frame: FrameType | None) -> None:
        if timer := self.timer:
            # Read first: if the GIL is lost from here on, the signals of that time are still to be put off.
            cpu_ns, now = timer.cpu_ns(), self._clock()
            while self._put_off:
                self._add_cpu_ticks(timer, *self._put_off.pop(0))
            self._add_cpu_ticks(timer, cpu_ns, now, frame)

    def _add_cpu_ticks(
        self, timer: CpuTimer, cpu_ns: int, now: int, frame: FrameType | snapshot.Snapshot | None
    ) -> None:
        ticks, late_ns = divmod(cpu_ns - self._counted_cpu_ns, self.period_ns)
        self._counted_cpu_ns += max(0, ticks) * self.period_ns
        if ticks > 0 and not self.looks_alone:
            # The timer fired on one of the kernel's ticks, and those fall on whole multiples of its jiffy.
            fired_ns = (now // timer.jiffy_ns - late_ns // timer.jiffy_ns) * timer.jiffy_ns
            self.tracks.setdefault(self._main, Track())
            self._add(self._main, frame, fired_ns, ticks, ON_CPU)

    def _add(
        self,
        thread: int,
        frame: FrameType | snapshot.Snapshot | None,
        until_ns: int,
        ticks: int,
        state: int,
        moved: bool = True,
    ) -> None:
        track, period_ns = self.tracks[thread], self.period_ns
        row, weight_ns = track.growing, ticks * period_ns
        if ticks <= 0:
            return
        joins = row is not None and state != ON_CPU and (row[0], row[3]) == (until_ns - weight_ns, state)
        if moved or not joins:
            calls = self._stack(thread, frame)
            if garbage_ns := self._collections.ticks(thread, until_ns - weight_ns, until_ns, period_ns) * period_ns:
                weight_ns, joins = weight_ns - garbage_ns, False
                track.end_row()
                track.rows.append([until_ns - weight_ns, self.stacks.number(calls, _GARBAGE), garbage_ns, state])
            awaited = self.awaited.get(thread, "") if state == BLOCKED else ""
            stack = self.stacks.number(calls, self.markers.get(thread) or awaited)
            if row is None or not joins or row[1] != stack:
                track.end_row()
                track.growing = row = [until_ns, stack, 0, state] if weight_ns else None
        if row:
            row[0], row[2] = until_ns, row[2] + weight_ns


def _thread_clocks() -> dict[int, int]:
    """Each thread's CPU clock. Asking about one that has ended may crash, so no bytecode runs between list and ask."""
    threads, again = itertools.tee(snapshot.thread_ids() if snapshot.has_gil() else [get_ident()])
    return dict(zip(threads, map(time.pthread_getcpuclockid, again)))
