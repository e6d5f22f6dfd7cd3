"""Step times from marks that several steps share."""

import numpy as np
import pytest

from tracediff.model.run import StepFlag, Steps, column
from tracediff.readers.spool.device import _steps_as_done
from tracediff_collectors.device.queue import MARK_EVERY_NS

MS = 1_000_000


def as_done(host_ms, device_ms):
    """Each step's time and whether it is timed, when the host takes `host_ms` to launch `device_ms` of work."""
    bounds, marks, done = [0], [(0, 0)], 0
    for host, device in zip(host_ms, device_ms, strict=True):
        done = max(done, bounds[-1]) + round(device * MS)
        bounds.append(bounds[-1] + round(host * MS))
        if bounds[-1] - marks[-1][0] >= MARK_EVERY_NS:
            marks.append((bounds[-1], max(done, bounds[-1])))
    ones = column([1] * len(host_ms))
    steps = _steps_as_done(Steps(column(bounds[:-1]), column(bounds[1:]), ones, ones, 0 * ones), *column(marks).T)
    return ((steps.end_ns - steps.start_ns) / MS).tolist(), (steps.flags & StepFlag.UNTIMED == 0).tolist()


def test_steps_after_the_last_mark_keep_their_work_and_are_not_timed():
    times, timed = as_done([1] * 24, [14] * 24)
    assert times == pytest.approx([14] * 24)
    assert timed == [True] * 20 + [False] * 4


def test_the_step_in_which_the_host_meets_a_full_queue_is_no_longer_than_the_others():
    times, _ = as_done([1] * 19 + [12, 14, 14], [14] * 22)
    assert times == pytest.approx([14] * 22)


def test_a_step_that_holds_validation_keeps_it():
    device_ms = [14] * 13 + [500] + [14] * 10
    times, _ = as_done([1] * 13 + [400] + [1] * 10, device_ms)
    assert times == pytest.approx(device_ms)


@pytest.mark.parametrize("seed", range(10))
def test_a_device_that_keeps_up_leaves_the_hosts_times_alone(seed):
    host_ms = np.random.default_rng(seed).uniform(0.2, 4, 50).tolist()
    times, timed = as_done(host_ms, [0.1] * 50)
    assert (times, all(timed)) == (pytest.approx(host_ms, abs=1e-5), True)


@pytest.mark.parametrize("seed", range(20))
def test_no_step_is_negative_and_no_work_is_lost(seed):
    random = np.random.default_rng(seed)
    host_ms, device_ms = [*random.exponential(2, 59), 5], random.exponential(4, 60)
    times, timed = as_done(host_ms, device_ms)
    launched = np.cumsum([0, *host_ms])
    done = max(launched[-1], *(launched[:-1] + np.cumsum(device_ms[::-1])[::-1]))
    assert min(times) >= 0
    assert (sum(times), all(timed)) == (pytest.approx(done), True)
