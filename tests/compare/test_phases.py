"""Finding a job's phases, and matching them across the runs."""

import dataclasses

import pytest

from scripted import FORWARD, IMPORT, MAIN, PLAIN, Job, blamed, compared, facts, side
from tracediff import engine
from tracediff.model.run import Passes

SCORE = (MAIN, "@torchmetrics/metric.py:wrapped_func", "@torchmetrics/regression.py:Spearman.compute")


def table(result):
    return {
        phase.name: (round(phase.baseline, 2), round(phase.candidate, 2), phase.baseline_count, phase.candidate_count)
        for phase in result.phases
        if max(phase.baseline, phase.candidate) > 0.005
    }


def test_set_up_training_validation_and_generation():
    def job(milliseconds):
        job = Job().do(IMPORT, 500).do((MAIN,), 100)
        for _ in range(3):
            job.train(100, under=("train.py:fit",), epoch=True).infer(20, 1, evaluating=True)
        return job.infer(50, milliseconds, under=("train.py:draw",)).run()

    result = compared(job(2), job(16))
    assert table(result) == {
        "set-up": (0.1, 0.1, 1, 1),
        "training (fit)": (0.3, 0.3, 300, 300),
        "inference (draw)": (0.1, 0.8, 50, 50),
        "validation": (0.06, 0.06, 60, 60),
    }
    for side_name in ("baseline", "candidate"):
        seconds = sum(getattr(phase, side_name) for phase in result.phases)
        assert seconds == pytest.approx(getattr(result, side_name).working_seconds)
    assert (result.unit, result.verdict) == ("run", "slower")
    assert result.gap.delta == pytest.approx(0.7, abs=0.002)
    assert {finding.paid for finding in result.findings} == {"per_step"}


def test_a_cost_at_each_epochs_end_is_the_program_and_the_last_one_counts():
    def job(milliseconds):
        job = Job()
        for _ in range(3):
            job.train(100, epoch=True).do(SCORE, milliseconds)
        return job.run()

    result = compared(job(0.1), job(150))
    assert (result.unit, result.verdict) == ("step", "slower")
    assert result.gap.delta * 300 == pytest.approx(0.45, abs=0.003)
    assert table(result)["Spearman.compute"] == (0, 0.45, None, 3)
    assert [(finding.id, finding.paid) for finding in result.findings] == [("metrics", "per_epoch")]


def test_a_function_that_only_runs_the_model_forward_takes_none_of_the_steps():
    job = Job()
    for _ in range(10):
        job.train(20).do((MAIN, "train.py:estimate", *FORWARD), 30)
    assert table(compared(job.run(), job.run())) == {"training": (0.2, 0.2, 200, 200), "estimate": (0.3, 0.3, 10, 10)}


def test_an_older_capture_that_does_not_place_its_validation_has_no_less_of_it():
    job = Job()
    for _ in range(3):
        job.train(100, epoch=True).infer(40, 2, under=("train.py:validate",), evaluating=True)
    new = job.run(counters={"forwards": 420, "backwards": 300})
    result = compared(dataclasses.replace(new, passes=Passes()), new)
    assert (result.verdict, result.findings) == ("undecided", ())
    assert table(result) == {"training": (0.3, 0.3, 300, 300), "validate": (0.24, 0.24, 3, 3)}


def test_the_parts_of_a_step_are_no_phases():
    costs = {**PLAIN, (MAIN, "train.py:augment"): 9000}
    assert list(table(compared(Job().train(50).run(), Job().train(50, costs).run()))) == ["training"]


def test_one_loop_stays_one_phase_when_its_samples_fall_in_other_functions():
    candidate = Job()
    for _ in range(5):
        candidate.train(36, {(MAIN, "train.py:audit"): 1000}).train(4, {(MAIN, "train.py:burn"): 9000})
    result = compared(Job().train(200, {(MAIN, "train.py:burn"): 500}).run(), candidate.run())
    assert list(table(result).values()) == [(0.1, 0.36, 200, 200)]


def test_a_suspended_generator_is_placed_by_its_neighbours():
    lost = ("@torch/ops.py:register.<locals>.<genexpr>", "<garbage collection>")
    run = engine.overview(side(Job().do(IMPORT, 100).do(lost, 150).do(IMPORT, 100).train(200).run())).run
    assert (run.import_seconds, run.working_seconds) == pytest.approx((0.35, 0.2), abs=0.002)


def test_scripts_that_differ_share_their_training_phase():
    result = compared(Job().train(200, under=("a.py:loop",)).run(), Job().train(200, under=("b.py:fit",)).run())
    assert list(table(result).values()) == [(0.2, 0.2, 200, 200)]


def test_two_loops_in_one_mode_are_told_apart_by_their_functions():
    def job(passes):
        job = Job().train(100).infer(40, 2, under=("train.py:test",))
        return job.infer(passes, 1, under=("train.py:draw",)).run()

    result = compared(job(100), job(800))
    assert table(result)["inference (test)"] == (0.08, 0.08, 40, 40)
    assert table(result)["inference (draw)"] == (0.1, 0.8, 100, 800)
    (finding,) = result.findings
    assert (finding.id, finding.where) == ("more_work", "draw (train.py:1)")
    assert blamed(finding)[0][1:] == (100, 800)


def test_validation_in_smaller_batches_is_not_more_validation():
    def job(passes, milliseconds):
        job = Job()
        for _ in range(3):
            job.train(100, epoch=True).infer(passes, milliseconds, evaluating=True)
        return job.run()

    smaller, more = (compared(job(10, 4), other).findings[0] for other in (job(160, 1), job(40, 4)))
    assert (blamed(smaller), blamed(more)) == ([("validation", 30, 480)], [("validation", 30, 120)])
    each = [facts(finding)["each_pass"] for finding in (smaller, more)]
    assert each == [pytest.approx((4e-3, 1e-3), rel=0.02), pytest.approx((4e-3, 4e-3), rel=0.02)]


def test_passes_that_multiply_as_the_batches_shrink_are_smaller_ones():
    def job(rows):
        job = Job()
        for _ in range(3):
            job.train(1280 // rows, rows=rows, epoch=True).infer(2560 // rows, 1, evaluating=True)
        return job.run()

    assert blamed(compared(job(64), job(8)).findings[0]) == [("batch_size", 64, 8)]


def test_a_program_with_no_model():
    def job(milliseconds):
        job = Job().do(IMPORT, 2000).do((MAIN, "clean.py:load"), 100)
        for _ in range(200):
            for leaf in ("@datasets/table.py:slice", "@datasets/writer.py:write"):
                job.do((MAIN, "@datasets/fingerprint.py:wrapper", "@datasets/x.py:Dataset.filter", leaf), milliseconds)
        return job.run()

    result = compared(job(0.05), job(2.5))
    assert (result.unit, result.verdict) == ("run", "slower")
    assert 0 < result.gap.low < 0.98 < result.gap.high
    assert result.baseline.seconds_per_unit == pytest.approx(0.12, abs=0.001)
    assert table(result) == {"load": (0.1, 0.1, 1, 1), "Dataset.filter": (0.02, 1.0, 1, 1)}
    assert "once" not in {finding.paid for finding in result.findings}


def test_imports_are_no_work_wherever_they_fall_and_neither_is_the_exit():
    lazy = (MAIN, *FORWARD, *IMPORT[1:])
    candidate = Job().train(100).do(lazy, 900).do((*lazy, "<garbage collection>"), 100).train(100)
    result = compared(Job().train(200).run(), candidate.do(("!weakref.py:finalize._exitfunc",), 300).run(), per="step")
    assert result.gap.delta == pytest.approx(0, abs=1e-5)
    assert (result.candidate.working_seconds, result.candidate.import_seconds) == pytest.approx((0.2, 1), abs=0.002)
    assert [(one.title, one.paid, one.in_gap) for one in result.findings] == [
        ("Slower imports", "once", False),
        ("More time in exit handlers", "once", False),
    ]


@pytest.mark.parametrize("file", ["job.py", "experiments/job.py"])
def test_a_job_that_is_started_by_importing_it_is_work(file):
    run = Job().train(200, under=(IMPORT[1], f"{file}:<module>")).run()
    assert engine.overview(side(run)).run.seconds_per_unit == pytest.approx(1e-3)


def test_one_run_lists_its_phases():
    shown = engine.overview(side(Job().do((MAIN,), 100).train(200).run()))
    assert [(phase.name, phase.candidate_count, phase.in_gap) for phase in shown.phases] == [
        ("set-up", 1, False),
        ("training", 200, True),
    ]
