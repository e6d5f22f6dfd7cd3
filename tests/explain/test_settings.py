"""A setting that differs is blamed for time where it acts, and for no other."""

import dataclasses

import pytest

from scripted import FETCH, FORWARD, MAIN, OPERATORS, PLAIN, compared, scripted, slowed
from tracediff.frameworks import settings
from tracediff.model.code import Code, packed
from tracediff.model.run import Operator

GENERATE = "@transformers/generation/utils.py:GenerationMixin.generate"
METRIC = (MAIN, "@torchmetrics/metric.py:Metric.forward")
COUNTING = "def count(x):\n    return slow(x) if torch.are_deterministic_algorithms_enabled() else fast(x)\n"
WAITING = (MAIN, *FETCH, "@torch/utils/data/dataloader.py:_MultiProcessingDataLoaderIter._try_get_data")
ELSEWHERE = {(MAIN, "train.py:smooth"): 1500}
CHANGES = {"other": ("a", "b"), "larger": (1, 4), "smaller": (4, 1), "true": (False, True), "false": (True, False)}


def found(key, values, costs, when=(), **facts):
    before, after = ({key: value, **dict(when)} for value in values)
    return compared(scripted(PLAIN, settings=before), scripted(PLAIN | costs, settings=after, **facts)).findings


@pytest.mark.parametrize("reach", settings._built_in(), ids=lambda reach: reach.key)
def test_no_setting_is_blamed_for_time_in_the_scripts_own_function(reach):
    (finding,) = found(reach.key, CHANGES[reach.becomes], ELSEWHERE, reach.when)
    assert (finding.where, finding.settings) == ("smooth (train.py:1)", ())


@pytest.mark.parametrize("reach", [one for one in settings._built_in() if one.operators], ids=lambda reach: reach.key)
def test_a_setting_of_some_operators_is_blamed_only_if_those_grew(reach):
    def blamed(name):
        operators = (*OPERATORS, Operator(f"aten::{name}", "[[8]]", "float", 9, 4_800_000, 4_800_000))
        (finding,) = found(reach.key, CHANGES[reach.becomes], slowed(3), reach.when, operators=operators)
        return finding.settings, finding.advice == reach.advice.replace("{baseline}", "a").replace(
            "{baseline!r}", "'a'"
        )

    assert blamed(reach.operators[0].replace("*", "")) == ((reach.key,), True)
    assert blamed("tanh") == ((), False)


def test_beams_are_blamed_for_all_that_grew_under_generate_and_only_when_there_are_more():
    def generating(beams, factor):
        costs = {(MAIN, GENERATE, *FORWARD): 800 * factor, (MAIN, GENERATE): 200 * factor}
        operators = (dataclasses.replace(OPERATORS[0], shapes=f"[[{factor},8]]", self_ns=2_400_000 * factor),)
        return scripted(costs, settings={"generate.num_beams": beams}, operators=operators)

    (finding,) = compared(generating(1, 1), generating(6, 3)).findings
    assert (finding.settings, finding.seconds) == (("generate.num_beams",), pytest.approx(2000e-6))
    assert finding.where.startswith("GenerationMixin.generate") and "`num_beams=1`" in finding.advice
    assert not any(one.settings for one in compared(generating(6, 1), generating(1, 3)).findings)


@pytest.mark.parametrize(("source", "blamed"), [(COUNTING, True), ("def count(x):\n    return slow(x)\n", False)])
def test_a_setting_is_blamed_for_a_function_that_reads_it(source, blamed):
    code = Code({"torchmetrics/utilities.py": packed(source.encode())})
    costs = {(*METRIC, "@torchmetrics/utilities.py:count"): 900}
    (finding,) = found("torch.deterministic", (False, True), costs, code=code)
    assert ((finding.settings, finding.cause.subject) == (("torch.deterministic",), "count")) == blamed
    assert ("deterministic" in finding.advice) == blamed


@pytest.mark.parametrize(("cores", "blamed"), [((8, 1), True), ((1, 8), False), ((None, 1), False)])
def test_waiting_for_workers_is_put_down_to_their_cores_if_they_have_fewer(cores, blamed):
    (finding,) = found("dataloader.worker_affinity", cores, {WAITING: 900})
    assert ("sched_setaffinity" in finding.advice) == blamed


@pytest.mark.parametrize(("function", "blamed"), [("peak_monitor_func", True), ("heartbeat", False)])
def test_a_busy_thread_is_put_down_to_the_setting_that_starts_it(function, blamed):
    counters = {"span_ns": 10**9, "loop_cpu_ns": 4 * 10**8, f"thread.{function} (trainer_utils.py:9)": 6 * 10**8}
    (finding,) = found("training_arguments.skip_memory_metrics", (True, False), slowed(3), counters=counters)
    assert (finding.id, "skip_memory_metrics=True" in finding.advice) == ("threads", blamed)


@pytest.mark.parametrize(("threads", "blamed"), [(1, False), (4, True)])
def test_fewer_cores_matter_only_to_a_job_that_used_them(threads, blamed):
    findings = found("hardware.cores", (4, 1), slowed(3), {"torch.num_threads": threads})
    assert ("threads" in [one.id for one in findings]) == blamed
