"""Speed-ups, and costs that a saving hides."""

import random

import pytest

from scripted import FETCH, MAIN, PLAIN, blamed, compared, scripted, slowed
from tracediff.model.code import Code, packed

LOGGING = (MAIN, "@torch/utils/tensorboard/writer.py:SummaryWriter.add_scalar")
DECODING = (MAIN, *FETCH, "train.py:Images.__getitem__")
SMOOTHING = (MAIN, "train.py:smooth")


def test_a_speed_up_is_explained_the_way_it_happened():
    result = compared(scripted({**PLAIN, SMOOTHING: 700}), scripted(PLAIN))
    (saving,) = result.savings
    assert (result.verdict, result.findings) == ("faster", ())
    assert (saving.title, saving.seconds, saving.advice) == ("Less time in `smooth`", pytest.approx(700e-6), "")
    assert (saving.cause.baseline, saving.cause.candidate) == (pytest.approx(700e-6), 0)
    assert [(path.baseline, path.candidate) for path in saving.paths] == [(pytest.approx(700e-6), 0)]
    assert {node.name: node.status for node in saving.functions}["smooth"] == "removed"


def test_a_setting_that_saves_time_is_spelt_from_baseline_to_candidate():
    before = scripted(slowed(3), settings={"torch.anomaly_mode": True})
    (saving,) = compared(before, scripted(PLAIN, settings={"torch.anomaly_mode": False})).savings
    assert "`torch.anomaly_mode` went from True to False" in saving.evidence


def test_a_cost_and_the_saving_that_hides_it_are_both_named():
    result = compared(scripted({**PLAIN, DECODING: 600}), scripted({**PLAIN, LOGGING: 600}))
    assert result.verdict == "no_difference"
    assert [(one.id, round(one.seconds * 1e6)) for one in (*result.findings, *result.savings)] == [
        ("logger", 600),
        ("slow_dataset", 600),
    ]


@pytest.mark.parametrize("seed", range(5))
def test_the_savings_are_the_findings_of_the_runs_exchanged(seed):
    draw = random.Random(seed)
    first, second = (
        scripted(
            {**PLAIN, **{stack: draw.choice((0, 500, 1500)) for stack in (LOGGING, DECODING, SMOOTHING)}}, steps=60
        )
        for _ in range(2)
    )
    savings, findings = compared(first, second).savings, compared(second, first).findings
    assert [(one.id, one.where, one.seconds) for one in savings] == [
        (one.id, one.where, pytest.approx(one.seconds)) for one in findings
    ]


def test_a_release_that_made_a_function_faster_is_named_with_its_diff():
    def release(version, line, microseconds):
        code = Code({"kit/rank.py": packed(f"def rank(x): return {line}\n".encode())})
        costs = {**PLAIN, (MAIN, "@kit/rank.py:rank"): microseconds}
        return scripted(costs, settings={"version.kit": version}, code=code)

    (saving,) = compared(release("1.0", "slow(x)", 900), release("1.1", "fast(x)", 100)).savings
    assert blamed(saving) == [("kit/rank.py:rank", "1.0", "1.1")]
    assert [(line.kind, line.text[-7:]) for line in saving.source.lines] == [
        ("removed", "slow(x)"),
        ("added", "fast(x)"),
    ]


def test_a_small_side_effect_of_a_large_saving_is_no_finding():
    before = scripted({**PLAIN, DECODING: 5000, SMOOTHING: 100})
    assert compared(before, scripted({**PLAIN, SMOOTHING: 400})).findings == ()
