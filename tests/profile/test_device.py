"""GPU captures as the first release wrote them: the host's samples, and what a trace of a few steps showed."""

from pathlib import Path

import pytest

import tracediff


def captured(hook, item):
    """Each step gives the device 12 ms of work. The hook takes 3 ms."""
    name = ("hook" if hook else "plain") + "_item" * item
    return tracediff.load(Path(__file__).parents[2] / "fixtures" / "format" / "device" / f"{name}.json.gz")


def layers_us(run):
    layers = {layer["id"]: layer["seconds"] * 1e6 for layer in run.layers()}
    assert sum(layers.values()) == pytest.approx(run.seconds_per_unit * 1e6)
    return {layer: length for layer, length in layers.items() if length > 0.5}


def test_a_loggers_wait_goes_to_the_work_that_it_waits_for():
    run = captured(hook=True, item=True)
    expected = {"data.fetch": 100, "hooks.module": 3000, "compute.forward": 4050, "compute.backward": 8000}
    assert layers_us(run) == pytest.approx(expected, abs=0.5)
    assert run.to_dict()["bound"] == "device"
    assert "device_estimate" in {warning["id"] for warning in run.warnings()}


def test_a_hidden_hook_costs_nothing():
    expected = {"compute.forward": 4000, "compute.backward": 8000}
    assert layers_us(captured(hook=True, item=False)) == pytest.approx(expected, abs=0.5)


def test_a_harmless_read_is_no_finding():
    before, after = (captured(hook=False, item=item) for item in (False, True))
    assert tracediff.compare(before, after).findings() == []


def test_the_read_that_exposes_a_hook_comes_first_with_its_call_site():
    before, after = (captured(hook=True, item=item) for item in (False, True))
    result = tracediff.compare(before, after)
    (first,) = result.findings()  # The hook's time is the read's cost, and is charged once.
    assert (first["id"], first["where"]) == ("device_sync", "report (train.py:30)")
    assert any(path.layer == "hooks.module" for path in result._result.findings[0].paths)
    assert first["seconds"] == pytest.approx(3150e-6)
