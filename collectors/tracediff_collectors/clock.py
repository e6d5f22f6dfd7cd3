"""The clock that every process of a capture shares."""

from __future__ import annotations

import itertools
import operator
import sys
import time
from typing import Callable

from tracediff_collectors import options

_SAME_CLOCK_NS = 1_000_000_000


def _shared_clock() -> Callable[[], int]:
    """Before Python 3.10, `perf_counter` starts from zero in each process on macOS and on Windows."""
    asked = options.inherited() if sys.version_info < (3, 10) and sys.platform in ("darwin", "win32") else None
    if not (asked and asked.clock_zero_ns):
        return time.perf_counter_ns
    offset_ns = time.time_ns() - time.perf_counter_ns() - asked.clock_zero_ns
    # Not a Python function, since the garbage collector's callback must not run any.
    return map(offset_ns.__add__, iter(time.perf_counter_ns, None)).__next__


def _without_pauses(clock: Callable[[], int]) -> Callable[[], int]:
    """A job that takes turns with another has a clock that stands still while it is paused."""
    asked = options.inherited()
    if not (asked and asked.turns):
        return clock
    from tracediff_collectors.turns.board import CEILING, PAUSED, open_board

    try:
        board = open_board(asked.turns)
    except OSError:
        return clock
    ceiling, paused = (map(board.__getitem__, itertools.repeat(slot)) for slot in (CEILING, PAUSED))
    return map(min, ceiling, map(operator.sub, iter(clock, None), paused)).__next__


_machine_ns = _shared_clock()
now_ns = _without_pauses(_machine_ns)


def clock_zero_ns() -> int:
    """The date on which this process's clock read zero."""
    return time.time_ns() - _machine_ns()


def same_clock(zero_ns: int, other_zero_ns: int) -> bool:
    """False for two processes on different machines, as under `srun` with the spool on a shared disk."""
    return abs(zero_ns - other_zero_ns) < _SAME_CLOCK_NS
