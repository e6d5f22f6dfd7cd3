"""A short cut past `Segments` for a step that makes the same calls as the one before, as nearly every step does.

The job's arithmetic empties the processor's caches, so each bytecode of a probe costs several times what it would in a
tight loop. Here a call that was foreseen is only ticked off. At the first one that was not, `Segments` is told of those
that it missed, and so the rows come out the same either way.
"""

from __future__ import annotations

from typing import Any, Callable, Sequence, Tuple

from tracediff_collectors.segments import FIRST_COUNT, ROWS_PER_DOUBLING, Segments

_Call = Tuple[Any, ...]
"""A method of `Segments`, and its arguments."""
_Link = Tuple[_Call, Any, Sequence[_Call]]
"""The call that is foreseen, the link after it, and the step's calls before it."""

_fetched, _begin_forward = Segments.fetched, Segments.begin_forward
_FETCH, _BACKWARD, _UPDATE = (Segments.begin_fetch, False), (Segments.begin_backward,), (Segments.updated,)
_UNFORESEEN: _Link = ((), None, ())
PATIENCE = 256
"""After so many calls that were not foreseen, the short cut costs more than it saves."""


class Repeats:
    """Takes the loop's events in place of `segments`, until it calls `give_up`."""

    def __init__(self, segments: Segments, clock: Callable[[], int], give_up: Callable[[], None]) -> None:
        self._segments = segments
        self._clock = clock
        self._give_up = give_up
        self.patience = PATIENCE
        self._link = self._first_link = _UNFORESEEN
        self._calls: list[_Call] = []
        self._calls_before: list[_Call] = []
        self._first_step = self._last_step = 0
        self._counts: list[int] = []
        """Of one step."""
        self._row_text = ""
        """The flags and counts of a whole row of such steps. As text, they cost next to nothing to write."""

    @property
    def in_forward(self) -> bool:
        """See `Segments`, as for the methods below."""
        return len(self._link[2]) > 1 or self._segments.in_forward

    def running_row(self) -> list[int] | None:
        """This may run in a signal handler, and so changes nothing."""
        row, link = self._segments.running_row(), self._link
        if row and link is not _UNFORESEEN:
            self._add_whole_steps(row)
            row[FIRST_COUNT:] = map(sum, zip(row[FIRST_COUNT:], _counts_of(self._rehearse(link[2]))))
        return row

    def begin_fetch(self, new_epoch: bool) -> None:
        segments, now = self._segments, self._clock()
        if self._link[0] is not _FETCH or new_epoch or segments.steps >= self._last_step or now >= segments.due_ns:
            self._begin_anew(new_epoch)
            return
        self._link = self._first_link
        segments.steps += 1
        segments.began_ns = now
        segments.segments_in_row += 1
        if segments.segments_in_row == segments.stride:
            row: Any = segments.row
            ended = (row[0], segments.active_ns, self._row_text)
            row[0], segments.segments_in_row = now, 0
            segments.rows_at_stride += 1
            segments.finished.append(ended)

    def fetched(self, rows: int, exact: bool) -> None:
        link = self._link
        if link[0] == (_fetched, rows, exact):
            self._link = link[1]
            self._segments.exact_rows = rows if exact else 0
        else:
            self._pass_on(_fetched, rows, exact)

    def begin_forward(self, root: int, rows: int, holds_state: bool = True, evaluating: bool = False) -> bool:
        link = self._link
        if link[0] == (_begin_forward, root, rows, holds_state, evaluating):
            self._link = link[1]
            self._segments.exact_rows = 0
            return link is self._first_link[1]
        return bool(self._pass_on(_begin_forward, root, rows, holds_state, evaluating))

    def begin_backward(self) -> None:
        link = self._link
        if link[0] == _BACKWARD:
            self._link = link[1]
        else:
            self._pass_on(*_BACKWARD)

    def updated(self) -> None:
        link = self._link
        if link[0] == _UPDATE:
            self._link = link[1]
        else:
            self._pass_on(*_UPDATE)

    def exhausted(self) -> None:
        self._pass_on(Segments.exhausted)

    def mark(self, rows: int) -> None:
        self._pass_on(Segments.mark, rows)

    def set_generating(self, generating: bool) -> None:
        self._pass_on(Segments.set_generating, generating)

    def _pass_on(self, *call: Any) -> Any:
        link, self._link = self._link, _UNFORESEEN
        if link is not _UNFORESEEN and self._segments.row:
            self._add_whole_steps(self._segments.row)
            self._calls = list(link[2])
            _make(self._calls, self._segments)
        self._calls.append(call)
        self.patience -= 1
        if self.patience <= 0:
            self._calls = []
            self._give_up()
        return call[0](self._segments, *call[1:])

    def _begin_anew(self, new_epoch: bool) -> None:
        """Cut the long way, and foresee the step that begins if the last two were alike."""
        segments = self._segments
        self._pass_on(Segments.begin_fetch, new_epoch)
        calls, before = self._calls[:-1], self._calls_before
        self._calls, self._calls_before = [], calls
        if new_epoch or calls != before or self.patience <= 0 or not segments.settled:
            return
        if [call[0] for call in calls[:2]] != [_fetched, _begin_forward]:
            return
        rehearsal = self._rehearse(calls)
        counts, flags = _counts_of(rehearsal), (rehearsal.row or [])[FIRST_COUNT - 1]
        rehearsal.begin_fetch(False)
        if len(rehearsal.finished) != 1 or rehearsal.steps != 1 or not rehearsal.settled:
            return
        # Only `Segments` ends a row that began with other steps, doubles the stride, or reports a step that is due.
        whole_rows = 0 if segments.segments_in_row else ROWS_PER_DOUBLING - 1 - segments.rows_at_stride
        room = (whole_rows + 1) * segments.stride - segments.segments_in_row - 1
        self._first_step, self._last_step = segments.steps, min(segments.steps + room, segments.due_step - 1)
        self._counts, self._row_text = counts, " ".join(map(str, (flags, *(n * segments.stride for n in counts))))
        link: _Link = (_FETCH, None, calls)
        for place in reversed(range(len(calls))):
            link = (calls[place], link, calls[:place])
        self._link = self._first_link = link

    def _add_whole_steps(self, row: list[int]) -> None:
        steps = min(self._segments.steps - self._first_step, self._segments.segments_in_row)
        for column, count in enumerate(self._counts, FIRST_COUNT):
            row[column] += steps * count

    def _rehearse(self, calls: Sequence[_Call]) -> Segments:
        rehearsal = Segments(int, lambda: None)
        rehearsal.training = self._segments.training
        _make((_FETCH, *calls), rehearsal)
        return rehearsal


def _make(calls: Sequence[_Call], segments: Segments) -> None:
    for method, *arguments in calls:
        method(segments, *arguments)


def _counts_of(segments: Segments) -> list[int]:
    return (segments.row or [])[FIRST_COUNT:]


def whole_row(row: Sequence[Any]) -> list[int]:
    """A finished row with its text, if it has any, as numbers."""
    return [row[0], row[1], *map(int, row[2].split())] if isinstance(row[2], str) else list(row)
