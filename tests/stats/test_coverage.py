"""The 95% intervals must hold the truth 92 to 98% of the time, with drift and correlated steps."""

import numpy as np
import pytest

from stats import simulation
from stats.simulation import STEP_SECONDS

TRIALS = 400


def coverage(trials):
    """Of the total and of the changed layer. A trial is a comparison and its true gap."""
    hits = []
    for result, truth in trials:
        layer = next(row for row in result.layers if row.id == "user")
        hits.append([row.low <= truth <= row.high for row in (result.gap, layer)])
    return np.mean(hits, axis=0).tolist()


def assert_nominal(shares):
    print(shares)
    assert all(0.92 <= share <= 0.98 for share in shares), shares


@pytest.mark.parametrize(("count", "share"), [(6, 0.3), (3, 0.0), (2, 0.3)])
def test_interleaved_rounds(count, share):
    rng = np.random.default_rng(1)

    def trial():
        speeds = simulation.factor(simulation.wandering(rng, 2 * count, 0.15, 0.7), 0.15)
        sides = simulation.rounds(rng, speeds, {"user": share}, steps=200, pauses=True)
        # A cost takes longer on a slower machine, so the truth is stated for the speed that these rounds had.
        return simulation.compared(*sides), share * STEP_SECONDS * speeds.mean()

    assert_nominal(coverage(trial() for _ in range(TRIALS)))


def test_independent_repeats_of_unequal_number():
    rng = np.random.default_rng(2)

    def runs(count, share):
        speeds = simulation.factor(rng.normal(0, 0.15, count), 0.15)
        return [simulation.run(rng, slowness=speed, added={"user": share}, steps=200, pauses=True) for speed in speeds]

    assert_nominal(coverage((simulation.compared(runs(4, 0), runs(6, 0.3)), 0.3 * STEP_SECONDS) for _ in range(TRIALS)))


def one_a_side(rng, share, operators):
    drift = np.exp(rng.normal(0, 0.15))
    candidate = simulation.run(rng, slowness=drift, added={"user": share}, operators=operators, pauses=True)
    return simulation.compared([simulation.run(rng, pauses=True)], [candidate]), share * STEP_SECONDS


@pytest.mark.parametrize("operators", [simulation.OPERATORS, simulation.OTHER_OPERATORS], ids=["control", "none"])
def test_one_capture_a_side(operators):
    rng = np.random.default_rng(3)
    assert_nominal(coverage(one_a_side(rng, share, operators) for share in np.linspace(0, 0.5, TRIALS)))


def test_one_capture_a_side_errs_towards_silence_when_nothing_changed():
    """The interval spans two readings of the control, and a false alarm needs both to be wrong."""
    rng = np.random.default_rng(4)
    shares = coverage(one_a_side(rng, 0, simulation.OPERATORS) for _ in range(TRIALS))
    print(shares)
    assert shares[0] >= 0.95
