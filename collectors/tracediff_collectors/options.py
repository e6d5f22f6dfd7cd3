"""What the launcher asks of the collectors. It travels as JSON in one environment variable."""

from __future__ import annotations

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
    overrides: dict[str, Any] | None = None
    """Settings to change in the job. Only `--verify` gives any."""
