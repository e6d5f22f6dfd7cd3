"""Looking from outside at which program a command is in, so that time outside Python has a name. It needs /proc."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from tracediff.readers.spool.command import Sighting

_SHORTEST_WAIT_NS, _LONGEST_WAIT_NS = 10_000_000, 1_000_000_000
_SHARE_OF_ELAPSED = 0.02
"""The wait between two looks, which bounds the share of a command that can go under the wrong name."""


class ProgramWatch:
    """A thread that looks at the process `pid` and its descendants until it is stopped."""

    def __init__(self, pid: int, clock: Callable[[], int], in_view: bool = False) -> None:
        """With `in_view`, `pid` is our own keeper of the view. Neither it nor its forks are part of the command."""
        self._pid, self._clock, self._in_view = pid, clock, in_view
        self._sightings: list[Sighting] = []
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="tracediff-programs", daemon=True)
        with contextlib.suppress(RuntimeError):  # With no thread to be had, the programs go unnamed.
            self._thread.start()

    def stop(self) -> tuple[Sighting, ...]:
        """Each change of program that was seen."""
        self._stopping.set()
        return tuple(self._sightings)

    def _watch(self) -> None:
        start_ns = before_ns = self._clock()
        while True:
            # Of a pipeline's programs, the one that is running holds up the others.
            _, pid, name = max(_innermost(self._pid, self._in_view), default=(False, 0, ""))
            # Never earlier than it was seen: a program that Python became would pass for that Python's own name.
            now_ns = self._clock()
            if pid and now_ns >= before_ns and [(pid, name)] != [last[1:] for last in self._sightings[-1:]]:
                self._sightings.append((now_ns, pid, name))
            before_ns = now_ns
            wait_ns = min(max(_SHORTEST_WAIT_NS, _SHARE_OF_ELAPSED * (now_ns - start_ns)), _LONGEST_WAIT_NS)
            if self._stopping.wait(wait_ns / 1e9):
                return


def _innermost(root: int, root_is_ours: bool) -> Iterator[tuple[bool, int, str]]:
    """For each descendant that has no child: whether it is running, the id by which it knows itself, and its name."""
    # A process has no arguments once it has ended, nor while `exec` has yet to take its parent's name from it.
    pids, passed_over = [root], {b""}
    for pid in pids:
        with contextlib.suppress(OSError):  # It has just ended, or this system has no /proc.
            arguments = Path(f"/proc/{pid}/cmdline").read_bytes()
            if root_is_ours and pid == root:
                passed_over.add(arguments)
            lines = Path(f"/proc/{pid}/status").read_text(errors="replace").split("\n")
            status = dict(line.partition(":\t")[::2] for line in lines)
            children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
            pids += map(int, children)
            if arguments not in passed_over and not children:
                running = status.get("State", "").startswith(("R", "D"))
                yield running, int(status.get("NSpid", str(pid)).split()[-1]), status.get("Name", "")
