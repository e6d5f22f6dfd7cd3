"""What one process left in the spool folder. It may have been killed at any moment."""

import dataclasses
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tracediff.model.builder import StackTable
from tracediff.model.frames import Frame, marker, python_frame
from tracediff.model.run import Samples, column
from tracediff_collectors.probes.roles import key as role_key
from tracediff_collectors.repeats import whole_row


@dataclass
class Process:
    """A process's records, on the machine's own clock."""

    log: Path
    pid: int
    role: str
    begin_ns: int
    clock_zero_ns: int
    state: dict[str, Any]
    tables: dict[str, list[Any]] = field(default_factory=dict)

    def file(self, suffix: str) -> Path:
        """Another of its files."""
        return self.log.with_suffix(f".{suffix}")

    @property
    def last_seen_ns(self) -> int:
        """When it was last known to be recording."""
        return int(self.state.get("flushed_ns", self.begin_ns))

    @property
    def segments(self) -> list[list[int]]:
        """Finished segments, and the one that was running at the last flush."""
        rows: list[list[int]] = []
        for row in (*self.tables.get("segments", []), self.state.get("open_segment")):
            # The state may be older than the log, and a flush that an exception interrupted is written again.
            if row and (not rows or row[0] > rows[-1][0]):
                rows.append(whole_row(row))
        return [] if self.state.get("skipping") else rows

    def within(self, start_ns: int, end_ns: int) -> "Process":
        """The process with only the samples of this time."""
        samples = [sample for sample in self.tables.get("samples", []) if start_ns < sample[0] <= end_ns]
        return dataclasses.replace(self, tables={**self.tables, "samples": samples})

    def samples(self, table: StackTable, origin_ns: int) -> Samples:
        """Its samples, with their stacks entered in `table` and their times counted from `origin_ns`."""
        frames = {number: self.with_role(python_frame(*frame)) for number, *frame in self.tables.get("frames", [])}
        indices = {number: table.frame(frame) for number, frame in frames.items()}
        stacks = {}
        for number, line, mark, inward in self.tables.get("stacks", []):
            known = [frame for frame in inward if frame in frames]
            outward = [indices[frame] for frame in reversed(known)]
            if known and line > 0 and frames[known[0]].origin != "builtin":
                outward[-1] = table.frame(dataclasses.replace(frames[known[0]], line=line))
            stacks[number] = table.stack([*outward, table.frame(marker(mark))] if mark else outward)
        rows = [
            (max(0, time_ns - origin_ns), stacks[stack], weight_ns, blocked)
            for time_ns, stack, weight_ns, blocked in dict.fromkeys(map(tuple, self.tables.get("samples", [])))
            if stack in stacks
        ]
        return Samples(*column(rows).reshape(-1, 4).T)

    def with_role(self, frame: Frame) -> Frame:
        """The frame, marked if the live objects showed it to be a hook or the like."""
        role = self.state.get("roles", {}).get(role_key(frame.file, frame.function, frame.line))
        return dataclasses.replace(frame, role=role) if role else frame


def read_processes(folder: Path) -> list[Process]:
    """Every process that checked in, earliest first."""
    processes = []
    for log in folder.glob("*.jsonl"):
        records = _records(log)
        if "pid" in (header := next(records, {})):
            state = next(_records(log.with_suffix(".state")), {})
            role = state.get("role", header["role"])
            process = Process(log, header["pid"], role, header["begin_ns"], header["clock_zero_ns"], state)
            for record in records:
                for name, rows in record.items():
                    process.tables.setdefault(name, []).extend(rows)
            processes.append(process)
    return sorted(processes, key=lambda process: process.begin_ns)


def unfinished_loops(folder: Path) -> list[int]:
    """The ids of the processes that have run a loop and have not said that they ended."""
    states = {int(path.name.partition("-")[0]): next(_records(path), {}) for path in folder.glob("*.state")}
    return [pid for pid, state in states.items() if "loop_thread" in state and "end_ns" not in state]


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
