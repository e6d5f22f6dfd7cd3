"""Peak and growth, and when they are a finding."""

import dataclasses

import numpy as np
import pytest

from scripted import PLAIN, compared, scripted, side, slowed
from tracediff import engine
from tracediff.model.run import Memory, column

MB = 1_000_000


def using(megabytes, costs=PLAIN, steps=200, where="memory", **facts):
    """`megabytes` is a function of the share of the run that has passed."""
    run = scripted(costs, steps=steps, **facts)
    along = np.linspace(0.02, 0.99, 30)
    used = column([megabytes(share) * MB for share in along])
    return dataclasses.replace(run, **{where: Memory(int(used.max()), column(along * run.wall_ns), used)})


def level(_):
    return 350


def leaking(share):
    return 350 + 1600 * share


@pytest.mark.parametrize(
    ("megabytes", "growth"),
    [
        (level, 0),
        (leaking, 1600),
        (lambda share: 350 + 900 * (share > 0.5), 0),
        (lambda share: 350 + 900 * min(share, 0.3), 0),
        (lambda share: 350 + 900 * (share * 7 % 1) * (share < 0.95), 0),
    ],
    ids=["level", "leak", "one allocation", "a cache that fills", "freed again"],
)
def test_only_a_steady_rise_is_growth(megabytes, growth):
    result = engine.overview(side(using(megabytes)))
    assert result.run.memory.growth_bytes == pytest.approx(growth * MB, rel=0.05)
    assert ("memory" in [one.id for one in result.findings]) == bool(growth)


@pytest.mark.parametrize(("where", "place"), [("memory", "host"), ("device_memory", "device")])
def test_a_leak_is_a_finding_though_it_costs_no_time(where, place):
    (finding,) = compared(using(level, where=where), using(leaking, where=where)).findings
    assert (finding.cause.kind, finding.cause.subject, finding.seconds) == ("growing_memory", place, 0)
    assert finding.bytes == pytest.approx(1584 * MB)


def test_advice_on_a_leak_needs_a_leak_and_advice_on_graphs_needs_a_backward_pass():
    def advice(megabytes, **counters):
        return compared(using(level), using(megabytes, counters=counters)).findings[0].advice

    assert advice(lambda _: 900) == ""
    assert "holds on" in advice(leaking) and "detach" not in advice(leaking)
    assert "detach" in advice(leaking, backwards=200)


def test_a_little_more_memory_is_no_finding_and_nor_is_the_same_leak_for_longer():
    assert compared(using(level), using(lambda _: 450)).findings == ()
    assert compared(using(lambda _: 9000), using(lambda _: 9500)).findings == ()
    assert compared(using(leaking), using(lambda share: leaking(3 * share), steps=600)).findings == ()


@pytest.mark.parametrize(("system_us", "verdict"), [(800, "slower"), (0, "undecided")])
def test_the_same_operators_taking_longer_in_the_system_are_no_drift_of_the_machine(system_us, verdict):
    candidate = using(leaking, slowed(2.2), counters={"span_steps": 200, "system_ns": 200_000 * system_us})
    assert compared(using(level), candidate).verdict == verdict


@pytest.mark.parametrize(("system_us", "seconds"), [(1500, 1600e-6), (100, 0)])
def test_a_slower_model_is_the_leaks_doing_only_if_the_time_is_the_systems(system_us, seconds):
    candidate = using(leaking, slowed(3), counters={"span_steps": 200, "system_ns": 200_000 * system_us})
    result = compared(using(level, settings={"version.torch": "1"}, counters={"span_steps": 200}), candidate)
    assert [one.seconds for one in result.findings if one.id == "memory"] == [pytest.approx(seconds)]
