"""Windows refuses to send SIGINT, and sends a Ctrl-Break only to a process group of its own."""

import signal
import subprocess

from tracediff.capture import pyspy

CTRL_BREAK_EVENT, CREATE_NEW_PROCESS_GROUP = 1, 0x200


def test_py_spy_is_dismissed_with_a_ctrl_break_that_the_job_does_not_get(monkeypatch, tmp_path):
    sent = []

    class Process:
        def __init__(self, command, creationflags, **_):
            self.flags = creationflags

        def send_signal(self, number):
            sent.append((number, self.flags))

    monkeypatch.setattr(signal, "CTRL_BREAK_EVENT", CTRL_BREAK_EVENT, raising=False)
    monkeypatch.setattr(subprocess, "CREATE_NEW_PROCESS_GROUP", CREATE_NEW_PROCESS_GROUP, raising=False)
    monkeypatch.setattr(subprocess, "Popen", Process)
    pyspy.Spy(1234, tmp_path / "samples").dismiss()
    assert sent == [(CTRL_BREAK_EVENT, CREATE_NEW_PROCESS_GROUP)]
