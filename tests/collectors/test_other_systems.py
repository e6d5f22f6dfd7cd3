"""What differs on macOS and Windows, with the system's own calls stood in for."""

import ctypes
import sys
import time
import types

import pytest

from tracediff_collectors import clock, options
from tracediff_collectors.inspection import environment


def test_a_mac_names_its_chip(monkeypatch):
    def sysctlbyname(name, buffer, *_):
        buffer.value = {b"machdep.cpu.brand_string": b"Apple M2 Pro"}[name]

    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(ctypes, "CDLL", lambda _: types.SimpleNamespace(sysctlbyname=sysctlbyname))
    assert environment.read()["hardware.cpu"] == "Apple M2 Pro"


@pytest.mark.parametrize(
    ("system", "version", "expected_ns"),
    [("darwin", (3, 9), 707), ("win32", (3, 8), 707), ("darwin", (3, 10), 7), ("linux", (3, 8), 7)],
)
def test_a_clock_that_starts_with_each_process_is_set_to_the_launchers(monkeypatch, system, version, expected_ns):
    """The launcher's clock read zero on the date 1000, and this process's on 1700."""
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", system)
        patch.setattr(sys, "version_info", version)
        patch.setattr(options, "inherited", lambda: options.Options("spool", clock_zero_ns=1000))
        patch.setattr(time, "time_ns", lambda: 1707)
        patch.setattr(time, "perf_counter_ns", lambda: 7)
        read_ns = clock._shared_clock()()
    assert read_ns == expected_ns
