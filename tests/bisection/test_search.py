"""The decisions of a search, with a judge that knows each version's time."""

import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracediff.experiments.bisect.search import CannotRunError, Rise, Search
from tracediff.experiments.bisect.suspects import Suspect, in_order
from tracediff.experiments.bisect.swaps import SwapSearch

NAMES = "abcdefghijkl"


class Judge:
    """`seconds` gives None for a version that does not run. Each pair of runs is off by `noise`, as a deviation."""

    def __init__(self, seconds, noise=0.0, seed=0):
        self.seconds, self.noise, self.random, self.asked = seconds, noise, random.Random(seed), []

    def __call__(self, before, after, purpose, enough):
        self.asked.append((before, after, purpose))
        for version in (before, after):
            if self.seconds(version) is None:
                raise CannotRunError(version, "broken")
        true, errors = math.log(self.seconds(after) / self.seconds(before)), []
        while True:
            errors.append(self.random.gauss(0, self.noise))
            rise = Rise(true + sum(errors) / len(errors), 1.96 * max(self.noise, 0.001) / math.sqrt(len(errors)))
            if enough(rise) or len(errors) == 6:
                return rise


def pairs(times, judge=None):
    search = Search(range(len(times)), judge or Judge(times.__getitem__))
    return [(step.before, step.after) for step in search.steps()]


@given(st.integers(1, 40), st.integers(1, 40), st.floats(1.05, 50))
def test_one_slowdown_is_found_by_halving_and_measured_again(fast, slow, ratio):
    times = [1] * fast + [ratio] * slow
    judge = Judge(times.__getitem__)
    assert pairs(times, judge) == [(fast - 1, fast)]
    assert len(judge.asked) <= 2 + math.ceil(math.log2(len(times) - 1))
    assert judge.asked[-1] == (fast - 1, fast, "confirming")


@given(st.lists(st.booleans(), max_size=12), st.lists(st.booleans(), max_size=12))
def test_the_answer_is_the_nearest_versions_that_run(fast, slow):
    times = [1, *(1 if runs else None for runs in fast), *(2 if runs else None for runs in slow), 2]
    last_fast = max(index for index, seconds in enumerate(times) if seconds == 1)
    (step,) = Search(range(len(times)), Judge(times.__getitem__)).steps()
    assert (step.before, step.after) == (last_fast, times.index(2))
    assert step.skipped == tuple(range(last_fast + 1, times.index(2)))


def test_several_slowdowns_come_largest_first():
    assert pairs([1, 1, 1.5, 1.5, 1.5, 6, 6, 6, 12, 12]) == [(4, 5), (7, 8), (1, 2)]


@pytest.mark.parametrize("last", [1, 1.02, 0.5])
def test_nothing_is_tried_unless_the_bad_end_is_slower(last):
    judge = Judge([1, 3, 3, last].__getitem__)
    assert pairs([0] * 4, judge) == []
    assert len(judge.asked) == 1


def test_a_time_that_creeps_up_blames_no_version():
    assert pairs([1.02**index for index in range(30)]) == []


def test_a_wrong_turn_is_mended():
    times = [1] * 15 + [2] * 5
    honest = Judge(times.__getitem__)

    def judge(before, after, purpose, enough):
        rise = honest(before, after, purpose, enough)
        return Rise(math.log(2), 0.01) if len(honest.asked) == 2 else rise

    assert pairs(times, judge) == [(14, 15)]


def test_noise_of_a_quarter_of_the_gap_seldom_blames_the_wrong_version():
    right = wrong = 0
    for seed in range(300):
        first_slow = 1 + seed % 19
        times = [1] * first_slow + [1.2] * (20 - first_slow)
        found = pairs(times, Judge(times.__getitem__, math.log(1.2) / 4, seed))
        right += found[:1] == [(first_slow - 1, first_slow)]
        wrong += any(after != first_slow for _, after in found)
    assert right >= 290
    assert wrong <= 5


def test_the_sharper_of_two_measurements_counts_for_more():
    pooled = Rise(0, 0.4).pooled(Rise(1, 0.3))
    assert (pooled.value, pooled.margin) == pytest.approx((0.64, 0.24))


def swaps(seconds, weights=None):
    judge = Judge(seconds)
    search = SwapSearch(frozenset(NAMES), lambda: weights or dict.fromkeys(NAMES, 1.0), judge)
    found = [("".join(sorted(step.after - step.before)), "".join(sorted(step.before))) for step in search.steps()]
    return found, len(judge.asked) - 1


def test_the_package_that_the_profile_points_at_is_swapped_first():
    weights = {"g": 30.0} | dict.fromkeys(NAMES.replace("g", ""), 1.0)
    assert swaps(lambda swapped: 1 + ("g" in swapped), weights) == ([("g", "")], 2)


@pytest.mark.parametrize("guilty", NAMES)
def test_with_no_hint_one_package_of_twelve_takes_five_trials_at_most(guilty):
    found, trials = swaps(lambda swapped: 1 + (guilty in swapped))
    assert found == [(guilty, "")]
    assert trials <= 5


@given(st.lists(st.sampled_from(NAMES), min_size=2, max_size=3, unique=True).map(sorted))
def test_packages_that_are_slow_only_together_are_all_named(names):
    found, _ = swaps(lambda swapped: 1 + (set(names) <= swapped))
    assert found == [(names[-1], "".join(names[:-1]))]


def test_two_packages_that_are_each_slow_are_two_slowdowns():
    found, _ = swaps(lambda swapped: 1 + 2 * ("c" in swapped) + 3 * ("j" in swapped))
    assert found == [("j", ""), ("c", "")]


def test_packages_that_do_not_run_apart_are_named_as_one():
    found, _ = swaps(lambda swapped: None if ("d" in swapped) != ("e" in swapped) else 1 + ("d" in swapped))
    assert found == [("de", "")]


def test_a_package_is_followed_by_those_that_it_cannot_do_without():
    suspects = {"a": Suspect(()), "b": Suspect((), ["c"]), "c": Suspect(())}
    assert list(in_order({"a": 2, "b": 9, "c": 1}, suspects)) == ["b", "c", "a"]
