"""A trace with no step marks has a step for each pass through the model, and none for each layer."""

import json
from decimal import Decimal

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from transformers import BertConfig, BertModel, LlamaConfig, LlamaForCausalLM

import tracediff
from readers.timelines import STREAM, Job, decoding, span
from tracediff.readers import read

SMALL = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2, "num_hidden_layers": 4}


def steps_of(tmp_path, job):
    return len(read(job.write(tmp_path / "t.json"))[0].steps)


def profiled(tmp_path, work, shapes):
    """A real trace on a clock that ticks once at each start and end, so that no stall of the machine shows in it."""
    with torch.profiler.profile(record_shapes=shapes) as profiler:
        work()
    profiler.export_chrome_trace(str(path := tmp_path / "t.json"))
    events = json.loads(path.read_text(), parse_float=Decimal)["traceEvents"]
    spans = [event for event in events if event["ph"] == "X"]
    edges = sorted({edge for event in spans for edge in (event["ts"], event["ts"] + event["dur"])})
    tick = {edge: number for number, edge in enumerate(edges)}
    for event in spans:
        event.update(ts=tick[event["ts"]], dur=tick[event["ts"] + event["dur"]] - tick[event["ts"]])
    path.write_text(json.dumps({"traceEvents": spans}, default=float))
    return tracediff.load(path).to_dict()


@pytest.mark.parametrize("shapes", [True, False])
@pytest.mark.parametrize(("passes", "expected"), [(1, None), (2, None), (5, 5)])
def test_berts_layers_are_not_passes(tmp_path, shapes, passes, expected):
    model, ids = BertModel(BertConfig(**SMALL)), torch.ones(1, 6, dtype=torch.long)
    assert profiled(tmp_path, lambda: [model(ids) for _ in range(passes)], shapes)["steps"] == expected


@pytest.mark.parametrize("shapes", [True, False])
def test_one_pass_of_a_bare_stack_of_layers_has_no_steps(tmp_path, shapes):
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32), 6, enable_nested_tensor=False)
    assert profiled(tmp_path, lambda: model(torch.ones(3, 1, 16)), shapes)["steps"] is None


@pytest.mark.parametrize("cache", [True, False])
def test_each_token_of_generation_is_a_step(tmp_path, cache):
    model, ids = LlamaForCausalLM(LlamaConfig(**SMALL)), torch.ones(1, 6, dtype=torch.long)
    shown = profiled(tmp_path, lambda: model.generate(ids, min_new_tokens=7, max_new_tokens=7, use_cache=cache), True)
    assert shown["steps"] == 7
    assert "inferred_steps" in {warning["id"] for warning in shown["warnings"]}


@pytest.mark.parametrize("shapes", [True, False])
def test_accumulation_logging_and_validation_change_no_count(tmp_path, shapes):
    model = nn.Sequential(*(nn.Linear(8, 8) for _ in range(5)))
    optimizer = torch.optim.Adam(model.parameters())

    def train():
        for number in range(1, 13):
            loss = model(torch.ones(2, 8)).sum()
            loss.backward()
            if number % 4 == 0:
                optimizer.step()
                loss.item()
            if number == 6:
                model(torch.ones(2, 8))

    assert profiled(tmp_path, train, shapes)["steps"] == 12


@settings(max_examples=25, deadline=None, derandomize=True)
@given(passes=st.integers(1, 20), layers=st.integers(1, 8), cache=st.booleans())
def test_any_depth_and_length(tmp_path_factory, passes, layers, cache):
    found = steps_of(tmp_path_factory.mktemp("trace"), decoding(cache, passes=passes, layers=layers))
    assert found == (passes if passes >= 3 else 0)


def test_module_loading_is_in_no_steps_time(tmp_path):
    fast, slow = (
        tracediff.load(job.write(tmp_path / name))
        for name, job in (("a.json", decoding()), ("b.json", decoding(cache=False, dtype="float")))
    )
    assert fast.seconds_per_unit == pytest.approx(3000e-6)
    assert slow.seconds_per_unit == pytest.approx(7 * 1481e-6 + 475e-6, rel=0.01)
    assert [(run.to_dict()["steps"], run.to_dict()["bound"]) for run in (fast, slow)] == [(12, "host"), (12, "device")]


def test_a_graph_replay_is_a_step(tmp_path):
    job = Job(stacks=False)
    for number in range(5):
        job.events.append(span("cuda_runtime", "cudaGraphLaunch", 10 * number, 5, correlation=number))
        job.events.append(span("kernel", "gemm", 5 + 1000 * number, 1000, STREAM, 0, correlation=number))
    run = tracediff.load(job.write(tmp_path / "t.json"))
    assert (run.to_dict()["steps"], run.seconds_per_unit) == (5, pytest.approx(0.001, rel=0.01))


def test_passes_that_only_launch_work_on_an_unseen_device_are_not_timed(tmp_path):
    job = Job(stacks=False)
    for _ in range(5):
        job.operator("aten::embedding", 10)
        job.operator("aten::linear", 10)
    job.operator("aten::linear", 900)
    assert steps_of(tmp_path, job) == 5
    job.operator("aten::copy_", 5000)
    assert steps_of(tmp_path, job) == 0
