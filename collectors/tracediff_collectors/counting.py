"""Counting the calls of Python functions on one thread. It pays for each call, so it is never on in timed work."""

from __future__ import annotations

import sys
from _thread import get_ident
from collections import Counter
from typing import TYPE_CHECKING, Any, Callable

if TYPE_CHECKING:
    from types import CodeType

    from tracediff_collectors.notes import Notes

_UNRESERVED_TOOLS = (4, 3)
"""Of `sys.monitoring`. The others are meant for debuggers, coverage, profilers and optimizers."""


class CallCounter:
    """Resuming a generator counts as a call. A job that has a profiler of its own keeps it, and is not counted."""

    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        self._source: _Monitor | _Profiler | None = None

    def start(self) -> None:
        """Begin on the calling thread."""
        kind: type[_Monitor | _Profiler] = _Monitor if sys.version_info >= (3, 12) else _Profiler
        if self._source is None and kind.is_free():
            begin: Callable[[], _Monitor | _Profiler] = kind
            self._source = self._notes.attempt("Counting calls", begin)

    def stop(self, steps: int | None) -> None:
        """End. The counts cover this many steps, or with 0 the whole run. With None they are dropped."""
        source, self._source = self._source, None
        counts = source and self._notes.attempt("Counting calls", source.stop)
        if counts and steps is not None:
            rows = [
                [code.co_filename, getattr(code, "co_qualname", code.co_name), code.co_firstlineno, count]
                for code, count in counts
            ]
            self._notes.rows["calls"].append([steps, rows])


class _Profiler:
    """cProfile's core. Unlike a profile function in Python, it keeps no copy of any frame's variables."""

    def __init__(self) -> None:
        import _lsprof

        class Restorable(_lsprof.Profiler):
            interrupted = False

            def __call__(self, *event: object) -> None:
                """A job that sets the profile function aside for a while puts this back as an ordinary one."""
                self.interrupted = True

        self._profiler: Any = Restorable(subcalls=False, builtins=False)
        self._profiler.enable()

    @staticmethod
    def is_free() -> bool:
        return sys.getprofile() is None

    def stop(self) -> list[tuple[CodeType, int]]:
        replaced = sys.getprofile() is not self._profiler
        if replaced:
            # The job has put its own in place. When ours is freed, some versions of Python would take that off.
            _replaced.append(self._profiler)
            return []
        self._profiler.disable()
        entries = () if self._profiler.interrupted else self._profiler.getstats()
        return [(entry.code, entry.callcount) for entry in entries]


_replaced: list[object] = []


class _Monitor:
    """From Python 3.12 on, only one cProfile may run, and the job may yet want it."""

    def __init__(self) -> None:
        self._monitoring = monitoring = _monitoring()
        self._tool = next(tool for tool in _UNRESERVED_TOOLS if monitoring.get_tool(tool) is None)
        self._events = (monitoring.events.PY_START, monitoring.events.PY_RESUME)
        # Keyed by address, since hashing a code object reads all of it.
        self._codes: dict[int, CodeType] = {}
        self._counts: Counter[int] = Counter()
        self._thread = get_ident()
        monitoring.use_tool_id(self._tool, "tracediff")
        for event in self._events:
            monitoring.register_callback(self._tool, event, self._on_call)
        monitoring.set_events(self._tool, sum(self._events))

    @staticmethod
    def is_free() -> bool:
        return any(_monitoring().get_tool(tool) is None for tool in _UNRESERVED_TOOLS)

    def stop(self) -> list[tuple[CodeType, int]]:
        self._monitoring.set_events(self._tool, 0)
        for event in self._events:
            self._monitoring.register_callback(self._tool, event, None)
        self._monitoring.free_tool_id(self._tool)
        return [(self._codes[address], count) for address, count in self._counts.items()]

    def _on_call(self, code: CodeType, offset: int) -> None:
        if get_ident() == self._thread:
            self._codes[id(code)] = code
            self._counts[id(code)] = self._counts.get(id(code), 0) + 1


def _monitoring() -> Any:
    return vars(sys)["monitoring"]
