import itertools

import pytest
import torch

import tracediff
from tracediff import readers
from tracediff.readers.spool import code, passes, steps
from tracediff_collectors import window


@pytest.fixture
def record(tmp_path, monkeypatch):
    """Runs a function under the real collectors, and returns its `Run`. No stall of the machine counts as a pause."""
    for module, name in ((window, "_SLOW_NS"), (window, "_PATIENCE_NS"), (steps, "SILENCE_NS"), (passes, "SILENCE_NS")):
        monkeypatch.setattr(module, name, 10**12)
    monkeypatch.setattr(code, "_MOST_PACKED_BYTES", 1)  # Keeping torch's source would take most of each test's time.
    numbers = itertools.count()
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)

    def run(job, **options):
        path = tmp_path / f"{next(numbers)}.json"
        with tracediff.capture(path, **options):
            job()
        (found,) = readers.read(path)
        assert [notice for notice in found.notices if notice.id == "probe_off"] == []
        return found

    yield run
    torch.set_num_threads(threads)
