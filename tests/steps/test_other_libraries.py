"""Captures of libraries that are too large to install here. benchmarks/libraries.py runs the probes themselves."""

from pathlib import Path

import pytest

import tracediff

FOLDER = Path(__file__).parents[2] / "fixtures/libraries"


def compared(*names):
    return tracediff.compare(*(FOLDER / f"{name}.json.gz" for name in names)).to_dict()


@pytest.mark.parametrize(
    ("pair", "counts", "unit", "largest"),
    [
        (("jitted_usual", "jitted_wider"), (500, 64_000), "step", "compute"),
        (("fitted_usual_jax", "fitted_callback_jax"), (400, 25_600), "step", "hooks.callback"),
        (("fitted_usual_tensorflow", "fitted_callback_tensorflow"), (400, 25_600), "step", "hooks.callback"),
        (("session_batched", "session_one_by_one"), (8192, 8192), "sample", "compute.forward"),
        (("tables_usual", "tables_row_by_row"), (None, None), "run", "preprocess.datasets"),
        (("tables_usual", "tables_more_trees"), (None, None), "run", "compute.fit"),
    ],
)
def test_the_counts_and_the_layer_that_grew(pair, counts, unit, largest):
    result = compared(*pair)
    assert (result["verdict"], result["unit"]) == ("slower", unit)
    assert (result["candidate"]["steps"], result["candidate"]["samples"]) == counts
    assert max(result["layers"], key=lambda layer: layer["delta"])["id"] == largest


@pytest.mark.parametrize(
    ("pair", "words"),
    [
        (("jitted_usual", "jitted_ragged"), "`update` was compiled 26 times"),
        (("graphs_usual", "graphs_retracing"), "`train_step` was compiled 30 times"),
    ],
)
def test_compiling_again_names_the_function(pair, words):
    first = compared(*pair)["findings"][0]
    assert first["id"] == "recompile"
    assert words in first["evidence"]


def test_rollouts_that_hold_no_sample_of_the_model_are_counted_with_their_like():
    phases = compared("agent_usual", "agent_longer_test")["phases"]
    counts = {phase["name"]: (phase["baseline_count"], phase["candidate_count"]) for phase in phases}
    assert (counts["inference (play)"], counts["inference (examine)"]) == ((4000, 4000), (40, 1200))
