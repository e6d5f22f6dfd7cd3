"""Weighting samples by where in a step they fell, on loops whose every instant is known."""

import dataclasses

import numpy as np
import pytest

from tracediff.model.run import Run, Samples, Steps, column
from tracediff.profile.balance import balance

PERIOD_NS = 4_987_331


def sampled_loop(seed, step_ns, share, native=False, ticks=500, jitter=0.1):
    """The last `share` of each step is stack 1. A native call there holds the handler back until it ends."""
    random = np.random.default_rng(seed)
    lengths = column(step_ns * random.lognormal(0, jitter, 2 * ticks * PERIOD_NS // step_ns))
    return sampled_steps(lengths, share * lengths, ticks, native)


def sampled_steps(lengths, last_ns, ticks, native=False):
    end_ns = np.cumsum(lengths)
    steps = Steps(end_ns - lengths, end_ns, lengths * 0 + 1, lengths * 0, lengths * 0)
    time_ns = np.arange(1, ticks + 1) * PERIOD_NS
    row = np.searchsorted(end_ns, time_ns, side="right")
    stack = column(end_ns[row] - time_ns <= last_ns[row])
    kept = np.append(~(native & (stack[1:] & stack[:-1] == 1) & (row[1:] == row[:-1])), True)
    samples = Samples(time_ns[kept], stack[kept], np.diff(time_ns[kept], prepend=0))
    return Run("capture", int(end_ns[-1]), samples=samples, steps=steps, periods=((0, PERIOD_NS),))


def share_found(run):
    return np.average(run.samples.stack, weights=run.samples.weight_ns)


def test_most_of_the_sampling_error_goes():
    runs = [sampled_loop(seed, 1_300_000, 0.27, jitter=0.3) for seed in range(100)]
    plain, balanced = (np.array([share_found(weigh(run)) for run in runs]) for weigh in (lambda r: r, balance))
    assert balanced.mean() == pytest.approx(0.27, abs=0.002)
    assert balanced.std() < plain.std() / 2


def test_a_cost_that_grows_is_found_more_closely_too():
    errors = []
    for seed in range(100):
        random = np.random.default_rng(seed)
        growing = column(np.linspace(0, 1_000_000, 600))
        lengths = column(random.normal(1_300_000, 50_000, 600)) + growing
        run = sampled_steps(lengths, growing, lengths.sum() // PERIOD_NS)
        errors.append(np.array([share_found(run), share_found(balance(run))]) - growing.sum() / lengths.sum())
    plain, balanced = np.transpose(errors)
    assert balanced.mean() == pytest.approx(0, abs=0.003)
    assert balanced.std() < plain.std() / 2


def test_the_time_that_a_sample_takes_does_not_favour_the_end_of_the_step():
    cost_ns, shares = 100_000, []
    for seed in range(30):
        own_ns = column(1_300_000 * np.random.default_rng(seed).lognormal(0, 0.1, 2000))
        end_ns, stacks = np.cumsum(own_ns), []
        time_ns = np.arange(1, 501) * PERIOD_NS
        for tick_ns in time_ns:
            row = np.searchsorted(end_ns, tick_ns, side="right")
            stacks.append(end_ns[row] - tick_ns <= 0.2 * own_ns[row])
            end_ns[row:] += cost_ns
        run = dataclasses.replace(
            sampled_steps(np.diff(end_ns, prepend=0), own_ns, 500),
            samples=Samples(time_ns, column(stacks), np.diff(time_ns, prepend=0)),
            tick_ns=PERIOD_NS,
            counters={"sampler_ns": 500 * cost_ns, "span_ns": 500 * PERIOD_NS},
        )
        shares.append(share_found(balance(run)))
    assert np.mean(shares) == pytest.approx(0.2, abs=0.003)


@pytest.mark.parametrize("step_ns", [900_000, 7_000_000, 16_000_000, 19_900_000, 90_000_000])
@pytest.mark.parametrize("native", [False, True])
def test_no_share_is_biased_and_no_time_is_lost(step_ns, native):
    runs = [sampled_loop(seed, step_ns, 0.7, native) for seed in range(50)]
    balanced = [balance(run) for run in runs]
    assert np.mean([share_found(run) for run in balanced]) == pytest.approx(0.7, abs=0.004)
    for run in balanced:
        assert run.samples.weight_ns.min() > 0
        assert run.samples.weight_ns.sum() == pytest.approx(500 * PERIOD_NS, abs=500)


def test_ticks_are_counted_at_the_rate_of_their_time():
    run = sampled_loop(0, 1_300_000, 0.27)
    slower = dataclasses.replace(run, periods=((0, PERIOD_NS // 4), (1, PERIOD_NS)))
    assert balance(slower).samples.weight_ns.tolist() == balance(run).samples.weight_ns.tolist()


def test_samples_that_cannot_be_placed_are_left_as_they_are():
    run = sampled_loop(0, 1_300_000, 0.27)
    several_in_a_row = dataclasses.replace(run.steps, count=run.steps.count * 2)
    for unplaced in (
        dataclasses.replace(run, periods=()),
        dataclasses.replace(run, steps=several_in_a_row),
        sampled_loop(0, 1_300_000, 0.27, ticks=5),
        sampled_loop(0, PERIOD_NS, 0.27, jitter=0),
    ):
        assert balance(unplaced) is unplaced
