"""The workflow in docs/ci.md, run as it is written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import yaml

PAGE = (Path(__file__).parents[2] / "docs/ci.md").read_text()
BENCH = """
import time, package, tracediff_collectors
for _ in range(5):
    tracediff_collectors.step()
    time.sleep(package.SECONDS)
"""
FAST, SLOW = "SECONDS = 0.004\n", "SECONDS = 0.04\n"


def shell(script, folder, **variables):
    path = os.pathsep.join((str(Path(sys.executable).parent), os.environ["PATH"]))
    environment = os.environ | {"PATH": path, "TMPDIR": str(folder.parent), "PYTHONDONTWRITEBYTECODE": "1"} | variables
    return subprocess.run(["sh", "-c", script], cwd=folder, env=environment, capture_output=True, text=True)


def checkout(folder, package):
    (folder / "src").mkdir(parents=True, exist_ok=True)
    (folder / "src/package.py").write_text(package)
    (folder / "bench.py").write_text(BENCH)


def test_the_workflow_fails_and_still_writes_its_summary(tmp_path):
    checkout(tmp_path / "base", FAST)
    checkout(tmp_path / "head", SLOW)
    steps = yaml.safe_load(re.search(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[1])["jobs"]["compare"]["steps"]
    _, gate, summary = (step["run"] for step in steps if "run" in step)
    assert shell(gate, tmp_path).returncode == 1
    shell(summary, tmp_path, GITHUB_STEP_SUMMARY="summary")
    assert "slower" in (tmp_path / "summary").read_text()
    assert (tmp_path / steps[-1]["with"]["path"]).exists()
