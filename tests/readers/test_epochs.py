"""Counting epochs in the segments of a scripted loop."""

import itertools

import pytest

from tracediff.readers.spool.steps import find_loop
from tracediff_collectors.segments import Segments


@pytest.mark.parametrize("validates_after", [(), (9,), (4, 9)])
@pytest.mark.parametrize("has_a_frozen_teacher", [False, True])
def test_a_validations_loader_begins_no_epoch(validates_after, has_a_frozen_teacher):
    loop = Segments(itertools.count(1000, 1000).__next__, lambda: None)

    def fetch():
        loop.begin_fetch(new_epoch=False)
        loop.fetched(4, exact=True)

    for _ in range(4):
        loop.begin_fetch(new_epoch=True)
        for batch in range(10):
            fetch()
            if has_a_frozen_teacher:
                loop.begin_forward(2, 4, evaluating=True, detached=True)
            loop.begin_forward(1, 4)
            loop.begin_backward()
            loop.touch()
            if batch in validates_after:
                loop.begin_fetch(new_epoch=True)
                for _ in range(3):
                    fetch()
                    loop.begin_forward(1, 4, evaluating=True, detached=True)
                    loop.touch()
    found = find_loop([*loop.finished, loop.running_row()], 10**9)
    assert (found.steps.count.sum(), found.counters["epochs"]) == (40, 4)
