"""The search and the judge, on simulated measurements."""

import random
from types import SimpleNamespace

import pytest

from tracediff.capture.plan import Ratio
from tracediff.experiments import judge, search
from tracediff.model.proof import Estimate, Experiment
from tracediff.model.results import Gap


def world(needed, spoilers=()):
    """Measures 100% once all of `needed` are undone, and fails with any spoiler. It notes each set that it is asked."""
    asked = set()

    def measure(items):
        asked.add(frozenset(items))
        if set(items) & set(spoilers):
            return Experiment((), "failed")
        if set(needed) <= set(items):
            return Experiment((), "proved", share=Estimate(1.0, 0.9, 1.1))
        return Experiment((), "refuted", share=Estimate(0.0, -0.1, 0.1))

    return measure, asked


@pytest.mark.parametrize("seed", range(40))
def test_the_changes_that_matter_only_together_are_found_among_some_that_break_the_job(seed):
    chance = random.Random(seed)
    items = list(range(chance.randint(5, 60)))
    chosen = chance.sample(items, 5)
    needed, spoilers = chosen[: chance.randint(1, 3)], chosen[3:]
    measure, asked = world(needed, spoilers)
    group = search.together([], items, measure)
    assert sorted(search.least(group, measure(group), measure)) == sorted(needed)
    assert len(asked) <= 14 * len(chosen)


def test_a_likely_change_among_many_takes_few_experiments():
    measure, asked = world([1])
    group = search.together([], range(100), measure)
    assert search.least(group, measure(group), measure) == [1]
    assert len(asked) <= 5


def test_with_no_cause_among_them_nothing_is_found():
    measure, asked = world([-1])
    assert search.together([0, 1], range(2, 100), measure) == []
    assert len(asked) == 3


def test_the_share_is_the_saving_over_the_gap_at_the_first_machines_speed():
    result = SimpleNamespace(gap=Gap(1.0, 1.0, 1.0), baseline=SimpleNamespace(seconds_per_unit=1.0))
    saved = judge.saving(Ratio(2.0, 1.6, 2.5, 1, 4.0, "step"), drift=0.5)
    assert (saved.value, saved.low, saved.high) == pytest.approx((1.0, 0.75, 1.2))
    share = judge.share(saved, result)
    assert (share.value, share.low, share.high) == pytest.approx((1.0, 0.75, 1.2))
    result.gap = Gap(1.0, 0.6, 1.5)
    assert judge.share(saved, result).low == pytest.approx(1 - (0.25**2 + (1 / 6) ** 2) ** 0.5)
    assert judge.share(saved, result).high == pytest.approx(1 + (0.2**2 + (1 / 3) ** 2) ** 0.5)


def test_a_sure_saving_is_a_positive_share_however_large_the_gap_may_be():
    result = SimpleNamespace(gap=Gap(0.07, 0.05, 0.24), baseline=SimpleNamespace(seconds_per_unit=0.36))
    assert judge.share(Estimate(0.13, 0.13, 0.13), result).low == pytest.approx(0.13 / (0.4 * 0.43))


@pytest.mark.parametrize(
    ("saved", "outcome"),
    [
        ((0.9, 0.7, 1.1), "proved"),
        ((0.15, 0.12, 0.18), "proved"),
        ((0.3, 0.05, 0.55), "inconclusive"),
        ((0.05, 0.04, 0.06), "refuted"),
        ((-0.4, -0.6, -0.2), "refuted"),
        ((0.9, None, None), "inconclusive"),
    ],
)
def test_a_proof_needs_twice_its_margin_and_a_tenth_of_the_gap(saved, outcome):
    assert judge.outcome(Estimate(*saved), 1.0) == outcome


def test_a_machine_that_has_sped_up_settles_nothing():
    result = SimpleNamespace(gap=Gap(8.0, 7.0, 9.0), candidate=SimpleNamespace(seconds_per_unit=10.0))
    assert not judge.is_settled(Ratio(1.3, 0.9, 1.9, 1, 1.0, "step"), result)
    assert judge.is_settled(Ratio(1.0, 0.95, 1.05, 1, 1.0, "step"), result)
