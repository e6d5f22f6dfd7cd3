"""Which steps the operator window holds, and how much."""

import time

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

from tracediff.model.run import StepFlag
from tracediff_collectors import window


def calls_per_step(run, name):
    return sum(operator.count for operator in run.operators if operator.name == name) / run.operator_steps


def untimed(run):
    return int(run.steps.count[run.steps.flags & StepFlag.UNTIMED != 0].sum())


def notices(run):
    return {notice.id for notice in run.notices}


@pytest.mark.parametrize(("modules", "steps"), [(100, 3), (400, 1), (5000, 0)])
def test_a_step_of_many_modules_gets_a_shorter_window_or_none(record, monkeypatch, modules, steps):
    monkeypatch.setattr(window, "_MOST_EVENTS", 25_000)
    model = nn.Sequential(*(nn.Linear(4, 4) for _ in range(modules)))
    run = record(lambda: [model(torch.ones(2, 4)).sum().backward() for _ in range(9)])
    assert (run.operator_steps, "no_operators" in notices(run)) == (steps, not steps)


@pytest.mark.parametrize(("steps", "recorded"), [(9, 3), (2, 0)])
def test_a_long_evaluation_ahead_of_training_does_not_stand_for_it(record, steps, recorded):
    model = nn.Linear(4, 4)

    def job():
        with torch.no_grad():
            for _ in range(300):
                model(torch.ones(2, 4))
        for _ in range(steps):
            model(torch.ones(2, 4)).sum().backward()

    run = record(job)
    backward = sum(operator.count for operator in run.operators if operator.name == "SumBackward0")
    assert (run.operator_steps, backward, run.calls is None) == (recorded, recorded, not recorded)
    assert run.settings["torch.grad_enabled"] is True


@pytest.mark.parametrize("after_step", [3, 4, 5, 6])
def test_an_evaluation_just_before_the_window_or_in_it_puts_it_off(record, after_step):
    model = nn.Sequential(*(nn.Identity() for _ in range(50)), nn.Linear(4, 4))

    def job():
        for step in range(1, 16):
            model(torch.ones(2, 4)).sum().backward()
            with torch.no_grad():
                for _ in range(200 * (step == after_step)):
                    model(torch.ones(2, 4))

    run = record(job)
    assert (calls_per_step(run, "SumBackward0"), calls_per_step(run, "aten::linear")) == (1, 1)
    assert "no_operators" not in notices(run)


def test_a_flood_of_operators_outside_any_module_ends_the_window(record, monkeypatch):
    """Memory is made to grow with each operator, since a process that has run other tests has room to spare."""
    model, total, recorded = nn.Linear(4, 4), torch.zeros(()), [0]
    monkeypatch.setattr(window, "resident_bytes", lambda: recorded[0] * window._EVENT_BYTES)

    def job():
        for _ in range(8):
            model(torch.ones(2, 4))
            deadline = time.monotonic() + 20
            while torch.autograd._profiler_enabled() and time.monotonic() < deadline:
                total.add_(1)
                recorded[0] += 5

    run = record(job)
    assert (run.operators, untimed(run) <= 2, "no_operators" in notices(run)) == ((), True, True)


def test_the_window_closes_when_the_steps_stop_coming(record, monkeypatch):
    model, still_open = nn.Linear(4, 4), []

    def job():
        for _ in range(6):
            model(torch.ones(2, 4))
        monkeypatch.setattr(window, "_PATIENCE_NS", 0)
        deadline = time.monotonic() + 20
        while torch.autograd._profiler_enabled() and time.monotonic() < deadline:
            time.sleep(0.01)
        still_open.append(torch.autograd._profiler_enabled())

    run = record(job)
    assert (still_open, run.operator_steps, calls_per_step(run, "aten::linear")) == ([False], 1, 1)


@pytest.mark.parametrize("batches", [4, 5, 6])
def test_a_step_that_a_fork_cuts_short_is_not_counted(record, batches):
    model = nn.Linear(4, 4)
    loader = DataLoader(torch.ones(batches, 4), num_workers=1, multiprocessing_context="fork")
    run = record(lambda: [model(rows).sum().backward() for _ in range(3) for rows in loader])
    assert (calls_per_step(run, "aten::linear"), calls_per_step(run, "SumBackward0")) == (1, 1)


@pytest.mark.parametrize(("every", "first"), [(1, 0), (2, 0), (8, 0), (1, 12)])
def test_the_window_holds_its_share_of_updates(record, every, first):
    """With accumulation, and with GradScaler's early skips."""
    model = nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def job():
        for step, rows in enumerate(DataLoader(torch.ones(40, 4)), 1):
            model(rows).sum().backward()
            if step % every == 0 and step > first:
                optimizer.step()
                rows.lerp(rows, 0.5)

    assert calls_per_step(record(job), "aten::lerp") == 1 / every
