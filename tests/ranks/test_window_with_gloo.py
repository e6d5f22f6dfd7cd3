"""gloo's threads must have nothing to record when the operator window closes, or they write into freed memory."""

import json
from collections import Counter

import pytest
import torch
from torch import distributed
from torch.distributed import _functional_collectives as functional

from tracediff_collectors.loop import Loop
from tracediff_collectors.notes import Notes
from tracediff_collectors.window import STEPS, WARM_STEPS, Window


@pytest.fixture
def gloo(tmp_path):
    distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    yield
    distributed.destroy_process_group()


def recorded(path, step, more_steps=2):
    """The names in the window's trace, and for how many steps it was open."""
    window, steps_open = Window(str(path), Notes()), 0
    for _ in range(WARM_STEPS + STEPS + more_steps):
        steps_open += window.is_open
        with torch.profiler.record_function("the script's span"):
            step()
        window.on_step(Loop())
    return Counter(event.get("name") for event in json.loads(path.read_text())["traceEvents"]), steps_open


def test_no_span_ends_on_a_gloo_thread_and_the_last_step_records_nothing(gloo, tmp_path):
    names, steps_open = recorded(tmp_path / "trace.json", lambda: distributed.all_reduce(torch.ones(4)))
    assert (names["gloo:all_reduce"], names["c10d::allreduce_"], steps_open) == (0, STEPS, STEPS + 1)
    assert [names[f"ProfilerStep#{number}"] for number in range(STEPS + 1)] == [1] * STEPS + [0]


def test_a_gather_runs_no_recorded_operator_on_a_gloo_thread(gloo, tmp_path):
    """So it may last as long as it likes."""
    outputs, mine, methods = [torch.empty(4)], torch.ones(4), dict(vars(distributed.ProcessGroup))
    names, _ = recorded(tmp_path / "t.json", lambda: distributed.all_gather(outputs, mine, async_op=True).wait())
    assert (names["c10d::allgather_"], names["aten::copy_"], outputs[0].tolist()) == (STEPS, 0, [1] * 4)
    assert dict(vars(distributed.ProcessGroup)) == methods


def test_the_profiler_stops_only_when_a_functional_collective_has_been_waited_for(gloo, tmp_path):
    numbers, pending = iter(range(99)), []

    def step():
        number = next(numbers) - WARM_STEPS
        if number == 0:
            pending.append(functional.all_reduce(torch.ones(4), "sum", distributed.group.WORLD))
        elif number == 9:
            pending.pop().wait()

    assert recorded(tmp_path / "trace.json", step, more_steps=20)[1] == 10


def test_the_window_stays_shut_in_a_loop_that_always_has_a_functional_collective_under_way(gloo, tmp_path):
    window, pending = Window(str(tmp_path / "trace.json"), notes := Notes()), []
    try:
        for _ in range(WARM_STEPS + STEPS):
            pending.append(functional.all_reduce(torch.ones(4), "sum", distributed.group.WORLD))
            window.on_step(Loop())
            assert not window.is_open
    finally:
        for result in pending:
            result.wait()
        window.close()
    assert "a collective outlasts its step" in notes.state()["notices"]["no_operators"][0]


def test_a_group_written_in_python_keeps_the_methods_that_it_inherits(gloo, tmp_path):
    class Own(distributed.ProcessGroup):
        def getBackendName(self):
            return "own"

    distributed.Backend.register_backend("own", lambda _store, rank, size, _timeout: Own(rank, size), devices=["cpu"])
    group, errors = distributed.new_group(backend="own"), set()

    def step():
        with pytest.raises(RuntimeError) as error:
            group.allreduce([torch.ones(4)])
        errors.add(str(error.value))

    recorded(tmp_path / "trace.json", step)
    assert len(errors) == 1


def test_the_jobs_own_profiler_sees_everything_afterwards(gloo, tmp_path):
    recorded(tmp_path / "trace.json", lambda: torch.ones(4))
    with torch.autograd.profiler.profile() as profile, torch.profiler.record_function("later"):
        torch.ones(4)
    assert {"later", "aten::ones"} <= {event.name for event in profile.function_events}


def test_annotations_are_kept_without_a_process_group(tmp_path):
    names, steps_open = recorded(tmp_path / "trace.json", lambda: torch.ones(4))
    assert (names["the script's span"], names["aten::ones"], steps_open) == (STEPS, STEPS, STEPS)
