"""Small real jobs for contests. They run in `job/`, and only what they write in `seen/` leaves a private view."""

import textwrap

import pytest

from capture.jobs import PYTHON
from tracediff.capture.command import parse
from tracediff.capture.contest import Contest
from tracediff.capture.interleave import Job, Series
from tracediff.capture.plan import Plan
from tracediff.capture.views.view import why_unavailable
from tracediff_collectors.options import Options

needs_views = pytest.mark.skipif(bool(why_unavailable()), reason="this system has no private views")

PRELUDE = """
import json, os, sys, time
from tracediff_collectors import step
from tracediff_collectors.clock import now_ns

name = sys.argv[1]

def burn(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(200))

def loop(steps=40):
    for _ in range(steps):
        step()
        burn(0.003)

def was_paused():
    # The collectors' clock leaves pauses out, and is stopped once before the job starts.
    return time.perf_counter_ns() - now_ns() > lag_ns + 100_000_000

lag_ns = min(time.perf_counter_ns() - now_ns() for _ in range(9))
"""


def make_contest(folder, runner, script, suffix="", **options):
    """A contest between two runs of a script, which are called A and B."""
    for name in ("job", "seen"):
        (folder / name).mkdir(exist_ok=True)
    (folder / "job/job.py").write_text(PRELUDE + textwrap.dedent(script))
    commands = {name: parse(f"{PYTHON} job.py {name}{suffix}") for name in "AB"}
    sides = (Job(name, commands[name], Options("", **options), folder / "job", (folder / "seen",)) for name in "AB")
    return Contest(*sides, Series(folder / "kept"), runner)


def measured(contest, **plan):
    contest.measure(Plan(**{"rounds": 1} | plan))
    return contest.as_measured()


def why_not(result):
    return next((notice.message for notice in result.warnings if notice.id == "whole_runs"), None)
