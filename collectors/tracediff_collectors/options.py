"""What the launcher asks of the collectors. It travels as JSON in one environment variable."""

from __future__ import annotations

import json
import os
from typing import Any, NamedTuple

VARIABLE = "TRACEDIFF_COLLECT"


class Options(NamedTuple):
    """A named tuple, since importing dataclasses would slow the start of every Python process in the job."""

    spool: str
    """The folder that each process writes to."""
    sampler: str = "auto"
    operators: bool = True
    first_step: int = 0
    last_step: int | None = None
    """The first step that is not recorded."""
    duration_seconds: float | None = None
    undo: dict[str, Any] | None = None
    """For an experiment: the `files`, `settings` and `parts` to change in the job, as `undoing.attach` reads them."""
    kernels: bool = False
    """Whether the operator window records a device's kernels, which leaves its launches slower afterwards."""
    clock_zero_ns: int = 0
    """The date on which the launcher's clock read zero."""
    count_calls: bool = False
    """Count every call on the main thread, from start to end. The run's times then mean nothing."""
    native_sampler: list[str] | None = None
    """The command with which the job starts py-spy on itself, for native frames."""
    own_source: bool = False
    """For the launcher: keep the text of the job's own files, and not only their fingerprints."""
    turns: str = ""
    """The folder through which the launcher has this job take turns with another."""
    call_log: str = ""
    """The folder in which to log the job's calls into libraries, for `reproduce`. The run's times then mean little."""

    def with_clocks_alone(self) -> Options:
        """For a run that is to be as fast as an unrecorded one."""
        return self._replace(sampler="none", operators=False)


def inherited() -> Options | None:
    """The options that this process was started with, if it is part of a capture."""
    return Options(**json.loads(os.environ[VARIABLE])) if VARIABLE in os.environ else None
