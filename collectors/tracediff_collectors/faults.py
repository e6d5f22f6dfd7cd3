"""Telling our own failures, which must never reach the job, from the job's, which always must."""

from __future__ import annotations

import signal
import sys
from typing import Any

_MOST_HANDLERS = 256
_handlers: set[Any] = set()
"""The code of the job's signal handlers, past ones too: a handler may take itself off before it raises."""


def is_ours(handler: object) -> bool:
    """Whether the collectors installed this signal handler."""
    return str(getattr(handler, "__module__", "")).startswith(__package__)


def remember_handler(handler: Any) -> None:
    """The job installs a signal handler."""
    handler = getattr(handler, "func", handler)
    if callable(handler) and not is_ours(handler) and len(_handlers) < _MOST_HANDLERS:
        _handlers.add(getattr(handler, "__code__", None) or getattr(type(handler).__call__, "__code__", None))


def belongs_to_job(error: BaseException) -> bool:
    """Whether one of the job's signal handlers raised `error` while our code happened to be running."""
    for number in signal.valid_signals():
        remember_handler(signal.getsignal(number))
    trace = error.__traceback__
    while trace is not None:
        if trace.tb_frame.f_code in _handlers:
            return True
        trace = trace.tb_next
    return False


def step_out(error: BaseException) -> None:
    """Take the calling probe out of the traceback. Follow it with a bare `raise`, which before 3.11 puts it back."""
    if error.__traceback__ is not None:
        error.__traceback__ = error.__traceback__.tb_next


def ended_by_exception() -> bool:
    """Whether the interpreter is ending because nothing caught an exception."""
    # pytest and interactive shells leave exceptions here too, but theirs were caught on the way up.
    trace = getattr(sys, "last_traceback", None)
    return hasattr(sys, "last_value") and (trace is None or trace.tb_frame.f_back is None)
