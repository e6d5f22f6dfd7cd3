"""Imports, exit handlers, set-up and other programs count when they are where two commands differ."""

import dataclasses

import numpy as np
import pytest

from scripted import IMPORT, MAIN, PLAIN, Job, compared, side
from tracediff.cli.compare import gate
from tracediff.engine import compare
from tracediff.model.errors import TracediffError
from tracediff.profile.turns import SAMPLED_TURNS, TIMED_TURNS
from tracediff.report import wording

FIND = IMPORT[1]
LOAD = (*IMPORT, FIND, "!importlib/_bootstrap_external.py:ExtensionFileLoader.create_module")
HANDLER = ("<exit handlers>", "@tracker/run.py:flush")
AWK = ("<program awk>",)
WORK = (MAIN, "train.py:work")
SAME_TORCH = {"version.torch": "2.5"}


def job(*extra, torch_ms=(600, 400), costs=PLAIN, steps=1000, **facts):
    """`extra` are stacks with their milliseconds. Imports and set-up go before the loop, and the rest after it."""
    told = Job().do(IMPORT, torch_ms[0]).do(LOAD, torch_ms[1])
    for stack, milliseconds in (one for one in extra if one[0][0] == MAIN):
        told.do(stack, milliseconds)
    told.train(steps, costs) if steps else told.do(WORK, 1000)
    for stack, milliseconds in (one for one in extra if one[0][0] != MAIN):
        told.do(stack, milliseconds)
    return told.run(**{"settings": SAME_TORCH, **facts})


@pytest.mark.parametrize("steps", [0, 1000])
@pytest.mark.parametrize(
    ("stack", "where", "phase"),
    [
        ((MAIN, FIND, "@pandas/__init__.py:<module>"), "<module> (train.py:1)", "imports"),
        (HANDLER, "flush (tracker/run.py:1)", "exit handlers"),
        (AWK, "<program awk>", "other programs"),
    ],
)
def test_what_grew_outside_the_work_makes_the_verdict_and_is_named(stack, where, phase, steps):
    baseline, candidate = job(steps=steps), job((stack, 1500), steps=steps)
    result = compared(baseline, candidate)
    assert (result.verdict, result.unit, gate(result, 5)) == ("slower", "run", 1)
    assert result.gap.delta == pytest.approx(1.5, abs=0.005)
    assert sum(layer.delta for layer in result.layers) == pytest.approx(result.gap.delta)
    assert [(one.where, one.in_gap) for one in result.findings] == [(where, True)]
    assert [one.name for one in result.phases if one.candidate - one.baseline > 1] == [phase]
    assert compared(candidate, baseline).verdict == "faster"


def test_the_line_is_that_of_the_module_which_began_to_import_more():
    library = (MAIN, FIND, "@tool/__init__.py:<module>")
    result = compared(job((library, 50)), job((library, 50), ((*library, FIND, "@pandas/__init__.py:<module>"), 1500)))
    [finding] = result.findings
    assert finding.where == "<module> (tool/__init__.py:1)"
    assert "`pandas`" in finding.evidence and "train.py:1" in finding.evidence


@pytest.mark.parametrize("steps", [0, 1000])
@pytest.mark.parametrize("cold_ms", [(1200, 800), (700, 9000), (1400, 4000)])
def test_a_cold_or_noisy_import_of_the_same_release_is_no_slowdown(cold_ms, steps):
    result = compared(job(steps=steps), job(torch_ms=cold_ms, steps=steps))
    assert (result.unit, result.whole_command, gate(result, 5)) == ("step" if steps else "run", None, 0)
    assert result.gap.delta == pytest.approx(0, abs=0.002 / (steps or 1))


def test_a_cold_import_does_not_turn_a_small_difference_elsewhere_into_a_slowdown():
    result = compared(job((HANDLER, 900)), job(torch_ms=(700, 9000)))
    assert (result.verdict, gate(result, 5)) == ("undecided", 0)


@pytest.mark.parametrize(("settings", "executing_ms"), [({"version.torch": "2.6"}, 1400), (SAME_TORCH, 3000)])
def test_an_import_that_computes_longer_counts_in_another_release_or_beyond_any_machine(settings, executing_ms):
    result = compared(job(steps=200), job(torch_ms=(executing_ms, 400), settings=settings, steps=200))
    assert (result.verdict, result.unit) == ("slower", "run")


def test_a_gap_in_the_work_keeps_the_verdict_and_the_gate_still_sees_the_imports():
    halved = {stack: cost / 3 for stack, cost in PLAIN.items()}
    heavier = job(((MAIN, FIND, "@pandas/__init__.py:<module>"), 4000), costs=halved)
    result = compared(job(), heavier)
    assert (result.verdict, result.unit, gate(result, 5), gate(result, 500)) == ("faster", "step", 1, 0)
    assert "The whole command: 2.00 s → 5.33 s" in wording.working_time(result)
    assert gate(compared(job(), heavier, per="step"), 5) == 0


def test_another_program_that_outweighs_a_saving_in_python_makes_the_command_slower():
    result = compared(job(), job((AWK, 4000), costs={stack: cost / 3 for stack, cost in PLAIN.items()}))
    assert (result.verdict, result.unit) == ("slower", "run")


def test_time_with_no_samples_is_unattributed_and_counts():
    run = job()
    result = compared(run, dataclasses.replace(run, wall_ns=run.wall_ns + 3 * 10**9))
    assert result.verdict == "slower"
    assert (result.layers[0].id, result.layers[0].delta) == ("unattributed", pytest.approx(3, abs=0.002))


def test_a_longer_run_with_heavier_imports_is_still_judged_per_step():
    result = compared(job(steps=3000), job(((MAIN, FIND, "@pandas/__init__.py:<module>"), 1500)))
    assert (result.verdict, result.unit) == ("slower", "step")
    assert result.gap.delta * 1000 == pytest.approx(1.5, abs=0.005)


def in_turns(rng, *extra):
    """Three timed runs whose parts each vary by 1%, and one that is there for its stacks."""
    counters = [{"round": number, TIMED_TURNS: 100} for number in (1, 2, 3)] + [{SAMPLED_TURNS: 1}]

    def luck(milliseconds):
        return milliseconds * rng.normal(1, 0.01)

    def one(own):
        parts = [(stack, luck(milliseconds)) for stack, milliseconds in extra]
        return job(*parts, torch_ms=(luck(120), 80), steps=300, counters=own)

    return side(*map(one, counters))


@pytest.mark.parametrize("stack", [IMPORT, HANDLER, AWK, (MAIN, "train.py:prepare")])
def test_turns_show_a_change_of_a_tenth_in_any_part_of_the_command(stack):
    rng = np.random.default_rng(0)
    baseline = in_turns(rng, (stack, 100))
    result = compare(baseline, in_turns(rng, (stack, 165)))
    assert (result.verdict, result.unit, gate(result, 5)) == ("slower", "run", 1)
    same = compare(baseline, in_turns(rng, (stack, 100)))
    assert (same.verdict, same.unit) == ("no_difference", "step")


def test_a_gate_refuses_a_run_that_crashed_among_its_steps():
    with pytest.raises(TracediffError, match="cannot judge the candidate"):
        gate(compared(job(), job(steps=500, complete=False, exit_status=1)), 5)
