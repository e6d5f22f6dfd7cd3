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
        sides = simulation.rounds(rng, speeds, {"user": share}, steps=200)
        # A cost takes longer on a slower machine, so the truth is stated for the speed that these rounds had.
        return simulation.compared(*sides), share * STEP_SECONDS * speeds.mean()

    assert_nominal(coverage(trial() for _ in range(TRIALS)))


def test_independent_repeats_of_unequal_number():
    rng = np.random.default_rng(2)

    def runs(count, share):
        speeds = simulation.factor(rng.normal(0, 0.15, count), 0.15)
        return [simulation.run(rng, slowness=speed, added={"user": share}, steps=200) for speed in speeds]

    assert_nominal(coverage((simulation.compared(runs(4, 0), runs(6, 0.3)), 0.3 * STEP_SECONDS) for _ in range(TRIALS)))


@pytest.mark.parametrize("share", [0.0, 0.3])
@pytest.mark.parametrize(
    "operators", [simulation.OPERATORS, simulation.OTHER_OPERATORS], ids=["with a control", "without"]
)
def test_one_capture_a_side(share, operators):
    rng = np.random.default_rng(3)

    def trial():
        baseline = simulation.run(rng)
        drift = np.exp(rng.normal(0, 0.15))
        candidate = simulation.run(rng, slowness=drift, added={"user": share}, operators=operators)
        return simulation.compared([baseline], [candidate]), share * STEP_SECONDS

    assert_nominal(coverage(trial() for _ in range(TRIALS)))
