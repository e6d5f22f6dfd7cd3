"""A job that runs in the middle of a pause keeps its own choices. Here the paused action stands for the job."""

import gc
import os

import pytest

from tracediff_collectors.sampling.gc_pause import jobs_threshold, without_collections


@pytest.fixture(autouse=True)
def _known_threshold():
    before = gc.get_threshold()
    gc.set_threshold(50, 7, 9)
    yield
    gc.set_threshold(*before)
    gc.enable()


def test_nothing_is_collected_in_a_pause_even_after_an_inner_one_ends():
    def collections():
        without_collections(int)
        before = gc.get_stats()
        kept = [[] for _ in range(5000)]
        return len(kept), gc.get_stats() == before

    assert without_collections(collections) == (5000, True)
    assert gc.get_threshold() == (50, 7, 9)


def test_the_job_finds_the_collector_on():
    assert without_collections(lambda: (gc.isenabled(), jobs_threshold())) == (True, 50)


def test_what_the_job_sets_stays():
    without_collections(gc.disable)
    without_collections(gc.set_threshold, 123)
    assert (gc.isenabled(), gc.get_threshold()) == (False, (123, 7, 9))


def test_a_threshold_that_the_job_saved_in_a_pause_and_restored_is_mended():
    gc.set_threshold(*without_collections(gc.get_threshold))
    without_collections(int)
    assert gc.get_threshold() == (50, 7, 9)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_child_forked_in_a_pause_collects():
    child = without_collections(lambda: os.fork() or os._exit(gc.get_threshold()[0] != 50))
    assert os.waitpid(child, 0)[1] == 0
