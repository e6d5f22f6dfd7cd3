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
    "detached",  # Forward passes that record nothing for a backward pass.
    "forward_tokens",
    "backward_tokens",
)
(_START, _END, _FLAGS, _FETCHES, _FETCH_ROWS, _FORWARDS, _FORWARD_ROWS, _FED_FORWARDS, _FED_FORWARD_ROWS) = range(9)
(_BACKWARDS, _BACKWARD_ROWS, _FED_BACKWARDS, _FED_BACKWARD_ROWS, _MARKS, _MARK_ROWS) = range(9, 15)
(_EVALUATIONS, _UPDATES, _DETACHED, _FORWARD_TOKENS, _BACKWARD_TOKENS) = range(15, len(COLUMNS))
_EMPTY_ROW = [0] * len(COLUMNS)

EPOCH_START = 1
UNTIMED = 2
FETCHING = 4
EXHAUSTED = 8

ROWS_PER_DOUBLING = 8192
MOST_PASSES = 32
"""Up to this many passes over one fetched batch are one step. More are steps that reuse a batch."""
_MOST_ROOTS = 256
_MOST_OPTIMIZERS = 4
"""More updates than this after one pass began are a loop of their own, which that pass only came before."""
_MOST_SWITCHES = 4 * ROWS_PER_DOUBLING
"""So many rows may be spent on keeping training and other passes apart, in a run whose segments share rows."""


class Segments:
    """The loop's events in, rows of `COLUMNS` out.

    This runs in every step, where each Python call costs about a thousandth of a small one, so it makes few.
    """

    def __init__(self, clock: Callable[[], int], on_step: Callable[[], None]) -> None:
        self._clock = clock
        self._on_step = on_step
        self.finished: list[list[int]] = []
        self.row: list[int] | None = None
        self.steps = 0
        """How many things like a step have ended."""
        self.updates = 0
        self.due_step = self.due_ns = 0
        """`on_step` is called at the end of a step, once either of these has been reached."""
        self.began_ns = 0
        """When the running segment did."""
        self.active_ns = 0
        """When a probed call last returned. The probes set it."""
        self.exact_rows = 0
        """The size of the batch that awaits its forward pass, if the loader knew it."""
        self.untimed = False
        self.training = False
        self.generating = False
        """Set inside `generate`, where each forward pass is a step."""
        self.several_passes = False
        """Whether the last batch was put through more than one pass, so that only a fetch ends a step."""
        self._stride = 1
        """How many segments share a row."""
        self._rows_at_stride = 0
        self._segments_in_row = 0
        self._passes = self._batches = 0
        self.marked = False
        self._roots: list[int] = []
        self._rows = self._tokens = 0
        self._forward_is_fed = self._detached = self._had_backward = False
        self._switches = self._updates_before = 0
        self._fetches_waiting = 0
        self._fetched_rows = 0
        self._backward_is_fed = False

    @property
    def in_forward(self) -> bool:
        """Whether the running segment has called a model."""
        return bool(self._roots)

    def running_row(self) -> list[int] | None:
        """The row that is not finished yet."""
        row = self.row
        return row and [row[_START], max(row[_START], self.active_ns), *row[_FLAGS:]]

    def just_active(self) -> bool:
        """Whether a probed call returned within the last second."""
        return self.row is not None and self._clock() - self.active_ns < 1_000_000_000

    def begin_fetch(self, new_epoch: bool) -> None:
        """The loop asks a loader for an iterator or for a batch."""
        self._cut(True)[_FLAGS] |= FETCHING | EPOCH_START if new_epoch else FETCHING

    def fetched(self, rows: int, exact: bool) -> None:
        """A batch arrived. `exact` rows come from the loader's own arithmetic, and not from a tensor's shape."""
        row = self.row or self._cut()
        row[_FETCHES] += 1
        row[_FETCH_ROWS] += rows
        self.exact_rows = rows if exact and not self._fetches_waiting else 0
        self._fetches_waiting += 1
        self._batches += 1
        self._fetched_rows = rows
        self._backward_is_fed = True

    def exhausted(self) -> None:
        """The loader had no more."""
        if self.row:
            self.row[_FLAGS] |= EXHAUSTED
        self._fetches_waiting = self.exact_rows = 0

    def joins_pass(self, root: int, holds_state: bool) -> bool:
        """A model is called from outside any other. Returns whether that is a later part of the running pass."""
        roots = self._roots
        # An activation or a loss may be used twice in one pass; a module with weights that recurs is a new pass.
        if not roots or self.generating or root == roots[0] or (holds_state and root in roots):
            return False
        roots.append(root)
        return len(roots) <= _MOST_ROOTS

    def begin_forward(
        self, root: int, rows: int, tokens: int = 0, evaluating: bool = False, detached: bool = False
    ) -> None:
        """A pass begins. `detached` if it records nothing for a backward pass."""
        roots, row = self._roots, self.row
        missed = False
        if roots or row is None or self._had_backward:
            # Another model that follows a step looks like its end, until it is called again.
            missed = detached and self._had_backward and len(roots) > 1 and root == roots[-1] != roots[0]
            row = self._cut()
        if detached is not self._detached:
            self._detached = detached
            if row[_FORWARDS] and self._switches < _MOST_SWITCHES:
                self._switches += 1
                row = self._new_row(self.began_ns)
        roots.append(root)
        if not rows and self._fetches_waiting == 1 and not self.generating:
            rows = self._fetched_rows
        self._rows, self._tokens = rows, tokens
        row[_FORWARDS] += 1
        row[_FORWARD_ROWS] += rows
        row[_FORWARD_TOKENS] += tokens
        self._forward_is_fed = self._fetches_waiting > 0 or self.generating
        if self._forward_is_fed:
            row[_FED_FORWARDS] += 1
            row[_FED_FORWARD_ROWS] += rows
            self._fetches_waiting = self.exact_rows = 0
        if evaluating:
            row[_EVALUATIONS] += 1 + missed
        if detached:
            row[_DETACHED] += 1 + missed
            if missed:
                row[_FORWARDS] += 1
                row[_FORWARD_ROWS] += rows

    def correct_rows(self, rows: int) -> None:
        """The running pass has turned out to hold this many."""
        if self.row and self._roots and not self._had_backward:
            self.row[_FORWARD_ROWS] += rows - self._rows
            self.row[_FED_FORWARD_ROWS] += (rows - self._rows) * self._forward_is_fed
            self._rows = rows

    def add_tokens(self, tokens: int) -> None:
        """The passes so far have had this many more than were counted, or fewer."""
        if self.row:
            self.row[_FORWARD_TOKENS] += tokens

    def end_trained_pass(self) -> None:
        """The next model call begins a segment if this one has had its backward pass, whichever model it is."""
        if self._had_backward:
            self._roots.clear()

    def begin_backward(self) -> None:
        """Gradients are asked for."""
        if self._had_backward:
            if self._roots:
                updates = self.updates - self._updates_before
                if updates <= _MOST_OPTIMIZERS or self.row is None:
                    return
                self.row[_BACKWARDS] += updates - 1
                self.row[_BACKWARD_ROWS] += (updates - 1) * self._rows
            # No module marks where such a step begins, so it begins where the last one fell silent.
            self._cut(at_ns=max(self.active_ns, self.began_ns))
        row = self.row or self._cut()
        if not self.training:
            self.training, self.due_step = True, 0
        self._had_backward = True
        rows = self._rows or (self._fetched_rows if self._backward_is_fed else 0)
        row[_BACKWARDS] += 1
        row[_BACKWARD_ROWS] += rows
        row[_BACKWARD_TOKENS] += self._tokens
        if self._backward_is_fed:
            row[_FED_BACKWARDS] += 1
            row[_FED_BACKWARD_ROWS] += rows
            self._backward_is_fed = False

    def updated(self) -> None:
        """An optimizer has stepped."""
        self.updates += 1
        if self.row:
            self.row[_UPDATES] += 1

    def mark(self, rows: int) -> None:
        """The script says that a step starts here."""
        row = self._cut(ends_step=self.marked)
        self.marked = True
        row[_MARKS] += 1
        row[_MARK_ROWS] += rows

    def touch(self) -> None:
        """A probed call has returned."""
        self.active_ns = self._clock()

    def forget(self) -> None:
        """Drop all that has been counted."""
        self.finished.clear()
        self.row = None
        self._stride, self._rows_at_stride = 1, 0

    def leave_untimed(self) -> None:
        """Keep the running segment out of the timings."""
        if self.row:
            self.row[_FLAGS] |= UNTIMED

    def _cut(self, fetching: bool = False, ends_step: bool = False, at_ns: int = 0) -> list[int]:
        now, was_untimed = self._clock(), self.untimed
        if not self.marked and (self._had_backward or (self._roots and not self.training)):
            self._passes += 1
            if self.generating or self._passes > MOST_PASSES:
                self.several_passes, self._batches = False, 0
            if fetching:
                if (self._batches == 1 < self._passes) is not self.several_passes:
                    self.several_passes, self.due_step = not self.several_passes, 0
                self._passes = self._batches = 0
            ends_step = ends_step or fetching or not self.several_passes
        if ends_step:
            self.steps += 1
            if self.steps >= self.due_step or now >= self.due_ns:
                self._on_step()
                now = self._clock()  # Closing the operator window is charged to the window's own last step.
        self._roots.clear()
        self._had_backward, self._updates_before = False, self.updates
        self._rows = self._tokens = 0
        self._segments_in_row += 1
        self.began_ns = now = at_ns if at_ns and not was_untimed else now
        row = self.row
        if row is None or self._segments_in_row >= self._stride or was_untimed or self.untimed:
            self._rows_at_stride += row is not None
            if self._rows_at_stride == ROWS_PER_DOUBLING:
                self._stride, self._rows_at_stride = self._stride * 2, 0
            return self._new_row(now)
        return row

    def _new_row(self, start_ns: int) -> list[int]:
        if row := self.row:
            row[_END] = self.active_ns if self.active_ns > row[_START] else row[_START]
            self.finished.append(row)
        self.row = row = _EMPTY_ROW[:]
        row[_START], self._segments_in_row = start_ns, 0
        if self.untimed:
            row[_FLAGS] = UNTIMED
        return row
