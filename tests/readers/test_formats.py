"""Each profiler's output for one job, whose step is 1 part fetching and 3 parts `audit`, and each format's quirks."""

import json
from pathlib import Path

import pytest

import tracediff
from readers.timelines import Job, span, training, write
from tracediff.model.errors import TracediffError
from tracediff.readers import read
from tracediff.report import export

FIXTURES = Path(__file__).resolve().parents[2] / "fixtures" / "traces"


def shares(run):
    return {layer["id"]: layer["seconds"] / run.seconds_per_unit for layer in run.layers()}


def seconds_in(run, name):
    return sum(row["seconds"] for row in run.functions() if row["name"] == name)


def warning_ids(result):
    return {warning["id"] for warning in result.warnings()}


def text_file(path, text):
    path.write_text(text)
    return path


@pytest.mark.parametrize(
    ("name", "source", "caveat"),
    [
        ("austin.txt", "austin", "no_steps"),
        ("cprofile.pstats", "cprofile", "per_call_profiler"),
        ("pyinstrument.json", "pyinstrument", "per_call_profiler"),
        ("pyinstrument.pyisession", "pyinstrument", "per_call_profiler"),
        ("pyinstrument.speedscope.json", "pyinstrument", "per_call_profiler"),
        ("pyspy.chrometrace", "py-spy", "py_spy"),
        ("pyspy.raw", "py-spy", "no_time_unit"),
        ("pyspy.speedscope", "py-spy", "py_spy"),
        ("viztracer.json", "viztracer", "per_call_profiler"),
    ],
)
def test_python_profiles_show_the_job_and_say_what_they_cannot(tmp_path, name, source, caveat):
    (tmp_path / "unnamed").write_bytes((FIXTURES / f"{name}.gz").read_bytes())
    run = tracediff.load(tmp_path / "unnamed")
    assert shares(run)["data.fetch"] == pytest.approx(0.25, abs=0.08)
    assert seconds_in(run, "audit") / run.seconds_per_unit == pytest.approx(0.75, abs=0.11)
    assert (run.to_dict()["source"], run.unit, run.to_dict()["bound"]) == (source, "run", None)
    assert {caveat, "no_steps", "device_unseen"} <= warning_ids(run)


@pytest.mark.parametrize("layout", ["speedscope", "raw", "chrometrace"])
def test_py_spy_counts_the_loop_and_not_its_forked_workers(layout):
    run = tracediff.load(FIXTURES / f"pyspy_workers.{layout}.gz")
    assert seconds_in(run, "audit") / run.seconds_per_unit > 0.7
    assert not seconds_in(run, "_worker_loop")
    assert "one_thread" in warning_ids(run)


def test_idle_threads_in_a_raw_profile_add_no_time(tmp_path):
    text = "<module> (train.py:9);work (train.py:3) 100\n_bootstrap (threading.py:1002);wait (threading.py:331) 300\n"
    run = tracediff.load(text_file(tmp_path / "raw", text))
    assert (run.seconds_per_unit, run.to_dict()["profile_weight"]) == (1.0, 400)


@pytest.mark.parametrize("name", ["kineto.json", "kineto_stacks.json", "kineto_torch_1_9.json"])
def test_kineto_of_each_era(name):
    run = tracediff.load(FIXTURES / f"{name}.gz")
    shown = run.to_dict()
    assert (shown["steps"], shown["operators"]["aten::linear"]["count"], shown["device_busy_seconds"]) == (3, 3, None)
    assert {"data.fetch", "data.collate", "compute.forward", "compute.backward", "compute.optimizer"} <= shares(
        run
    ).keys()
    assert ("no_python_stacks" in warning_ids(run)) == (name != "kineto_stacks.json")
    assert any(row["name"] == "aten::addmm" and row["shapes"].startswith("[[4],[2,8],[8,4]") for row in run.operators())


def test_lightnings_profiler_shows_its_callback():
    run = tracediff.load(FIXTURES / "lightning_profiler.json.gz")
    assert shares(run)["hooks.callback"] * run.seconds_per_unit == pytest.approx(0.02, rel=0.05)


def test_different_recorders_are_compared_with_a_warning():
    comparison = tracediff.compare(FIXTURES / "pyinstrument.pyisession.gz", FIXTURES / "cprofile.pstats.gz")
    assert "different_recorders" in warning_ids(comparison)
    assert [row["status"] for row in comparison.functions() if row["name"] == "audit"] == ["matched"]


def test_counts_are_not_compared_with_times():
    with pytest.raises(TracediffError, match="counts with no rate"):
        tracediff.compare(FIXTURES / "pyspy.raw.gz", FIXTURES / "pyspy.speedscope.gz")


def test_a_memory_profile_is_refused(tmp_path):
    profile = {"type": "sampled", "unit": "bytes", "samples": [[0]], "weights": [8]}
    path = text_file(tmp_path / "p", json.dumps({"shared": {"frames": [{"name": "f"}]}, "profiles": [profile]}))
    with pytest.raises(TracediffError, match="measures bytes"):
        read(path)


def test_editing_or_moving_a_script_changes_no_function(tmp_path):
    before = text_file(tmp_path / "a", "main (/home/a/v1/train.py:5);work (/home/a/v1/train.py:9) 50\n")
    after = text_file(tmp_path / "b", "main (C:\\v2\\train.py:7);work (C:\\v2\\train.py:12) 50\n")
    assert {row["status"] for row in tracediff.compare(before, after).functions()} == {"matched"}


def test_mxnet_writes_each_operator_twice(tmp_path):
    huge = 2**64 - 3
    events = [{"ph": "M", "name": "process_name", "pid": 0, "args": {"name": "cpu/0"}}]
    for phase, pid, time in (("B", 0, 10), ("E", 0, 40), ("b", huge, 10), ("e", huge, 40)):
        events.append({"ph": phase, "cat": "operator", "name": "dot in: [(2,2)]", "pid": pid, "tid": huge, "ts": time})
    shown = tracediff.load(write(tmp_path / "t.json", events)).to_dict()
    assert (shown["source"], shown["operators"]) == ("mxnet", {"dot": {"count": 1, "seconds": 30e-6}})


def test_tensorflows_derived_device_rows_are_not_counted_again(tmp_path):
    names = [
        ("process_name", 1, 0, "/host:CPU"),
        ("process_name", 2, 0, "/device:GPU:0"),
        ("thread_name", 2, 9, "Steps"),
    ]
    events = [
        {"ph": "M", "name": what, "pid": pid, "tid": tid, "args": {"name": name}} for what, pid, tid, name in names
    ]
    events += [
        span("", "dense_3/MatMul:MatMul", 0, 10, 1, 1),
        span("", "gemm", 10, 20, 1, 2),
        span("", "0", 0, 90, 9, 2),
    ]
    shown = tracediff.load(write(tmp_path / "t.json", [*events, {}])).to_dict()
    assert (shown["source"], list(shown["operators"]), shown["device_busy_seconds"]) == (
        "tensorflow",
        ["MatMul"],
        20e-6,
    )


def test_a_stub_of_a_step_is_dropped(tmp_path):
    job = training(steps=3, item=True)
    job.step(lambda: job.spend(5))
    run = tracediff.load(job.write(tmp_path / "t.json"))
    assert (run.to_dict()["steps"], run.seconds_per_unit) == (3, pytest.approx(0.01215))


def test_the_profilers_own_processing_is_not_the_jobs_time(tmp_path):
    events = [
        span("Trace", "PyTorch Profiler (0)", 0, 100, "PyTorch Profiler", "Spans"),
        span("cpu_op", "aten::mm", 0, 90),
        span("user_annotation", "still open", 90, 2_000_000),
    ]
    assert read(write(tmp_path / "t.json", events))[0].wall_ns == 100_000


def test_a_gpu_that_was_not_recorded_leaves_the_bound_unknown(tmp_path):
    events = [span("cpu_op", "aten::item", 0, 90)]
    run = tracediff.load(write(tmp_path / "t.json", events, deviceProperties=[{"id": 0, "name": "A100"}]))
    assert run.to_dict()["bound"] is None and "device_unseen" in warning_ids(run)


@pytest.mark.parametrize(
    ("baseline", "candidate", "expected"),
    [
        ((100, 100), (100, 900), [("augment", 800)]),
        ((100, 100), (900, 100), [(None, 800)]),
        ((900, 0), (0, 900), []),
    ],
)
def test_without_stacks_the_time_between_operators_is_still_reported(tmp_path, baseline, candidate, expected):
    def recorded(name, bare, named):
        job = Job(stacks=False)
        for _ in range(10):
            job.step(
                lambda: (job.spend(bare), job.annotate("augment", lambda: job.spend(named)), job.operator("mm", 500))
            )
        return job.write(tmp_path / name)

    findings = tracediff.compare(recorded("a", *baseline), recorded("b", *candidate)).findings()
    assert [(finding["where"], round(finding["seconds"] * 1e6)) for finding in findings] == expected


@pytest.mark.parametrize("name", ["pyinstrument.pyisession", "pyspy.speedscope"])
def test_a_perfetto_export_reads_back_with_the_same_layers(tmp_path, name):
    original = FIXTURES / f"{name}.gz"
    comparison = tracediff.compare(original, text_file(tmp_path / "export", export.render(read(original), "perfetto")))
    assert {layer["id"]: layer["delta"] for layer in comparison.layers() if abs(layer["delta"]) > 1e-12} == {}
    assert "exported" in warning_ids(comparison)
