"""Which of the changed packages made the time rise.

Swapping them one after another, likeliest first, makes a line of versions from the good environment to the bad one.
The package at which the time rises is then swapped alone, and if that is harmless, its partners are looked for.
"""

import contextlib
import itertools
from collections.abc import Callable, Mapping, Sequence

from tracediff.experiments.bisect.search import CannotRunError, Judge, Rise, Search, Step

Swapped = frozenset[str]
"""The packages that are taken from the bad environment."""


class SwapSearch(Search[Swapped]):
    """`suspects` gives the packages in order, each with its weight. It is called only if the ends differ."""

    def __init__(
        self,
        changed: Swapped,
        suspects: Callable[[], Mapping[str, float]],
        judge: Judge[Swapped],
        watch: Callable[[Sequence[Swapped]], None] = lambda _: None,
    ) -> None:
        super().__init__([frozenset(), changed], judge, watch)
        self._suspects = suspects() if self.ends_differ else {}
        if self._suspects:
            self.line = list(itertools.accumulate(({name} for name in self._suspects), _with, initial=self.line[0]))

    def _weights(self) -> Sequence[float]:
        return list(self._suspects.values())

    def _confirm(self, low: int, high: int, gap: Rise) -> Step[Swapped]:
        """The step's `before` holds only the partners without which the packages that it adds are harmless."""
        added = self.line[high] - self.line[low]
        alone = self._adding(added, frozenset()) if low else None
        if alone and gap.value - alone.rise.value < self.notable and alone.rise.shows(self.notable):
            return alone
        step = super()._confirm(low, high, gap)
        if not low or not step.rise.shows(self.notable):
            return Step(step.before, step.after, step.rise)
        partners: Swapped = frozenset()
        trial, end = alone, low
        while not (trial and trial.rise.shows(max(self.notable, step.rise.value / 2))):
            if not end:
                return Step(step.before, step.after, step.rise)
            end, found = self._partner(added, partners, end, step.rise.value)
            partners |= found
            trial = self._adding(added, partners)
        return trial

    def _partner(self, added: Swapped, partners: Swapped, end: int, effect: float) -> tuple[int, Swapped]:
        """The first package in whose presence `added` does its harm, or runs at all; and how many come before it."""

        def level(index: int, mark: float, span: float) -> float:
            before = self.line[index] | partners
            try:
                return self._measure(before, before | added, "halving", lambda rise: rise.clear_of(mark)).value
            except CannotRunError as error:
                if error.version == before:
                    raise
                return 0.0

        low, high = self._halve(0, end, effect, level)
        return low, self.line[high] - self.line[low]

    def _adding(self, added: Swapped, before: Swapped) -> Step[Swapped] | None:
        """None if that mixture does not run."""
        with contextlib.suppress(CannotRunError):
            after = before | added
            rise = self._afresh(before, after)
            if before in self.levels:
                self.levels.setdefault(after, self.levels[before] + rise)
            return Step(before, after, rise)
        return None


def _with(swapped: Swapped, more: set[str]) -> Swapped:
    return swapped | more
