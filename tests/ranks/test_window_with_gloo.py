"""gloo's threads must have nothing to record when the operator window closes, or they write into freed memory."""

import json
from collections import Counter

import pytest
import torch
from torch import distributed

from tracediff_collectors.loop import Loop
from tracediff_collectors.notes import Notes
from tracediff_collectors.window import STEPS, WARM_STEPS, Window


@pytest.fixture
def gloo(tmp_path):
    distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    yield
    distributed.destroy_process_group()


def recorded(path, step):
    """The names in the window's trace, and for how many steps it was open."""
    window, steps_open = Window(str(path), Notes()), 0
    for _ in range(WARM_STEPS + STEPS + 2):
        steps_open += window.is_open
        with torch.profiler.record_function("the script's span"):
            step()
        window.on_step(Loop())
    return Counter(event.get("name") for event in json.loads(path.read_text())["traceEvents"]), steps_open


def test_no_span_ends_on_a_gloo_thread_and_the_last_step_records_nothing(gloo, tmp_path):
    names, steps_open = recorded(tmp_path / "trace.json", lambda: distributed.all_reduce(torch.ones(4)))
    assert (names["gloo:all_reduce"], names["c10d::allreduce_"], steps_open) == (0, STEPS, STEPS + 1)
    assert [names[f"ProfilerStep#{number}"] for number in range(STEPS + 1)] == [1] * STEPS + [0]


def test_the_jobs_own_profiler_sees_everything_afterwards(gloo, tmp_path):
    recorded(tmp_path / "trace.json", lambda: torch.ones(4))
    with torch.autograd.profiler.profile() as profile, torch.profiler.record_function("later"):
        torch.ones(4)
    assert {"later", "aten::ones"} <= {event.name for event in profile.function_events}


def test_annotations_are_kept_without_a_process_group(tmp_path):
    names, steps_open = recorded(tmp_path / "trace.json", lambda: torch.ones(4))
    assert (names["the script's span"], names["aten::ones"], steps_open) == (STEPS, STEPS, STEPS)
