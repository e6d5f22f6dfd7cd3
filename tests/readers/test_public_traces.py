"""Other people's real traces, against figures that were worked out from them with exact decimal arithmetic."""

import json
from pathlib import Path

import pytest

import tracediff
from tracediff.model.errors import TracediffError
from tracediff.readers import read

FOLDER = Path(__file__).resolve().parents[3] / "shared" / "traces"
if not FOLDER.is_dir():
    pytest.skip("the public traces are not here", allow_module_level=True)

FACTS = json.loads((FOLDER / "facts.json").read_text())["files"]
JAVASCRIPT = ("chrome/chrome141_devtools.json", "chrome/hermes_samples.json")
STUBS = {"kineto/hta_rocm62_mi250.json.gz": 1}
SIDES = ("baseline", "candidate")


def kineto(name):
    return FOLDER / "kineto" / f"{name}.json.gz"


@pytest.mark.parametrize("name", [name for name in FACTS if name not in JAVASCRIPT])
def test_agrees_with_the_facts_and_with_itself(name):
    facts, run = FACTS[name], tracediff.load(FOLDER / name)
    shown = run.to_dict()
    operators = {key: (entry["count"], entry["seconds"] * 1e6) for key, entry in shown["operators"].items()}
    for operator, count in facts.get("op_counts", {}).items():
        assert operators.get(operator, (0, 0)) == pytest.approx((count, facts["op_inclusive_dur_us"][operator]))
    for operator, entry in facts.get("operators", {}).items():
        assert operators[operator] == pytest.approx((entry["count"], entry["dur_us"]))
    assert (shown["device_busy_seconds"] or 0) * 1e6 == pytest.approx(facts.get("gpu_busy_union_us", 0))
    assert (shown["steps"] or 0) == facts.get("profiler_steps_cpu", 0) - STUBS.get(name, 0)
    assert shown["profile_weight"] == pytest.approx(facts.get("total_weight", facts.get("total_weight_s")))
    if "total_self_s" in facts:
        assert shown["wall_seconds"] == pytest.approx(facts["total_self_s"], abs=1e-6)
    assert sum(layer["seconds"] for layer in run.layers()) == pytest.approx(run.seconds_per_unit)

    comparison = tracediff.compare(run, run)
    assert (comparison.gap, comparison.findings()) == (0, [])
    assert comparison.verdict in ("no_difference", "undecided")
    assert {layer["delta"] for layer in comparison.layers()} == {0}


@pytest.mark.parametrize("name", JAVASCRIPT)
def test_javascript_profiles_are_refused_with_the_reason(name):
    with pytest.raises(TracediffError, match="no timed spans"):
        read(FOLDER / name)


def test_the_same_stacks_in_two_encodings_do_not_differ():
    comparison = tracediff.compare(FOLDER / "collapsed/utf16_le.txt", FOLDER / "collapsed/with_invalid_lines.txt")
    assert all(row["baseline"] == row["candidate"] for row in comparison.functions())


def test_begin_and_end_events_nest_by_time_and_not_by_file_order():
    (run,) = read(FOLDER / "chrome/out_of_order.json")
    assert ["A", "B", "C"] in [[run.frames[frame].name for frame in stack] for stack in run.stacks]


def test_two_vendors_kernels_are_matched_by_operator_and_shape():
    rows = tracediff.compare(kineto("tl_bert_h100"), kineto("tl_bert_mi300")).operators()
    for side, busy_us in (("baseline_device", 309.437), ("candidate_device", 390.748)):
        assert sum(row[side] for row in rows) * 1e6 == pytest.approx(busy_us)
    products = [row for row in rows if row["name"] == "aten::addmm"]
    assert len(products) > 1
    assert all(row["shapes"] and row["baseline_device"] and row["candidate_device"] for row in products)


@pytest.mark.parametrize(
    ("name", "bound"),
    [
        ("hta_diff_control", "device"),
        ("hta_nccl", "host"),
        ("tl_bert_h100", "host"),
        ("tl_vllm_graph_decode", "device"),
    ],
)
def test_what_bounds_a_run(name, bound):
    assert tracediff.load(kineto(name)).to_dict()["bound"] == bound


@pytest.mark.parametrize(
    ("name", "count", "total_ms", "layers"), [("before", 4010, 535.2, 17), ("after", 3587, 488.8, 15)]
)
def test_nsight_exports_of_two_gpus(name, count, total_ms, layers):
    runs = read(FOLDER / "nsys" / f"{name}.sqlite")
    work = [kernel for run in runs for kernel in (*run.device.kernels, *run.device.queued_kernels)]
    kernels = [kernel for kernel in work if not kernel.name.startswith(("Memcpy", "Memset"))]
    assert sum(kernel.count for kernel in kernels) == count
    assert sum(kernel.total_ns for kernel in kernels) / 1e6 == pytest.approx(total_ms, abs=0.05)
    assert [(run.wall_ns / 1e6, len(run.steps)) for run in runs] == [(pytest.approx(299.5, abs=0.5), layers)] * 2


def test_a_table_with_an_annotation_that_stands_twice():
    shown = tracediff.load(FOLDER / "tables/gfn_key_averages.txt").to_dict()
    assert (shown["wall_seconds"], shown["device_busy_seconds"]) == pytest.approx((0.302849, 243.439e-6))


def test_a_comparison_of_the_nsight_pair_carries_its_figures():
    result = tracediff.compare(FOLDER / "nsys/before.sqlite", FOLDER / "nsys/after.sqlite").to_dict()
    figures = [(side["kernel_count"], side["kernel_seconds"], side["ranks"]) for side in map(result.get, SIDES)]
    assert figures == [(4010, pytest.approx(0.5352, abs=5e-5), 2), (3587, pytest.approx(0.4888, abs=5e-5), 2)]


def test_swapping_two_traces_mirrors_the_verdict():
    control, test = (tracediff.load(kineto(f"hta_diff_{name}")) for name in ("control", "test"))
    there, back = tracediff.compare(control, test), tracediff.compare(test, control)
    assert {there.verdict, back.verdict} in ({"slower", "faster"}, {"no_difference"}, {"undecided"})
    assert back.interval == pytest.approx((-there.interval[1], -there.interval[0]))
