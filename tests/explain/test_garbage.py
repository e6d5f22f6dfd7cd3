"""Garbage collection is put down to what calls it, to what allocates, or to what is kept alive."""

import pytest

from scripted import MAIN, PLAIN, Job, compared, facts, scripted

COLLECTING = "<garbage collection>"


def counted(young, full):
    return {"span_steps": 200, "gc.collections.0": young, "gc.collections.2": full}


def found(costs, young, full):
    return compared(
        scripted(PLAIN, counters=counted(50, 0)), scripted(PLAIN | costs, counters=counted(young, full))
    ).findings


def test_a_script_is_told_to_drop_gc_collect_only_if_it_calls_it():
    costs = {(MAIN, "train.py:tidy", COLLECTING): 400}
    (asked,) = found(costs, young=0, full=200)
    assert (asked.cause.kind, asked.cause.subject, bool(asked.advice)) == ("asked_collections", "tidy", True)
    (automatic,) = found(costs, young=5000, full=20)
    assert (automatic.cause.kind, automatic.cause.subject, automatic.advice) == ("collections", "tidy", "")


def test_a_librarys_own_call_is_named_and_is_not_the_users_to_remove():
    (finding,) = found({(MAIN, "@newkit/memory.py:release", COLLECTING): 400}, young=0, full=200)
    assert (finding.where, finding.advice) == ("release (newkit/memory.py:1)", "")


def test_collections_are_added_to_the_function_that_allocates():
    building = (MAIN, "train.py:build_rows")
    (finding,) = found({building: 300, (*building, "!copy.py:deepcopy", COLLECTING): 900}, young=5000, full=20)
    assert (finding.id, finding.where, finding.seconds) == (
        "hotspot",
        "build_rows (train.py:1)",
        pytest.approx(1200e-6),
    )
    assert "set_off_collections" in facts(finding)


def test_a_few_collections_that_start_elsewhere_blame_no_bystander():
    building = (MAIN, "train.py:build_rows")
    costs = {building: 300, (*building, COLLECTING): 2000, (MAIN, "train.py:innocent", COLLECTING): 400}
    (finding,) = found(costs, young=5000, full=20)
    assert (finding.where, finding.seconds) == ("build_rows (train.py:1)", pytest.approx(2700e-6))


def test_a_comprehension_allocates_for_its_function():
    costs = {(MAIN, "train.py:build_rows", "train.py:build_rows.<locals>.<listcomp>", COLLECTING): 400}
    assert [one.where for one in found(costs, young=5000, full=20)] == ["build_rows (train.py:1)"]


def test_collections_that_are_the_whole_gap_say_which_call_replaced_the_baselines():
    reading = (MAIN, "@newkit/table.py:read")
    arrays, lists = (*reading, "@newkit/table.py:as_arrays"), (*reading, "@newkit/table.py:as_lists")
    baseline = scripted(PLAIN | {arrays: 200}, counters=counted(50, 0))
    candidate = scripted(PLAIN | {lists: 200, (*lists, COLLECTING): 2000}, counters=counted(5000, 20))
    (finding,) = compared(baseline, candidate).findings
    assert finding.id == "gc"
    assert "part ways in `read`, which calls `as_lists` where the baseline calls `as_arrays`" in finding.evidence


def test_a_replaced_call_that_sets_off_no_collections_is_not_named_for_them():
    reading = (MAIN, "@newkit/table.py:read")
    baseline = scripted(PLAIN | {(*reading, "@newkit/table.py:as_arrays"): 200}, counters=counted(50, 0))
    costs = {(*reading, "@newkit/table.py:as_lists"): 4000, (MAIN, "train.py:tidy", COLLECTING): 600}
    findings = compared(baseline, scripted(PLAIN | costs, counters=counted(5000, 20))).findings
    assert ["as_lists" in finding.evidence for finding in findings if finding.id == "gc"] == [False]


def test_as_many_collections_that_take_longer_blame_no_function():
    (finding,) = found({(MAIN, "train.py:innocent", COLLECTING): 400}, young=55, full=2)
    assert (finding.id, finding.where, "gc.freeze()" in finding.advice) == ("gc", None, True)


def test_one_long_collection_blames_nobody():
    (finding,) = found({(MAIN, "train.py:innocent", COLLECTING): 400}, young=55, full=1)
    assert (finding.cause.kind, finding.where, finding.advice) == ("one_collection", None, "")


def test_one_long_collection_in_the_baseline_is_no_saving():
    unlucky = scripted({**PLAIN, (MAIN, COLLECTING): 400}, counters=counted(300, 1))
    result = compared(unlucky, scripted(PLAIN, counters=counted(300, 0)))
    assert (result.verdict, result.savings) == ("faster", ())


def test_the_loops_counts_say_nothing_of_collections_after_it():
    def job(milliseconds):
        scoring = (
            Job().train(200).do((MAIN, "train.py:score"), 50).do((MAIN, "train.py:score", COLLECTING), milliseconds)
        )
        return scoring.run(counters=counted(50, 0))

    (finding,) = compared(job(0), job(900)).findings
    assert ("`score`" in finding.title + finding.evidence, "gc.freeze" in finding.advice) == (True, False)


def test_freezing_does_not_help_against_objects_that_the_loop_keeps():
    candidate = scripted(lambda step: {**PLAIN, (MAIN, COLLECTING): 5 * step}, counters=counted(55, 2))
    (finding,) = compared(scripted(PLAIN, counters=counted(50, 0)), candidate).findings
    assert (finding.paid, finding.advice) == ("growing", "")
