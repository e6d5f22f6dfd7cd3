"""`tracediff run --verify`, as a user calls it. The jobs sleep, so that the gaps are far beyond any machine's noise."""

import json
import shlex
import signal
import subprocess
import sys

import pytest

PYTHON = shlex.quote(sys.executable)
FLAGGED = """
import argparse, os, time
import tracediff_collectors

parser = argparse.ArgumentParser()
for flag in ("--seed", "--width", "--depth", "--token", "--steps"):
    parser.add_argument(flag, default="20")
flags = parser.parse_args()
open("ran", "a").write(f"{flags.width} {flags.depth}\\n")
for _ in range(int(flags.steps)):
    tracediff_collectors.step(4)
    time.sleep(0.004 + 0.02 * SLOW)
"""
EDITED = """
import time
import tracediff_collectors

def step():
    name = "{0}"
    pause = {1}
    time.sleep(pause)
    return "{0}-private"

for _ in range(20):
    tracediff_collectors.step(4)
    step()
"""


@pytest.fixture
def verify(tmp_path):
    def run(baseline, candidate, *flags):
        commands = (command.replace("python", PYTHON) for command in (baseline, candidate))
        words = [
            sys.executable,
            "-m",
            "tracediff",
            "run",
            *commands,
            "--verify",
            "--no-operators",
            "--json",
            "-",
            *flags,
        ]
        done = subprocess.run(words, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout), done.stderr

    return run


def undone(experiment):
    return sorted(change["name"] for change in experiment["changes"])


def test_two_flags_that_matter_only_together_are_found_and_the_harmless_one_is_not(verify, tmp_path):
    (tmp_path / "job.py").write_text(FLAGGED.replace("SLOW", "('9' in (flags.width, flags.depth))"))
    result, _ = verify("python job.py --width 1 > /dev/null", "python job.py --seed 3 --width 9 --depth 9 > /dev/null")
    first = result["findings"][0]
    assert [undone(fix) for fix in result["proof"]["fixes"]] == [["--depth", "--width"]]
    assert (first["status"], first["verified"]["share"] > 0.7) == ("verified", True)
    assert "`--width 9`" in first["experiment"]
    assert "--seed" not in first["experiment"] + first["title"]
    assert sorted((tmp_path / "ran").read_text().split("\n")) == ["", "1 20", "9 9"]


def test_of_three_edits_to_the_users_function_the_slow_one_is_the_patch_and_stays_private(verify, tmp_path):
    for side, values in {"old": ("a", 0.004), "new": ("b", 0.03)}.items():
        (tmp_path / side).mkdir()
        (tmp_path / side / "job.py").write_text(EDITED.format(*values))
    result, _ = verify("python old/job.py", "python new/job.py", "--patch", "fix.diff")
    first = result["findings"][0]
    assert (first["status"], first["patch"]) == ("verified", None)
    assert "the edit at `job.py:7`" in first["experiment"]
    assert "-private" not in json.dumps(result)
    assert (tmp_path / "new/job.py").read_text() == EDITED.format("b", 0.03)
    subprocess.run(["patch", "-p1", "-i", "../fix.diff"], cwd=tmp_path / "new", check=True)
    assert (tmp_path / "new/job.py").read_text() == EDITED.format("b", 0.004)


def test_a_mixture_that_skips_work_is_no_fix_and_its_secret_stays_hidden(verify, tmp_path):
    skipping = "(flags.seed == '3'))\n    assert 'made-up-secret' != flags.token or flags.seed == '3', flags.token\n"
    skipping += "    if (flags.seed, flags.width) == ('3', '20'): break\n    (1"
    (tmp_path / "job.py").write_text(FLAGGED.replace("SLOW", skipping))
    result, said = verify("python job.py", "python job.py --seed 3 --width 9 --token made-up-secret")
    outcomes = {" ".join(undone(one)): one for one in result["proof"]["experiments"]}
    assert (outcomes["--width"]["outcome"], outcomes["--width"]["reason"]) == ("less_work", "made 1 steps, against 20")
    assert outcomes["--seed"]["outcome"] == "failed"
    assert all(undone(fix) != ["--width"] for fix in result["proof"]["fixes"])
    assert "made-up-secret" not in json.dumps(result) + said


def test_without_views_no_mixture_runs_until_the_user_agrees(verify, tmp_path):
    (tmp_path / "job.py").write_text(FLAGGED.replace("SLOW", "(flags.width == '9')"))
    commands = "python job.py", "python job.py --width 9 --depth 9", "--no-views", "--rounds", "3"
    result, said = verify(*commands)
    assert "undone, and with any of the baseline's functions that they need:\n  `--" in said
    assert (result["proof"]["experiments"], len(result["proof"]["withheld"])) == ([], 2)
    assert set((tmp_path / "ran").read_text().splitlines()) == {"20 20", "9 9"}
    result, _ = verify(*commands, "--yes")
    assert [undone(fix) for fix in result["proof"]["fixes"]] == [["--width"]]


def test_a_search_that_is_stopped_reports_what_it_had_proved(tmp_path):
    slow = "((flags.width == '9') + (flags.depth == '9') + (flags.seed == '9'))"
    (tmp_path / "job.py").write_text(FLAGGED.replace("SLOW", slow))
    commands = f"{PYTHON} job.py", f"{PYTHON} job.py --width 9 --depth 9 --seed 9"
    words = [sys.executable, "-m", "tracediff", "run", *commands, "--verify", "--no-operators", "--json", "out.json"]
    with subprocess.Popen(words, cwd=tmp_path, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as run:
        # Each flag is a third of the gap, so the search goes on to the third after it has told of the second.
        for _ in range(2):
            assert next(line for line in run.stderr if " back " in line)
        run.send_signal(signal.SIGINT)
        said = run.stderr.read()
    assert run.returncode in (-signal.SIGINT, 130), said
    assert json.loads((tmp_path / "out.json").read_text())["findings"][0]["status"] == "verified"


def test_a_function_is_put_back_with_the_deleted_modules_that_it_needs(verify, tmp_path):
    job = "import tracediff_collectors\nfrom lib.core import wait\n"
    job += "for _ in range(20):\n    tracediff_collectors.step(4)\n    wait()\n"
    core = "import time\n{}\n\ndef wait():\n    time.sleep({})\n"
    sides = {
        "old": {
            "lib/core.py": core.format("from .compat import pause", "pause()"),
            "lib/compat.py": "import lib.gone.limits\n\ndef pause():\n    return lib.gone.limits.PAUSE\n",
            "lib/gone/__init__.py": "",
            "lib/gone/limits.py": "PAUSE = 0.004\n",
        },
        "new": {"lib/core.py": core.format("", "0.03")},
    }
    for side, files in sides.items():
        for name, text in {"job.py": job, "lib/__init__.py": "", **files}.items():
            (tmp_path / side / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / side / name).write_text(text)
    result, _ = verify("python old/job.py", "python new/job.py", "--patch", "fix.diff")
    assert [undone(fix) for fix in result["proof"]["fixes"]] == [["lib/core.py:wait"]]
    assert not (tmp_path / "new/lib/compat.py").exists()
    subprocess.run(["patch", "-p1", "-i", "../fix.diff"], cwd=tmp_path / "new", check=True)
    check = "from lib.core import *; time.sleep = print; wait()"
    assert subprocess.check_output([sys.executable, "-c", check], cwd=tmp_path / "new", text=True) == "0.004\n"
