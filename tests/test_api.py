"""The public Python API, on blocks recorded in this process."""

import gc
import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

import tracediff

PAUSE_SECONDS = 0.01


def wait_for_the_server():
    time.sleep(PAUSE_SECONDS)


def train(steps=40, after_step=lambda: None, **loader_options):
    torch.manual_seed(0)
    model = torch.nn.Linear(8, 2)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for (rows,) in DataLoader(TensorDataset(torch.rand(4 * steps, 8)), batch_size=4, **loader_options):
        optimizer.zero_grad()
        model(rows).sum().backward()
        optimizer.step()
        after_step()
    return model.weight.detach()


def marked_steps(count=5):
    for _ in range(count):
        tracediff.step(rows=3)
        wait_for_the_server()


@pytest.fixture(scope="module")
def captures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("blocks")
    train(2)
    with tracediff.capture(folder / "plain.json"):
        train(200)
    with tracediff.capture(str(folder / "paused.json.gz")):
        train(80, wait_for_the_server)
    return folder / "plain.json", folder / "paused.json.gz"


@pytest.fixture(scope="module")
def result(captures):
    return tracediff.compare(*captures)


def test_the_public_names():
    assert tracediff.__all__ == ["Comparison", "Run", "TracediffError", "capture", "compare", "load", "step"]


def test_importing_loads_nothing_heavy_into_the_job():
    code = "import sys, tracediff; print(*{'numpy', 'torch', 'scipy', 'plotly', 'jinja2'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "\n"


def test_a_block_counts_its_steps_and_operators(captures):
    run = tracediff.load(captures[0])
    facts = run.to_dict()
    assert (run.unit, facts["steps"], facts["samples"], facts["complete"]) == ("step", 200, 800, True)
    assert sum(layer["seconds"] for layer in run.layers()) == pytest.approx(run.seconds_per_unit)
    assert pd.DataFrame(run.operators()).query("name == 'aten::addmm'")["count"].tolist() == [1]
    assert "train" in pd.DataFrame(run.functions())["name"].tolist()


def test_a_comparison_finds_the_planted_cost(result):
    low, high = result.interval
    assert result.verdict == "slower" and 0 < low < result.gap < high
    layers = pd.DataFrame(result.layers())
    assert layers["id"][0] == "user" and layers["delta"].sum() == pytest.approx(result.gap)
    assert any("wait_for_the_server" in finding["where"] for finding in result.findings())
    assert pd.DataFrame(result.functions()).set_index("name")["status"]["wait_for_the_server"] == "inserted"


def test_runs_and_paths_compare_alike(captures, result):
    assert tracediff.compare(tracediff.load(captures[0]), str(captures[1])).to_dict() == result.to_dict()


def test_a_result_shows_and_saves_itself(result, tmp_path):
    assert repr(result).startswith("The candidate is slower")
    assert "data:image/svg+xml" in result._repr_html_() and "<script" not in result._repr_html_()
    for ending, start in {"html": "<!doctype html>", "svg": "<svg", "md": "## The candidate", "json": "{"}.items():
        result.save(tmp_path / f"report.{ending}")
        assert (tmp_path / f"report.{ending}").read_text("utf-8").startswith(start)
    assert (tmp_path / "report.md").read_text("utf-8") == result.to_markdown()
    assert json.loads((tmp_path / "report.json").read_text()) == result.to_dict()


def test_bad_input_names_the_file(result, tmp_path):
    with pytest.raises(tracediff.TracediffError, match=r"missing\.json"):
        tracediff.load(tmp_path / "missing.json")
    with pytest.raises(tracediff.TracediffError, match=r"report\.pdf.*\.html"):
        result.save(tmp_path / "report.pdf")
    with pytest.raises(tracediff.TracediffError, match="nowhere"):
        result.save(tmp_path / "nowhere/report.md")
    with pytest.raises(tracediff.TracediffError, match="nowhere"), tracediff.capture(tmp_path / "nowhere/a.json"):
        pytest.fail("The work was begun, though it could not be saved.")


def test_a_block_leaves_the_process_and_the_results_as_they_were(tmp_path):
    def state():
        owners = (torch.nn.Module, torch.optim.SGD, torch.Tensor, DataLoader, torch.autograd)
        handlers = [signal.getsignal(number) for number in sorted(signal.valid_signals())]
        # The test's own time limit counts down on the real timer.
        timers = signal.getitimer(signal.ITIMER_REAL)[1], signal.getitimer(signal.ITIMER_PROF)
        return (
            [dict(vars(one)) for one in owners],
            dict(os.environ),
            sys.meta_path[:],
            gc.callbacks[:],
            handlers,
            timers,
        )

    weights, before = train(), state()
    with tracediff.capture(tmp_path / "a.json"):
        assert torch.equal(train(), weights)
    assert state() == before
    assert os.listdir(tmp_path) == ["a.json"]


def test_marked_steps_and_no_operator_window(tmp_path):
    marked_steps(1)
    with tracediff.capture(tmp_path / "a.json", operators=False):
        marked_steps()
    run = tracediff.load(tmp_path / "a.json")
    assert (run.to_dict()["steps"], run.to_dict()["samples"], run.operators()) == (5, 15, [])


def test_an_error_passes_through_and_spares_the_earlier_capture(tmp_path):
    with tracediff.capture(tmp_path / "a.json"):
        marked_steps(3)
    with pytest.raises(ZeroDivisionError), tracediff.capture(tmp_path / "a.json"):
        marked_steps(6)
        raise ZeroDivisionError
    assert tracediff.load(tmp_path / "a.json").to_dict()["steps"] == 3
    assert "incomplete" in [warning["id"] for warning in tracediff.load(tmp_path / "a-incomplete.json").warnings()]


def test_blocks_do_not_nest(tmp_path):
    with tracediff.capture(tmp_path / "outer.json"):
        with pytest.raises(tracediff.TracediffError, match="already being captured"):  # noqa: SIM117
            with tracediff.capture(tmp_path / "inner.json"):
                pass
        marked_steps()
    assert os.listdir(tmp_path) == ["outer.json"]
    assert tracediff.load(tmp_path / "outer.json").to_dict()["steps"] == 5


def test_a_capture_that_cannot_be_written_is_a_warning_and_no_error(tmp_path):
    with pytest.warns(RuntimeWarning, match="What was recorded is kept"), tracediff.capture(tmp_path / "a.json"):
        marked_steps()
        (tmp_path / "a.json").mkdir()


def test_a_block_may_change_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other").mkdir()
    with tracediff.capture("a.json"):
        os.chdir("other")
        marked_steps()
    assert tracediff.load(tmp_path / "a.json").to_dict()["steps"] == 5


def test_a_block_off_the_main_thread_is_sampled(tmp_path):
    def record():
        with tracediff.capture(tmp_path / "a.json"):
            marked_steps(10)

    with ThreadPoolExecutor() as pool:
        pool.submit(record).result()
    facts = tracediff.load(tmp_path / "a.json").to_dict()
    assert (facts["steps"], facts["sampler"]) == (10, "timer")


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_a_block_sees_its_workers(tmp_path):
    with tracediff.capture(tmp_path / "a.json"):
        train(num_workers=1)
    facts = tracediff.load(tmp_path / "a.json").to_dict()
    assert (facts["steps"], facts["workers"]["starts"]) == (40, 1)


def test_a_block_keeps_no_secret_from_the_command_line(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "orig_argv", ["python", "/home/ada/train.py", "--hf-token", "hunter2"])
    with tracediff.capture(tmp_path / "a.json"):
        marked_steps()
    assert "hunter2" not in (tmp_path / "a.json").read_text()
    assert tracediff.load(tmp_path / "a.json").to_dict()["command"][1:] == ["~/train.py", "--hf-token", "REDACTED"]
