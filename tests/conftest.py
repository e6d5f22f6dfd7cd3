import os
import signal
from pathlib import Path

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


_ON_REAL_CLOCKS = """
    bisection/test_commands capture/ cli/test_commands collectors/test_harm collectors/test_in_a_job
    devices/test_simulated experiments/test_undoing experiments/test_verify ranks/ report/test_real_reports
    reproduce/test_command run/test_run run/test_same_start run/test_turns steps/ test_api test_docs test_notebooks
""".split()  # noqa: SIM905


def pytest_collection_modifyitems(items):
    """All other tests use injected clocks or saved captures."""
    for item in items:
        if item.path.relative_to(Path(__file__).parent).as_posix().startswith(tuple(_ON_REAL_CLOCKS)):
            item.add_marker(pytest.mark.real_clock)
