"""The sampler and the segments, on a clock that the test moves."""

import gc
import signal
import sys

import pytest

from tracediff_collectors import sampler as sampling
from tracediff_collectors.garbage import Collections
from tracediff_collectors.sampler import PERIOD_NS, SAMPLES_PER_DOUBLING, Sampler
from tracediff_collectors.segments import COLUMNS, ROWS_PER_DOUBLING, Segments
from tracediff_collectors.stacks import Stacks
from tracediff_collectors.window import Window


def reraise(what, error):
    raise error


@pytest.fixture
def sampler(clock, monkeypatch):
    """Its timer never fires, and only notes the delays that were asked for."""
    delays = []

    class Timer:
        def __init__(self, handler):
            self.fire_in = delays.append

        def stop(self):
            pass

    monkeypatch.setattr(sampling, "SignalTimer", Timer)
    made = Sampler(lambda now: None, reraise, clock)
    made.delays = delays
    made.start()
    yield made
    made.stop()


def tick(sampler):
    sampler.tick(signal.SIGURG, sys._getframe(1))


def ticks_by_marker(sampler):
    markers = {number: marker for number, _, marker, _ in sampler.stacks.new_stacks}
    return [(markers[stack], weight_ns / PERIOD_NS) for _, stack, weight_ns, _ in sampler.samples]


def test_a_sample_weighs_the_whole_ticks_that_are_due(sampler, clock):
    start = clock.now
    for periods in (0.5, 1.25, 4.75, 5):
        clock.now = start + int(periods * PERIOD_NS)
        tick(sampler)
        assert (clock.now + sampler.delays[-1] - start) == (int(periods) + 1) * PERIOD_NS
    assert [(time_ns - start, weight_ns) for time_ns, _, weight_ns, _ in sampler.samples] == [
        (PERIOD_NS, PERIOD_NS),
        (4 * PERIOD_NS, 3 * PERIOD_NS),
        (5 * PERIOD_NS, PERIOD_NS),
    ]


def test_only_the_ticks_inside_a_collection_go_to_the_garbage_collector(sampler, clock):
    collector, start = gc.callbacks[-1], clock.now
    for phase, periods in (("start", 2.5), ("stop", 5.5), ("start", 6.1), ("stop", 6.9)):
        clock.now = start + int(periods * PERIOD_NS)
        collector(phase, {})
    clock.now = start + 10 * PERIOD_NS
    tick(sampler)
    assert ticks_by_marker(sampler) == [("garbage collection", 3), ("", 7)]
    assert sampler.clocks()["gc.ns"] == pytest.approx(3.8 * PERIOD_NS)


def test_a_collection_that_a_sample_interrupts_is_counted_once(clock):
    collections = Collections(clock)
    clock.now = 15
    collections.callback("start", {})
    assert collections.take_ticks(0, 30, 10) == 2
    clock.now = 45
    collections.callback("stop", {})
    assert (collections.take_ticks(30, 90, 10), collections.total_ns) == (1, 30)


def test_an_hour_of_samples_loses_no_time_and_takes_a_fifth_of_the_room(sampler, clock):
    start = clock.now
    while clock.now - start < 3600 * 10**9:
        clock.now += sampler.delays.pop()
        tick(sampler)
    assert sum(weight_ns for _, _, weight_ns, _ in sampler.samples) == clock.now - start
    assert 4 * SAMPLES_PER_DOUBLING < len(sampler.samples) < 5 * SAMPLES_PER_DOUBLING


def test_a_loop_is_sampled_at_the_full_rate_only_at_first(sampler, clock):
    sampler.begin_loop()
    for _ in range(1000):
        clock.now += sampler.delays.pop()
        tick(sampler)
    assert [round(ticks) for _, ticks in ticks_by_marker(sampler)] == [1] * 100 + [2] * 400 + [4] * 500


def test_a_very_deep_stack_keeps_both_of_its_ends():
    stacks = Stacks()

    def descend(depth):
        return descend(depth - 1) if depth else stacks.number(sys._getframe(), "")

    assert descend(500) == descend(600)
    ((_, _, _, frames),) = stacks.new_stacks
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


def test_a_window_is_overdue_when_the_steps_have_stopped_coming():
    window = Window("unused")
    assert not window.overdue(10**12)
    window._profiler, window._longest_step_ns = object(), 10**9
    assert (window.overdue(9 * 10**9), window.overdue(9 * 10**9 + 1)) == (False, True)
