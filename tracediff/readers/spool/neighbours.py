"""The command's other Python processes, such as a script that prepares the data before another trains on it."""

from collections.abc import Sequence

from tracediff.model.builder import StackTable
from tracediff.model.run import Samples
from tracediff.readers.spool.process import Process
from tracediff.readers.spool.threads import holding, joined, taken
from tracediff_collectors.clock import same_clock


def with_neighbours(
    samples: Samples, process: Process, others: Sequence[Process], table: StackTable, span_ns: tuple[int, int]
) -> Samples:
    """Add what they did within `span_ns` before `process` began and after it ended, one of them at a time."""
    origin_ns, end_ns = span_ns

    def overlaps(other: Process) -> bool:
        return other.begin_ns < process.last_seen_ns and process.begin_ns < other.last_seen_ns

    for other in sorted(others, key=overlaps):
        if other is process or other.role != "main" or other.in_pool or other.state.get("rank") is not None:
            continue
        if other.state.get("sampler") != "timer" or not same_clock(other.clock_zero_ns, process.clock_zero_ns):
            continue
        if (own := other.samples(table, origin_ns).get(other.main_thread)) is None:
            continue
        time_ns = own.time_ns + origin_ns
        chosen = (time_ns < process.begin_ns) | ((time_ns - own.weight_ns > process.last_seen_ns) & (time_ns <= end_ns))
        if overlaps(other):  # A parent that waits for its child to start or to exit does no work.
            chosen &= own.blocked == 0
        samples = joined([samples, taken(own, chosen & (holding(samples, own.time_ns) < 0))])
    return samples
