"""Telling less work from a busy machine."""

from collections import Counter

from tracediff.capture.effort import ALONE, FOR_REAL, Effort, shortfall


def effort(busy_seconds, **functions):
    return Effort(100, 5 + sum(functions.values()), busy_seconds, Counter(functions, main=5), 0.005)


def test_a_function_that_a_cache_spares_is_less_work():
    for tolerance in (ALONE, FOR_REAL):
        assert "in `tokenize`, against 2.00 s" in shortfall(effort(7, tokenize=2), effort(5), tolerance)


def test_a_wait_for_a_core_is_no_work():
    assert shortfall(effort(5.2, collate=2), effort(5, collate=0.1), ALONE) is None


def test_one_stall_in_the_real_run_does_not_undo_the_measurement():
    assert shortfall(effort(7, collate=2.27), effort(5, collate=0.157), FOR_REAL) is None
