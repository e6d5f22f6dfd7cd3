import os
import signal

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")
os.environ.setdefault("HF_HUB_OFFLINE", "1")

# Under `nohup` or `&`, the jobs that tests signal would inherit these as ignored. A handler is not inherited.
for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


@pytest.fixture(autouse=True)
def spools(tmp_path, monkeypatch):
    """Out of the home folder and of the test's own, and where `Jobs` has them."""
    monkeypatch.setenv("TRACEDIFF_SPOOL", f"{tmp_path}-spools")
