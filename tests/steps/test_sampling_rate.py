from tracediff.readers.spool.samplers import mean_period_ns
from tracediff_collectors.sampling.sampler import PERIOD_NS


def test_the_sampling_error_follows_the_rate_during_the_loop():
    changes = [(300, 2 * PERIOD_NS), (900, 4 * PERIOD_NS)]
    assert mean_period_ns(changes, 0, 300) == PERIOD_NS
    assert mean_period_ns(changes, 200, 400) == 3 * PERIOD_NS // 2
    assert mean_period_ns(changes, 800, 1000) == 3 * PERIOD_NS
