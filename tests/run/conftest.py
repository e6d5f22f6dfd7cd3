import functools

import pytest

from run.contests import make_contest
from tracediff.capture.runner import Runner


@pytest.fixture
def contest(tmp_path):
    """Makes a contest between two runs of a script."""
    with Runner() as runner:
        yield functools.partial(make_contest, tmp_path, runner)
