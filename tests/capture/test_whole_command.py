"""Real commands whose time lies outside their Python work. Each spends it asleep, which a busy machine only adds to."""

import json
import shutil
import subprocess
import sys
import threading

import pytest

from run.contests import needs_views
from tracediff.capture import programs
from tracediff.capture.launch import capture
from tracediff.cli import main
from tracediff.engine import overview
from tracediff.model.frames import INTERPRETER
from tracediff.profile.sides import load_side
from tracediff_collectors.options import Options

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="programs are named from /proc")
PYTHON = sys.executable
NAP = "import atexit, os, sys, time\ndef nap(): time.sleep(0.5)\n"


def seconds_under(tmp_path, command, *names):
    """The time of the stacks that hold all of these frames, in a capture that must be complete and add up."""
    outcome = capture(command, tmp_path / "run.json", Options(""), folder=tmp_path)
    assert outcome.runs[0].complete
    profile = load_side(outcome.path).mean
    seconds = profile.by_label()
    assert 0.8 < seconds.sum() / profile.totals.wall_seconds < 1.1
    stacks = ({profile.frames[index].name for index in label.stack} for label in profile.labels)
    return sum(spent for stack, spent in zip(stacks, seconds, strict=True) if stack.issuperset(names))


@pytest.mark.parametrize(
    ("code", "names"),
    [
        ("atexit.register(nap)", ("<exit handlers>", "nap")),
        ("atexit.register(time.sleep, 0.5)", ("<exit handlers>",)),
        ("nap(); nap(); os.execv(sys.executable, [sys.executable, '-c', 'pass'])", ("nap",)),
        ("os.execvp('sleep', ['sleep', '1'])", ("<program sleep>",)),
        ("import subprocess; subprocess.run([sys.executable, 'loop.py']); nap()", ("nap",)),
    ],
)
def test_a_python_commands_last_and_first_moments_are_recorded(tmp_path, code, names):
    (tmp_path / "loop.py").write_text("import tracediff_collectors as t\nfor _ in range(5): t.step()\n")
    (tmp_path / "job.py").write_text(NAP + code)
    assert seconds_under(tmp_path, [PYTHON, "job.py"], *names) > 0.3


@pytest.mark.parametrize("script", ["sleep 0.5; {} -c pass; true", "{} -c pass; sleep 0.5; true", "sleep 0.5; true"])
def test_a_program_that_is_not_python_is_named(tmp_path, script):
    assert seconds_under(tmp_path, ["sh", "-c", script.format(PYTHON)], "<program sleep>") > 0.3


def test_python_that_renames_itself_out_of_sight_is_still_python_as_it_ends(tmp_path):
    """It has a child until the collectors have finished, and only then is slow to end."""
    (tmp_path / "job.py").write_text(
        "import ctypes, subprocess, time\n"
        "class Slow:\n"
        "    def __del__(self, sleep=time.sleep):\n"
        "        self.child.kill(), self.child.wait(), sleep(0.5)\n"
        "slow = Slow()\n"
        "slow.child = subprocess.Popen(['sleep', '60'])\n"
        "ctypes.CDLL(None).prctl(15, b'renamed')\n"
    )
    assert seconds_under(tmp_path, [PYTHON, "job.py"], INTERPRETER.name) > 0.3


def test_a_program_is_dated_no_earlier_than_it_was_seen(monkeypatch):
    now, names, seen_both = [0], iter(("python", "sleep")), threading.Event()

    def look(pid, _root_is_ours):
        now[0] += 1000
        if name := next(names, None):
            yield True, pid, name
        else:
            seen_both.set()

    monkeypatch.setattr(programs, "_innermost", look)
    watch = programs.ProgramWatch(7, lambda: now[0])
    assert seen_both.wait(60)
    assert watch.stop() == ((1000, 7, "python"), (2000, 7, "sleep"))


def test_a_program_is_not_named_until_it_has_its_arguments(monkeypatch):
    """For a moment after `Popen` has returned, it has none, and still goes by its parent's name."""
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as child:
        child.stdin.write(b"!")
        child.stdout.read(1)
        assert [name for _, _, name in programs._innermost(child.pid, False)] == ["cat"]
        monkeypatch.setattr(programs.Path, "read_bytes", lambda _: b"")
        assert not list(programs._innermost(child.pid, False))


@needs_views
def test_the_keeper_of_a_view_is_not_taken_for_a_python_of_the_commands(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    assert main(["run", "--budget", "1", "sleep 0.05", "sleep 0.3"]) == 0
    assert "Nothing was recorded" not in capfd.readouterr().err


def test_a_command_with_no_python_can_be_shown(tmp_path):
    outcome = capture([shutil.which("sleep"), "0.1"], tmp_path / "run.json", Options(""))
    shown = overview(load_side(outcome.path))
    assert shown.layers == {"user.programs": pytest.approx(shown.run.wall_seconds)}


def test_run_times_commands_with_no_python(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = ["--rounds", "3", "--no-turns", "--fail-above", "5", "--json", "out.json"]
    assert main(["run", *flags, "sleep 0.05", "sleep 0.8"]) == 1
    assert json.loads((tmp_path / "out.json").read_text())["findings"][0]["where"] == "<program sleep>"
