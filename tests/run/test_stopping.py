"""A request to stop is never lost."""

import signal

import pytest

from tracediff.capture.interleave import StoppedError
from tracediff.capture.turns.stopping import requests_to_stop


def test_a_signal_that_comes_after_the_job_has_ended_still_stops_tracediff():
    with pytest.raises(StoppedError) as raised, requests_to_stop():
        signal.raise_signal(signal.SIGTERM)
    assert raised.value.signal_number == signal.SIGTERM
