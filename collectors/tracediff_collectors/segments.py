"""Cutting the run into segments at fetches and at repeated model calls.

What a step is cannot be known until the run is over: it may yet turn out to be training, or to use several backward
passes for one batch. So each segment is counted under every reading, and the reader picks the one that fits.
The counts add up, which lets a long run keep one row for many segments.
"""

from __future__ import annotations

from typing import Callable

COLUMNS = (
    "start_ns",
    "end_ns",  # When the last probed call returned.
    "flags",
    "fetches",
    "fetch_rows",
    "forwards",
    "forward_rows",
    "fed_forwards",  # The first forward pass after a fetch, and each one inside `generate`.
    "fed_forward_rows",
    "backwards",
    "backward_rows",
    "fed_backwards",
    "fed_backward_rows",
    "marks",
    "mark_rows",
    "evaluations",  # Forward passes of a module in evaluation mode.
    "updates",
)
(_START, _END, _FLAGS, _FETCHES, _, _FORWARDS, _, _FED_FORWARDS, _) = range(9)
(_BACKWARDS, _, _FED_BACKWARDS, _, _MARKS, _, _EVALUATIONS, _UPDATES) = range(9, len(COLUMNS))

EPOCH_START = 1
UNTIMED = 2
FETCHING = 4
EXHAUSTED = 8

ROWS_PER_DOUBLING = 8192
MOST_PASSES = 32
"""Up to this many passes over one fetched batch are one step. More are steps that reuse a batch."""
_MOST_ROOTS = 256


class Segments:
    """The loop's events in, rows of `COLUMNS` out. `on_step` is told when something like a step has just ended."""

    def __init__(self, clock: Callable[[], int], on_step: Callable[[], None]) -> None:
        self._clock = clock
        self._on_step = on_step
        self.finished: list[list[int]] = []
        self.row: list[int] | None = None
        self.untimed = False
        self.training = False
        self.generating = False
        self.several_passes = False
        """Whether the last batch was put through more than one pass, so that only a fetch ends a step."""
        self._passes = self._batches = 0
        self._marked = False
        self._stride = 1
        self._rows_at_stride = 0
        self._segments_in_row = 0
        self._roots: list[int] = []
        self._rows = 0
        self._had_backward = False
        self._fetches_waiting = 0
        self._fetched_rows = 0
        self._fetch_is_exact = False
        self._backward_is_fed = False

    @property
    def in_forward(self) -> bool:
        """Whether the running segment has called a model."""
        return bool(self._roots)

    def just_active(self) -> bool:
        """Whether a probed call returned within the last second."""
        return self.row is not None and self._clock() - self.row[_END] < 1_000_000_000

    def begin_fetch(self, new_epoch: bool) -> None:
        """The loop asks a loader for an iterator or for a batch."""
        self._cut(fetching=True)[_FLAGS] |= FETCHING | (EPOCH_START if new_epoch else 0)

    def fetched(self, rows: int, exact: bool) -> None:
        """A batch arrived. `exact` rows come from the loader's own arithmetic, and not from a tensor's shape."""
        self._count(_FETCHES, rows)
        self._fetches_waiting += 1
        self._batches += 1
        self._fetched_rows = rows
        self._fetch_is_exact = exact
        self._backward_is_fed = True

    def exhausted(self) -> None:
        """The loader had no more."""
        if self.row:
            self.row[_FLAGS] |= EXHAUSTED
        self._fetches_waiting = 0

    def begin_forward(self, root: int, rows: int, holds_state: bool = True, evaluating: bool = False) -> bool:
        """A module is called from outside any other. Returns whether it is the first of its segment."""
        roots = self._roots
        if roots:
            # An activation or a loss may be used twice in one pass; a module with weights that recurs is a new pass.
            if not (self.generating or root == roots[0] or (holds_state and root in roots) or len(roots) > _MOST_ROOTS):
                roots.append(root)
                return False
            self._cut()
        elif self.row is None or self._had_backward:
            self._cut()
        roots.append(root)
        waiting = self._fetches_waiting
        if waiting == 1 and (self._fetch_is_exact or not rows) and not self.generating:
            rows = self._fetched_rows
        self._rows = rows
        row = self._count(_FORWARDS, rows)
        if waiting or self.generating:
            self._count(_FED_FORWARDS, rows)
            self._fetches_waiting = 0
        row[_EVALUATIONS] += evaluating
        return True

    def begin_backward(self) -> None:
        """Gradients are asked for."""
        if self._had_backward:
            if self._roots:
                return
            # No module marks where such a step begins, so it begins where the last one fell silent.
            self._cut(self.row[_END] if self.row else None)
        elif self.row is None:
            self._cut()
        self._had_backward = self.training = True
        rows = self._rows or (self._fetched_rows if self._backward_is_fed else 0)
        self._count(_BACKWARDS, rows)
        if self._backward_is_fed:
            self._count(_FED_BACKWARDS, rows)
            self._backward_is_fed = False

    def updated(self) -> None:
        """An optimizer has stepped."""
        if self.row:
            self.row[_UPDATES] += 1
            self.row[_END] = self._clock()

    def mark(self, rows: int) -> None:
        """The script says that a step starts here."""
        if self._marked:
            self._on_step()
        self._marked = True
        self._cut()
        self._count(_MARKS, rows)

    def touch(self) -> None:
        """A probed call has returned."""
        if self.row:
            self.row[_END] = self._clock()

    def forget(self) -> None:
        """Drop all that has been counted."""
        self.finished.clear()
        self.row = None
        self._stride, self._rows_at_stride = 1, 0

    def leave_untimed(self) -> None:
        """Keep the running segment out of the timings."""
        if self.row:
            self.row[_FLAGS] |= UNTIMED

    def _count(self, index: int, rows: int) -> list[int]:
        row = self.row or self._cut()
        row[index] += 1
        row[index + 1] += rows
        return row

    def _end_pass(self, fetching: bool) -> None:
        self._passes += 1
        if self.generating or self._passes > MOST_PASSES:
            self.several_passes, self._batches = False, 0
        if fetching:
            self.several_passes = self._batches == 1 < self._passes
            self._passes = self._batches = 0
        if fetching or not self.several_passes:
            self._on_step()

    def _cut(self, at_ns: int | None = None, fetching: bool = False) -> list[int]:
        was_untimed = self.untimed
        if not self._marked and (self._had_backward or (self._roots and not self.training)):
            self._end_pass(fetching)
        self._roots.clear()
        self._had_backward = False
        self._rows = 0
        self._segments_in_row += 1
        row = self.row
        if row is None or self._segments_in_row >= self._stride or was_untimed or self.untimed:
            if row is not None:
                self.finished.append(row)
                self._rows_at_stride += 1
                if self._rows_at_stride == ROWS_PER_DOUBLING:
                    self._stride, self._rows_at_stride = self._stride * 2, 0
            # Read after on_step, so that closing the operator window is charged to the window's own last step.
            now = at_ns if at_ns is not None and not was_untimed else self._clock()
            self.row = row = [now, now, UNTIMED if self.untimed else 0] + [0] * (len(COLUMNS) - 3)
            self._segments_in_row = 0
        return row
