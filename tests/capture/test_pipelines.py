"""A command that runs several Python programs, one after another."""

import pytest

import tracediff
from capture.jobs import LOOP, PYTHON

DRIVER = "import subprocess, sys\nfor name in sys.argv[1:]:\n    subprocess.run([sys.executable, name], check=True)"


@pytest.mark.parametrize(
    "command",
    [
        ("sh", "-c", "python prepare.py && python train.py && python publish.py"),
        (PYTHON, "driver.py", "prepare.py", "train.py", "publish.py"),
    ],
)
def test_the_programs_around_the_loop_are_its_set_up_and_finish(jobs, command):
    jobs.write("driver.py", DRIVER)
    jobs.write("train.py", LOOP, "loop()")
    for name in ("prepare", "publish"):
        jobs.write(f"{name}.py", f"import time\ndef {name}():\n    time.sleep(0.5)\n{name}()")
    jobs.record(*command)
    shown = tracediff.load(jobs.folder / "a.json").to_dict()
    seconds = {phase["name"]: phase["candidate"] for phase in shown["phases"]}
    assert min(seconds["set-up (prepare)"], seconds["finish (publish)"]) > 0.25
    assert shown["steps"] == 30
    assert shown["working_seconds"] < shown["wall_seconds"]


def test_loops_that_run_side_by_side_are_counted_and_those_in_a_row_are_not(jobs):
    together = """
        import os, sys
        open(f"ready-{os.getpid()}", "w").close()
        while len([name for name in os.listdir() if name.startswith("ready-")]) < int(sys.argv[1]):
            time.sleep(0.005)
        loop(150)
    """
    jobs.write("train.py", LOOP, together)
    (run,) = jobs.record("sh", "-c", "python train.py 2 & python train.py 2; wait")
    (alone,) = jobs.record("sh", "-c", "python train.py 0; python train.py 0")
    assert (run.settings.get("job.loops_at_once"), alone.settings.get("job.loops_at_once")) == (2, None)
