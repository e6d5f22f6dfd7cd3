"""How often the 95% intervals hold the truth, under the noise of real runs. benchmarks/record_noise.py recorded it."""

import json
import math
from pathlib import Path

import numpy as np
import pytest

from stats import simulation
from tracediff.capture.contest import LEAST_PAIRS
from tracediff.capture.plan import Plan, is_narrow
from tracediff.stats.turns import between_pairs

NOISE = json.loads(Path(__file__).with_name("noise.json").read_text())
RUNS_NS = np.repeat(np.array(NOISE["runs"])[:, :, [1, 2, 0, 3]] * 1000 / 5, 5, axis=1)
"""By run, step and layer, in the order of `simulation.STACKS`."""
SECONDS_A_RUN = 4
"""About what each took with its imports, which gives the runs their dates."""
TRIALS = 100
LEAST_COVERAGE = 0.9
"""The recording is one draw of the noise, and so is each set of trials."""
MOST_PAIRS = 25


def in_turns(rng, recorded, planted):
    """The ratio's interval where the default `run` would stop. Either job of a recorded pair may be the baseline."""
    ratios, turns = [], []
    for ratio, count in rng.choice(recorded, MOST_PAIRS):
        ratios.append(ratio * rng.choice((-1, 1)) + math.log(planted))
        turns.append(count)
        value, factor = math.exp(np.mean(ratios)), math.exp(between_pairs(ratios, turns).margin())
        if len(ratios) >= LEAST_PAIRS and is_narrow(value, value / factor, value * factor, Plan().precision):
            break
    return value / factor, value * factor


@pytest.mark.parametrize("kind", NOISE["pairs"])
def test_stopping_when_the_interval_is_narrow_keeps_false_alarms_at_five_percent(kind):
    rng, recorded = np.random.default_rng(0), np.array(NOISE["pairs"][kind])
    alarms = np.mean([not low <= 1 <= high for low, high in (in_turns(rng, recorded, 1) for _ in range(400))])
    found = np.mean([in_turns(rng, recorded, 1.06)[0] > 1 for _ in range(200)])
    print(f"{kind}: {alarms:.1%} false alarms, and 6% found in {found:.1%}")
    assert alarms <= 0.05
    assert found >= 0.9


def coverage(rng, choose, share, paired=False, operators=simulation.OPERATORS):
    """Of the total, the changed layer and its function. `choose` gives the recorded runs of each side."""
    added = np.array([0, 0, 0, share])
    hits = [[], [], []]
    for _ in range(TRIALS):
        choice = choose()
        before, after = (RUNS_NS[chosen] for chosen in choice)
        # The cost is a share of each step, and so takes longer on a slower machine.
        planted = after + after.sum(axis=2, keepdims=True) * added
        sides = [
            [
                simulation.sampled(
                    rng, spans, counters={"round": number * paired, "started": 1 + SECONDS_A_RUN * index}, operators=own
                )
                for number, (spans, index) in enumerate(zip(runs, indices.tolist(), strict=True), 1)
            ]
            for runs, own, indices in zip((before, planted), (simulation.OPERATORS, operators), choice, strict=True)
        ]
        result, truth = simulation.compared(*sides), share * np.concatenate((before, after)).sum(axis=2).mean() / 1e9
        parts = [row for row in result.layers if row.id == "user"]
        parts += [node for node in result.graph.nodes if node.name == "augment" and node.low is not None]
        for own, row in zip(hits, (result.gap, *parts), strict=False):
            own.append(row.low <= truth <= row.high)
    shares = np.array([np.mean(own) for own in hits])
    print(", ".join(f"{one:.1%}" for one in shares))
    return shares.min()


@pytest.mark.parametrize("count", [6, 3])
def test_rounds_of_whole_runs(count):
    rng = np.random.default_rng(1)

    def choose():
        rounds = rng.integers(len(RUNS_NS) - 2 * count + 1) + np.arange(2 * count).reshape(-1, 2)
        return rng.permuted(rounds, axis=1).T

    assert coverage(rng, choose, 0.3, paired=True) >= LEAST_COVERAGE


def test_independent_repeats_of_unequal_number():
    rng = np.random.default_rng(2)
    assert coverage(rng, lambda: np.split(rng.permutation(len(RUNS_NS))[:7], [3]), 0.3) >= LEAST_COVERAGE


def any_two(rng):
    return rng.permutation(len(RUNS_NS))[:2, None]


@pytest.mark.parametrize("share", [0, 0.3])
def test_one_capture_a_side_with_the_same_compute(share):
    rng = np.random.default_rng(3)
    assert coverage(rng, lambda: any_two(rng), share) >= LEAST_COVERAGE


def test_one_capture_a_side_with_other_compute_made_back_to_back():
    rng = np.random.default_rng(4)

    def choose():
        return rng.integers(len(RUNS_NS) - 1) + rng.permutation(2)[:, None]

    assert coverage(rng, choose, 0.3, operators=simulation.OTHER_OPERATORS) >= LEAST_COVERAGE


def test_one_capture_a_side_with_other_compute_made_at_any_time():
    rng = np.random.default_rng(5)
    assert coverage(rng, lambda: any_two(rng), 0.3, operators=simulation.OTHER_OPERATORS) >= LEAST_COVERAGE
