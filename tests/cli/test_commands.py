"""The commands that read, as a user runs them."""

import gzip
import json
import os
import pty
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tracediff.cli import main

CAPTURES = Path(__file__).parents[2] / "fixtures/captures"
PLAIN, LIGHTNING = (str(CAPTURES / f"autoencoder_{name}.json.gz") for name in ("plain", "lightning"))


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_compare_prints_a_summary_and_writes_the_report(capsys):
    assert main(["compare", PLAIN, LIGHTNING]) == 0
    assert "framework.lightning" in capsys.readouterr().out
    assert os.listdir() == ["tracediff-report.html"]


def test_json_on_standard_output_stands_alone(capsys):
    assert main(["compare", PLAIN, LIGHTNING, "--json", "-", "--markdown", "issue.md", "--image", "gap.svg"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["schema"], result["verdict"], result["unit"]) == ("tracediff.comparison/1", "slower", "step")
    assert sorted(os.listdir()) == ["gap.svg", "issue.md"]


def test_show_only_prints(capsys):
    assert main(["show", PLAIN]) == 0
    assert "compute.backward" in capsys.readouterr().out
    assert os.listdir() == []


def test_the_parts_of_a_run_sum_to_its_wall_time(capsys):
    main(["show", LIGHTNING, "--json", "-"])
    run = json.loads(capsys.readouterr().out)
    assert (run["steps"], run["samples"], run["sampler"], run["ranks"]) == (2000, 64000, "timer", 1)
    parts = sum(run[f"{part}_seconds"] for part in ("startup", "loop", "teardown"))
    assert parts == pytest.approx(run["wall_seconds"])


@pytest.mark.parametrize(
    ("sides", "limit", "status"),
    [
        ((PLAIN, LIGHTNING), "5", 1),
        ((PLAIN, LIGHTNING), "300", 0),
        ((LIGHTNING, PLAIN), "0", 0),
        ((PLAIN, PLAIN), "0", 0),
    ],
)
def test_the_gate(sides, limit, status):
    assert main(["compare", *sides, "--json", "out.json", "--fail-above", limit]) == status


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "does not exist"), (b"", "is empty"), ("cut", "cut off"), (b'{"a": 1}', "bad.json")],
)
def test_a_bad_file_gets_one_clear_message(capsys, content, cause):
    if content is not None:
        Path("bad.json").write_bytes(gzip.decompress(Path(PLAIN).read_bytes())[:5000] if content == "cut" else content)
    assert main(["compare", PLAIN, "bad.json"]) == 2
    printed = capsys.readouterr()
    (message,) = printed.err.splitlines()
    assert "bad.json" in message
    assert cause in message
    assert printed.out == ""


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--json", "a.json.gz"], "one of the inputs"),
        (["--json", "-", "--markdown", "-"], "Only one output"),
        (["--json", "x", "--markdown", "./x"], "Two outputs"),
        (["-o", "nowhere/report.html"], "does not exist"),
    ],
)
def test_outputs_that_would_lose_something_are_refused(capsys, flags, cause):
    shutil.copy(PLAIN, "a.json.gz")
    assert main(["compare", "a.json.gz", LIGHTNING, *flags]) == 2
    assert cause in capsys.readouterr().err
    assert Path("a.json.gz").read_bytes() == Path(PLAIN).read_bytes()


@pytest.mark.parametrize("arguments", [[], ["compare", PLAIN], ["capture", "--steps", "9:3", "--", "python"]])
def test_bad_usage_exits_2(arguments):
    with pytest.raises(SystemExit) as raised:
        main(arguments)
    assert raised.value.code == 2


def test_progress_shows_on_a_terminal():
    ours, theirs = pty.openpty()
    code = "import sys; from tracediff.cli.console import progress\nwith progress('Reading big.json'): sys.stdin.read()"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stderr=theirs, env={"TERM": "xterm"}):
        os.close(theirs)
        shown = b""
        while b"0:00:0" not in shown:
            shown += os.read(ours, 1000)
        assert b"Reading big.json" in shown
    os.close(ours)
