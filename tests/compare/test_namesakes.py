"""Functions of one name in one file."""

import cProfile
import time

import pytest

import tracediff
from readers.timelines import Job


def recorded(path, lengths):
    job = Job()
    for line, length in lengths.items():
        job.call(f"data.py({line}): __call__", lambda length=length: job.spend(length))
    return job.write(path)


@pytest.mark.parametrize(
    ("candidate", "expected"),
    [
        ({10: 100, 50: 900}, {10: (100, 100), 50: (200, 900)}),
        ({35: 100, 75: 900}, {35: (100, 100), 75: (200, 900)}),
        ({53: 900}, {10: (100, 0), 53: (200, 900)}),
        ({12: 100, 30: 700, 56: 200}, {12: (100, 100), 30: (0, 700), 56: (200, 200)}),
    ],
)
def test_each_matches_its_twin_when_lines_move(tmp_path, candidate, expected):
    comparison = tracediff.compare(recorded(tmp_path / "a", {10: 100, 50: 200}), recorded(tmp_path / "b", candidate))
    rows = comparison.functions()
    assert {row["line"]: (round(row["baseline"] * 1e6), round(row["candidate"] * 1e6)) for row in rows} == expected


def test_cprofile(tmp_path):
    class First:
        def work(self):
            time.sleep(0.001)

    class Second:
        def work(self):
            time.sleep(0.001)

    profiler = cProfile.Profile()
    profiler.runcall(lambda: (First().work(), Second().work()))
    profiler.dump_stats(tmp_path / "profile")
    lines = {row["line"] for row in tracediff.load(tmp_path / "profile").functions() if row["name"] == "work"}
    assert lines == {owner.work.__code__.co_firstlineno for owner in (First, Second)}
