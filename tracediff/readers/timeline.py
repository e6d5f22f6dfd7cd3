"""Arithmetic on what was happening at each instant, in arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tracediff.model.builder import StackTable
from tracediff.model.frames import Frame
from tracediff.model.run import Column, Samples, Stack, column

IDLE = 0
"""The value where nothing is happening, and the index of the empty stack."""
MAX_DEPTH = 1000
_PIECES_PER_SPAN = 8


class Stacks(StackTable):
    """A table whose first stack is the empty one."""

    def __init__(self) -> None:
        super().__init__(stacks=[()])

    def ids(self, stack: int) -> Stack:
        """One stack's frame indices."""
        return self._stacks[stack]

    def frames_of(self, stack: int) -> list[Frame]:
        """One stack's frames."""
        return [self._frames[frame] for frame in self._stacks[stack]]

    def of(self, frames: Sequence[Frame]) -> int:
        """The index of the stack of these frames."""
        return self.stack(map(self.frame, frames))

    def called(self, callers: Column, frames: Column) -> Column:
        """Each caller's stack with one more frame."""
        return map_pairs(callers, frames, lambda stack, frame: self.stack((*self._stacks[stack], frame)))

    def joined(self, outer: Column, inner: Column) -> Column:
        """Each outer stack with an inner one on top."""
        return map_pairs(outer, inner, lambda first, second: self.stack(self._stacks[first] + self._stacks[second]))


@dataclass(frozen=True, eq=False)
class Timeline:
    """`value[i]` holds from `edge_ns[i]` to the next edge. Before the first edge and from the last, it is `IDLE`."""

    edge_ns: Column
    value: Column

    @classmethod
    def of(cls, start_ns: Column, end_ns: Column, value: Column) -> "Timeline":
        """From intervals in any order. Where they overlap, the one that began first holds."""
        order = _outermost_first(start_ns, end_ns)
        start_ns, end_ns, value = start_ns[order], end_ns[order], value[order]
        start_ns = np.maximum(start_ns, _covered_until(end_ns))
        shown = end_ns > start_ns
        edge_ns = np.column_stack((start_ns[shown], end_ns[shown])).ravel()
        values = np.column_stack((value[shown], np.full(shown.sum(), IDLE))).ravel()
        last = _last_of_each(edge_ns)
        return cls(edge_ns[last], values[last])

    def at(self, time_ns: Column) -> Column:
        """The value at each of these times."""
        return column(np.append(IDLE, self.value)[np.searchsorted(self.edge_ns, time_ns, side="right")])

    def busy_until(self, time_ns: Column) -> Column:
        """How much time before each of these times was not idle."""
        if not len(self.edge_ns):
            return np.zeros_like(time_ns)
        busy = self.value != IDLE
        before_ns = np.append(0, np.cumsum(np.diff(self.edge_ns) * busy[:-1]))
        index = np.maximum(np.searchsorted(self.edge_ns, time_ns, side="right") - 1, 0)
        return column(before_ns[index] + np.maximum(time_ns - self.edge_ns[index], 0) * busy[index])

    def busy_within(self, start_ns: Column, end_ns: Column) -> Column:
        """How much of each interval was not idle."""
        return self.busy_until(end_ns) - self.busy_until(start_ns)

    @property
    def busy_ns(self) -> int:
        """All the time that was not idle."""
        return int(self.stretches()[1].sum())

    def stretches(self) -> tuple[Column, Column]:
        """The value and the length of each stretch that is not idle, in order."""
        busy = self.value[:-1] != IDLE
        return self.value[:-1][busy], np.diff(self.edge_ns)[busy]

    def combined(self, other: "Timeline", combine: Callable[[Column, Column], Column]) -> "Timeline":
        """A function of this timeline's value and another's."""
        edge_ns = np.sort(np.concatenate((self.edge_ns, other.edge_ns)), kind="stable")
        edge_ns = edge_ns[_last_of_each(edge_ns)]
        return Timeline(edge_ns, combine(self.at(edge_ns), other.at(edge_ns)))

    def over(self, other: "Timeline") -> "Timeline":
        """This timeline, with `other` showing through wherever it is idle."""
        if not len(self.edge_ns):
            return other
        return self.combined(other, lambda top, below: np.where(top != IDLE, top, below))

    def samples(self, start_ns: Column, end_ns: Column) -> Samples:
        """The time of each value in each of these ordered, disjoint windows. It sums to their length exactly."""
        edge_ns = np.concatenate((start_ns[:1], self.edge_ns, end_ns[-1:]))
        edge_ns[0], edge_ns[-1] = edge_ns.min(), edge_ns.max()
        value = np.append(IDLE, self.value)
        window, piece, from_ns, until_ns = _cut(start_ns, end_ns, edge_ns[:-1], edge_ns[1:])
        values = int(value.max()) + 1
        keys, group = distinct(window * values + value[piece])
        weight_ns = totals(group, until_ns - from_ns, len(keys))
        keys, weight_ns = keys[weight_ns > 0], weight_ns[weight_ns > 0]
        return Samples((start_ns + (end_ns - start_ns) // 2)[keys // values], keys % values, weight_ns)


def nest(start_ns: Column, end_ns: Column, frame: Column, stacks: Stacks) -> tuple[Timeline, Column]:
    """One thread's stack at each instant, and each span's self time.

    The stack is every open span, oldest first. That needs no proper nesting, so spans that cross lose no time and
    none goes negative. Each pass peels off the oldest open span at every instant, which is one level of the stacks.
    """
    self_ns = np.zeros(len(frame), dtype=np.int64)
    span = _outermost_first(start_ns, end_ns)
    start_ns, end_ns = start_ns[span], end_ns[span]
    opens: list[tuple[Column, Column]] = []
    closes: list[tuple[Column, Column]] = []
    level: tuple[Column, Column, Column, Column] | None = None
    # Thousands of spans that all cross each other would be cut into millions. Past a budget, callers keep the time.
    pieces_left = _PIECES_PER_SPAN * len(span) + 100_000
    while len(span) and len(opens) < MAX_DEPTH and pieces_left > 0:
        covered_ns = _covered_until(end_ns)
        oldest = np.flatnonzero(end_ns > covered_ns)
        from_ns, until_ns, owner = np.maximum(start_ns[oldest], covered_ns[oldest]), end_ns[oldest], span[oldest]
        caller = np.full(len(owner), IDLE)
        if level:
            level_from_ns, level_until_ns, level_owner, level_stack = level
            piece, parent, from_ns, until_ns = _cut(from_ns, until_ns, level_from_ns, level_until_ns)
            owner, caller = owner[piece], level_stack[parent]
            np.subtract.at(self_ns, level_owner[parent], until_ns - from_ns)
        np.add.at(self_ns, owner, until_ns - from_ns)
        stack = stacks.called(caller, frame[owner])
        level = from_ns, until_ns, owner, stack
        opens.append((from_ns, stack))
        closes.append((until_ns, caller))
        pieces_left -= len(owner)
        deeper = np.flatnonzero(start_ns < covered_ns)
        span, start_ns, end_ns = span[deeper], start_ns[deeper], np.minimum(end_ns, covered_ns)[deeper]
    # At one instant the inner spans close first and the outer ones open first, so the last change is the one to keep.
    changes = [(column(), column()), *reversed(closes), *opens]
    edge_ns = np.concatenate([times for times, _ in changes])
    order = np.argsort(edge_ns, kind="stable")
    order = order[_last_of_each(edge_ns[order])]
    return Timeline(edge_ns[order], np.concatenate([values for _, values in changes])[order]), self_ns


def innermost(start_ns: Column, end_ns: Column, value: Column) -> Timeline:
    """The value of the youngest open span at each instant."""
    stacks = Stacks()
    timeline, _ = nest(start_ns, end_ns, value, stacks)
    return Timeline(timeline.edge_ns, column([stack[-1] if stack else IDLE for stack in stacks.stacks])[timeline.value])


def totals(group: Column, values: Column, groups: int) -> Column:
    """The exact sum of the values in each group."""
    sums = np.zeros(groups, dtype=np.int64)
    np.add.at(sums, group, values)
    return sums


def distinct(keys: Column) -> tuple[Column, Column]:
    """The distinct non-negative keys in order, and each key's place among them."""
    size = int(keys.max(initial=0)) + 1
    if size > 8 * len(keys):
        return np.unique(keys, return_inverse=True)
    present = np.zeros(size, dtype=bool)  # Counting beats sorting when keys repeat this much.
    present[keys] = True
    return np.flatnonzero(present), column((np.cumsum(present) - 1)[keys])


def map_pairs(first: Column, second: Column, function: Callable[[int, int], int]) -> Column:
    """`function` of each pair, called once for each distinct one."""
    base = int(second.max(initial=0)) + 1
    keys, place = distinct(first * base + second)
    return column([function(*divmod(key, base)) for key in keys.tolist()])[place]


def _outermost_first(start_ns: Column, end_ns: Column) -> Column:
    """The intervals that have a length, by start, then longest first, then as given."""
    order = np.flatnonzero(end_ns > start_ns)
    order = order[np.argsort(start_ns[order], kind="stable")]
    ties = np.diff(start_ns[order]) == 0
    tied = np.flatnonzero(np.append(ties, False) | np.append(False, ties))
    order[tied] = order[tied][np.lexsort((-end_ns[order[tied]], start_ns[order[tied]]))]
    return order


def _covered_until(end_ns: Column) -> Column:
    """For each interval, the latest end among those before it."""
    return np.maximum.accumulate(np.append(np.iinfo(np.int64).min, end_ns))[:-1]


def _last_of_each(ordered: Column) -> Column:
    return np.flatnonzero(np.append(ordered[1:] != ordered[:-1], True)[: len(ordered)])


def _cut(
    start_ns: Column, end_ns: Column, cell_start_ns: Column, cell_end_ns: Column
) -> tuple[Column, Column, Column, Column]:
    """Cut intervals along ordered, disjoint cells that cover them: each piece's interval, cell, start and end."""
    first = np.searchsorted(cell_start_ns, start_ns, side="right") - 1
    if (end_ns <= cell_end_ns[first]).all():
        return np.arange(len(first)), first, start_ns, end_ns
    counts = np.maximum(np.searchsorted(cell_start_ns, end_ns, side="left") - first, 0)
    interval = np.repeat(np.arange(len(first)), counts)
    cell = np.arange(len(interval)) + (first - np.cumsum(counts) + counts)[interval]
    return (
        interval,
        cell,
        np.maximum(start_ns[interval], cell_start_ns[cell]),
        np.minimum(end_ns[interval], cell_end_ns[cell]),
    )
