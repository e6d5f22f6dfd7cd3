"""Where, along a line of versions, the time rises. Nothing here installs or runs anything: a judge does.

Halving always ends at some pair, even after a wrong turn. So that pair is measured afresh, and whatever part of the
gap it does not hold is looked for on either side of it. This mends wrong turns, and finds further slowdowns.
"""

import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, Protocol, TypeVar

Version = TypeVar("Version", bound=Hashable)
Asked = TypeVar("Asked", contravariant=True)
Purpose = Literal["ends", "halving", "side", "confirming"]

SMALLEST_GAP = math.log(1.03)
"""Two copies of one program in different folders can differ by a little less, through the layout of their memory."""
_NOTABLE_SHARE = 0.2
NOTABLE_GAP = math.log(1.15)
"""A rise is worth finding if it is this share of the whole gap, or this large."""
_SHARP = 0.25
"""An interval that reaches less than this share of a gap to either side tells its half from none and from all."""
_REPORTABLE = 0.1
"""The same for a figure that goes into the answer."""
_MOST_DESCENTS = 6
"""A time that creeps up with every version would otherwise have them all tried."""


@dataclass(frozen=True, slots=True)
class Rise:
    """The logarithm of one version's time over another's, and how far its 95% interval reaches to either side."""

    value: float
    margin: float

    def __add__(self, other: "Rise") -> "Rise":
        return Rise(self.value + other.value, math.hypot(self.margin, other.margin))

    def __neg__(self) -> "Rise":
        return Rise(-self.value, self.margin)

    def pooled(self, other: "Rise") -> "Rise":
        """Of two independent measurements of one rise. The sharper counts for more."""
        both = math.hypot(self.margin, other.margin)
        weight = (other.margin / both) ** 2 if both else 0.5
        return Rise(weight * self.value + (1 - weight) * other.value, self.margin * math.sqrt(weight))

    def shows(self, least: float) -> bool:
        """Whether it is beyond noise, and seems to be at least this large."""
        return self.value > self.margin and self.value >= least

    def clear_of(self, mark: float) -> bool:
        """Whether the interval lies on one side of `mark`."""
        return abs(self.value - mark) > self.margin

    @property
    def sharp(self) -> bool:
        """Whether it is known well enough to be halved."""
        return self.margin < _SHARP * abs(self.value)

    @property
    def ratios(self) -> tuple[float, float, float]:
        """The ratio, and the ends of its interval."""
        return math.exp(self.value), math.exp(self.value - self.margin), math.exp(self.value + self.margin)


class CannotRunError(Exception):
    """A version would not install, or the job failed under it."""

    def __init__(self, version: Hashable, reason: str, details: str = "") -> None:
        self.version = version
        self.reason = reason
        self.details = details


class Judge(Protocol[Asked]):
    """Measures two versions against each other."""

    def __call__(self, before: Asked, after: Asked, purpose: Purpose, enough: Callable[[Rise], bool]) -> Rise:
        """It may stop as soon as `enough` says so. Another purpose needs other runs. Raises `CannotRunError`."""


@dataclass(frozen=True)
class Step(Generic[Version]):
    """Two neighbours that were measured against each other once they had been picked, and differ."""

    before: Version
    after: Version
    rise: Rise
    skipped: tuple[Version, ...] = ()


class Search(Generic[Version]):
    """One search from the first of `line`, which is good, to the last. `watch` is told what is left before a trial."""

    def __init__(
        self,
        line: Sequence[Version],
        judge: Judge[Version],
        watch: Callable[[Sequence[Version]], None] = lambda _: None,
    ) -> None:
        self.line = line
        self._judge = judge
        self._watch = watch
        self.gap = judge(line[0], line[-1], "ends", lambda rise: rise.sharp)
        self.levels = {line[0]: Rise(0, 0), line[-1]: self.gap}
        """Of each version that ran, against the good end."""
        self.broken: dict[Version, str] = {}
        self.notable = min(_NOTABLE_SHARE * self.gap.value, NOTABLE_GAP)

    @property
    def ends_differ(self) -> bool:
        """Whether the bad end is slower, so that there is something to find."""
        return self.gap.shows(SMALLEST_GAP)

    def steps(self) -> list[Step[Version]]:
        """The slowdowns, largest first."""
        found = []
        ranges = [(self.gap, 0, len(self.line) - 1)] if self.ends_differ else []
        for _ in range(_MOST_DESCENTS):
            if not ranges:
                break
            ranges.sort(key=lambda entry: entry[0].value)
            gap, first, last = ranges.pop()
            low, high = self._descend(first, last, gap)
            step = self._confirm(low, high, gap)
            if step.rise.shows(self.notable):
                found.append(step)
                if gap.value - step.rise.value < self.notable:
                    continue
            for start, end in ((first, low), (high, last)):
                if start < end and (side := self._side(start, end)).shows(self.notable):
                    ranges.append((side, start, end))
        return sorted(found, key=lambda step: -step.rise.value)

    def _weights(self) -> Sequence[float]:
        """How likely the time is to rise from each version to the next."""
        return [1.0] * (len(self.line) - 1)

    def _confirm(self, low: int, high: int, gap: Rise) -> Step[Version]:
        before, after = self.line[low], self.line[high]
        return Step(before, after, self._afresh(before, after), tuple(self.line[low + 1 : high]))

    def _afresh(self, before: Version, after: Version) -> Rise:
        """The runs that led to a pair may owe that to luck, so they have no say in whether it differs."""
        return self._measure(
            before, after, "confirming", lambda rise: rise.margin < _REPORTABLE * rise.value or self._slight(rise)
        )

    def _side(self, start: int, end: int) -> Rise:
        rise = self._measure(self.line[start], self.line[end], "side", lambda rise: rise.sharp or self._slight(rise))
        if not start:  # A wrong turn may have been taken here, and this is the later word.
            self.levels[self.line[end]] = rise
        elif end == len(self.line) - 1:
            self.levels[self.line[start]] = self.gap + -rise
        return rise

    def _slight(self, rise: Rise) -> bool:
        return rise.value + rise.margin < self.notable

    def _descend(self, first: int, last: int, gap: Rise) -> tuple[int, int]:
        def level(index: int, mark: float, span: float) -> float:
            def enough(rise: Rise) -> bool:
                return rise.clear_of(mark) or rise.margin < _SHARP * span

            start, version, end = self.line[first], self.line[index], self.line[last]
            rise = self._measure(start, version, "halving", enough)
            if not enough(rise):
                from_end = gap + -self._measure(version, end, "halving", lambda rest: enough(gap + -rest))
                rise = rise.pooled(from_end)
            self.levels[version] = self.levels[start] + rise
            return rise.value

        return self._halve(first, last, gap.value, level)

    def _halve(self, low: int, high: int, gap: float, level: Callable[[int, float, float], float]) -> tuple[int, int]:
        """Follow the half that rises more, down to neighbours. `level` is given an index, a mark and the gap left."""
        below, above = 0.0, gap
        failed = {index for index in range(low, high) if self.line[index] in self.broken}
        while (middle := self._next(low, high, failed)) is not None:
            self._watch(self.line[low : high + 1])
            mark = (below + above) / 2
            try:
                found = level(middle, mark, above - below)
            except CannotRunError as error:
                if error.version in self.levels:  # It ran before, so the fault is not the version's.
                    raise
                failed.add(middle)
                continue
            if found > mark:
                high, above = middle, min(found, above)
            else:
                low, below = middle, max(found, below)
        return low, high

    def _next(self, low: int, high: int, failed: set[int]) -> int | None:
        """The middle of the likeliest stretch that has no failure: broken versions come in runs."""
        reach = [0.0, *itertools.accumulate(self._weights())]
        fences = [low, *sorted(index for index in failed if low < index < high), high]
        stretches = [(start, end) for start, end in itertools.pairwise(fences) if end - start > 1]
        if not stretches:
            return None
        start, end = max(stretches, key=lambda stretch: reach[stretch[1]] - reach[stretch[0]])
        return min(range(start + 1, end), key=lambda index: abs(2 * reach[index] - reach[start] - reach[end]))

    def _measure(self, before: Version, after: Version, purpose: Purpose, enough: Callable[[Rise], bool]) -> Rise:
        try:
            return self._judge(before, after, purpose, enough)
        except CannotRunError as error:
            self.broken[before if error.version == before else after] = error.reason
            raise
