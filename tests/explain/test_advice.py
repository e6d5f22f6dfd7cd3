"""Each piece of advice is given when this run meets its conditions, and withheld when it misses any one of them."""

import dataclasses
import re

import pytest

from scripted import CALL, DISPATCH, FETCH, FIT, MAIN, PLAIN, Job, compared, scripted
from tracediff.frameworks.advice import Situation, advice_for, built_in
from tracediff.model.code import CallCounts


def meeting(advice):
    settings = {
        key: re.sub(r"\[(.).*?\]", r"\1", pattern.split("|")[0]).replace("*", "")
        for key, pattern in advice.when.items()
    }
    for name, releases in advice.versions.items():
        settings[f"version.{name}"] = "0.1" if releases.startswith("<") else releases.lstrip(">=") + ".0+cpu"
    return Situation(settings, advice.package, advice.layer, frozenset(advice.facts), advice.under.__eq__)


def missing_one(advice):
    met = meeting(advice)
    for key in met.settings:
        yield dataclasses.replace(met, settings={name: value for name, value in met.settings.items() if name != key})
    for name, releases in advice.versions.items():
        other = releases.lstrip("<") if releases.startswith("<") else "0.0.1"
        yield dataclasses.replace(met, settings={**met.settings, f"version.{name}": other})
    yield from (dataclasses.replace(met, facts=met.facts - {fact}) for fact in advice.facts)
    yield from (dataclasses.replace(met, **{name: "other"}) for name in ("package", "layer") if getattr(advice, name))
    if advice.under:
        yield dataclasses.replace(met, is_under=lambda patterns: False)


@pytest.mark.parametrize("advice", built_in(), ids=lambda advice: f"{advice.finding}: {advice.text[:30]}")
def test_advice_needs_every_one_of_its_conditions(advice):
    assert advice_for(advice.finding, meeting(advice)) is advice
    others = [advice_for(advice.finding, situation) for situation in missing_one(advice)]
    assert advice not in others


def advice_on(*stack, each_step=(), baseline_us=0, **settings):
    """`each_step` are the functions that were counted once in each step."""

    def run(microseconds):
        counts = {text.lstrip("@").partition(":")[0]: ((text.partition(":")[2], 1, 3),) for text in each_step}
        return scripted({**PLAIN, (MAIN, *stack): microseconds}, settings=settings, calls=CallCounts(3, counts))

    (finding,) = compared(run(baseline_us), run(900)).findings
    return finding.advice


COMPUTE = "@torchmetrics/metric.py:Accuracy.compute"
ADD_SCALAR = "@torch/utils/tensorboard/writer.py:SummaryWriter.add_scalar"


@pytest.mark.parametrize(
    ("stack", "words"),
    [
        ((COMPUTE,), "once an epoch"),
        ((ADD_SCALAR,), "every 50th step"),
        ((*FIT, DISPATCH, "train.py:Audit.on_train_batch_end"), "every Nth step"),
    ],
)
def test_doing_it_less_often_is_advised_only_for_what_is_done_at_every_step(stack, words):
    assert words in advice_on(*stack, each_step=stack[-1:])
    assert advice_on(*stack) == ""


@pytest.mark.parametrize("call", [COMPUTE, ADD_SCALAR, "@tqdm/std.py:tqdm.update", "@torch/serialization.py:save"])
def test_a_call_that_a_library_makes_is_not_the_users_to_change(call):
    assert advice_on(call, each_step=[call])
    assert advice_on("@kit/loop.py:run", call, each_step=[call]) == ""


@pytest.mark.parametrize(
    ("file", "baseline_us", "advised"), [("train.py", 0, 1), ("@kit/z.py", 0, 0), ("train.py", 300, 0)]
)
def test_only_a_new_hook_of_the_jobs_own_is_to_be_removed(file, baseline_us, advised):
    def run(microseconds):
        made = scripted({**PLAIN, (MAIN, CALL, f"{file}:watch"): microseconds})
        frames = (dataclasses.replace(own, role="hooks.module" * (own.name == "watch")) for own in made.frames)
        return dataclasses.replace(made, frames=tuple(frames))

    (finding,) = compared(run(baseline_us), run(1200)).findings
    assert (finding.id, "remove()" in finding.advice) == ("hook", advised)


@pytest.mark.parametrize("workers", [0, 2])
def test_workers_are_advised_only_where_the_baseline_has_them(workers):
    reading = (MAIN, *FETCH, "train.py:Rows.read")
    baseline = scripted(PLAIN, settings={"dataloader.num_workers": workers})
    (finding,) = compared(baseline, scripted({**PLAIN, reading: 900}, settings={"dataloader.num_workers": 0})).findings
    assert ("num_workers=2" in finding.advice) == bool(workers)


def test_more_workers_are_not_advised_where_adding_them_made_it_slower():
    waiting = (MAIN, *FETCH, "@torch/utils/data/dataloader.py:_try_get_data")
    baseline, candidate = (
        scripted({**PLAIN, waiting: 900 * count}, settings={"dataloader.num_workers": count}) for count in (0, 2)
    )
    (finding,) = compared(baseline, candidate).findings
    assert finding.advice == "Use `num_workers=0`, as the baseline does."


def test_a_checkpoint_that_is_saved_once_cannot_be_saved_less_often():
    baseline = Job().train(400).run()
    (finding,) = compared(
        baseline, Job().train(400).do((MAIN, "@torch/serialization.py:save"), 900).run(), per="step"
    ).findings
    assert (finding.id, finding.paid, finding.advice) == ("checkpoint", "once", "")
