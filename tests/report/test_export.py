import json
from collections import Counter
from dataclasses import replace

import pytest

from tracediff.model.frames import Frame, marker
from tracediff.model.run import Run, Samples, StepFlag, Steps, Workers, column
from tracediff.readers import read
from tracediff.report import export

MS = 1_000_000
FRAMES = (
    Frame("main", "train.py", 1),
    Frame("Linear.forward", "torch/nn/modules/linear.py", 9, "library"),
    Frame("_worker_loop", "torch/utils/data/_utils/worker.py", 5, "library"),
    marker("gc"),
)
RUN = Run(
    "capture",
    wall_ns=200 * MS,
    frames=FRAMES,
    stacks=((0,), (0, 1), (0, 3), (2,)),
    samples=Samples(column([105, 115, 120, 130]) * MS, column([1, 1, 0, 2]), column([5, 10, 5, 10]) * MS),
    steps=Steps(column([100, 110, 120]) * MS, column([110, 120, 130]) * MS, *(column([n] * 3) for n in (1, 32, 0))),
    tick_ns=5 * MS,
    workers=Workers(1, 1, "fork", column([3]), column([900 * MS])),
)


def read_back(tmp_path, run, format):
    (tmp_path / "export").write_text(export.render([run], format))
    return read(tmp_path / "export")[0]


def time_by_stack(run):
    times = Counter()
    for stack, weight_ns in zip(run.samples.stack, run.samples.weight_ns, strict=True):
        times[tuple(run.frames[index].where for index in run.stacks[stack])] += int(weight_ns)
    return times


def spans(runs):
    return [event for event in json.loads(export.render(runs, "perfetto"))["traceEvents"] if event["ph"] == "X"]


@pytest.mark.parametrize("format", ["perfetto", "speedscope"])
def test_an_export_reads_back_with_every_stacks_time(tmp_path, format):
    assert time_by_stack(read_back(tmp_path, RUN, format)) == time_by_stack(RUN)


def test_perfetto_keeps_the_steps_and_joins_samples_into_spans(tmp_path):
    assert read_back(tmp_path, RUN, "perfetto").steps.count.sum() == 3
    assert [(span["name"], span["ts"], span["dur"]) for span in spans([RUN]) if "Step" not in span["name"]] == [
        ("train.py(1): main", 100_000, 30_000),
        ("torch/nn/modules/linear.py(9): Linear.forward", 100_000, 15_000),
        ("<gc>", 120_000, 10_000),
    ]


@pytest.mark.parametrize(
    ("change", "names"),
    [
        ({"flags": column([0, 0, StepFlag.UNTIMED])}, ["ProfilerStep#0", "ProfilerStep#1", "step 2, untimed"]),
        ({"count": column([1, 8, 8])}, ["step 0", "steps 1 to 8", "steps 9 to 16"]),
    ],
)
def test_only_single_timed_steps_pass_for_steps(change, names):
    assert [span["name"] for span in spans([replace(RUN, steps=replace(RUN.steps, **change))])[:3]] == names


def test_ranks_and_workers_stay_apart():
    ranks = [replace(RUN, rank=rank, world_size=2) for rank in (0, 1)]
    profiles = json.loads(export.render(ranks, "speedscope"))["profiles"]
    assert [(one["name"], one["endValue"]) for one in profiles[2:]] == [
        ("rank 1", 30 * MS),
        ("rank 1: DataLoader workers", 900 * MS),
    ]
    assert {span["pid"] for span in spans(ranks)} == {1, 2}


def test_counts_are_not_passed_off_as_time(tmp_path):
    again = read_back(tmp_path, replace(RUN, clock="count", workers=None), "speedscope")
    assert (again.clock, again.profile_weight) == ("count", 6)
