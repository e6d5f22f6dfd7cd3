"""Verdicts, findings and caveats on simulated runs."""

import dataclasses

import numpy as np
import pytest

import scripted
from stats import simulation
from stats.simulation import STEP_SECONDS, compared, rounds, run
from tracediff.cli.compare import gate
from tracediff.engine import compare
from tracediff.profile.turns import SAMPLED_TURNS, TIMED_TURNS
from tracediff.stats.spread import Spread, rounds_to_show


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def warnings(result):
    return {notice.id: notice.message for notice in result.warnings}


def everywhere(share):
    """A slowdown that no layer explains."""
    return {layer: share * usual for layer, usual in simulation.SHARES.items()}


def waited(share, other_threads=0.0):
    span = 2_000_000_000
    loop = int(span * (1 - share))
    return {
        "span_ns": span,
        "waiting_for_core_ns": span - loop,
        "loop_cpu_ns": loop,
        "cpu_ns": loop + int(span * other_threads),
    }


@pytest.mark.parametrize("slowness", [0.5, 0.7, 1.4, 2.0])
def test_a_machine_that_changes_speed_is_no_regression(rng, slowness):
    result = compared([run(rng)], [run(rng, slowness=slowness)])
    assert (result.verdict, result.findings) == ("undecided", ())
    assert {"drift", "undecided"} <= warnings(result).keys()
    assert result.gap.delta == pytest.approx(result.candidate.seconds_per_unit - result.baseline.seconds_per_unit)


@pytest.mark.parametrize("slowness", [0.8, 1.0, 1.4, 2.8])
def test_added_work_shows_through_drift(rng, slowness):
    counters = waited(0.45 if slowness > 2 else 0)
    baseline = run(rng, steps=2000)
    candidate = run(rng, steps=2000, slowness=slowness, added={"user": 0.4}, counters=counters)
    result = compared([baseline], [candidate])
    assert result.verdict == "slower"
    assert result.gap.low <= result.gap.delta <= result.gap.high
    assert [finding.layer for finding in result.findings] == ["user"]
    assert compared([candidate], [baseline]).verdict == "faster"


def test_a_layer_that_grew_is_reported_when_drift_hides_the_total(rng):
    result = compared([run(rng, steps=2000)], [run(rng, steps=2000, slowness=0.75, added={"data.collate": 0.2})])
    assert result.verdict == "undecided"
    assert next(row for row in result.layers if row.id == "data.collate").low > 0
    assert [finding.layer for finding in result.findings] == ["data.collate"]


def test_no_machine_explains_operators_that_take_six_times_as_long(rng):
    result = compared([run(rng)], [run(rng, added={"compute.forward": 1.5, "compute.backward": 2.0})])
    assert result.verdict == "slower"
    assert result.findings[0].layer.startswith("compute")


def test_without_operators_only_what_moved_together_is_drift(rng):
    baseline = run(rng, operators=())
    assert compared([baseline], [run(rng, slowness=1.8, operators=())]).verdict == "undecided"
    larger = run(rng, added={"compute.forward": 0.4, "compute.backward": 0.5}, operators=())
    assert compared([baseline], [larger]).verdict == "slower"


@pytest.mark.parametrize(("other_threads", "verdict"), [(0.0, "undecided"), (1.0, "slower")])
def test_waiting_for_a_core_is_drift_unless_the_jobs_own_threads_caused_it(rng, other_threads, verdict):
    crowded = run(rng, slowness=2, operators=simulation.OTHER_OPERATORS, counters=waited(0.5, other_threads))
    result = compared([run(rng, counters=waited(0))], [crowded])
    assert result.verdict == verdict
    assert "candidate's loop spent 50%" in warnings(result)["busy_machine"]


@pytest.mark.parametrize(("key", "controlled"), [("version.torchmetrics", True), ("version.torch", False)])
def test_only_the_operators_own_library_ends_the_control(rng, key, controlled):
    result = compared([run(rng, settings={key: "1"})], [run(rng, settings={key: "2"})])
    assert ("measured on identical work" in result.precision.method) == controlled


def test_pairing_cancels_a_drift_that_independent_repeats_cannot(rng):
    sides = rounds(rng, np.geomspace(1, 2.5, 12), everywhere(0.25))
    paired = compared(*sides)
    assert paired.verdict == "slower"
    assert "not_interleaved" not in warnings(paired)
    assert compared(sides[0][::-1], sides[1]).gap.low == pytest.approx(paired.gap.low)
    loose = compared(*([dataclasses.replace(one, counters={}) for one in side] for side in sides))
    assert loose.verdict == "undecided"
    assert "not_interleaved" in warnings(loose)


def test_repeats_show_that_identical_operators_became_slower(rng):
    result = compared(*rounds(rng, np.ones(12), {"compute.forward": 0.2, "compute.backward": 0.25}))
    assert result.verdict == "slower"
    assert {finding.layer for finding in result.findings} == {"compute.forward", "compute.backward"}


WILD = [1, 1.5, 0.7, 1.3, 0.8, 1.3, 1, 1.4, 1.3, 0.7, 0.8, 1]


@pytest.mark.parametrize("operators", [simulation.OPERATORS, simulation.OTHER_OPERATORS, ()])
def test_swapping_one_capture_a_side_mirrors_the_verdict_and_the_interval(rng, operators):
    opposite, seen = {"slower": "faster", "faster": "slower", "undecided": "undecided"}, set()
    for slowness, share in [(0.6, 0.2), (1, 0.3), (1, 0.45), (1.4, 0), (1.2, 1), (2.6, 0)]:
        runs = [run(rng, operators=operators and simulation.OPERATORS)]
        runs.append(run(rng, slowness=slowness, added={"user": share}, operators=operators))
        there, back = compared(runs[:1], runs[1:]), compared(runs[1:], runs[:1])
        assert back.verdict == opposite[there.verdict]
        assert (-back.gap.high, -back.gap.low) == pytest.approx((there.gap.low, there.gap.high))
        seen.add(there.verdict)
    assert {"slower", "undecided"} <= seen


@pytest.mark.parametrize(("share", "said"), [(0.7, True), (2, False)])
def test_a_verdict_that_rests_on_assumed_drift_says_so(rng, share, said):
    result = compared([run(rng)], [run(rng, added={"user": share}, operators=simulation.OTHER_OPERATORS)])
    assert (result.verdict, "unmeasured_drift" in warnings(result)) == ("slower", said)


def test_faster_operators_are_not_taken_for_added_work(rng):
    result = compared(*rounds(rng, WILD, {"compute.forward": -0.15, "compute.backward": -0.2}))
    assert result.gap.low < -0.35 * STEP_SECONDS
    assert result.verdict != "slower"


def test_two_rounds_settle_a_threefold_gap(rng):
    assert compared(*rounds(rng, [1, 1.2, 0.9, 1], {"user": 2})).verdict == "slower"


def test_copies_of_one_capture_are_not_repeats(rng):
    result = compared([run(rng)] * 3, [run(rng, slowness=1.1)] * 3)
    assert result.verdict == "undecided"
    assert result.precision.method.startswith("One run a side")


def test_rounds_needed_match_the_tables_for_a_paired_test():
    # With a power of 80%, a gap of one deviation takes 10 pairs, and half of one takes 34.
    assert [rounds_to_show(gap, Spread(1 / 6, 5), 6) for gap in (1, 0.5, 1e-3)] == [10, 34, None]


def test_the_detectable_slowdown_is_usually_detected(rng):
    def trial(share):
        return compared(*rounds(rng, np.exp(rng.normal(0, 0.1, 12)), everywhere(share), steps=100))

    quiet = [trial(0) for _ in range(30)]
    assert sum(bool(result.precision.more_rounds) for result in quiet) >= 20
    detectable = np.mean([result.precision.detectable for result in quiet])
    assert 0.65 <= np.mean([trial(detectable).verdict == "slower" for _ in range(60)]) <= 0.95


def test_the_gate_goes_by_the_low_end_of_the_interval(rng):
    result = compared(*rounds(rng, np.exp(rng.normal(0, 0.05, 12)), {"user": 0.3}))
    least = 100 * result.gap.low / result.baseline.seconds_per_unit
    assert 5 < least < 100 * result.gap.delta / result.baseline.seconds_per_unit - 2
    assert result.gap.low < 0.3 * STEP_SECONDS < result.gap.high
    assert [gate(result, percent) for percent in (None, 5, least + 1)] == [0, 1, 0]


def test_different_hardware_is_said_between_sides_and_within_one(rng):
    old, new = (run(rng, settings={"hardware.cpu": name}) for name in ("old", "new"))
    assert "(cpu)" in warnings(compared([old], [new]))["different_hardware"]
    assert "candidate's repeats" in warnings(compared([old, old], [old, new]))["different_hardware"]


def test_one_busy_run_among_repeats_is_said(rng):
    result = compared([run(rng), run(rng)], [run(rng, counters=waited(0)), run(rng, counters=waited(0.4))])
    assert "up to 40% of its time, in 1 of 2 runs" in warnings(result)["busy_machine"]


@pytest.mark.parametrize(("moved_us", "blamed"), [(0, ["audit"]), (300, [])])
def test_a_small_gap_in_turns_gets_its_function_unless_code_only_moved_there(moved_us, blamed):
    work, audit = ((scripted.MAIN, f"train.py:{name}") for name in ("work", "audit"))

    def side(costs):
        counters = [{"round": number, TIMED_TURNS: 100} for number in (1, 2, 3)] + [{SAMPLED_TURNS: 100}]
        return scripted.side(*(scripted.scripted(costs, counters=own, tick_ns=400_000) for own in counters))

    computing = {(scripted.MAIN, *scripted.FORWARD): 500}
    result = compare(side(computing | {work: 500}), side(computing | {work: 500 - moved_us, audit: 60 + moved_us}))
    assert result.verdict == "slower"
    assert next(row for row in result.layers if row.id == "user").low < 0
    assert next(node for node in result.graph.nodes if node.name == "audit").low > 0
    assert [finding.where.split()[0] for finding in result.findings if finding.where] == blamed


def test_whole_rounds_with_no_sampler_are_judged_by_their_spread_and_divided_by_a_sampled_run(rng):
    def timed(runs):
        stackless = {"frames": simulation.FRAMES[:1], "stacks": ((0,),) * 4, "tick_ns": 0, "sampler": None}
        return [dataclasses.replace(one, counters=one.counters | {TIMED_TURNS: 0}, **stackless) for one in runs]

    sides = rounds(rng, np.exp(rng.normal(0, 0.05, 12)), {"user": 0.3})
    stacks = [run(rng, slowness=1.5, added=added, counters={SAMPLED_TURNS: 1}) for added in (None, {"user": 0.3})]
    result = compared(*([*timed(side), sampled] for side, sampled in zip(sides, stacks, strict=True)))
    assert dataclasses.astuple(result.gap) == pytest.approx(dataclasses.astuple(compared(*sides).gap))
    assert "6 interleaved rounds, timed with no sampler" in result.precision.method
    assert [finding.where.split()[0] for finding in result.findings] == ["augment"]


@pytest.mark.parametrize(("noise", "verdict"), [(0.01, "no_difference"), (0.3, "undecided")])
def test_no_difference_needs_an_interval_within_a_tenth(rng, noise, verdict):
    result = compared(*rounds(rng, np.exp(rng.normal(0, noise, 12))))
    assert result.verdict == verdict
    assert (max(-result.gap.low, result.gap.high) <= 0.1 * result.baseline.seconds_per_unit) == (noise < 0.1)


def test_an_undecided_comparison_passes_the_gate_and_says_what_it_may_have_missed(rng, capsys):
    result = compared([run(rng)], [run(rng, slowness=2)])
    assert (result.verdict, gate(result, 5)) == ("undecided", 0)
    missed = result.gap.high / result.baseline.seconds_per_unit
    assert missed > 1
    assert f"A slowdown of up to {missed:.0%} may have been missed" in capsys.readouterr().err


@pytest.mark.parametrize(("moved", "verdict"), [(0, "slower"), (300, "undecided")])
def test_a_large_gap_that_a_layer_explains_is_slower_unless_its_time_only_moved_there(moved, verdict):
    costs = scripted.PLAIN | {(scripted.MAIN, *scripted.FETCH): 400 - moved, (scripted.MAIN, "train.py:audit"): 300}
    baseline = scripted.scripted(scripted.PLAIN | {(scripted.MAIN, *scripted.FETCH): 400})
    on_a_slower_machine = {stack: 1.15 * cost for stack, cost in costs.items()}
    candidate = scripted.scripted(on_a_slower_machine, operators=simulation.OTHER_OPERATORS)
    result = scripted.compared(baseline, candidate)
    assert result.verdict == verdict
    assert result.gap.low <= (300 - moved) * 1e-6 <= result.gap.high
    assert scripted.compared(candidate, baseline).gap.high == pytest.approx(-result.gap.low)


@pytest.mark.parametrize(("seconds_later", "verdict"), [(5, "slower"), (3600, "undecided")])
def test_a_machine_drifts_further_between_captures_that_lie_further_apart(rng, seconds_later, verdict):
    baseline = run(rng, steps=2000, counters={"started": 10**9})
    later = {"counters": {"started": 10**9 + 8 + seconds_later}, "operators": simulation.OTHER_OPERATORS}
    assert compared([baseline], [run(rng, steps=2000, slowness=1.5, **later)]).verdict == verdict


@pytest.mark.parametrize(("quick_ms", "least", "most"), [(100, 0.12, 0.3), (2000, 0, 0.04)])
def test_the_ratio_to_a_very_short_run_is_rough_however_well_its_repeats_agree(quick_ms, least, most):
    def side(milliseconds):
        counters = [{"round": number, TIMED_TURNS: 100} for number in range(1, 9)] + [{SAMPLED_TURNS: 1}]
        run = scripted.Job().do((scripted.MAIN,), milliseconds).run()
        return scripted.side(*(dataclasses.replace(run, counters=own) for own in counters))

    result = compare(side(quick_ms), side(10 * quick_ms))
    assert least < (result.gap.high - result.gap.delta) / result.candidate.seconds_per_unit < most
