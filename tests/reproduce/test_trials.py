"""Drafts run where they can do no harm, and edits leave them whole."""

import sys

import pytest

from tracediff.capture.views import view
from tracediff.overlays.environment import Environment
from tracediff.reproduce.draft import IMPORTS, START, STOP, Draft
from tracediff.reproduce.edits import Edit, edited
from tracediff.reproduce.trials import Bench


def draft(timed):
    return Draft((f"{START}\n{timed}\n{STOP}",) * 2, ({}, {}), IMPORTS)


@pytest.mark.parametrize("has_views", [True, False])
def test_a_draft_is_held_to_its_folder_its_time_and_its_memory(tmp_path, monkeypatch, has_views):
    if not has_views:
        monkeypatch.setattr(view, "why_unavailable", lambda: "there are none")
    monkeypatch.chdir(tmp_path)
    with Bench(Environment(sys.executable), 0, ("<draft>", "nap"), tmp_path) as bench:
        assert bench.run(draft("time.sleep(100)"), 0.2).too_long
        assert "memory" in bench.run(draft("held = b'x' * 150_000_000; time.sleep(20)"), 30, 100_000_000).error
        assert "network" in bench.run(draft("sys.audit('socket.getaddrinfo')"), 30).error
        trial = bench.run(draft("def nap(): time.sleep(0.1)\nopen('left', 'w'); nap(); time.sleep(0.4)"), 30)
    assert 0 < trial.in_culprit < 0.8 * trial.seconds and not (tmp_path / "left").exists()


def test_a_column_may_have_the_name_of_something_that_the_script_uses():
    edits = [Edit("word", word, f"word{index}") for index, word in enumerate(["start", "time", "range"])]
    after = edited(draft("f({'start': 1, 'time': 2, 'range': range(3)})"), edits)
    assert after == draft("f({'word0': 1, 'word1': 2, 'word2': range(3)})")
