"""Telling our own failures, which must never reach the job, from the job's, which always must."""

from __future__ import annotations

import signal


def belongs_to_job(error: BaseException) -> bool:
    """Whether one of the job's signal handlers raised `error` while our code happened to be running."""
    handlers = set()
    for number in signal.valid_signals():
        handler = signal.getsignal(number)
        handler = getattr(handler, "func", handler)
        if not getattr(handler, "__module__", "").startswith(__package__):
            handlers.add(getattr(handler, "__code__", None) or getattr(type(handler).__call__, "__code__", None))
    trace = error.__traceback__
    while trace is not None:
        if trace.tb_frame.f_code in handlers:
            return True
        trace = trace.tb_next
    return False
