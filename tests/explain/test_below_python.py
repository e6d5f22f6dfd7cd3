"""Causes that no Python stack shows: native code, a compiler's reasons, a lock's holder, and a GPU's inputs."""

import dataclasses
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import scripted
import tracediff
from readers.timelines import Job
from scripted import FORWARD, MAIN, PLAIN, compared, facts, frame
from tracediff.explain.native import may_be_native
from tracediff.model.run import CompilerNote, Wait, column

NUMPY = "/{}/site-packages/numpy/_core/_multiarray_umath.cpython-{}-x86_64-linux-gnu.so"
CALLERS = "0x7f01 (/usr/lib/libc.so.6);<module> (/job/rank.py:3);dispatch ({0});rank (/job/rank.py:9)"
COMPILING = (MAIN, "@torch/_dynamo/eval_frame.py:compile_wrapper", "@torch/_dynamo/convert_frame.py:_compile")
NET = frame("train.py:Net.forward")


def sampled(tmp_path, name, stacks):
    """What `py-spy record --native --format raw` writes. The two sides are different builds in different folders."""
    library = NUMPY.format(name, 310 + len(name))
    lines = (
        ";".join((CALLERS.format(library), *(own if "(" in own else f"{own} ({library})" for own in below)))
        + f" {count}"
        for below, count in stacks.items()
    )
    (tmp_path / name).write_text("\n".join(lines))
    return tmp_path / name


def natively(tmp_path, before, after):
    return tracediff.compare(sampled(tmp_path, "old", before), sampled(tmp_path, "newer", after)).to_dict()


def test_a_vector_sort_that_became_a_generic_one_is_named_and_shown_in_the_graph(tmp_path):
    before = {("PyArray_Sort", "np::qsort_simd::QSort_AVX512<double>"): 100}
    after = {("PyArray_Sort.isra.0", "npy_quicksort"): 100, ("PyArray_Sort", "npy_quicksort", "OBJECT_compare"): 900}
    result = natively(tmp_path, before, after)
    first = result["findings"][0]
    assert first["where"].startswith("rank (rank.py")
    assert {fact["kind"]: fact["subject"] for fact in first["cause"]["facts"] if "native" in fact["kind"]} == {
        "native": "npy_quicksort > OBJECT_compare (numpy)",
        "native_instead": "np::qsort_simd::QSort_AVX512 (numpy)",
        "native_no_vectors": "",
    }
    status = {node["name"]: node["status"] for node in result["graph"]["nodes"]}
    assert [status[name] for name in ("PyArray_Sort", "OBJECT_compare")] == ["matched", "inserted"]
    assert (result["packages"][0]["name"], result["packages"][0]["delta"]) == ("numpy", pytest.approx(9))


def test_the_allocator_is_named_as_such(tmp_path):
    result = natively(tmp_path, {("unique",): 100}, {("unique",): 150, ("unique", "malloc (/usr/lib/libc.so.6)"): 400})
    assert "The allocator takes 4.00 s" in result["findings"][0]["evidence"]


def test_native_shares_within_the_noise_name_nothing(tmp_path):
    result = natively(tmp_path, {(): 100, ("sort",): 2}, {(): 900, ("sort",): 6})
    assert "native" not in result["findings"][0]["evidence"]


TAILS = st.dictionaries(st.lists(st.sampled_from("abc"), max_size=3).map(tuple), st.integers(1, 500), min_size=1)


@given(TAILS, TAILS)
@settings(max_examples=15, deadline=None, derandomize=True)
def test_native_frames_divide_the_time_and_add_none(tmp_path_factory, before, after):
    nodes = natively(tmp_path_factory.mktemp("native"), before, after)["graph"]["nodes"]
    for side, stacks in (("baseline_self", before), ("candidate_self", after)):
        assert sum(node[side] for node in nodes) == pytest.approx(sum(stacks.values()) / 100)


def test_a_lock_and_its_holder_are_named_and_no_native_run_is_wanted():
    store = (MAIN, "train.py:store")
    slow = scripted.scripted({**PLAIN, store: 2000})
    assert may_be_native(compared(scripted.scripted(PLAIN), slow))
    blocked = column([slow.frames[slow.stacks[stack][-1]].name == "store" for stack in slow.samples.stack])
    wait = Wait(frame(store[1]), "self.lock", 10**8, "flusher", frame("train.py:flush"))
    slow = dataclasses.replace(slow, samples=dataclasses.replace(slow.samples, blocked=blocked), waits=(wait,))
    result = compared(scripted.scripted(PLAIN), slow)
    assert facts(result.findings[0])["waits_in"] == (None, "store (train.py:1)")
    assert "`flusher` held that lock" in result.findings[0].evidence
    assert not may_be_native(result)


def compiled(costs, times, *notes):
    notes = tuple(CompilerNote(kind, NET, text) for kind, text in notes)
    return scripted.scripted(costs, counters={"compilations.Net.forward": times}, compiler=notes)


@pytest.mark.parametrize(
    ("guard", "advice"),
    [("self.seen == 7", "one value of `self.seen`"), ("tensor 'x' size mismatch at index 0", "dynamic=True")],
)
def test_compiling_again_names_the_jobs_function_the_guard_and_the_limit(guard, advice):
    slow = compiled({**PLAIN, COMPILING: 3000}, 8, ("guard", guard), ("limit", "recompile_limit = 8"))
    first = compared(compiled(PLAIN, 1), slow).findings[0]
    assert (first.id, first.where) == ("recompile", "Net.forward (train.py:1)")
    told = facts(first)
    assert (told["compilations"], told["guard"], told["compile_limit"]) == ((1, 8), guard, "recompile_limit = 8")
    assert advice in first.advice


def test_only_a_graph_break_that_the_baseline_lacks_is_a_cause():
    costs, printing = {**PLAIN, (MAIN, *FORWARD): 3000}, ("break", "Failed to trace builtin operator")
    first = compared(compiled(PLAIN, 1), compiled(costs, 1, printing)).findings[0]
    assert (first.cause.kind, facts(first)["graph_break"]) == ("graph_breaks", (None, printing[1]))
    assert compared(compiled(PLAIN, 1, printing), compiled(costs, 1, printing)).findings[0].id != "recompile"


def test_a_lost_cache_shows_in_the_grids_of_a_trace_with_no_shapes(tmp_path):
    def written(cache):
        job = Job(stacks=False)
        for number in range(8):
            tokens = 1 if cache else 500 + number
            job.operator("aten::embedding", 20, 5, dims=())
            for name in ("add", "mul", "silu"):
                job.operator(f"aten::{name}", 20, 10 + tokens, "vectorized_elementwise_kernel", dims=())
                next(event for event in reversed(job.events) if event["cat"] == "kernel")["args"]["grid"] = [
                    tokens,
                    1,
                    1,
                ]
            job.item()
        return job.write(tmp_path / f"{cache}.json")

    result = tracediff.compare(written(True), written(False)).to_dict()
    assert result["findings"][0]["cause"]["kind"] == "no_cache"
    assert "same operators and shapes" not in json.dumps(result["work"])


@pytest.mark.parametrize(("rows", "width", "is_cause"), [(8192, 64, True), (32, 4096, False)])
def test_more_tokens_in_one_step_are_the_cause_and_a_wider_model_is_not(tmp_path, rows, width, is_cause):
    def written(name, rows, width):
        job = Job(stacks=False)
        for _ in range(4):
            job.operator("aten::add_", 20, rows * width // 100, dims=((max(rows, width), 64),))
        job.operator("aten::linear", 20, 10, dims=((32, 64), (width, 64)))
        return job.write(tmp_path / name)

    first = tracediff.compare(written("a", 32, 64), written("b", rows, width)).findings()[0]
    assert (first["cause"]["kind"] == "more_rows") == is_cause
