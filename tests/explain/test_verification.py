"""What is concluded from an experiment's runs."""

import dataclasses

import numpy as np
import pytest

import scripted
from stats.simulation import STEP_SECONDS, compared, rounds
from tracediff.cli.verification import conclude, unit_for
from tracediff.engine import compare
from tracediff.model.results import Finding
from tracediff.model.run import Padding

APPLIED = {"override.tqdm.disable": True}


def concluded(
    saves, predicted, *, override=None, settings=APPLIED, unit="step", noise=0.02, slowness=1, change=None, **fields
):
    """`saves` and `predicted` are shares of a step."""
    rng = np.random.default_rng(0)
    changed, control = rounds(rng, slowness * np.exp(rng.normal(0, noise, 12)), {"user": saves}, **fields)
    changed = [dataclasses.replace(run, settings=settings, **(change(run) if change else {})) for run in changed]
    usual = STEP_SECONDS * {"step": 1, "sample": 1 / 32, "run": 500}[unit]
    saving = predicted * usual
    finding = Finding("progress_bar", "user", saving, "per_step", None, "", "", "", None, saving=saving)
    finding = dataclasses.replace(finding, override=override or {"tqdm.disable": True})
    rerun = compared(changed, control)
    return conclude(finding, unit, dataclasses.replace(rerun.candidate, seconds_per_unit=(1 + saves) * usual), rerun)


@pytest.mark.parametrize(("unit", "slowness"), [("step", 1), ("sample", 1), ("run", 1), ("step", 1.5)])
def test_the_saving_is_stated_in_the_findings_unit_and_at_its_machines_speed(unit, slowness):
    finding = concluded(0.5, 0.5, unit=unit, slowness=slowness)
    assert finding.status == "verified"
    assert finding.verified.low < finding.verified.predicted < finding.verified.high
    assert finding.verified.measured == pytest.approx(finding.verified.predicted, rel=0.2)


@pytest.mark.parametrize(("saves", "words"), [(0, "not measurably faster"), (-0.19, "slower"), (0.3, "only a little")])
def test_advice_that_falls_far_short_is_refuted(saves, words):
    finding = concluded(saves, 2)
    assert finding.status == "refuted"
    assert words in finding.experiment


def test_noise_that_could_hide_the_saving_refutes_nothing():
    finding = concluded(0, 0.05, noise=0.3)
    assert finding.status == "untested"
    assert "inconclusive" in finding.experiment
    assert finding.verified.low < 0 < finding.verified.high


@pytest.mark.parametrize(
    "case",
    [
        {"settings": {}},
        {"override": {"torch.num_threads": 1}, "settings": {"override.torch.num_threads": 1, "torch.num_threads": 8}},
        {"override": {"pipeline.batch_size": 64}, "settings": {"pipeline.batch_size": 64}},
        {
            "override": {"tokenizer.padding": "longest"},
            "settings": {"override.tokenizer.padding": "longest"},
            "padding": Padding(1, 32, 2048, 400, 500),
        },
    ],
    ids=["never applied", "set back", "the same rows", "the same width"],
)
def test_an_override_without_effect_is_a_failed_experiment(case):
    finding = concluded(0, 0.5, **case)
    assert (finding.status, finding.verified) == ("untested", None)
    assert "never took effect" in finding.experiment


def test_padding_that_workers_changed_counts_without_their_word():
    narrow = {"padding": Padding(1, 32, 500, 400, 500)}
    wide = Padding(1, 32, 2048, 400, 500)
    override = {"tokenizer.padding": "longest"}
    assert concluded(1, 1, override=override, settings={}, padding=wide, change=lambda run: narrow).status == "verified"


def test_a_one_time_cost_is_judged_by_the_whole_run():
    """The steps are as fast as before, and the 1.6 s that the first of them took is gone."""
    spawning = (
        scripted.MAIN,
        *scripted.FETCH,
        "@torch/utils/data/dataloader.py:_MultiProcessingDataLoaderIter.__init__",
    )

    def side(first_us, method):
        def costs(step):
            return {spawning: first_us * (not step), **scripted.PLAIN}

        settings = {"dataloader.start_method": method}
        return scripted.side(
            *(scripted.scripted(costs, 1600, 32, 1000 + n, counters={"round": n}, settings=settings) for n in (1, 2, 3))
        )

    finding = Finding(
        "worker_startup", "data", 1.6, "once", None, "", "", "", None, {"dataloader.start_method": "fork"}
    )
    changed, candidate = side(0, "fork"), side(1_600_000, "spawn")
    first = compare(changed, candidate, per="step")
    tested = conclude(finding, "step", first.candidate, compare(changed, candidate, per=unit_for(finding, "step")))
    assert (tested.status, tested.verified.measured) == ("verified", pytest.approx(1.6, rel=0.01))
