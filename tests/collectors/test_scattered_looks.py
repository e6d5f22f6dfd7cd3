"""Looks at a job whose rhythm is exactly the sampler's, on an injected clock."""

import pytest

from tracediff_collectors.notes import Notes
from tracediff_collectors.sampling.sampler import PERIOD_NS, Sampler


@pytest.mark.parametrize(("scatters", "share"), [(True, 0.3), (False, 1)])
def test_the_first_part_of_each_round_gets_its_share_only_if_looks_are_scattered(scatters, share):
    now, looks = [0], []
    sampler = Sampler(Notes(), lambda: now[0])
    sampler.scatters = scatters
    sampler.on_ticks = lambda _, weight_ns: looks.append((now[0] % PERIOD_NS < 0.3 * PERIOD_NS, weight_ns))
    sampler.start(thread_clocks=False)
    try:
        for _ in range(2000):
            now[0] += sampler.time_to_next_look()
            sampler.look(gil_was_free=True)
    finally:
        sampler.stop()
    assert ([weight_ns for _, weight_ns in looks], now[0] // PERIOD_NS) == ([PERIOD_NS] * 2000, 2000)
    assert sum(early for early, _ in looks) / 2000 == pytest.approx(share, abs=0.03)
    assert sampler.lone_looks == [2000, 0]
