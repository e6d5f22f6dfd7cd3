"""tracediff's side inside the measured process. Python 3.8 and up, standard library only."""

from __future__ import annotations

__all__ = ["step"]


def step(rows: int | None = None) -> None:
    """Mark the start of a step of `rows` samples. Marks replace detection; outside a capture they do nothing."""
    from tracediff_collectors import recorder

    if recorder.active is not None:
        recorder.active.mark(rows)
