"""The workers of process pools. Like a DataLoader's, they explain waiting and add no wall time of their own."""

import itertools
from collections.abc import Sequence

from tracediff.model.builder import StackTable
from tracediff.model.frames import POOL_FILES, Frame
from tracediff.model.run import Workers
from tracediff.readers.spool.process import Process
from tracediff.readers.spool.workers import time_at_work
from tracediff_collectors.clock import same_clock
from tracediff_collectors.probes.pools import WORKER_FUNCTIONS

_ENTRIES = {(f"{module.replace('.', '/')}.py", name) for module, name in WORKER_FUNCTIONS.items()}


def summarise(job: Process, others: Sequence[Process], table: StackTable, span_ns: tuple[int, int]) -> Workers | None:
    """Their time at work within `span_ns`, by stack."""
    workers = [one for one in others if one.in_pool and same_clock(one.clock_zero_ns, job.clock_zero_ns)]
    if job.in_pool or not workers:
        return None
    return Workers(len(workers), 0, "", *time_at_work(workers, _task, table, span_ns))


def _task(path: list[Frame]) -> list[Frame]:
    """What lies below the pool's own code, which waits for tasks. A forked worker's stack begins with its parent's."""
    entries = [depth for depth, frame in enumerate(path) if (frame.file, frame.function) in _ENTRIES]
    if not entries:
        return path
    task = list(itertools.dropwhile(lambda frame: frame.file.startswith(POOL_FILES), path[entries[-1] :]))
    waits = all(frame.origin not in ("script", "library") and "importlib" not in frame.file for frame in task)
    return [] if waits else task
