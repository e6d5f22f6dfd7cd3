"""The package as others get it: from a wheel or a git URL, away from the checkout, and with no torch."""

import json
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCES = ("pyproject.toml", "README.md", "LICENSE", "tracediff", "collectors")
JOB = """
import sys, time, tracediff_collectors

def linger():
    time.sleep(float(sys.argv[1]))

for _ in range(40):
    tracediff_collectors.step(rows=2)
    linger()
"""


def call(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    folder = tmp_path / "source"
    folder.mkdir()
    for name in SOURCES:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"))
        else:
            shutil.copy(ROOT / name, folder)
    return folder


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_copy_captures_and_compares(tmp_path, source, way):
    if way == "wheel":
        call(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, source, cwd=tmp_path)
        (wanted,) = tmp_path.glob("tracediff_ml-*.whl")
    else:
        for step in (["init"], ["add", "."], ["-c", "user.name=t", "-c", "user.email=t@example.com", "commit", "-m."]):
            call("git", *step, cwd=source)
        wanted = f"git+{source.as_uri()}"
    for name in ("analyst", "job"):
        call(sys.executable, "-m", "venv", "--without-pip", name, cwd=tmp_path)
    python = tmp_path / "analyst/bin/python"
    call(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", wanted, cwd=tmp_path)
    shutil.rmtree(source)
    # Lend it the declared dependencies and nothing else, which is quicker than installing them again.
    (packages,) = tmp_path.glob("analyst/lib/*/site-packages")
    lent = "jinja2 markupsafe msgspec numpy *plotly narwhals packaging platformdirs psutil rich pygments"
    for name in lent.split():
        for found in Path(sysconfig.get_path("purelib")).glob(f"{name}*"):
            (packages / found.name).symlink_to(found)

    (tmp_path / "job.py").write_text(JOB)
    tracediff = tmp_path / "analyst/bin/tracediff"
    for name, seconds in (("a.json", "0.001"), ("b.json", "0.03")):
        call(tracediff, "capture", "-o", name, "--", "job/bin/python", "job.py", seconds, cwd=tmp_path)
    result = json.loads(call(tracediff, "compare", "a.json", "b.json", "--json", "-", "-o", "r.html", cwd=tmp_path))
    assert (result["baseline"]["steps"], result["candidate"]["samples"]) == (40, 80)
    assert "linger" in {node["name"] for node in result["graph"]["nodes"]}
    assert "Plotly" in (tmp_path / "r.html").read_text()
    for package in (ROOT / "tracediff", ROOT / "collectors/tracediff_collectors"):
        files = (file.relative_to(package.parent) for file in package.rglob("*.*") if file.suffix != ".pyc")
        assert [str(file) for file in files if not (packages / file).exists()] == []
    assert not (packages / "collectors").exists()


def test_the_demo_captures_both_loops_for_real(tmp_path):
    result = json.loads(call(sys.executable, "-m", "tracediff", "demo", "--json", "-", cwd=tmp_path))
    assert [result[side]["steps"] for side in ("baseline", "candidate")] == [2000, 2000]
    assert {layer["id"]: layer["baseline"] for layer in result["layers"]}["framework.lightning"] == 0
    assert list(tmp_path.iterdir()) == []
