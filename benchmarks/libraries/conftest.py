import itertools
import subprocess
import sys
import textwrap

import pytest

import tracediff
from tracediff import readers


@pytest.fixture
def record(tmp_path):
    """Runs a function under the real collectors, and returns its `Run`."""
    numbers = itertools.count()

    def run(job):
        path = tmp_path / f"{next(numbers)}.json"
        with tracediff.capture(path, operators=False):
            job()
        (found,) = readers.read(path)
        assert [notice for notice in found.notices if notice.id == "probe_off"] == []
        return found

    return run


@pytest.fixture
def bare_and_captured(tmp_path):
    """Runs a script both ways, and returns what it printed each time."""

    def run(script):
        (tmp_path / "job.py").write_text(textwrap.dedent(script))
        prefixes = [], [sys.executable, "-m", "tracediff", "capture", "-o", "run.json", "--"]
        commands = ([*prefix, sys.executable, "job.py"] for prefix in prefixes)
        return [subprocess.check_output(command, cwd=tmp_path, text=True) for command in commands]

    return run
