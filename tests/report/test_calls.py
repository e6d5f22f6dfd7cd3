"""Cutting the call graph and the flame graph down to size."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from report.handmade import US, comparison, crowded, overview, path
from tracediff.model.results import RankSummary
from tracediff.report import cards
from tracediff.report.callgraph import AlignedCalls
from tracediff.report.charts import Charts
from tracediff.report.thinning import Thinning
from tracediff.report.views import nodes_of, views


def stops_of(result, limit=30, named=()):
    return AlignedCalls(result.paths, nodes_of(result), named).stops(limit)


def test_both_runs_meet_at_what_they_share():
    stops = stops_of(comparison())
    callers = {stop.label: {stops[index].label for index in stop.callers} for stop in stops}
    assert callers["forward"] == callers["backward"] == {"loop", "4 inserted wrappers"}
    assert callers["print_loss"] == {"loop"}
    (forward,) = next(stop.calls for stop in stops if stop.label == "forward")
    assert (forward.baseline, forward.candidate) == pytest.approx((400 * US, 410 * US))


def test_one_run_has_nothing_inserted():
    assert {stop.status for stop in stops_of(overview())} == {"matched"}


def test_a_findings_function_is_shown_however_small():
    result = comparison([path(["main", "big"], 0, "user", 1000, 1000), path(["main", "a", "tiny"], 0, "user", 0, 1)])
    assert "tiny" not in [stop.label for stop in stops_of(result)]
    assert "tiny" in [stop.label for stop in stops_of(result, named=["tiny"])]


@st.composite
def tangled_paths(draw):
    stack = draw(st.lists(st.sampled_from("abcdefgh"), min_size=1, max_size=7))
    times = draw(st.sampled_from([(1, 0), (0, 1), (1, 2), (30, 0), (0, 30)]))
    return path(stack, draw(st.integers(0, len(stack))), "user", *times)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(tangled_paths(), min_size=1, max_size=8))
def test_recursion_never_makes_a_cycle_or_loses_a_function(paths):
    result = comparison(paths)
    stops = stops_of(result, 1000, named=nodes_of(result))
    assert all(caller < index for index, stop in enumerate(stops) for caller in stop.callers)
    assert {call.node.id for stop in stops for call in stop.calls} == nodes_of(result).keys()


def test_a_function_that_survives_thinning_keeps_its_total():
    result = crowded(500)
    kept = Thinning(result.paths).at_most(50)
    assert 0 < len(kept) <= 50
    assert sum(one.candidate for one in kept) == pytest.approx(result.candidate.seconds_per_unit)
    for node in {node for one in kept for node in one.nodes}:
        assert sum(one.candidate for one in kept if node in one.nodes) == pytest.approx(
            nodes_of(result)[node].candidate
        )


def test_a_layers_view_holds_no_other_layer_of_its_family():
    paths = [path(["reduce"], 0, "communication", 100, 200), path(["reduce"], 0, "communication.wait", 0, 900)]
    shown = {view.title: list(view.panes[0].paths) for view in views(comparison(paths, findings=()))}
    assert shown == {"All layers": paths, "communication": paths[:1], "communication.wait": paths[1:]}


def test_pruned_table_rows_are_summed():
    paths = [path([f"f{number}"], 0, "user", 0, number) for number in range(1, 504)]
    table = Charts(comparison(paths, findings=())).data()["tables"]["functions"]
    assert (len(table["rows"]), table["rest"]) == (500, "3 smaller rows are left out: +6.00 µs per step together.")


def test_a_stack_deeper_than_pythons_own_limit():
    deep = comparison([path([f"f{depth}" for depth in range(3000)], 0, "user", 1, 2)], findings=())
    assert [stop.label for stop in stops_of(deep)] == ["2999 nested calls", "f2999"]
    assert len(Charts(deep).data()["stacks"]) == 3000


def test_a_model_lines_up_however_deeply_it_is_nested():
    flat = path(["call", "Sequential", "call", "Linear"], 0, "compute", 400, 0)
    nested = path(["call", "Sequential", "call", "Sequential", "call", "Linear"], 0, "compute", 0, 410)
    (linear,) = stops_of(comparison([flat, nested]))[-1].calls
    assert (linear.baseline, linear.candidate) == pytest.approx((400 * US, 410 * US))


def test_a_layer_inside_a_shared_call_is_not_drawn_as_new():
    paths = [
        path([caller, *stack], len(stack), layer, *times)
        for caller, times in (("loop", (100, 0)), ("trainer", (0, 100)))
        for stack, layer in ((["next"], "data.fetch"), (["next", "fetch", "collate"], "data.collate"))
    ]
    shared = [call for stop in stops_of(comparison(paths)) for call in stop.calls if call.node.status == "matched"]
    assert [call.node.id for call in shared] == ["next", "fetch", "collate"]
    assert all(call.baseline == call.candidate for call in shared)


def test_among_many_ranks_the_straggler_is_shown():
    ranks = tuple(RankSummary(rank, 1.0, 0.1 if rank == 500 else 0.5, 0.1, 0.3) for rank in range(1024))
    shown = cards.ranks(replace(comparison().candidate, per_rank=ranks))
    assert len(shown) == 8 and ranks[500] in shown
