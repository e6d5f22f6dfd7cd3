"""Threads and processes that compete for cores slow everything, and nothing that they slow is a second cause."""

import pytest

from scripted import PLAIN, compared, scripted

TWO_CORES = {"hardware.cores": 2, "torch.num_threads": 2, "dataloader.num_workers": 0}
EVERYTHING_SLOWER = {stack: 4 * cost for stack, cost in PLAIN.items()}


def found(settings, waiting):
    machine = TWO_CORES | {key: value for key, value in settings.items() if key == "hardware.cores"}
    counters = {"span_ns": 10**9, "waiting_for_core_ns": round(waiting * 10**9)}
    crowded = scripted(EVERYTHING_SLOWER, settings=machine | settings, counters=counters)
    return compared(scripted(PLAIN, settings=machine), crowded).findings


@pytest.mark.parametrize(
    ("settings", "kind", "advice"),
    [
        ({"job.loops_at_once": 3}, "too_many_processes", "torch.set_num_threads(1)"),
        ({"dataloader.num_workers": 4}, "too_many_workers", "num_workers=0"),
        ({"torch.num_threads": 16}, "too_many_threads", "torch.set_num_threads(2)"),
    ],
)
def test_the_whole_gap_goes_to_the_crowding(settings, kind, advice):
    (finding,) = found(settings, waiting=0.6)
    assert (finding.cause.kind, finding.seconds) == (kind, pytest.approx(3000e-6))
    assert advice in finding.advice


@pytest.mark.parametrize("more", [{"job.loops_at_once": 3}, {"dataloader.num_workers": 4}])
@pytest.mark.parametrize(("cores", "waiting"), [(2, 0.02), (64, 0.6)])
def test_processes_are_not_blamed_if_the_loop_gets_its_core_or_there_are_enough(more, cores, waiting):
    assert "threads" not in [finding.id for finding in found({**more, "hardware.cores": cores}, waiting)]
