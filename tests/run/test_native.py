"""The further run under py-spy, in a real job."""

import pytest

from run.contests import needs_views
from scripted import PLAIN, scripted
from tracediff.capture import pyspy
from tracediff.capture.plan import Plan

SORTING = """
    import numpy as np
    scores = np.random.default_rng(0).random(100_000).astype(float if name == "A" else object)
    def rank():
        scores.copy().sort()
    for _ in range(25):
        step()
        rank()
        burn(0.008)  # py-spy must have time to sample the quick side too.
    open("left.txt", "w").close()
"""


@needs_views
@pytest.mark.skipif(bool(pyspy.why_no_native_frames()), reason="py-spy cannot give native frames here")
def test_growth_under_one_call_is_sampled_natively_in_a_view(contest, tmp_path):
    sorting = contest(SORTING)
    sorting.measure(Plan(rounds=1, budget_seconds=1))
    result = sorting.explain()
    if refusal := next((one for one in result.warnings if "Permission" in one.message), None):
        pytest.skip(refusal.message)
    assert "OBJECT_compare" in result.findings[0].evidence, [one.message for one in result.warnings]
    assert not (tmp_path / "job/left.txt").exists()


def test_a_side_too_quick_to_sample_is_not_taken_for_a_refusal():
    assert pyspy.why_it_failed(scripted(PLAIN)).endswith("Let the faster one work for a second or more")


def test_without_py_spy_the_warning_says_what_would_give_native_frames(monkeypatch):
    monkeypatch.setattr("shutil.which", lambda *_, **__: None)
    monkeypatch.setattr("sys.platform", "linux")
    assert "pip install py-spy" in pyspy.why_no_native_frames()
