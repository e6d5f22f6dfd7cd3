"""The engine's arithmetic, on runs whose every instant is known."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scripted import (
    BACKWARD,
    DISPATCH,
    FETCH,
    FIT,
    FORWARD,
    MAIN,
    PLAIN,
    UPDATE,
    changes_us,
    compared,
    scripted,
    slowed,
)
from tracediff.model.run import Padding, Samples, StepFlag

CLOSURE = (*FIT, *UPDATE, "@pytorch_lightning/loops/optimization/automatic.py:Closure.closure")
LIGHTNING = {
    (MAIN, *FIT): 250,
    (MAIN, *FIT, DISPATCH): 150,
    (MAIN, *FIT, *FETCH): 100,
    (MAIN, *CLOSURE, "train.py:Twin.training_step", *FORWARD): 300,
    (MAIN, *CLOSURE, *BACKWARD): 500,
    (MAIN, *FIT, *UPDATE): 100,
}


def test_work_nested_under_a_framework_matches_the_plain_loops():
    result = compared(scripted(PLAIN), scripted(LIGHTNING))
    assert changes_us(result) == {"framework.lightning": 250, "hooks.dispatch": 150}
    assert (result.verdict, result.unit, result.work.same) == ("slower", "step", True)
    status = {node.name: node.status for node in result.graph.nodes}
    assert [status[name] for name in ("Net.forward", "Tensor.backward", "SGD.step")] == ["matched"] * 3
    assert status["Twin.training_step"] == "inserted"


def test_the_reverse_comparison_is_the_mirror_image():
    result = compared(scripted(LIGHTNING), scripted(PLAIN))
    assert changes_us(result) == {"framework.lightning": -250, "hooks.dispatch": -150}
    assert (result.verdict, result.findings) == ("faster", ())
    assert {node.status for node in result.graph.nodes if node.name == "Trainer.fit"} == {"removed"}


def test_a_longer_run_is_no_slowdown():
    result = compared(scripted(PLAIN, steps=50), scripted(PLAIN, steps=300))
    assert (result.verdict, result.unit, changes_us(result), result.findings) == ("no_difference", "step", {}, ())


def test_the_same_samples_in_other_batches_are_compared_per_sample():
    doubled = {stack: 2 * cost for stack, cost in PLAIN.items()}
    result = compared(scripted(PLAIN, rows=32), scripted(doubled, steps=100, rows=64))
    assert (result.verdict, result.unit, changes_us(result)) == ("undecided", "sample", {})
    assert result.baseline.seconds_per_unit == pytest.approx(1e-3 / 32)


def test_the_operator_window_stays_out_of_the_timings():
    window = dict.fromkeys((4, 5, 6), StepFlag.UNTIMED)
    result = compared(scripted(PLAIN), scripted(lambda step: slowed(9 if step in window else 1), flags=window))
    assert (changes_us(result), result.candidate.steps) == ({}, 200)


def test_a_slow_first_step_is_paid_once():
    compiling = (MAIN, "@torch/_dynamo/convert_frame.py:_compile")
    result = compared(scripted(PLAIN), scripted(lambda step: {**PLAIN, compiling: 3e6 * (step == 0)}))
    assert changes_us(result) == {"compile": 3e6 / 200}
    assert [(found.id, found.paid, found.seconds) for found in result.findings] == [("recompile", "once", 3.0)]


def test_a_cost_on_every_fiftieth_step_counts_in_the_mean():
    saving = (MAIN, "@torch/serialization.py:save")
    result = compared(scripted(PLAIN), scripted(lambda step: {**PLAIN, saving: 20_000 * (step % 50 == 25)}))
    assert changes_us(result) == {"checkpoint": 400}


def test_padding_is_moved_out_of_compute():
    result = compared(
        scripted(PLAIN, padding=Padding(1, 32, 320, 320, 320)),
        scripted(slowed(4), padding=Padding(1, 32, 1280, 320, 320)),
    )
    assert changes_us(result) == {"padding": 2400}
    assert result.findings[0].saving == pytest.approx(2400e-6)


def test_padding_that_costs_nothing_is_not_blamed():
    result = compared(
        scripted(PLAIN, padding=Padding(1, 32, 320, 320, 320)), scripted(PLAIN, padding=Padding(1, 32, 1280, 320, 320))
    )
    assert (changes_us(result), result.findings) == ({}, ())


def test_time_with_no_samples_is_unattributed():
    result = compared(*(replace(scripted(costs), samples=Samples()) for costs in (PLAIN, slowed(2))))
    assert changes_us(result) == {"unattributed": 800}
    assert "unattributed" in {warning.id for warning in result.warnings}


COSTS = st.dictionaries(st.sampled_from([*PLAIN, *LIGHTNING, ()]), st.integers(1, 5000), min_size=1)
RUNS = st.builds(
    lambda each, steps, rows, real: scripted(
        lambda step: each[step % len(each)], steps, rows, padding=Padding(1, 1, 100, real, 100)
    ),
    st.lists(COSTS, min_size=1, max_size=3),
    st.integers(1, 30),
    st.sampled_from([0, 1, 32]),
    st.integers(1, 100),
)


@given(RUNS, RUNS)
def test_layers_and_paths_always_add_up(baseline, candidate):
    result = compared(baseline, candidate)
    for side in ("baseline", "candidate"):
        total = getattr(result, side).seconds_per_unit
        assert sum(getattr(layer, side) for layer in result.layers) == pytest.approx(total)
        assert sum(getattr(path, side) for path in result.paths) == pytest.approx(total)
        assert all(-1e-12 <= getattr(node, side) <= total * (1 + 1e-9) for node in result.graph.nodes)
    assert sum(layer.delta for layer in result.layers) == pytest.approx(result.gap.delta, abs=1e-12)
    assert result.gap.low is None or result.gap.low <= result.gap.delta <= result.gap.high


@given(RUNS)
def test_a_run_equals_itself(run):
    result = compared(run, run)
    assert (result.gap.delta, result.findings) == (0, ())
    assert result.verdict in ("no_difference", "undecided")
