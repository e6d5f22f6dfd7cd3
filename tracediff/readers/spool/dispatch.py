"""Steps whose calls return before their work is done, as JAX's do. Each ends when its work did."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from tracediff.model.run import Column, Passes, Steps, column

_Rows = TypeVar("_Rows", Steps, Passes)


def as_done(rows: _Rows, marks: Column) -> _Rows:
    """`marks` pair a time on the host with when all that was dispatched before it had been done."""
    if not len(marks) or not len(rows):
        return rows
    # Counted from the first, since a float holds the machine's own clock only to some nanoseconds.
    origin_ns = marks.min()
    host_ns, done_ns = np.maximum.accumulate(marks - origin_ns).T

    def moved(time_ns: Column) -> Column:
        since_origin_ns = column(np.interp(time_ns - origin_ns, host_ns, done_ns, left=-origin_ns))
        return column(np.maximum(time_ns, origin_ns + since_origin_ns))

    return replace(rows, start_ns=moved(rows.start_ns), end_ns=moved(rows.end_ns))
