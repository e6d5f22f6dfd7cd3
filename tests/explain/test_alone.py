"""Findings on one run by itself."""

import pytest

from scripted import FETCH, FORWARD, MAIN, PLAIN, Job, facts, scripted, side
from tracediff import engine
from tracediff.model.run import Padding, Workers
from tracediff.report import json as json_report

STARTING = "@torch/utils/data/dataloader.py:_MultiProcessingDataLoaderIter.__init__"
COSTS = {
    "logger": (("@torch/utils/tensorboard/writer.py:SummaryWriter.add_scalar",), {}),
    "progress_bar": (("@tqdm/std.py:tqdm.set_postfix",), {}),
    "checkpoint": (("@torch/serialization.py:save",), {}),
    "metrics": (("@torchmetrics/metric.py:Metric.forward",), {}),
    "slow_dataset": ((*FETCH, "train.py:Images.__getitem__"), {}),
    "recompile": (("@torch/_dynamo/convert_frame.py:_compile",), {"counters": {"compilations.step": 200}}),
    "worker_startup": ((STARTING,), {"workers": Workers(400, 200, "fork")}),
    "gc": (("train.py:tidy", "<garbage collection>"), {}),
    "anomaly_mode": ((*FORWARD, "!traceback.py:format_stack"), {"settings": {"torch.anomaly_mode": True}}),
}


def found(run):
    return engine.overview(side(run)).findings


def loop(stack, microseconds, **facts):
    return scripted({**PLAIN, (MAIN, *FETCH): 10, (MAIN, *stack): microseconds}, **facts)


@pytest.mark.parametrize("kind", COSTS)
def test_a_large_cost_beside_the_model_is_a_finding_and_a_small_one_is_not(kind):
    stack, more = COSTS[kind]
    (finding,) = found(loop(stack, 600, **more))
    assert (finding.id, finding.seconds) == (kind, pytest.approx(600e-6, rel=0.05))
    text = f"{finding.title} {finding.evidence} {finding.advice}"
    assert not any(word in text for word in ("baseline", "candidate", "growth"))
    assert found(loop(stack, 20, **more)) == ()


def test_padding():
    (finding,) = found(loop((), 0, padding=Padding(batches=4, rows=40, positions=4000, real=1000, longest=1200)))
    assert (finding.id, finding.seconds) == ("padding", pytest.approx(600e-6))
    assert facts(finding)["padded"] == (None, 0.75)


@pytest.mark.parametrize(
    ("longest", "settings", "option"),
    [
        (1200, {}, ""),
        (1200, {"version.transformers": "5.0"}, 'padding="longest"'),
        (4000, {"version.transformers": "5.0"}, ""),
        (4000, {"training_arguments.group_by_length": True}, ""),
        (4000, {"training_arguments.group_by_length": False}, "TrainingArguments(group_by_length=True)"),
    ],
)
def test_advice_on_padding_names_only_an_option_that_the_run_has(longest, settings, option):
    (finding,) = found(loop((), 0, padding=Padding(4, 40, 4000, 1000, longest), settings=settings))
    assert "".join(finding.advice.split("`")[1:2]) == option


def test_the_scripts_own_function_is_a_finding_only_if_it_grows():
    assert found(loop(("train.py:smooth",), 500)) == ()
    result = engine.overview(side(scripted(lambda step: {**PLAIN, (MAIN, "train.py:smooth"): 5 * step})))
    (finding,) = json_report.document(result)["findings"]
    assert (finding["paid"], finding["where"]) == ("growing", "smooth (train.py:1)")


def test_a_job_with_no_loop_may_be_there_to_save_a_file():
    assert found(Job().do((MAIN, "@torch/serialization.py:save"), 900).run()) == ()
