"""These tests need only pytest and the collectors, and run on every Python that the collectors support."""

import json
import os
import subprocess
import sys
import textwrap
from collections import Counter
from pathlib import Path

import pytest

import tracediff_collectors
from tracediff_collectors.options import VARIABLE, Options
from tracediff_collectors.segments import COLUMNS

BOOT = Path(tracediff_collectors.__file__).parent / "boot"
PRELUDE = """
import os, signal, sys, time
from tracediff_collectors import recorder, step

def work():
    time.sleep(0.01)

def loop(steps=10):
    for _ in range(steps):
        step(4)
        work()
"""


class Clock:
    def __init__(self):
        self.now = 1_000

    def __call__(self):
        return self.now


class Written:
    """What one process left in the spool."""

    def __init__(self, log):
        self.header, *records = map(json.loads, log.read_text().splitlines())
        state = log.with_suffix(".state")
        self.state = json.loads(state.read_text()) if state.exists() else {}
        self._records = records

    def rows(self, name):
        """Of one table, or of every thread's."""
        return [
            row for record in self._records for key, rows in record.items() if key.split()[0] == name for row in rows
        ]

    @property
    def marks(self):
        rows = (*self.rows("segments"), *(loop["row"] for loop in self.state["loops"].values()))
        return sum(row[COLUMNS.index("marks")] for row in rows)

    def sampled(self):
        """The seconds of each innermost function and each marker, over all threads."""
        names = {number: name for number, name, *_ in self.rows("frames")}
        stacks = {number: marker or names[frames[0]] for number, marker, frames in self.rows("stacks") if frames}
        seconds = Counter()
        for _, stack, weight_ns, _ in (*self.rows("samples"), *self.state["growing_samples"].values()):
            seconds[stacks.get(stack)] += weight_ns / 1e9
        return seconds


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def job(tmp_path):
    """Runs a script with the environment that the launcher would give it. The result has `written`, by start."""
    spool = tmp_path / "spool"
    spool.mkdir()

    def run(script, path=(), flags=(), **options):
        (tmp_path / "job.py").write_text(PRELUDE + textwrap.dedent(script))
        variables = {
            "PYTHONPATH": os.pathsep.join(map(str, (BOOT, *path))),
            VARIABLE: json.dumps(Options(str(spool), **options)._asdict()),
        }
        done = subprocess.run(
            [sys.executable, *flags, "job.py"],
            cwd=tmp_path,
            env={**os.environ, **variables},
            capture_output=True,
            text=True,
            timeout=300,
        )
        done.written = sorted(map(Written, spool.glob("*.jsonl")), key=lambda one: one.header["begin_ns"])
        return done

    return run
