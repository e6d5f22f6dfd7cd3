"""The unit follows the evidence."""

import dataclasses

import pytest

from scripted import FORWARD, MAIN, PLAIN, Job, blamed, compared, scripted, slowed
from tracediff.cli.compare import gate
from tracediff.model.errors import TracediffError
from tracediff.model.run import Notice, Operator
from tracediff.report.wording import headline

DOUBLED = {stack: 2 * cost for stack, cost in PLAIN.items()}
LOAD = (MAIN, "train.py:load")


def recurrent(batch):
    return (Operator("aten::lstm", f"[[35,{batch},64],[]]", "float", 3, 2_400_000, 2_400_000),)


@pytest.mark.parametrize("with_model", [True, False])
def test_more_updates_for_the_same_rollouts_is_no_longer_run(with_model):
    def job(updates):
        job = Job()
        for _ in range(30):
            if with_model:
                job.infer(16, 1, under=("train.py:collect",))
            else:
                job.do((MAIN, "train.py:collect"), 16)
            job.train(updates, under=("train.py:improve",))
        return job.run()

    result = compared(job(4), job(24))
    assert (result.unit, result.verdict, gate(result, 20)) == ("run", "slower", 1)
    assert result.gap.delta == pytest.approx(0.6, abs=0.01)
    assert "`--per step`" in result.work.message
    assert blamed(result.findings[0]) == [("training (improve)", 120, 720)]


def test_a_flat_script_whose_simulator_does_not_grow_with_the_updates_is_no_longer_run():
    def job(updates, simulations=30):
        job = Job()
        for _ in range(simulations):
            job.do((MAIN, "@arena/core.py:Env.step"), 6).do((MAIN,), 6).train(updates)
        return job.run()

    result = compared(job(4), job(12))
    assert (result.unit, result.verdict) == ("run", "slower")
    assert result.gap.delta == pytest.approx(0.24, abs=0.005)
    assert compared(job(4), job(4, simulations=120)).unit == "step"


def test_the_same_tokens_in_longer_rows_are_no_shorter_run():
    short, long = (
        scripted(costs, steps, counters={"tokens": 64_000}) for costs, steps in ((PLAIN, 400), (DOUBLED, 200))
    )
    result = compared(short, long)
    assert (result.unit, result.verdict) == ("run", "undecided")
    assert "`--per token`" in result.work.message
    assert compared(short, scripted(DOUBLED, 200, counters={"tokens": 32_000})).unit == "step"


def test_slower_python_in_another_release_is_not_taken_for_the_machine():
    def job(version, microseconds):
        costs = {(MAIN, FORWARD[0], "@layers/dense.py:Dense.call"): microseconds}
        return scripted(costs, settings={"version.layers": version})

    assert compared(job("1", 1000), job("2", 1700)).verdict == "slower"
    assert compared(job("1", 1000), job("1", 1700)).verdict == "undecided"


@pytest.mark.parametrize("epochs", [1, 5])
def test_more_epochs_with_their_validation_is_a_longer_run(epochs):
    def job(epochs):
        job = Job().do(LOAD, 800)
        for _ in range(epochs):
            job.train(50, epoch=True).infer(30, 1, evaluating=True)
        return job.run()

    result = compared(job(epochs), job(30))
    assert (result.unit, result.findings) == ("step", ())
    assert result.verdict in ("no_difference", "undecided")
    assert result.baseline.seconds_per_unit == pytest.approx(1.6e-3, rel=0.01)
    assert "for longer" in result.work.message


def test_rows_that_are_time_do_not_make_a_longer_run():
    small, large = scripted(PLAIN, 800, 35, operators=recurrent(4)), scripted(DOUBLED, 100, 35, operators=recurrent(32))
    result = compared(small, large)
    assert (result.unit, result.verdict, gate(result, 10)) == ("run", "faster", 0)


def test_another_model_on_the_same_input_may_run_for_another_length():
    wider = (Operator("aten::mm", "[[32,8],[8,64]]", "float,float", 3, 7_200_000, 7_200_000),)
    result = compared(scripted(PLAIN, 600), scripted(slowed(3), 100, operators=wider))
    assert (result.unit, result.verdict) == ("step", "slower")


def test_as_many_steps_of_more_rows_follow_the_stopwatch_and_give_the_other_reading():
    baseline, candidate = scripted(PLAIN, rows=1), scripted(DOUBLED, rows=4)
    result = compared(baseline, candidate)
    assert (result.unit, result.verdict) == ("step", "slower")
    assert "Per sample the loop takes 1.00 ms and 500 µs" in result.work.message
    assert [(one.cause.kind, one.seconds) for one in result.findings] == [("larger_batches", pytest.approx(1e-3))]
    assert compared(baseline, scripted(slowed(20), rows=2)).findings[0].cause.kind != "larger_batches"
    asked = compared(baseline, candidate, per="sample")
    assert (asked.unit, asked.verdict, asked.gap.delta) == ("sample", "faster", pytest.approx(-500e-6))


def test_other_steps_and_other_samples_are_divided_only_when_a_recording_was_cut():
    baseline, candidate = scripted(PLAIN, 200, 32), scripted(PLAIN, 300, 64)
    assert compared(baseline, candidate).unit == "run"
    cut = dataclasses.replace(candidate, notices=(Notice("part_of_run", "As asked."),))
    assert compared(baseline, cut).unit == "sample"


def test_a_run_that_crashed_with_no_steps_is_not_faster():
    whole, crashed = Job().do(LOAD, 3000).run(), Job().do(LOAD, 100).run(complete=False)
    for result in (compared(whole, crashed), compared(crashed, whole), compared(crashed, scripted(PLAIN, 900))):
        assert (result.verdict, result.findings, gate(result, None)) == ("undecided", (), 0)
        with pytest.raises(TracediffError, match="did not run to its end"):
            gate(result, 10)
        assert headline(result) == "Which run is faster is unknown: one did not finish"
    stopped = Job().do(LOAD, 9000).run(complete=False)
    assert compared(whole, stopped).verdict == "slower"


def test_a_stopwatch_gap_outside_the_sampled_work_is_told():
    run = Job().train(200).run()
    for seconds, told in ((1, False), (5, True)):
        result = compared(run, dataclasses.replace(run, wall_ns=run.wall_ns + seconds * 10**9), per="step")
        assert ("not_sampled" in {notice.id for notice in result.warnings}) is told


def test_a_few_calls_of_a_model_ahead_of_the_real_work_are_not_the_unit():
    def job(steps, milliseconds):
        return Job().train(steps).do((MAIN, "train.py:cluster"), milliseconds).run()

    result = compared(job(10, 1000), job(20, 1300))
    assert (result.unit, result.gap.delta) == ("run", pytest.approx(0.31, abs=0.002))


def test_more_batches_for_each_of_as_many_updates_are_no_longer_run():
    def job(steps, updates):
        return Job().train(steps).run(counters={"backwards": steps, "updates": updates})

    result = compared(job(100, 100), job(400, 100))
    assert (result.unit, result.verdict) == ("run", "slower")
    assert ("batches_per_update", 1, 4) in blamed(result.findings[0])
    assert compared(job(100, 25), job(400, 100)).unit == "step"


def test_per_token():
    baseline, candidate = (scripted(PLAIN, counters={"tokens": tokens}) for tokens in (2000, 1000))
    assert compared(baseline, candidate, per="token").gap.delta == pytest.approx(100e-6)
    with pytest.raises(TracediffError, match="no count of tokens"):
        compared(baseline, scripted(PLAIN), per="token")


def test_a_set_up_that_both_pay_does_not_dilute_the_step():
    baseline, candidate = Job().do(LOAD, 5000).train(200).run(), Job().do(LOAD, 5500).train(200, slowed(4)).run()
    result = compared(baseline, candidate)
    assert (result.unit, result.verdict, result.gap.delta) == ("step", "slower", pytest.approx(2400e-6))
    assert result.candidate.uncounted_seconds == pytest.approx(5.5, abs=0.001)
    assert compared(baseline, candidate, per="run").gap.delta == pytest.approx(0.98, abs=0.001)


def test_a_set_up_that_is_the_difference_is_the_verdict():
    result = compared(Job().do(LOAD, 500).train(200).run(), Job().do(LOAD, 4000).train(200).run())
    assert (result.unit, result.verdict) == ("run", "slower")
    assert result.findings[0].where == "load (train.py:1)"


def test_the_gate_says_why_it_differs_from_the_stopwatch(capsys):
    assert gate(compared(scripted(PLAIN, 50), scripted(PLAIN, 300)), 10) == 0
    assert "time per step. Working time, without imports, start and exit: 50.0 ms → 300 ms" in capsys.readouterr().err
    assert gate(compared(Job().do(LOAD, 500).run(), Job().do(LOAD, 600).run()), 10) == 0
    assert "the interval of the working time" in capsys.readouterr().err
