"""What holds for any nesting, overlap and order of events, and for any damage to a file."""

import gzip
import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

import tracediff
from readers.timelines import AUTOGRAD, HOST, STREAM, span, write
from tracediff.model.errors import TracediffError
from tracediff.model.run import column
from tracediff.readers import read
from tracediff.readers.timeline import Stacks, Timeline, nest

FIXTURES = sorted((Path(__file__).resolve().parents[2] / "fixtures" / "traces").glob("*.gz"))
KINDS = [
    ("user_annotation", "ProfilerStep#1"),
    ("user_annotation", "Optimizer.step#SGD.step"),
    ("user_annotation", "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"),
    ("python_function", "train.py(1): loop"),
    ("cpu_op", "aten::mm"),
    ("cpu_op", "aten::item"),
    ("cpu_op", "autograd::engine::evaluate_function: MmBackward0"),
    ("cuda_runtime", "cudaLaunchKernel"),
    ("cuda_runtime", "cudaStreamSynchronize"),
    ("cuda_runtime", "cudaMemcpyAsync"),
    ("kernel", "gemm"),
    ("kernel", "ncclKernel_AllReduce"),
    ("gpu_memcpy", "Memcpy HtoD"),
    ("", "other"),
]

seeded = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
intervals = st.lists(st.tuples(st.integers(0, 40), st.integers(0, 25)), max_size=12)
events = st.lists(
    st.builds(
        lambda kind, start, length, tid, correlation: span(*kind, start, length, tid, correlation=correlation),
        st.sampled_from(KINDS),
        st.integers(0, 60),
        st.integers(-2, 40),
        st.sampled_from([HOST, HOST, str(HOST), AUTOGRAD, STREAM]),
        st.integers(0, 4),
    ),
    min_size=1,
    max_size=25,
)


def bounds(pairs):
    return column([start for start, _ in pairs]), column([start + length for start, length in pairs])


def loaded(path):
    try:
        return tracediff.load(path)
    except TracediffError as error:
        assert path.name in str(error)
        return None


def assert_adds_up(comparison):
    document = comparison.to_dict()
    for side in ("baseline", "candidate"):
        total = document[side]["seconds_per_unit"]
        assert sum(layer[side] for layer in document["layers"]) == pytest.approx(total, rel=1e-9)
        assert all(layer[side] >= 0 for layer in document["layers"])
        assert all(0 <= node[f"{side}_self"] <= node[side] * (1 + 1e-9) for node in document["graph"]["nodes"])
        assert all(operator[side] >= 0 for operator in document["operators"])
    assert sum(layer["delta"] for layer in document["layers"]) == pytest.approx(
        comparison.gap, abs=1e-12 + total * 1e-9
    )


@settings(seeded, max_examples=300)
@given(intervals)
def test_the_stack_at_each_instant_is_every_open_span_oldest_first(pairs):
    start, end = bounds(pairs)
    stacks = Stacks()
    timeline, self_ns = nest(start, end, np.arange(len(pairs)), stacks)
    by_age = sorted(range(len(pairs)), key=lambda index: (start[index], -end[index], index))
    expected = [tuple(index for index in by_age if start[index] <= now < end[index]) for now in range(70)]
    assert [stacks.ids(stack) for stack in timeline.at(np.arange(70))] == expected
    innermost = Counter(stack[-1] for stack in expected if stack)
    assert self_ns.tolist() == [innermost[index] for index in range(len(pairs))]


@settings(seeded, max_examples=200)
@given(intervals)
def test_busy_time_is_the_union(pairs):
    start, end = bounds(pairs)
    covered = {now for first, length in pairs for now in range(first, first + length)}
    assert Timeline.of(start, end, np.ones_like(start)).busy_ns == len(covered)


@settings(seeded, max_examples=200)
@given(events, events)
def test_layers_add_up_and_no_self_time_is_negative(tmp_path, first, second):
    runs = [loaded(write(tmp_path / "trace.json", side)) for side in (first, second)]
    assume(all(runs))  # Hypothesis fails the test if too few inputs are accepted.
    (run,) = read(tmp_path / "trace.json")
    whole_ns = (run.steps.end_ns - run.steps.start_ns).sum() if len(run.steps) else run.wall_ns
    assert run.samples.weight_ns.sum() == whole_ns <= run.wall_ns
    assert_adds_up(tracediff.compare(*runs))


@settings(seeded, max_examples=100)
@given(events, st.randoms())
def test_the_order_of_events_in_the_file_does_not_matter(tmp_path, found, chance):
    # Only the file's order can tell apart spans that start together, calls that share an id, or two alike threads.
    found = list({event["ts"]: event for event in found}.values())
    launches = {event["args"]["correlation"]: event for event in found if event["cat"] == "cuda_runtime"}
    found = [{**event, "tid": HOST} for event in found if event["cat"] != "cuda_runtime" or event in launches.values()]
    runs = [loaded(write(tmp_path / "trace.json", order)) for order in (found, chance.sample(found, len(found)))]
    layers = [{layer["id"]: layer["seconds"] for layer in run.layers()} if run else {} for run in runs]
    assert layers[0] == pytest.approx(layers[1])


@pytest.mark.parametrize("fixture", [path for path in FIXTURES if path.stat().st_size < 6000], ids=lambda p: p.stem)
@settings(seeded, max_examples=25)
@given(st.data())
def test_a_damaged_file_is_read_or_refused_by_name(tmp_path, fixture, data):
    content = bytearray(gzip.decompress(fixture.read_bytes()))
    junk = st.sampled_from([b'"', b"{", b"]", b",", b"-", b"null", b"1e999", b"\\", b"\xff"]) | st.binary(max_size=4)
    for _ in range(data.draw(st.integers(1, 4))):
        at = data.draw(st.integers(0, len(content)))
        content[at : at + data.draw(st.sampled_from([0, 1, 8, 500, len(content)]))] = data.draw(junk)
    (tmp_path / "damaged").write_bytes(content)
    if run := loaded(tmp_path / "damaged"):
        comparison = tracediff.compare(run, run)
        assert_adds_up(comparison)
        assert json.loads(json.dumps(comparison.to_dict()))["gap"]["delta"] == 0
