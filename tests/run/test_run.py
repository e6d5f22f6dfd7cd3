"""`tracediff run`, as a user calls it. The jobs sleep, so that the gaps are far beyond any machine's noise."""

import json
import shlex
import signal
import subprocess
import sys

import pytest

from tracediff.capture.command import Command, parse
from tracediff.model.errors import TracediffError

PYTHON = shlex.quote(sys.executable)
TRACEDIFF = (sys.executable, "-m", "tracediff")
JOB = """
import os, sys, time
import tracediff_collectors

name, seconds, ending = sys.argv[1], float(sys.argv[2]), sys.argv[3:]
with open("order", "a") as order:
    order.write(name)
print("the job's own output")
for _ in range(10):
    tracediff_collectors.step(4)
    time.sleep(seconds)
if ending and open("order").read().count(name) == 4:
    if ending == ["stop"]:
        os.kill(os.getppid(), 15)
        time.sleep(60)
    raise ValueError("no such \\x1b[31mcolumn")
"""


@pytest.fixture
def tracediff(tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    return lambda *arguments: subprocess.run([*TRACEDIFF, *arguments], cwd=tmp_path, capture_output=True, text=True)


def job(arguments):
    return f"{PYTHON} job.py {arguments}"


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_it_warms_up_interleaves_keeps_the_captures_and_trips_the_gate(tracediff, tmp_path):
    flags = "--captures", "kept", "--json", "-", "--fail-above", "5", "--no-views", "--rounds", "4"
    done = tracediff("run", job("A 0.002"), job("B 0.03"), *flags)
    result = json.loads(done.stdout)
    assert (done.returncode, result["verdict"], result["candidate"]["repeats"]) == (1, "slower", 4)
    assert (tmp_path / "order").read_text().startswith("ABAB" + "ABBA" * 2)
    assert "After 4 rounds: +" in done.stderr
    assert "on the real files" in next(one["message"] for one in result["warnings"] if one["id"] == "whole_runs")
    assert "own output" not in done.stderr
    assert names(tmp_path / "kept") == ["baseline", "candidate"]
    assert "paired" in result["precision"]["method"]
    again = tracediff("compare", "kept/baseline", "kept/candidate", "--json", "-")
    assert json.loads(again.stdout)["gap"] == result["gap"]
    assert tracediff("compare", "kept/candidate", "kept/baseline", "--fail-above", "5").returncode == 0


def test_variables_in_front_reach_the_job_and_the_report(tracediff, tmp_path):
    (tmp_path / "source").mkdir()
    (tmp_path / "job.py").rename(tmp_path / "source/moved.py")
    baseline = f"HF_TOKEN=hunter2hunter2 PYTHONPATH=source {PYTHON} -m moved A 0.1"
    done = tracediff("run", "--rounds", "1", "--verify", baseline, f"cd source && {PYTHON} moved.py B 0")
    assert done.returncode == 0, done.stderr
    assert "Nothing to prove" in done.stderr
    written = [tmp_path / "tracediff-report.html", *tmp_path.glob("tracediff-*/*/001.json")]
    assert "PYTHONPATH=source" in written[0].read_text()
    assert ["hunter2" in path.read_text() for path in written] == [False] * 3


def test_a_failure_shows_the_output_and_keeps_what_finished(tracediff, tmp_path):
    done = tracediff("run", job("A 0.002"), job("B 0.002 fail"), "--no-views", "--captures", "kept")
    assert done.returncode == 2
    assert "The candidate failed in round 2. It exited with status 1." in done.stderr
    assert "the job's own output" in done.stderr
    assert "ValueError: no such ?[31mcolumn" in done.stderr
    assert [names(tmp_path / "kept" / side) for side in ("baseline", "candidate")] == [
        ["001.json", "stacks-0.json"]
    ] * 2
    assert tracediff("compare", "kept/baseline", "kept/candidate").returncode == 0


def test_a_pipe_does_not_hide_a_crash(tracediff):
    done = tracediff("run", job("A 0"), job("B 0 fail | cat"), "--no-views")
    assert done.returncode == 2
    assert "ended with an exception" in done.stderr


def test_being_stopped_ends_the_job_and_keeps_what_finished(tracediff, tmp_path):
    done = tracediff("run", job("A 0"), job("B 0 stop"), "--no-views", "--captures", "kept")
    assert done.returncode == -signal.SIGTERM
    assert "kept/baseline" in done.stderr
    assert names(tmp_path / "kept/candidate") == ["001.json", "stacks-0.json"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["no-such-program", job("B 0")], "`no-such-program` was not found"),
        ([f"cd . && PYTHONPATH=. {PYTHON} -c pass", job("B 0")], "PYTHONPATH=$PYTHONPATH:src"),
        ([job("A 0"), job("B 0"), "--captures", "."], "is not empty"),
        ([job("A 0"), job("B 0"), "--captures", "job.py"], "Cannot create the folder"),
        ([job("A 0"), job("B 0"), "--rules", "missing.toml"], "missing.toml"),
        ([job("A 0"), job("B 0"), "-o", "missing/report.html"], "does not exist"),
    ],
)
def test_bad_input_fails_early_and_leaves_nothing(tracediff, tmp_path, arguments, message):
    done = tracediff("run", *arguments)
    assert done.returncode == 2
    assert message in done.stderr
    assert names(tmp_path) == ["job.py"]
    assert not list(tmp_path.parent.glob(f"{tmp_path.name}-spools/*"))


@pytest.mark.parametrize(
    ("text", "words", "variables"),
    [
        ("python a.py --name 'a; b'", ("python", "a.py", "--name", "a; b"), {}),
        ('python -c "print(1)"', ("python", "-c", "print(1)"), {}),
        ("env A=1 B='x y' python a.py lr=1", ("python", "a.py", "lr=1"), {"A": "1", "B": "x y"}),
        ('python "$HOME/a.py"', ("sh", "-c", 'python "$HOME/a.py"'), {}),
        ("cd a && python a.py", ("sh", "-c", "cd a && python a.py"), {}),
    ],
)
def test_a_shell_is_used_only_where_one_is_needed(text, words, variables):
    assert parse(text) == Command(words, variables)


@pytest.mark.parametrize("text", ["", "A=1", "python 'a.py"])
def test_what_is_no_command_is_refused(text):
    with pytest.raises(TracediffError):
        parse(text)
