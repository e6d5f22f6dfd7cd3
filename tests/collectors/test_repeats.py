"""The short cut for repeated steps gives the rows that the long way gives."""

import random

import pytest

from tracediff_collectors import repeats, segments
from tracediff_collectors.repeats import PATIENCE, Repeats, whole_row
from tracediff_collectors.segments import COLUMNS, Segments

FETCH = [("begin_fetch", False), ("fetched", 8, True)]
FORWARD, BACKWARD, UPDATE = ("begin_forward", 1, 8, True, False), ("begin_backward",), ("updated",)
TRAINING = [*FETCH, FORWARD, BACKWARD, UPDATE]
STEPS = [
    TRAINING,
    [*FETCH, FORWARD, ("begin_forward", 2, 8, False, False), BACKWARD, BACKWARD, UPDATE],
    [("begin_fetch", False), ("fetched", 5, False), ("begin_forward", 1, 0, True, False), BACKWARD],
    [*FETCH, ("begin_forward", 1, 8, True, True)],
    [*FETCH, FORWARD, BACKWARD, FORWARD, BACKWARD],
    [*FETCH, ("set_generating", True), FORWARD, FORWARD, ("set_generating", False)],
    [*FETCH, FORWARD, ("set_generating", True), ("set_generating", False)],
    [*FETCH, *TRAINING],
    [FORWARD, BACKWARD, UPDATE],
    FETCH,
]
ODD_CALLS = [("exhausted",), ("begin_fetch", True), *{call: None for step in STEPS for call in step}]


class Recording:
    """Reports a step every 300 ns or 40 steps, as the recorder does now and then."""

    def __init__(self, clock, short_cut):
        self.clock, self.reported = clock, []
        self.events = self.segments = Segments(clock, self.on_step)
        self.repeats = short_cut and Repeats(self.segments, clock, lambda: setattr(self, "events", self.segments))

    def on_step(self):
        steps = self.segments.steps
        self.reported.append((steps, self.clock.now))
        self.segments.due_step, self.segments.due_ns = steps + 40, self.clock.now + 300
        self.segments.untimed = len(self.reported) % 11 == 5
        if self.repeats:
            self.events, self.repeats.patience = self.repeats, PATIENCE

    def call(self, name, *arguments):
        answer = getattr(self.events, name)(*arguments)
        self.segments.active_ns = self.clock.now + 1
        live = (self.events.in_forward, self.segments.exact_rows, self.segments.began_ns, self.segments.steps)
        return answer, live, self.events.running_row()

    def rows(self):
        return [whole_row(row) for row in self.segments.finished]


@pytest.mark.parametrize("seed", range(40))
def test_any_loop_is_counted_as_it_is_without_the_short_cut(seed, clock, monkeypatch):
    for module in (segments, repeats):
        monkeypatch.setattr(module, "ROWS_PER_DOUBLING", 16 * (1 + seed % 8))
    chance = random.Random(seed)
    short, long = Recording(clock, True), Recording(clock, False)
    calls = []
    for _ in range(20):
        calls += chance.choice(STEPS[: chance.choice((4, None))]) * chance.randrange(40)
        calls += [("mark", 3)] if chance.random() < 0.01 else []
    for _ in range(seed):
        calls.insert(chance.randrange(len(calls)), chance.choice(ODD_CALLS))
    for call in calls:
        clock.now += 2
        assert short.call(*call) == long.call(*call)
    assert (short.rows(), short.reported) == (long.rows(), long.reported)


def test_nearly_all_steps_of_a_plain_loop_take_the_short_cut(clock):
    recording = Recording(clock, True)
    for call in TRAINING * 100:
        clock.now += 2
        recording.call(*call)
    assert sum(isinstance(row[2], str) for row in recording.segments.finished) > 85
    assert {row[COLUMNS.index("backward_rows")] for row in recording.rows()} == {8}


def test_a_loop_that_never_repeats_goes_the_long_way_again(clock):
    recording = Recording(clock, True)
    recording.events = recording.repeats
    for rows in range(PATIENCE):
        recording.call("fetched", rows, True)
    assert recording.events is recording.segments
