"""Telling a wait for the device from a host that was held up for about as long."""

import pytest

from tracediff.readers.spool.device import _Call, _waits_among

MS = 1_000_000


@pytest.mark.parametrize(
    ("calls", "waits"),
    [
        pytest.param([(0, 7 * MS, 1000), (1, 8 * MS, 1000)], [7 * MS, 8 * MS], id="a read"),
        pytest.param([(0, 7 * MS, 1000), (1, 8 * MS, 5 * MS)], [7 * MS, 8 * MS], id="a read that once woke late"),
        pytest.param([(0, 7 * MS, 1000), (1, 8 * MS, -7 * MS)], [], id="a launch that was held up once"),
        pytest.param([(0, 7 * MS, -6 * MS), (0, 6 * MS, 1000)], [6 * MS], id="a launch and a read on one line"),
        pytest.param([(0, MS, 6 * MS), (1, MS, 6 * MS)], [], id="slow Python"),
    ],
)
def test_a_call_is_a_wait_only_if_it_outlasts_the_device_in_every_step(calls, waits):
    assert _waits_among([_Call(*call) for call in calls]) == waits
