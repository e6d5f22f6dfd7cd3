"""Other tools' files whose figures were once wrong, each with the right ones."""

import json

import pytest

import tracediff
from readers.timelines import STREAM, Job, span, training, write
from tracediff.model.errors import TracediffError
from tracediff.model.frames import native_frame
from tracediff.readers import read

SIMPLE = """\
FIT Profiler Report
| Action | Mean duration (s) | Num calls | Total time (s) | Percentage % |
| Total | - | 900 | 1.29 | 100 % |
| run_training_epoch | 1.28 | 1 | 1.28 | 99 |
| run_training_batch | 0.012 | 100 | 1.2 | 93 |
| [LightningModule]Net.optimizer_step | 0.0119 | 100 | 1.19 | 92 |
| [Strategy]SingleDeviceStrategy.backward | 0.011 | 100 | 1.1 | 85 |
| [Callback]Slow.on_after_backward | 0.01 | 100 | 1.0 | 78 |
| [Strategy]SingleDeviceStrategy.training_step | 0.0005 | 100 | 0.05 | 4 |
"""
OPERATORS = """\
  autograd profiler output ({} mode)
Name   Self CPU %   Self CPU   CPU total %   CPU total   CPU time avg   # of Calls
aten::mm   100.00%   {}ms   100.00%   {}ms   1.000ms   1
Self CPU time total: {}ms
"""
CPROFILE = """\
  cProfile output
         900 function calls (800 primitive calls) in 2.000 seconds
   ncalls  tottime  percall  cumtime  percall filename:lineno(function)
      100    1.000    0.010    1.000    0.010 {method 'run_backward' of 'torch._C._EngineBase' objects}
      100    0.600    0.006    0.700    0.007 /job/train.py:12(augment)
"""


def loaded(tmp_path, text):
    (tmp_path / "file").write_text(text)
    return tracediff.load(tmp_path / "file")


def layers(run, scale=1e3):
    return {layer["id"]: round(layer["seconds"] * scale, 3) for layer in run.layers() if layer["seconds"] > 1e-12}


def test_a_hook_inside_lightnings_backward_counts_once(tmp_path):
    run = loaded(tmp_path, SIMPLE)
    assert run.to_dict()["wall_seconds"] == pytest.approx(1.29)
    assert (layers(run)["hooks.callback"], layers(run)["compute.backward"]) == (10, 1)


def test_no_reading_of_lightnings_report_exceeds_its_total(tmp_path):
    run = loaded(tmp_path, SIMPLE.replace("on_after_backward", "on_some_later_hook"))
    assert run.to_dict()["wall_seconds"] == pytest.approx(1.29)


def test_the_tables_of_bottleneck_are_views_of_one_script(tmp_path):
    tables = OPERATORS.format("CPU", *[3.0] * 3) + OPERATORS.format("CUDA", *[5.0] * 3)
    assert layers(loaded(tmp_path, CPROFILE + tables)) == {"compute.backward": 1000, "user": 600, "unattributed": 400}
    assert loaded(tmp_path, tables).to_dict()["wall_seconds"] == pytest.approx(0.005)
    with pytest.raises(TracediffError, match="more than one run"):
        loaded(tmp_path, (CPROFILE + tables) * 2)


def test_onnx_runtimes_runs_are_steps_and_its_nodes_are_compute(tmp_path):
    events = [span("Session", "session_initialization", 0, 5000)]
    for start in range(5000, 15000, 1000):
        inputs = {"op_name": "MatMul", "input_type_shape": [{"float": [8, 64]}, {"float": [64, 4]}]}
        events += [span("Node", "/fc/MatMul_kernel_time", start + 50, 900, **inputs)]
        events += [span("Session", "model_run", start, 1000)]
    run = loaded(tmp_path, json.dumps(events))
    assert (run.to_dict()["steps"], run.to_dict()["startup_seconds"]) == (10, 0.005)
    assert layers(run) == {"compute.forward": 0.9, "framework.onnxruntime": 0.1}
    assert [(one.name, one.shapes, one.count) for one in read(tmp_path / "file")[0].operators] == [
        ("MatMul", "[[8,64],[64,4]]", 10)
    ]


def test_jaxs_python_spans_are_stacks_and_its_dispatch_is_no_compute(tmp_path):
    rows = ((1, "/host:CPU"), (2, "/device:GPU:0"))
    events = [{"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}} for pid, name in rows]
    events += [
        span("", "$train.py:7 main", 0, 10_000, 1, 1),
        span("", "PjitFunction(forward)", 1000, 6000, 1, 1),
        span("", "PjRtLoadedExecutable::Execute", 1500, 5000, 1, 1),
        span("", "ThreadpoolListener::Region", 0, 11_000, 2, 1),
        span("", "fusion", 7000, 2000, 1, 2),
    ]
    run = loaded(tmp_path, json.dumps(events))
    assert layers(run) == {"framework.jax": 6, "compute.forward": 2, "user": 2, "unattributed": 1}
    assert "no_python_stacks" not in {warning["id"] for warning in run.warnings()}


@pytest.mark.parametrize("share", [0.1, 0.3, 0.5, 0.7, 0.9])
def test_a_file_that_is_cut_short_is_neither_faster_nor_slower_than_itself(tmp_path, share):
    job = training(steps=6, item=True)
    job.events.sort(key=lambda event: event["tid"] == STREAM)  # Kineto writes the device's work last.
    for name, events in (("steps", job.events), ("none", [one for one in job.events if "Step" not in one["name"]])):
        text = (whole := write(tmp_path / f"{name}.json", events)).read_text()
        (cut := tmp_path / "cut.json").write_text(text[: int(share * len(text))])
        assert tracediff.compare(whole, cut).verdict in ("undecided", "no_difference")


def test_the_wait_before_a_cut_traces_first_kernel_is_left_out(tmp_path):
    job = Job(stacks=False)
    job._free[STREAM] = 80_000
    job.operator("aten::fill_", 10, 5, stream=8)
    job.operator("aten::mm", 500, 10_000)
    run = tracediff.load(job.write(tmp_path / "t.json"))
    assert (layers(run), run.to_dict()["wall_seconds"], run.to_dict()["bound"]) == (
        {"compute.forward": 10},
        0.09,
        "device",
    )


def test_an_operator_after_a_graphs_replay_is_not_the_models_first(tmp_path):
    job = Job(stacks=False)
    job.events.append(span("cuda_runtime", "hipGraphLaunch", 0, 10))
    job.spend(20)
    job.operator("aten::linear", 50, 50, dims=((46, 64), (1000, 64)))
    assert "trace.first_input" not in read(job.write(tmp_path / "t.json"))[0].settings


def test_zero_bytes_are_not_tried_as_an_archive(tmp_path, monkeypatch):
    monkeypatch.delattr("tarfile.is_tarfile")
    with pytest.raises(TracediffError, match="not in a format"):
        loaded(tmp_path, "\0" * 100_000)


@pytest.mark.parametrize(
    ("name", "path", "expected"),
    [
        (
            "void np::sort<std::pair<int, float> >(float*, long) [clone .isra.0]",
            "/env/site-packages/numpy/_core/_simd.cpython-311-x86_64-linux-gnu.so",
            ("np::sort", "numpy/_core/_simd.so", "numpy"),
        ),
        (
            "dgemm_kernel.part.3",
            "/e/site-packages/numpy.libs/libblas-56d6093b.so.0.3",
            ("dgemm_kernel", "numpy/libblas.so", "numpy"),
        ),
        ("at::native::(anonymous namespace)::add", "libtorch_cpu.so", ("at::native::add", "libtorch_cpu.so", "")),
        ("bpe::merge::h0123456789abcdef", "/e/site-packages/tok/tok.abi3.so", ("bpe::merge", "tok/tok.so", "tok")),
        ("0x7fc39ca3b24a", "/usr/lib/libc.so.6", ("<unnamed in libc.so>", "libc.so", "")),
        ("memcpy@@GLIBC_2.14", "/usr/lib/libc.so.6", ("memcpy", "libc.so", "")),
    ],
)
def test_a_native_frame_is_the_same_in_every_build(name, path, expected):
    frame = native_frame(name, path)
    assert (frame.name, frame.file, frame.package) == expected


def test_moving_batches_is_the_finding_where_it_takes_most_of_the_time(tmp_path):
    text = SIMPLE.replace("1.29", "4.3").replace("| 1.28 |", "| 4.29 |")
    text += "| [Strategy]SingleDeviceStrategy.batch_to_device | 0.03 | 100 | 3.0 | 70 |\n"
    text += "| [LightningModule]Net.transfer_batch_to_device | 0.0299 | 100 | 2.99 | 70 |\n"
    first = loaded(tmp_path, text).findings()[0]
    assert (first["layer"], first["seconds"]) == ("data.transfer", pytest.approx(0.03))
    assert "transfer_batch_to_device" in first["title"] + first["evidence"]
