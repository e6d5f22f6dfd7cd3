"""A process's readings of its memory."""

import numpy as np

from tracediff.model.run import Memory, StepFlag, Steps, column
from tracediff.readers.spool.process import Process

_MOST_READINGS = 120


def memory_of(process: Process, table: str, steps: Steps, origin_ns: int) -> Memory | None:
    """From the table `memory` or `device_memory`."""
    if not (rows := sorted(process.tables.get(table, []))):
        return None
    time_ns, used, peak = column(rows).T
    time_ns = time_ns - origin_ns
    rose = np.diff(peak, prepend=0) > 0
    if table == "memory":
        # The first peak may be from before the recording, and one in the operator window may be the profiler's.
        rose[0] = False
        slowed = steps.flags & StepFlag.UNTIMED != 0
        for start_ns, end_ns in zip(steps.start_ns[slowed], steps.end_ns[slowed], strict=True):
            rose[1:] &= (time_ns[1:] <= start_ns) | (time_ns[:-1] >= end_ns)
    kept = np.flatnonzero(time_ns >= 0)
    kept = kept[np.unique(np.linspace(0, len(kept) - 1, min(len(kept), _MOST_READINGS)).round().astype(int))]
    return Memory(int(max(used.max(), peak[rose].max(initial=0))), time_ns[kept], used[kept])
