"""A capture of a GPU job: stack samples of every step, joined to a trace of a few. Both come from one timeline."""

import numpy as np
import pytest

import tracediff
from readers.timelines import training
from tracediff.model.builder import StackTable
from tracediff.model.capture_file import write_capture
from tracediff.model.frames import Frame
from tracediff.model.run import Run, Samples, StepFlag, Steps, column
from tracediff.readers.window import with_device

STEPS, WINDOW, TICK_US = 200, 10, 50
LOOP = Frame("loop", "train.py", 1)
FETCH = Frame("fetch", "train.py", 10, role="data.fetch")
AUDIT = Frame("audit", "train.py", 20, role="hooks.module")
FORWARD = Frame("forward", "train.py", 25, role="compute.forward")
BACKWARD = Frame("backward", "train.py", 27, role="compute.backward")
REPORT = Frame("report", "train.py", 30, role="logging.logger")


def captured(path, hook, item):
    """Without the read, a full launch queue holds the host up in backward, as it does in a long run."""
    wait = 11_950 if item else 12_000 - 200 - hook
    phases = [(FETCH, 100), (AUDIT, hook), (FORWARD, 50), (BACKWARD, 50), (REPORT if item else BACKWARD, wait)]
    table = StackTable()
    stacks = [table.stack(map(table.frame, (LOOP, frame))) for frame, _ in phases]
    ticks = np.repeat(stacks, [length // TICK_US for _, length in phases])
    step_ns, stack = len(ticks) * TICK_US * 1000, np.tile(ticks, STEPS)
    start_ns, ones = np.arange(STEPS) * step_ns, np.ones(STEPS, dtype=np.int64)
    run = Run(
        source="capture",
        wall_ns=STEPS * step_ns,
        frames=table.frames,
        stacks=table.stacks,
        samples=Samples(np.arange(1, len(stack) + 1) * TICK_US * 1000 - 1, stack, np.full(len(stack), TICK_US * 1000)),
        steps=Steps(start_ns, start_ns + step_ns, ones, ones, column(np.arange(STEPS) < WINDOW) * StepFlag.UNTIMED),
        sampler="timer",
        tick_ns=TICK_US * 1000,
        operator_steps=WINDOW,
    )
    job = training(WINDOW, hook, item, stacks=False, held=0 if item else wait)
    write_capture(path, [with_device(run, job.write(path), start_ns[:WINDOW].tolist())])
    return tracediff.load(path)


def layers_us(run):
    layers = {layer["id"]: layer["seconds"] * 1e6 for layer in run.layers()}
    assert sum(layers.values()) == pytest.approx(run.seconds_per_unit * 1e6)
    return {layer: length for layer, length in layers.items() if length > 0.5}


def test_a_loggers_wait_goes_to_the_work_that_it_waits_for(tmp_path):
    run = captured(tmp_path / "c.json", hook=3000, item=True)
    expected = {"data.fetch": 100, "hooks.module": 3000, "compute.forward": 4050, "compute.backward": 8000}
    assert layers_us(run) == pytest.approx(expected, abs=0.5)
    assert run.to_dict()["bound"] == "device"
    assert "device_estimate" in {warning["id"] for warning in run.warnings()}


def test_a_hidden_hook_costs_nothing(tmp_path):
    expected = {"compute.forward": 4000, "compute.backward": 8000}
    assert layers_us(captured(tmp_path / "c.json", hook=3000, item=False)) == pytest.approx(expected, abs=0.5)


def test_a_harmless_read_is_no_finding(tmp_path):
    before, after = (captured(tmp_path / "c.json", hook=0, item=item) for item in (False, True))
    assert tracediff.compare(before, after).findings() == []


def test_the_read_that_exposes_a_hook_comes_first_with_its_call_site(tmp_path):
    before, after = (captured(tmp_path / "c.json", hook=3000, item=item) for item in (False, True))
    first, second = tracediff.compare(before, after).findings()
    assert (first["id"], first["where"], second["id"]) == ("device_sync", "report (train.py:30)", "hook")
    assert first["seconds"] == pytest.approx(3150e-6)
