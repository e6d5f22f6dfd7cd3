"""A small library in a fast and a slow release, and a way to log and carve a job without measuring it."""

import subprocess
import sys
from pathlib import Path

from bisection.wheels import Release
from tracediff.capture.command import Command
from tracediff.capture.interleave import Job, Series
from tracediff.capture.runner import Runner
from tracediff.capture.solo import Solo
from tracediff.reproduce import recording
from tracediff.reproduce.carve import Cut, carve
from tracediff.reproduce.draft import IMPORTS, Draft
from tracediff.reproduce.edits import edited
from tracediff.reproduce.privacy import Words
from tracediff_collectors.options import Options

LIBRARY = """
import time

MODES = ("exact", "rough")
USUAL_COLUMN = "label"


class Table:
    def __init__(self, columns, title="", **notes):
        self.columns, self.mode = columns, None

    def prepare(self, mode, stop_words=None):
        self.mode = MODES.index(mode)

    def keep(self, predicate, column, threshold=0.0):
        rows = [row for row in self.columns[column] if predicate(row)]
        _rank(self.columns[column], self.mode + 1)
        return rows


def _rank(rows, passes):
    time.sleep(%r * len(rows) * passes)
"""


def install(folder, version, seconds_per_row):
    for name, text in Release("sieve", version, LIBRARY % seconds_per_row).files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def logged(folder, source, declared=(), words=("job.py",)):
    """The log of one run on the real files. `declared` names the libraries that are not installed."""
    (folder / "job.py").write_text(source)
    job = Job("candidate", Command((sys.executable, *words), {}), Options(""), folder)
    libraries = [*recording.libraries_of(recording.environment_of(job), ()), *declared]
    with Runner() as runner:
        solo = Solo(job, Series(folder / "runs"), runner, in_view=False, end_early=False, announce=print)
        return recording.record(solo, dict.fromkeys(libraries, ""))


def carved(log, *callees, recomputed="nothing"):
    """The script, before any shrinking, that times each callee where the job last uses it."""
    sites = [[site for site in log.sites if site.endswith(f" {callee}")][-1] for callee in callees]
    calls = [next(call for call in log.calls if call.site == site) for site in sites]
    imports = dict(IMPORTS)
    source = carve(log, Cut(calls, 1, recomputed), Words(log.files), imports)
    return edited(Draft((source, source), ({}, {}), imports)).text(sys.stdlib_module_names)


def output_of(script, folder, *arguments, **variables):
    path = Path(folder, "script.py")
    path.write_text(script)
    done = subprocess.run([sys.executable, path, *arguments], cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, script + done.stderr
    return done.stdout
