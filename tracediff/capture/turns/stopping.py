"""Hearing the signals that ask tracediff to stop. They do not reach a job that has a process group of its own."""

import contextlib
import signal
import threading
from collections.abc import Iterator

from tracediff.capture.interleave import StoppedError


@contextlib.contextmanager
def requests_to_stop() -> Iterator[list[int]]:
    """Yields a list that takes their numbers, and raises `StoppedError` for one that is still in it at the end.

    One that is ignored, as under nohup, stays ignored.
    """
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
    with contextlib.ExitStack() as stack:
        for number in numbers if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                stack.callback(signal.signal, number, signal.signal(number, lambda got, _: received.append(got)))
        yield received
    if received:
        raise StoppedError(received[0])
