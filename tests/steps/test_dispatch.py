"""Calls that return before their work is done, as JAX's do, against a simulated queue and clock."""

import random

import numpy as np
import pytest

from tracediff.model.run import Steps, column
from tracediff.readers.spool.dispatch import as_done
from tracediff_collectors.device import dispatched
from tracediff_collectors.notes import Notes
from tracediff_collectors.probes.jax import find_batch

MS = 1_000_000
LOOK_NS = 5 * MS
THREAD = 7


class Host:
    def __init__(self, monkeypatch):
        self.now_ns = self.free_ns = 10**15
        self.notes, self.awaited = Notes(), {}
        self.gone = set()
        """The results that cannot be asked any more, by when their work is done."""
        self.followed = dispatched.Dispatched(self.notes, self.awaited)
        monkeypatch.setattr(dispatched, "now_ns", lambda: self.now_ns)

    def run_until(self, end_ns):
        while (look_ns := (self.now_ns // LOOK_NS + 1) * LOOK_NS) <= end_ns:
            self.now_ns = look_ns
            self.followed.look()
        self.now_ns = max(self.now_ns, end_ns)

    def step(self, host_ns, work_ns):
        """Returns when it began, when its call returned, and when its work was done."""
        began_ns = self.now_ns
        self.run_until(began_ns + host_ns)
        done_ns = self.free_ns = max(self.free_ns, self.now_ns) + work_ns
        self.followed.add(THREAD, began_ns, lambda: None if done_ns in self.gone else self.now_ns >= done_ns)
        return began_ns, self.now_ns, done_ns

    def steps_as_done(self, rows):
        self.run_until(self.free_ns + LOOK_NS)
        self.followed.finish()
        start_ns, end_ns, _ = column(rows).T
        ones = np.ones_like(start_ns)
        return as_done(Steps(start_ns, end_ns, ones, ones, 0 * ones), column(self.notes.rows["dispatch_marks"]))


@pytest.mark.parametrize("seed", range(10))
def test_a_step_ends_when_its_work_was_done(monkeypatch, seed):
    host, chance = Host(monkeypatch), random.Random(seed)
    rows = [host.step(chance.randrange(MS // 10, MS), chance.randrange(20 * MS, 60 * MS)) for _ in range(30)]
    steps = host.steps_as_done(rows)
    assert steps.start_ns[0] == rows[0][0]
    assert np.abs(steps.end_ns - column(rows)[:, 2]).max() <= LOOK_NS
    assert (steps.start_ns[1:] == steps.end_ns[:-1]).all()


def test_steps_share_the_wait_when_each_result_is_gone_before_it_is_seen_ready(monkeypatch):
    host, rows = Host(monkeypatch), []
    for _ in range(10):
        host.gone.add(host.free_ns)
        rows.append(host.step(MS, 40 * MS))
    host.run_until(host.free_ns - 1)
    host.gone.add(host.free_ns)
    steps = host.steps_as_done(rows)
    assert steps.end_ns - steps.start_ns == pytest.approx([40 * MS] * 10, abs=LOOK_NS)


def test_work_that_keeps_up_with_the_host_moves_nothing(monkeypatch):
    host = Host(monkeypatch)
    rows = [host.step(8 * MS, MS) for _ in range(30)]
    assert host.steps_as_done(rows).end_ns.tolist() == [returned_ns for _, returned_ns, _ in rows]


def test_a_wait_is_named_only_while_work_is_under_way(monkeypatch):
    host = Host(monkeypatch)
    *_, done_ns = host.step(MS, 50 * MS)
    host.run_until(done_ns - LOOK_NS)
    assert host.awaited == {THREAD: "dispatched work"}
    host.run_until(done_ns + LOOK_NS)
    assert host.awaited == {}


class OnDevice:
    def __init__(self, *shape, dtype="float32"):
        self.shape, self.dtype = shape, dtype


WEIGHTS, KEY = [OnDevice(16, 4), OnDevice(4)], [OnDevice(2, dtype="uint32")]


@pytest.mark.parametrize(
    ("arguments", "results", "trains", "batch"),
    [
        ([WEIGHTS, KEY, [OnDevice(8, 16), OnDevice(8)]], WEIGHTS, True, 2),
        ([[OnDevice(16, 16)], [np.ones((16, 16))]], [OnDevice(16, 16)], True, 1),
        ([[OnDevice(16, 4)], [OnDevice(8, 16)]], [OnDevice(8, 4)], False, 1),
        ([[OnDevice(16, 16)], KEY], [OnDevice(16, 16)], True, None),
        ([[OnDevice(16, 4)], [OnDevice(8, 16)]], [OnDevice()], False, None),
    ],
)
def test_a_jitted_function_s_batch_is_told_from_weights_and_keys(arguments, results, trains, batch):
    assert find_batch(dict(enumerate(arguments)), results, trains) == batch
