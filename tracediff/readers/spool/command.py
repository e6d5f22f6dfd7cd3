"""The rest of a command's time, around the process that ran the loop: other Python processes, and other programs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tracediff.model.builder import StackTable
from tracediff.model.frames import BEFORE_EXEC, EXIT_HANDLERS, INTERPRETER, Frame, marker, program
from tracediff.model.run import Column, Samples, column
from tracediff.readers.spool.process import Process
from tracediff.readers.spool.threads import in_ticks, joined, taken
from tracediff_collectors.clock import same_clock
from tracediff_collectors.sampling.sampler import PERIOD_NS

Sighting = tuple[int, int, str]
"""From this time until the next sighting, the command was in the process with this id and this name."""

NOBODY = -1
_MOST_PIECES = 2000
"""A long wait is one sample, which is cut into at most this many, so that a part of it can be kept."""


@dataclass(frozen=True, eq=False)
class Schedule:
    """Which Python process speaks for each stretch of the command's time. Times are on the machine's clock."""

    processes: Sequence[Process]
    """The one that ran the loop comes first."""
    sightings: Sequence[Sighting]
    edges_ns: Column
    owners: Column
    """For the time between each two edges: an index into `processes`, or `NOBODY`."""

    def owner_at(self, time_ns: Column) -> Column:
        """The owner of each time."""
        return column((NOBODY, *self.owners, NOBODY))[np.searchsorted(self.edges_ns, time_ns)]


def schedule_of(
    leader: Process, everyone: Sequence[Process], sightings: Sequence[Sighting], span_ns: tuple[int, int]
) -> Schedule:
    """`leader` keeps all of its time, and the others take the rest, as in `python prepare.py && python train.py`."""

    def overlaps(other: Process) -> bool:
        return other.begin_ns < leader.last_seen_ns and leader.begin_ns < other.last_seen_ns

    others = (
        other
        for other in everyone
        if other is not leader and other.role == "main" and not other.in_pool and other.state.get("rank") is None
        if same_clock(other.clock_zero_ns, leader.clock_zero_ns)
    )
    processes = [leader, *sorted(others, key=overlaps)]
    lives = [(process.begin_ns, _next_begin_ns(process, everyone) or process.last_seen_ns) for process in processes]
    bounds = (*span_ns, *np.ravel(lives), *(process.last_seen_ns for process in processes))
    edges_ns = np.unique(column((*bounds, *(sighting[0] for sighting in sightings))).clip(*span_ns))
    starts_ns, owners = edges_ns[:-1], np.full(len(edges_ns) - 1, NOBODY)
    in_leader = column((0, *(pid for _, pid, _ in sightings)))[_sighted(sightings, starts_ns) + 1] == leader.pid
    for index, (process, (begin_ns, end_ns)) in enumerate(zip(processes, lives, strict=True)):
        # A parent that waits for the leader's interpreter to start or to end does no work.
        waits = in_leader & (process is not leader and overlaps(process))
        owners[(owners == NOBODY) & (begin_ns <= starts_ns) & (starts_ns < end_ns) & ~waits] = index
    return Schedule(processes, sightings, edges_ns, owners)


def was_replaced(process: Process, everyone: Sequence[Process], sightings: Sequence[Sighting]) -> bool:
    """Whether it became another program through `exec`, which leaves it no time to say that it has ended."""
    later = (one for one in sightings if one[1] == process.pid and one[0] > process.begin_ns)
    return bool(_next_begin_ns(process, everyone)) or any(not _is_python(one, [process], sightings) for one in later)


def with_the_rest(samples: Samples, schedule: Schedule, table: StackTable, origin_ns: int) -> Samples:
    """The leader's samples, with those of the other Python processes and one for each stretch in another program."""
    parts = [samples]
    for index, process in enumerate(schedule.processes[1:], 1):
        if own := process.samples(table, origin_ns).get(process.main_thread):
            period_ns = max(PERIOD_NS, (process.last_seen_ns - process.begin_ns) // _MOST_PIECES)
            own = in_ticks(with_exit_marked(own, process, table, origin_ns), [(0, period_ns)])
            parts.append(taken(own, schedule.owner_at(own.time_ns + origin_ns) == index))
    starts_ns, ends_ns = schedule.edges_ns[:-1], schedule.edges_ns[1:]
    frames: dict[int, Frame] = {}
    for row, (owner, seen) in enumerate(zip(schedule.owners, _sighted(schedule.sightings, starts_ns), strict=True)):
        if owner != NOBODY and starts_ns[row] >= schedule.processes[owner].last_seen_ns:
            frames[row] = BEFORE_EXEC
        elif owner == NOBODY and seen >= 0:
            sighting = schedule.sightings[seen]
            is_python = _is_python(sighting, schedule.processes, schedule.sightings)
            frames[row] = INTERPRETER if is_python else program(sighting[2])
    rows, stacks = column(list(frames)), column([table.stack([table.frame(frame)]) for frame in frames.values()])
    parts.append(Samples((starts_ns + ends_ns)[rows] // 2 - origin_ns, stacks, (ends_ns - starts_ns)[rows]))
    return _joined(parts)


def with_exit_marked(
    samples: Samples, process: Process, table: StackTable, origin_ns: int, loop_end_ns: int = 0
) -> Samples:
    """Put the samples of the process's exit handlers under one frame. A loop that runs in a handler is still work."""
    if "handlers_ns" not in process.state:
        return samples
    state, handlers = process.state, table.frame(EXIT_HANDLERS)
    begin_ns = max(state["handlers_ns"] - origin_ns, loop_end_ns)
    late, stack, stacks = samples.time_ns > begin_ns, samples.stack.copy(), table.stacks
    stack[late] = [table.stack((handlers, *stacks[index])) for index in stack[late].tolist()]
    parts, end_ns = [replace(samples, stack=stack)], state.get("handlers_end_ns", process.last_seen_ns) - origin_ns
    rest = (
        # A handler that is a built-in function has no frame to sample.
        (handlers, end_ns, end_ns - begin_ns - samples.weight_ns[late].sum()),
        # The collectors' last work, such as exporting an operator window that was still open, is not the job's.
        (table.frame(marker("operator window")), last_ns := process.last_seen_ns - origin_ns, last_ns - end_ns),
    )
    for frame, time_ns, weight_ns in rest:
        if weight_ns > 2 * PERIOD_NS:
            parts.append(Samples(column([time_ns]), column([table.stack([frame])]), column([weight_ns])))
    return _joined(parts)


def _joined(parts: Sequence[Samples]) -> Samples:
    """If the first part knows when it was blocked, the others count as running."""
    return joined([replace(part, blocked=_blocked(part) if len(parts[0].blocked) else column()) for part in parts])


def _blocked(samples: Samples) -> Column:
    return samples.blocked if len(samples.blocked) else np.zeros_like(samples.time_ns)


def _sighted(sightings: Sequence[Sighting], time_ns: Column) -> Column:
    """The index of the sighting that holds at each time, or -1."""
    return column(np.searchsorted([sighting[0] for sighting in sightings], time_ns, side="right") - 1)


def _next_begin_ns(process: Process, everyone: Sequence[Process]) -> int:
    """When the Python that replaced this one checked in; 0 if none did."""
    later = (other.begin_ns for other in everyone if other.pid == process.pid and other.begin_ns > process.begin_ns)
    return 0 if "end_ns" in process.state else min(later, default=0)


def _is_python(sighting: Sighting, processes: Sequence[Process], sightings: Sequence[Sighting]) -> bool:
    """Whether it is of a recorded process. A console script goes by its own name, and a shell may `exec` Python."""
    _, pid, name = sighting
    recorded = [process for process in processes if process.pid == pid]
    at_work = _sighted(sightings, column([process.last_seen_ns for process in recorded])) if recorded else column()
    names = {sightings[index][2] for index in at_work.tolist() if index >= 0 and sightings[index][1] == pid}
    # It may have renamed itself while only its children were in sight, as torchrun does.
    names |= {process.state.get("last_name", "") for process in recorded}
    return bool(recorded) and (name in names or name.startswith("python"))
