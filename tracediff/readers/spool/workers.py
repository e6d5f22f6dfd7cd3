"""DataLoader workers: what they did, and when the loop was waiting for them to start."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from tracediff.model.builder import StackTable
from tracediff.model.frames import Frame, marker
from tracediff.model.run import Column, Samples, Setting, Workers, column
from tracediff.readers.spool.process import Process


def workers_of(loop: Process, processes: Sequence[Process]) -> list[Process]:
    """The workers that `loop` started."""
    pids = {pid for _, started in loop.tables.get("launches", []) for pid in started}
    return [process for process in processes if process.role == "worker" and process.pid in pids]


def affinity(workers: Sequence[Process]) -> dict[str, Setting]:
    """How many cores the workers may use between them, where the system says."""
    cores = {core for worker in workers for core in worker.state.get("cores", ())}
    return {"dataloader.worker_affinity": len(cores)} if cores else {}


def summarise(loop: Process, workers: Sequence[Process], table: StackTable, span_ns: tuple[int, int]) -> Workers | None:
    """Time spent making batches within `span_ns`, by stack. Idle workers explain nothing."""
    if not loop.state.get("worker_starts"):
        return None
    counts = (loop.state["worker_starts"], loop.state["worker_launches"], loop.state["start_method"])
    return Workers(*counts, *time_at_work(workers, _fetch, table, span_ns))


def _fetch(path: list[Frame]) -> list[Frame]:
    """The part of a stack that makes a batch. A forked worker's stack begins with its parent's frames."""
    return list(itertools.dropwhile(lambda frame: not frame.file.endswith("data/_utils/fetch.py"), path))


def time_at_work(
    workers: Sequence[Process], work: Callable[[list[Frame]], list[Frame]], table: StackTable, span_ns: tuple[int, int]
) -> tuple[Column, Column]:
    """Stacks and their weights within `span_ns`. `work` gives the part of a stack to keep, or nothing if it is idle."""
    weights: Counter[int] = Counter()
    for worker in workers:
        own = StackTable()
        samples = worker.samples(own, span_ns[0]).get(worker.main_thread, Samples())
        late_ns = np.clip(samples.time_ns - (span_ns[1] - span_ns[0]), 0, samples.weight_ns)
        frames, stacks = own.frames, own.stacks
        for stack, weight_ns in enumerate(np.bincount(samples.stack, samples.weight_ns - late_ns).tolist()):
            if weight_ns and (kept := work([frames[index] for index in stacks[stack]])):
                weights[table.stack(map(table.frame, kept))] += int(weight_ns)
    return column(list(weights)), column(list(weights.values()))


def mark_startup(
    samples: Samples, loop: Process, workers: Sequence[Process], table: StackTable, origin_ns: int
) -> Samples:
    """Waiting for a batch from a worker that is still importing its libraries is start-up, and no fault of the data."""
    began_ns: dict[int, list[int]] = {}
    for worker in workers:
        began_ns.setdefault(worker.pid, []).append(worker.begin_ns)
    starting = np.zeros(len(samples), dtype=bool)
    for start_ns, pids in loop.tables.get("launches", []):
        ready_ns = max(next((at for at in began_ns.get(pid, ()) if at > start_ns), start_ns) for pid in pids)
        first, last = np.searchsorted(samples.time_ns, [start_ns - origin_ns, ready_ns - origin_ns])
        starting[first:last] = True
    frames, stacks, stack = table.frames, table.stacks, samples.stack.copy()
    for index in np.unique(stack[starting]).tolist():
        if any(frames[frame].function == "_try_get_data" for frame in stacks[index]):
            stack[starting & (samples.stack == index)] = table.extended(index, marker("workers starting"))
    return dataclasses.replace(samples, stack=stack)
