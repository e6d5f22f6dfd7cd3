import itertools

import pytest
import torch

import tracediff
from tracediff import readers


@pytest.fixture
def record(tmp_path):
    """Runs a function under the real collectors, and returns its `Run`."""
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
