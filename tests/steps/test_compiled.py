import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tracediff import readers


@pytest.mark.parametrize("way", ["module", "inference", "in-place", "part", "function"])
def test_no_probe_breaks_a_graph_or_causes_a_recompile(tmp_path, way):
    job = [sys.executable, Path(__file__).with_name("compiled_job.py"), way]
    command = [sys.executable, "-m", "tracediff", "capture", "-o", tmp_path / "run.json", "--", *job]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == {"graphs": 1, "breaks": 0}
    (run,) = readers.read(tmp_path / "run.json")
    assert (run.steps.count.sum(), run.steps.rows.sum()) == (300, 2400)
    assert run.settings["torch.compiled"] is True
    assert run.notices == ()


def test_guards_limits_and_breaks_are_kept_with_the_jobs_function_and_without_its_text(record):
    class Net(torch.nn.Module):
        def forward(self, rows, label):
            rows = rows.sin()
            print(end="")
            return rows + 1 if label == "first" else rows - 1

    def job():
        model = torch.compile(Net(), backend="eager")
        for number in range(5):
            model(torch.ones(2), f"private {number}")

    torch._dynamo.reset()
    torch._dynamo.utils.clear_compilation_metrics()
    with torch._dynamo.config.patch(recompile_limit=2):
        run = record(job)
    torch._dynamo.reset()
    assert run.counters["compilations.Net.forward"] == 2
    assert {(note.kind, note.frame.name, note.text) for note in run.compiler if note.kind != "break"} == {
        ("guard", "Net.forward", "label == '…'"),
        ("limit", "Net.forward", "recompile_limit = 2"),
    }
    assert [note.frame.line for note in run.compiler if note.kind == "break"] == [
        Net.forward.__code__.co_firstlineno + 2
    ]
