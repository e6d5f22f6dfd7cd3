"""Findings that rest on exact operator counts, shapes and types."""

import functools

import pytest

import tracediff
from readers.timelines import Job, decoding, training
from scripted import PLAIN, compared, scripted, slowed
from tracediff.model.code import CallCounts
from tracediff.report import markdown, terminal


def of_traces(tmp_path, baseline, candidate):
    return tracediff.compare(baseline.write(tmp_path / "a.json"), candidate.write(tmp_path / "b.json"))


def embedding(ids, steps=5):
    job = Job(stacks=False)
    for _ in range(steps):
        work = functools.partial(job.operator, "aten::embedding", 10, ids[0] * ids[1], dims=((999, 8), ids))
        job.step(lambda work=work: (work(), job.item()))
    return job


def test_a_lost_cache_and_float32_behind_module_loading(tmp_path):
    comparison = of_traces(tmp_path, decoding(loading=87_000), decoding(cache=False, dtype="float", loading=98_000))
    inputs, dtype = comparison.findings()
    assert (inputs["id"], dtype["id"]) == ("more_work", "dtype")
    assert inputs["cause"]["kind"] == "no_cache" and "use_cache=True" in inputs["advice"]
    assert "model.to(torch.bfloat16)" in dtype["advice"]
    assert inputs["seconds"] + dtype["seconds"] == pytest.approx(comparison.gap, rel=0.01)
    sentence = "The baseline is bound by the host, and the candidate by the device."
    result = comparison._comparison
    assert sentence in markdown.render(result) and sentence in terminal.render(result, width=120, colour=False)


def test_a_narrower_type_is_not_blamed_beside_a_lost_cache(tmp_path):
    comparison = of_traces(tmp_path, decoding(dtype="float", prompt=9000), decoding(cache=False, prompt=9000))
    assert [finding["id"] for finding in comparison.findings()] == ["more_work", "device_sync"]


def test_longer_rows_are_named_and_more_rows_are_not_called_longer(tmp_path):
    (finding,) = of_traces(tmp_path, embedding((8, 100)), embedding((8, 400))).findings()
    assert (finding["cause"]["kind"], finding["seconds"]) == ("longer_inputs", pytest.approx(2400e-6))
    assert "sequence length 100 → 400" in finding["title"]
    comparison = of_traces(tmp_path, embedding((8, 100)), embedding((32, 100)))
    assert "longer_inputs" not in [finding["cause"]["kind"] for finding in comparison.findings()]
    assert comparison.differences() == [{"key": "trace.first_input", "baseline": "[8,100]", "candidate": "[32,100]"}]


@pytest.mark.parametrize(
    ("key", "before", "after", "advice"),
    [
        ("model.dtype", "bfloat16", "float32", "model.to(torch.bfloat16)"),
        ("model.dtype", "float32", "float16", "model.to(torch.float32)"),
        ("input.dtype", "float32", "float64", "inputs.to(torch.float32)"),
        ("torch.autocast", "float16", None, "dtype=torch.float16"),
        ("torch.autocast", None, "bfloat16", "Turn `torch.autocast` off"),
    ],
)
def test_type_advice_leads_to_the_baseline(key, before, after, advice):
    slower = scripted({stack: 3 * cost for stack, cost in PLAIN.items()}, settings={key: after})
    findings = compared(scripted(PLAIN, settings={key: before}), slower).findings
    assert [advice in finding.advice for finding in findings if finding.id == "dtype"] == [True]


def test_a_type_that_fabric_set_is_put_back_through_fabric():
    calls = CallCounts(3, {"lightning/fabric/plugins/precision/double.py": (("forward_context", 1, 3),)})
    slower = scripted(slowed(3), settings={"model.dtype": "float64"}, calls=calls)
    (finding,) = compared(scripted(PLAIN, settings={"model.dtype": "float32"}), slower).findings
    assert 'Fabric(precision="32-true")' in finding.advice


@pytest.mark.parametrize(
    ("fast", "advice"),
    [
        ("sm90_xmma_gemm_f32f32_tf32f32_f32_tn_n", "allow_tf32 = True"),
        ("ampere_bf16_s16816gemm_bf16_128x128_ldg8_f2f", "torch.bfloat16"),
        ("sm80_xmma_gemm_f16f16_f16f32_f32_tn", "torch.float16"),
    ],
)
def test_kernels_names_show_the_type_that_operators_do_not(tmp_path, fast, advice):
    def job(kernel, length):
        job = Job(stacks=False)
        for _ in range(5):
            job.step(lambda: (job.operator("aten::mm", 10, length, kernel), job.item()))
        return job

    comparison = of_traces(tmp_path, job(fast, 1000), job("ampere_sgemm_128x64_tn", 5000))
    (finding,) = comparison.findings()
    assert (finding["id"], advice in finding["advice"]) == ("dtype", True)
    assert [(row["name"], row["operators"], row["baseline"], row["candidate"]) for row in comparison.kernels()] == [
        ("ampere_sgemm_128x64_tn", ["aten::mm"], 0, pytest.approx(0.005)),
        (fast, ["aten::mm"], pytest.approx(0.001), 0),
    ]


@pytest.mark.parametrize(("calls", "length", "found"), [(13, 100, True), (10, 130, False)])
def test_more_calls_are_a_finding_with_no_interval_and_more_time_alone_is_not(tmp_path, calls, length, found):
    def job(calls, length):
        job = Job(stacks=False)
        for _ in range(calls):
            job.operator("aten::add", length)
        return job

    comparison = of_traces(tmp_path, job(10, 100), job(calls, length))
    counts = [fact for finding in comparison.findings() for fact in finding["cause"]["facts"]]
    assert ({"kind": "operator_calls", "baseline": 10, "candidate": 13, "subject": "aten::add"} in counts) == found


def test_module_loading_that_only_one_run_pays_is_paid_once(tmp_path):
    comparison = of_traces(tmp_path, decoding(loading=0), decoding(loading=900_000))
    (finding,) = comparison.findings()
    assert (comparison.gap, finding["layer"], finding["paid"]) == (pytest.approx(0), "device.loading", "once")
    assert finding["seconds"] == pytest.approx(0.9, rel=0.01)


def test_work_queued_before_the_recording_is_not_time_between_operators(tmp_path):
    def job(queued):
        job = Job(stacks=False)
        job.operator("aten::mm", 10, 100)
        job.events.append(dict(job.events[-1], ts=200, dur=queued, args={"correlation": 0}))
        return job

    (finding,) = of_traces(tmp_path, job(10), job(5000)).findings()
    assert (finding["cause"]["kind"] != "between_operators", finding["layer"]) == (True, "unattributed.queued")


def test_a_loader_that_lost_its_workers_says_so(tmp_path):
    with_workers = training(item=True, stacks=False)
    for event in with_workers.events:
        event["name"] = event["name"].replace("SingleProcess", "MultiProcessing")
    (finding,) = of_traces(tmp_path, with_workers, training(item=True, stacks=False, fetch=9000)).findings()
    assert "`dataloader.num_workers>0` went from True to False" in finding["evidence"]
