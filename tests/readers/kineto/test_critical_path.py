"""While the device is busy, time belongs to whoever launched its work. While it is idle, to what the host is doing."""

import functools

import pytest

import tracediff
from readers.timelines import AUTOGRAD, STREAM, Job, span, training, write
from tracediff.readers import read

BACKWARD = "autograd::engine::evaluate_function: MmBackward0"


def layers_us(path):
    return {layer["id"]: round(layer["seconds"] * 1e6, 6) for layer in tracediff.load(path).layers()}


def compared(tmp_path, baseline, candidate):
    return tracediff.compare(baseline.write(tmp_path / "a.json"), candidate.write(tmp_path / "b.json"))


def syncs(comparison):
    return [finding for finding in comparison.findings() if finding["id"] == "device_sync"]


def warning_ids(result):
    return {warning["id"] for warning in result.warnings()}


def test_a_wait_belongs_to_the_work_that_is_waited_for(tmp_path):
    # The device idles through the fetch and the first launch. `report` waits for 11,950 and is charged nothing.
    assert layers_us(training(item=True).write(tmp_path / "t.json")) == {
        "data.fetch": 100,
        "compute.forward": 50 + 4000,
        "compute.backward": 8000,
    }


def test_host_work_behind_a_full_queue_costs_nothing(tmp_path):
    # Only the first step's hook runs on an idle device, and that is set aside or spread over ten steps.
    layers = layers_us(training(hook=3000).write(tmp_path / "t.json"))
    assert layers == {"data.fetch": 10, "user": 300, "compute.forward": 4005, "compute.backward": 8000}


def test_the_same_work_costs_in_full_once_the_queue_has_drained(tmp_path):
    layers = layers_us(training(hook=3000, item=True).write(tmp_path / "t.json"))
    assert layers == {"data.fetch": 100, "user": 3000, "compute.forward": 4050, "compute.backward": 8000}


def test_steps_of_a_host_that_runs_ahead_last_until_their_work_is_done(tmp_path):
    run = tracediff.load(training().write(tmp_path / "t.json"))
    assert run.seconds_per_unit * 1e6 == pytest.approx(12_000 + 150 / 10)
    assert "host_ahead" in warning_ids(run)


def test_a_kernel_belongs_to_its_launch_and_not_to_what_the_host_does_meanwhile(tmp_path):
    events = [
        span("user_annotation", "ProfilerStep#1", 0, 100),
        span("cpu_op", BACKWARD, 0, 10, tid=AUTOGRAD),
        span("cuda_driver", "cuLaunchKernel", 5, 2, tid=AUTOGRAD, correlation=1),
        span("user_annotation", "Optimizer.step#SGD.step", 10, 90),
        span("kernel", "gemm", 20, 50, STREAM, 0, correlation=1),
        span("gpu_user_annotation", "ProfilerStep#1", 20, 50, STREAM, 0),
        span("cuda_sync", "Stream Sync", 70, 30, STREAM, 0),
    ]
    assert layers_us(write(tmp_path / "t.json", events)) == {"compute.backward": 60, "compute.optimizer": 40}


def test_a_collective_costs_only_what_computing_does_not_hide(tmp_path):
    job = Job()

    def step():
        job.operator("record_param_comms", 10, 1000, kernel="ncclKernel_AllReduce", stream=20)
        job.backward(10, 600)
        job.synchronize()

    job.step(step)
    assert layers_us(job.write(tmp_path / "t.json")) == {"compute.backward": 600, "communication": 410}
    assert read(tmp_path / "t.json")[0].device.busy_ns == 1_000_000


def test_one_graph_launch_owns_many_kernels_and_overlaps_count_once(tmp_path):
    events = [
        span("user_annotation", "ProfilerStep#1", 0, 100),
        span("cpu_op", BACKWARD, 0, 10),
        span("cuda_runtime", "cudaGraphLaunch", 2, 5, correlation=9),
        *(span("kernel", "gemm", start, 40, STREAM, 0, correlation=9) for start in (10, 30, 60)),
    ]
    assert layers_us(write(tmp_path / "t.json", events)) == {"compute.backward": 100}
    (kernel,) = read(tmp_path / "t.json")[0].device.kernels
    assert (kernel.operator, kernel.count, kernel.total_ns) == (BACKWARD, 3, 120_000)


def test_work_queued_before_the_recording_is_in_no_step(tmp_path):
    events = [
        span("user_annotation", "ProfilerStep#1", 0, 130),
        span("kernel", "earlier", 0, 30, STREAM, 0, correlation=1),
        span("cpu_op", "aten::mm", 0, 10),
        span("cuda_runtime", "cudaLaunchKernel", 2, 5, correlation=2),
        span("kernel", "gemm", 30, 100, STREAM, 0, correlation=2),
    ]
    run = tracediff.load(write(tmp_path / "t.json", events))
    assert layers_us(tmp_path / "t.json") == {"compute.forward": 100}
    assert run.to_dict()["device_busy_seconds"] == pytest.approx(130e-6)
    assert "queued_before_recording" in warning_ids(run)


def test_vendors_are_compared_by_operator_and_shape(tmp_path):
    comparison = compared(tmp_path, training(item=True), training(item=True, forward=6000, vendor="hip"))
    (row,) = (row for row in comparison.operators() if row["name"] == "aten::mm")
    assert (row["shapes"], row["baseline_device"], row["candidate_device"]) == pytest.approx(("[[8,8]]", 0.004, 0.006))
    assert {row["status"] for row in comparison.functions()} == {"matched"}
    assert [finding["seconds"] for finding in comparison.findings()] == [pytest.approx(0.002)]


@pytest.mark.parametrize(("scale", "verdict"), [(1.02, "no_difference"), (1.2, "slower")])
def test_slower_kernels_are_not_put_down_to_a_noisy_host(tmp_path, scale, verdict):
    slower = training(forward=round(4000 * scale), backward=round(8000 * scale))
    assert compared(tmp_path, training(), slower).verdict == verdict


def test_reading_the_loss_of_a_device_bound_model_is_no_finding(tmp_path):
    comparison = compared(tmp_path, training(), training(item=True))
    assert comparison.gap == pytest.approx(135e-6)
    assert comparison.findings() == []


@pytest.mark.parametrize("stacks", [True, False])
def test_a_read_that_exposes_host_work_is_found_at_its_call_site(tmp_path, stacks):
    comparison = compared(tmp_path, training(hook=3000, stacks=stacks), training(hook=3000, item=True, stacks=stacks))
    (finding,) = comparison.findings()
    assert finding["id"] == "device_sync"
    assert finding["where"] == ("report (train.py:30)" if stacks else "aten::item")
    assert finding["seconds"] == pytest.approx(comparison.gap) == pytest.approx(3150e-6 * 9 / 10)


def test_a_read_that_both_runs_make_is_not_blamed_for_a_new_hook(tmp_path):
    comparison = compared(tmp_path, training(item=True), training(hook=3000, item=True))
    assert [(finding["id"], finding["where"]) for finding in comparison.findings()] == [
        ("hotspot", "audit (train.py:20)")
    ]


def test_a_read_is_not_blamed_when_the_device_was_idle_anyway(tmp_path):
    small = {"forward": 20, "backward": 20}
    assert not syncs(compared(tmp_path, training(**small), training(hook=3000, item=True, **small)))


@pytest.mark.parametrize(
    ("bound", "options"),
    [
        ("device", {}),
        ("device", {"item": True}),
        ("host", {"forward": 20, "backward": 20, "hook": 1000}),
        ("data", {"fetch": 40_000}),
    ],
)
def test_what_bounds_a_run(tmp_path, bound, options):
    assert tracediff.load(training(**options).write(tmp_path / "t.json")).to_dict()["bound"] == bound


def test_a_run_that_waits_for_collectives_is_bound_by_communication(tmp_path):
    job = Job()
    job.step(lambda: (job.backward(10, 100), job.operator("c10d::allreduce_", 10, 900, "ncclKernel"), job.item()))
    assert tracediff.load(job.write(tmp_path / "t.json")).to_dict()["bound"] == "communication"


@pytest.mark.parametrize(
    ("kernel", "layer"),
    [
        ("void deep_ep::internode_ll::dispatch<true, 3, 10>(void*)", "communication"),
        ("void dpsk::ep::internode::combine<false, 4>(int4*)", "communication"),
        ("EpCombineIntraNodeKernel_bf16", "communication"),
        ("void (anonymous namespace)::multimem_all_reduce_kernel<c10::BFloat16, 16>(int)", "communication"),
        ("void deep_ep::layout::get_dispatch_layout<256, 32, 8>(long const*)", "compute.forward"),
        ("void flash::flash_fwd_splitkv_combine_kernel<Traits>(Params)", "compute.forward"),
        ("void groupnorm_kernel_dispatch_up<float>(int)", "compute.forward"),
    ],
)
def test_kernels_that_talk_to_other_ranks(tmp_path, kernel, layer):
    job = Job()
    job.step(lambda: (job.operator("moe", 1, 900, kernel), job.synchronize()))
    assert layers_us(job.write(tmp_path / "t.json"))[layer] >= 900


def test_work_with_no_recorded_launch_is_the_devices_under_its_own_name(tmp_path):
    def recorded(name, length):
        events = [
            span("kernel", "void gemm<float>(int)", 0, length, STREAM, 0, correlation=1),
            span("kernel", "ncclKernel_AllReduce", length, 50, STREAM, 0, correlation=2),
        ]
        return write(tmp_path / name, events)

    assert layers_us(recorded("a.json", 100)) == {"compute": 100, "communication": 50}
    comparison = tracediff.compare(tmp_path / "a.json", recorded("b.json", 900))
    assert [row["candidate_device"] for row in comparison.operators() if row["name"] == "gemm"] == [900e-6]
    assert not any("between operators" in finding["title"] for finding in comparison.findings())


def test_module_loading_has_a_layer_of_its_own(tmp_path):
    job = Job()
    job.call("train.py(1): forward", lambda: (job.load_module(700), job.operator("aten::mm", 10, 90)))
    assert layers_us(job.write(tmp_path / "t.json")) == {"device.loading": 700, "compute.forward": 100}


@pytest.mark.parametrize(
    ("wait", "expected"), [(9000, {"compute.forward": 9100}), (2, {"compute.forward": 100, "user": 2})]
)
def test_a_long_read_of_a_value_is_the_work_of_a_device_that_the_trace_does_not_show(tmp_path, wait, expected):
    job = Job(stacks=False)
    for _ in range(4):
        job.step(lambda: (job.operator("aten::mm", 100), job.operator("aten::_local_scalar_dense", wait)))
    assert layers_us(job.write(tmp_path / "t.json")) == expected
    assert ("device_unseen" in warning_ids(tracediff.load(tmp_path / "t.json"))) == (wait > 2)


@pytest.mark.parametrize(
    "first", ["aten::_amp_foreach_non_finite_check_and_unscale_", "aten::_foreach_norm", "aten::norm"]
)
def test_unscaling_and_clipping_are_the_optimizers(tmp_path, first):
    job = Job(stacks=False)

    def step():
        job.operator("aten::norm", 1, 200)
        job.backward(1, 500)
        for name in (first, "aten::stack", "aten::clamp", "aten::mul_"):
            job.operator(name, 1, 100)
        job.annotate("Optimizer.step#SGD.step", lambda: (job.operator("aten::add_", 1, 50), job.synchronize()))

    job.step(step)
    expected = {"compute.forward": 201, "compute.backward": 500, "compute.optimizer": 450}
    assert layers_us(job.write(tmp_path / "t.json")) == expected


def test_each_modules_forward_is_a_function_of_its_own(tmp_path):
    job = Job()
    for module, line, length in (("Attention_0", 10, 100), ("Output_0", 50, 30), ("Attention_1", 10, 100)):
        inside = functools.partial(job.call, f"bert.py({line}): forward", functools.partial(job.spend, length))
        job.call(f"nn.Module: {module}", inside)
    rows = tracediff.load(job.write(tmp_path / "t.json")).functions()
    assert {row["name"]: round(row["seconds"] * 1e6) for row in rows if row["name"].endswith("forward")} == {
        "Attention.forward": 200,
        "Output.forward": 30,
    }
