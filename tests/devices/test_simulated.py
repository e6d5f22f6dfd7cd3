"""The real `capture` and `compare`, on a device that is simulated but really asynchronous."""

import dataclasses
import functools
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import scripted
import tracediff
from tracediff import readers
from tracediff.capture.views.view import why_unavailable

HERE = Path(__file__).parent
STEP_SECONDS = 0.014


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    """The capture of a job, and the time that it measured. No rule of the device may have been broken."""
    folder = tmp_path_factory.mktemp("device")

    @functools.cache
    def capture(words):
        path = folder / f"{len(list(folder.glob('*.json')))}.json"
        command = [sys.executable, "-m", "tracediff", "capture", "-o", path, "--", sys.executable, "job.py"]
        variables = {**os.environ, "TRACEDIFF_SPOOL": str(folder)}
        done = subprocess.run([*command, *words.split()], cwd=HERE, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert ("BREACHES []" in done.stdout, "failed" in done.stderr) == (True, False), done.stdout + done.stderr
        return path, json.loads(re.search("TRUTH (.*)", done.stdout)[1])["seconds"]

    return capture


def shares(path):
    run = tracediff.load(path)
    return {layer["id"]: layer["seconds"] / run.seconds_per_unit for layer in run.layers()}


def warnings(path):
    return {warning["id"]: warning["message"] for warning in tracediff.load(path).warnings()}


def costly(captured, baseline, candidate):
    findings = tracediff.compare(captured(baseline)[0], captured(candidate)[0], per="step").findings()
    return [finding for finding in findings if finding["paid"] != "once" and finding["seconds"] > 0.3 * STEP_SECONDS]


def test_a_host_that_runs_ahead_is_timed_by_the_devices_work(captured):
    path, seconds = captured("then-sample")
    run = tracediff.load(path).to_dict()
    assert (run["steps"], run["bound"], run["device"]) == (100, "device", "Simulated GPU")
    assert run["loop_seconds"] == pytest.approx(seconds, rel=0.1)
    expected = {"compute.forward": 4 / 14, "compute.backward": 8 / 14, "compute.optimizer": 2 / 14}
    assert {layer: shares(path)[layer] for layer in expected} == pytest.approx(expected, abs=0.1)


def test_work_after_the_loop_is_not_taken_for_the_loops(captured):
    (run,) = readers.read(captured("then-sample")[0])
    later = run.samples.stack[run.samples.time_ns > run.steps.end_ns[-1]]
    names = [[run.frames[frame].name for frame in run.stacks[stack]] for stack in later]
    on_device = [path for path in names if path and path[-1].endswith("on the device")]
    assert sum("sample" in path for path in on_device) > 0.8 * len(on_device) > 20


def test_the_rate_falls_as_it_does_without_a_device(captured):
    (run,) = readers.read(captured("then-sample")[0])
    assert [round(period_ns / 1e6) for _, period_ns in run.periods][:2] == [5, 10]


def test_the_error_of_dividing_the_devices_work_widens_its_layers_intervals_and_not_the_gaps(captured):
    (run,) = readers.read(captured("")[0])

    def widths(error_ns):
        unsure = dataclasses.replace(run, device=dataclasses.replace(run.device, split_error_ns=error_ns))
        result = scripted.compared(unsure, unsure)
        (forward,) = (layer for layer in result.layers if layer.id == "compute.forward")
        return result.gap.high - result.gap.low, forward.high - forward.low

    (gap, layer), (unsure_gap, unsure_layer) = widths(0), widths(3_000_000 * run.operator_steps)
    assert unsure_gap == gap
    assert unsure_layer > max(layer, 2 * 1.96 * 0.003)


def test_a_doubled_cost_on_the_device_is_seen(captured):
    result = tracediff.compare(captured("")[0], captured("doubled")[0], per="step").to_dict()
    assert (result["verdict"], result["gap"]["delta"]) == ("slower", pytest.approx(0.012, rel=0.25))


@pytest.mark.parametrize("candidate", ["item", "hook"])
def test_a_read_or_a_hook_that_queued_work_hides_is_no_finding(captured, candidate):
    assert costly(captured, "", candidate) == []


def test_the_hook_costs_once_a_read_has_drained_the_queue(captured):
    first = costly(captured, "item", "item hook")[0]
    assert (first["id"], first["where"].split()[0]) == ("hook", "audit")
    assert first["seconds"] == pytest.approx(0.007, rel=0.4)


def test_the_read_that_exposes_a_hook_is_named(captured):
    findings = tracediff.compare(captured("hook")[0], captured("item hook")[0], per="step").findings()
    sync = next(finding for finding in findings if finding["id"] == "device_sync")
    assert sync["where"].startswith("read (simulated.py")


def test_rare_updates_on_a_second_device_with_workers_that_fork(captured):
    """The window covers an update, no context is opened on the first device, and no worker frees an event."""
    path, _ = captured("accumulate second-gpu workers")
    (run,) = readers.read(path)
    updates = sum(operator.count for operator in run.operators if operator.name == "aten::lerp_")
    assert updates / run.operator_steps == 1 / 8
    assert shares(path)["compute.optimizer"] == pytest.approx(2 / 14, abs=0.07)


@pytest.mark.parametrize("words", ["graph", "graph accelerator"])
def test_a_job_captures_a_graph_within_the_window_and_each_replay_is_a_step(captured, words):
    path, _ = captured(words)
    run = tracediff.load(path)
    assert (run.to_dict()["steps"], run.seconds_per_unit) == (100, pytest.approx(STEP_SECONDS, rel=0.15))
    assert sum(share for layer, share in shares(path).items() if layer.startswith("compute")) > 0.7


def test_a_device_that_can_only_be_drained_says_that_its_layers_are_launch_times(captured):
    path, seconds = captured("mps")
    assert "drained" in warnings(path)["device_unseen"]
    assert tracediff.load(path).to_dict()["loop_seconds"] == pytest.approx(seconds, rel=0.25)


def test_an_unknown_device_says_that_its_times_are_launch_times(captured):
    assert "the times are launch times" in warnings(captured("xla")[0])["device_unseen"]


def test_a_hook_on_autograds_own_thread_is_named(captured):
    first = costly(captured, "small", "small backward-hook")[0]
    assert (first["id"], first["where"].split()[0]) == ("hook", "audit")
    assert tracediff.load(captured("small")[0]).to_dict()["bound"] == "host"


@pytest.mark.skipif(bool(why_unavailable()), reason="this system has no private views")
def test_a_device_does_no_work_for_free_while_its_job_is_paused(tmp_path):
    commands = [f"{sys.executable} {HERE / 'job.py'}"] * 2
    run = [sys.executable, "-m", "tracediff", "run", "--turns", "--rounds", "1", "--precision", "50", "--json", "-"]
    done = subprocess.run([*run, *commands], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    for side in ("baseline", "candidate"):
        assert result[side]["seconds_per_unit"] == pytest.approx(STEP_SECONDS, rel=0.05)
