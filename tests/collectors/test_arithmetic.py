"""The sampler and the segments, on a clock that the test moves."""

import gc
import itertools
import sys
import threading

import pytest

from tracediff_collectors.notes import Notes
from tracediff_collectors.sampling import sampler as sampling
from tracediff_collectors.sampling.garbage import Collections
from tracediff_collectors.sampling.sampler import BLOCKED, ON_CPU, PERIOD_NS, TICKS_PER_DOUBLING, Sampler
from tracediff_collectors.sampling.snapshot import of_frame
from tracediff_collectors.sampling.stacks import Stacks
from tracediff_collectors.segments import COLUMNS, ROWS_PER_DOUBLING, Segments

MAIN = threading.main_thread().ident


class Timer:
    """A CPU timer whose clock and answers the test sets."""

    jiffy_ns, cpu, asleep = 1, 0, False

    def cpu_ns(self):
        return self.cpu

    def is_asleep(self):
        return self.asleep

    def fire(self, first_ns, period_ns):
        pass

    def stop(self):
        pass


@pytest.fixture
def sampler(clock, monkeypatch):
    """It has no thread, and takes the one that calls it for the job's main thread."""
    frames = sys._current_frames
    monkeypatch.setattr(sampling, "get_ident", int)
    monkeypatch.setattr(sys, "_current_frames", lambda: {MAIN: frames()[threading.get_ident()]})
    notes = Notes()
    made = Sampler(notes, clock)
    made.start(thread_clocks=False)
    yield made
    made.stop()
    assert notes.state()["notices"] == {}


@pytest.fixture
def timer(sampler, monkeypatch):
    timer = Timer()
    sampler.use_timer(timer)
    monkeypatch.setattr(sampling.time, "clock_gettime_ns", lambda clock: timer.cpu)
    sampler.tracks[MAIN] = sampling.Track()
    sampler.tracks[MAIN].clock = 0
    return timer


def rows(sampler):
    sampler.tracks[MAIN].end_row()
    return sampler.tracks[MAIN].rows


def ticks_by_marker(sampler):
    markers = {number: marker for number, marker, _ in sampler.stacks.new_stacks}
    return [(markers[stack], weight_ns / PERIOD_NS) for _, stack, weight_ns, _ in rows(sampler)]


def ticks_in(sampler, state):
    return sum(row[2] for row in rows(sampler) if row[3] == state) / PERIOD_NS


def look_at_each_tick(sampler, clock, ticks):
    for number in range(ticks):
        sampler.markers[MAIN] = str(number % 2)
        clock.now += sampler.time_to_next_look()
        sampler.look(True)


def test_a_sample_weighs_the_whole_ticks_that_are_due(sampler, clock):
    start = clock.now
    for periods in (0.5, 1.25, 4.75, 5):
        clock.now, sampler.markers[MAIN] = start + int(periods * PERIOD_NS), str(periods)
        sampler.look(True)
        assert (clock.now + sampler.time_to_next_look() - start) == (int(periods) + 1) * PERIOD_NS
    assert [(time_ns - start, weight_ns) for time_ns, _, weight_ns, _ in rows(sampler)] == [
        (PERIOD_NS, PERIOD_NS),
        (4 * PERIOD_NS, 3 * PERIOD_NS),
        (5 * PERIOD_NS, PERIOD_NS),
    ]


def test_a_thread_that_stays_in_one_place_takes_one_row(sampler, clock):
    for _ in range(100):
        clock.now += PERIOD_NS
        sampler.look(True)
    assert ticks_by_marker(sampler) == [("", 100)]


@pytest.mark.parametrize("reading", [1, 2], ids=["in a look", "as the period doubles"])
def test_the_job_may_stop_the_timer_while_the_other_thread_uses_it(sampler, timer, clock, reading):
    """As when a job first uses a device, or sets a wake-up descriptor."""
    readings = itertools.count(1)

    def cpu_ns():
        if next(readings) == reading:
            sampler.stop_timer()
        return timer.cpu

    timer.cpu_ns = cpu_ns
    clock.now += TICKS_PER_DOUBLING * PERIOD_NS
    sampler.look(True)
    assert (sampler.running, sampler.timer, sampler.period_ns) == (True, None, 2 * PERIOD_NS + 1)


@pytest.mark.parametrize("gil_was_free", [True, False])
def test_looks_that_find_the_main_thread_asleep_count_for_no_more_than_its_clock_lost(
    sampler, timer, clock, gil_was_free
):
    """As on a busy core, where a look gets its turn just when the job goes to sleep."""
    timer.asleep = True
    for _ in range(1000):
        clock.now += PERIOD_NS
        timer.cpu += PERIOD_NS * 4 // 5
        sampler.look(gil_was_free)
    assert ticks_in(sampler, ON_CPU) == pytest.approx(800, abs=1)
    assert ticks_in(sampler, BLOCKED) == pytest.approx(200 * gil_was_free, abs=5)


def test_a_wait_that_keeps_the_gil_goes_to_the_call_that_made_it(sampler, timer, clock):
    clock.now += 100 * PERIOD_NS
    sampler.look(False)
    assert ticks_in(sampler, BLOCKED) == 99


def test_only_the_ticks_inside_a_collection_go_to_the_garbage_collector(sampler, clock):
    collector, start = gc.callbacks[-1], clock.now
    sampler._main, thread = 0, threading.get_ident()
    for phase, periods in (("start", 2.5), ("stop", 5.5), ("start", 6.1), ("stop", 6.9)):
        clock.now = start + int(periods * PERIOD_NS)
        collector(phase, {})
    sampler.tracks[MAIN] = sampler.tracks[thread] = sampling.Track()
    sampler._add(thread, sys._getframe(), start + 10 * PERIOD_NS, 10, BLOCKED)
    assert ticks_by_marker(sampler) == [("garbage collection", 3), ("", 7)]
    assert sampler.clocks()["gc.ns"] == pytest.approx(3.8 * PERIOD_NS)


def test_a_collection_that_a_sample_interrupts_is_counted_once_and_on_its_own_thread(clock):
    collections, thread = Collections(clock), threading.get_ident()
    clock.now = 15
    collections.callback("start", {})
    assert (collections.ticks(thread, 0, 30, 10), collections.ticks(thread + 1, 0, 30, 10)) == (2, 0)
    clock.now = 45
    collections.callback("stop", {})
    assert (collections.ticks(thread, 30, 90, 10), collections.total_ns) == (1, 30)


def test_twenty_minutes_of_samples_lose_no_time_and_take_less_than_half_the_room(sampler, clock):
    start = clock.now
    look_at_each_tick(sampler, clock, 3 * TICKS_PER_DOUBLING + 5000)
    assert sum(weight_ns for _, _, weight_ns, _ in rows(sampler)) == clock.now - start > 1200 * 10**9


def test_a_loop_is_sampled_at_the_full_rate_only_at_first(sampler, clock):
    sampler.begin_loop()
    look_at_each_tick(sampler, clock, 1000)
    assert [round(ticks) for _, ticks in ticks_by_marker(sampler)] == [1] * 100 + [2] * 400 + [4] * 500


def test_every_frame_has_the_line_that_it_is_running():
    stacks = Stacks()

    def inner():
        return stacks.number(of_frame(sys._getframe()), ""), sys._getframe(1).f_lineno

    first = inner()
    second = inner()
    lines = {number: line for number, _, _, line, *_ in stacks.new_frames}
    assert [(number, lines[frames[1]]) for number, _, frames in stacks.new_stacks] == [first, second]


def test_a_very_deep_stack_keeps_both_of_its_ends():
    stacks = Stacks()

    def descend(depth):
        return descend(depth - 1) if depth else stacks.number(of_frame(sys._getframe()), "")

    assert descend(500) == descend(600)
    ((_, _, frames),) = stacks.new_stacks
    names = {number: name for number, name, *_ in stacks.new_frames}
    assert len(frames) < 400
    assert names[frames[0]].endswith("descend")
    assert any(names[frame] == "test_a_very_deep_stack_keeps_both_of_its_ends" for frame in frames)


def test_rows_of_segments_add_up_and_grow_ever_more_slowly(clock):
    segments, steps = Segments(clock, lambda: None), 15 * ROWS_PER_DOUBLING
    for _ in range(steps):
        segments.mark(3)
        clock.now += 10
    table = dict(zip(COLUMNS, zip(*segments.finished, segments.row)))
    assert (sum(table["marks"]), sum(table["mark_rows"])) == (steps, 3 * steps)
    assert len(table["marks"]) == 4 * ROWS_PER_DOUBLING
    starts = (*table["start_ns"], clock.now)
    assert all(after - before == 10 * marks for before, after, marks in zip(starts, starts[1:], table["marks"]))


def test_a_signal_that_comes_during_a_look_keeps_its_own_stack(sampler, timer, clock):
    def in_python():
        timer.cpu += 3 * PERIOD_NS
        clock.now += 3 * PERIOD_NS
        with sampler._lock:  # As a look holds it, when it has lost the GIL.
            sampler.on_signal(0, sys._getframe())

    def in_a_native_call():
        timer.cpu += PERIOD_NS
        clock.now += PERIOD_NS
        sampler.look(gil_was_free=True)

    in_python()
    in_a_native_call()
    sampler.tracks[MAIN].end_row()
    names = {number: name for number, name, *_ in sampler.stacks.new_frames}
    stacks = {
        number: {names[frame].rpartition(".")[2] for frame in frames} for number, _, frames in sampler.stacks.new_stacks
    }
    ticks = [("in_python" in stacks[stack], weight // PERIOD_NS) for _, stack, weight, _ in sampler.tracks[MAIN].rows]
    assert ticks == [(True, 3), (False, 1)]


def test_a_look_goes_by_the_stack_at_the_moment_that_it_got_the_gil(sampler, clock):
    def in_python():
        clock.now += 2 * PERIOD_NS
        sampler.glance()

    clock.now += PERIOD_NS
    sampler.look(gil_was_free=False)
    in_python()
    sampler.look(gil_was_free=False)
    _, stack, weight, _ = sampler.tracks[MAIN].growing
    (frames,) = (frames for number, _, frames in sampler.stacks.new_stacks if number == stack)
    assert any(name.endswith("in_python") for number, name, *_ in sampler.stacks.new_frames if number in frames)
    assert weight == 2 * PERIOD_NS
