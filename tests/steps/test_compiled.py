import json
import subprocess
import sys
from pathlib import Path

import pytest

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
