"""What one process left in the spool folder. It may have been killed at any moment."""

import dataclasses
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tracediff.model.builder import StackTable
from tracediff.model.frames import Frame, marker, python_frame
from tracediff.model.run import Column, Samples, column
from tracediff_collectors.inspection.roles import key as role_key
from tracediff_collectors.sampling.sampler import BLOCKED, ON_CPU

_CPU_SAMPLES_TOGETHER = 32


@dataclass
class Process:
    """A process's records, on the machine's own clock."""

    log: Path
    pid: int
    role: str
    begin_ns: int
    clock_zero_ns: int
    main_thread: int
    state: dict[str, Any]
    tables: dict[str, list[Any]] = field(default_factory=dict)

    def file(self, suffix: str) -> Path:
        """Another of its files."""
        return self.log.with_suffix(f".{suffix}")

    @property
    def in_pool(self) -> bool:
        """Whether it is a worker of a process pool."""
        return bool(self.state.get("in_pool"))

    @property
    def last_seen_ns(self) -> int:
        """When it was last known to be recording."""
        return int(self.state.get("flushed_ns", self.begin_ns))

    def segments(self) -> dict[int, list[list[int]]]:
        """By thread: its finished segments, and the one that was running at the last flush."""
        found: dict[int, list[list[int]]] = {}
        for thread, loop in self.state.get("loops", {}).items():
            rows = found[int(thread)] = []
            for row in (*self.tables.get(f"segments {thread}", []), loop["row"]):
                # The state may be older than the log, and a flush that an exception interrupted is written again.
                if row and (not rows or row[0] > rows[-1][0]):
                    rows.append(row)
        return found

    def stacks(self, table: StackTable) -> dict[int, int]:
        """Enter its stacks in `table`, and return their indices there by their own numbers."""
        indices = {}
        for number, name, file, line, module, first_line in self.tables.get("frames", []):
            frame = self.with_role(python_frame(name, file, first_line, module))
            if frame.origin != "builtin":
                frame = dataclasses.replace(frame, line=line or first_line, first_line=first_line)
            indices[number] = table.frame(frame)
        stacks = {}
        for number, mark, inward in self.tables.get("stacks", []):
            outward = [indices[frame] for frame in reversed(inward) if frame in indices]
            stacks[number] = table.stack([*outward, table.frame(marker(mark))] if mark else outward)
        return stacks

    def samples(self, table: StackTable, origin_ns: int) -> dict[int, Samples]:
        """By thread, with their stacks entered in `table` and their times counted from `origin_ns`."""
        stacks, growing = self.stacks(table), self.state.get("growing_samples", {})
        threads = {name.split()[1] for name in self.tables if name.startswith("samples ")} | growing.keys()
        found = {}
        for thread in sorted(threads):
            # A row is known by its start, since the state may hold an earlier form of one that the log has whole.
            rows = {
                (time_ns - weight_ns, stack, state): (time_ns - origin_ns, stacks[stack], weight_ns, state)
                for time_ns, stack, weight_ns, state in filter(
                    None, (growing.get(thread), *self.tables.get(f"samples {thread}", []))
                )
                if stack in stacks and time_ns > origin_ns
            }
            time_ns, stack, weight_ns, state = column(sorted(rows.values())).reshape(-1, 4).T
            weight_ns = _as_wall_time(time_ns, np.minimum(weight_ns, time_ns), state == ON_CPU)
            blocked = column(state == BLOCKED) if self.state.get("sampler") == "timer" else column()
            found[int(thread)] = Samples(time_ns, stack, weight_ns, blocked)
        return found

    def with_role(self, frame: Frame) -> Frame:
        """The frame, marked if the live objects showed it to be a hook or the like."""
        role = self.state.get("roles", {}).get(role_key(frame.file, frame.function, frame.line))
        return dataclasses.replace(frame, role=role) if role else frame


def _as_wall_time(time_ns: Column, weight_ns: Column, on_cpu: Column) -> Column:
    """Samples of CPU time share out all the time around them that no other sample has, waiting for a core included."""
    rows = np.flatnonzero(on_cpu)
    if not len(rows):
        return weight_ns
    group = np.arange(len(rows)) // _CPU_SAMPLES_TOGETHER
    last = rows[np.append(np.flatnonzero(np.diff(group)), -1)]
    unclaimed_ns = time_ns - (time_ns[0] - weight_ns[0]) - np.cumsum(np.where(on_cpu, 0, weight_ns))
    factor = np.diff(np.maximum.accumulate(unclaimed_ns[last].clip(0)), prepend=0) / np.bincount(group, weight_ns[rows])
    weight_ns = weight_ns.copy()
    weight_ns[rows] = weight_ns[rows] * factor[group]
    return weight_ns


def read_processes(folder: Path) -> list[Process]:
    """Every process that checked in, earliest first."""
    processes = []
    for log in folder.glob("*.jsonl"):
        records = _records(log)
        if "pid" in (header := next(records, {})):
            state = next(_records(log.with_suffix(".state")), {})
            role = state.get("role", header["role"])
            process = Process(
                log, header["pid"], role, header["begin_ns"], header["clock_zero_ns"], header["main_thread"], state
            )
            for record in records:
                for name, rows in record.items():
                    process.tables.setdefault(name, []).extend(rows)
            processes.append(process)
    return sorted(processes, key=lambda process: process.begin_ns)


def unfinished_loops(folder: Path) -> list[int]:
    """The ids of the processes that have run a loop and have not said that they ended."""
    states = {int(path.name.partition("-")[0]): next(_records(path), {}) for path in folder.glob("*.state")}
    return [pid for pid, state in states.items() if "has_loop" in state and "end_ns" not in state]


def _records(path: Path) -> Iterator[dict[str, Any]]:
    if path.exists():
        with path.open("rb") as lines:
            for line in lines:
                try:
                    # A name may hold a lone surrogate, from a file name that is not UTF-8.
                    yield json.loads(line.replace(b"\\udc", b"\\u00") if _has_lone_surrogate(line) else line)
                except ValueError:
                    return  # The write that a kill or a full disk cut short.


def _has_lone_surrogate(line: bytes) -> bool:
    try:
        return b"\\udc" in line and not json.dumps(json.loads(line), ensure_ascii=False).encode()
    except UnicodeEncodeError:
        return True
