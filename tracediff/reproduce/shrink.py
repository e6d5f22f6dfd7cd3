"""Checking that a draft shows the slowdown, and making it as small as it can be while it does."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tracediff.reproduce.carve import BlockedError
from tracediff.reproduce.draft import Draft
from tracediff.reproduce.edits import Edit, Kind, edited, offered, statement_at
from tracediff.reproduce.privacy import Words, size
from tracediff.reproduce.trials import Bench, Trial

LEAST_RATIO = 1.2
_AMPLE_RATIO = 4.0
_KEPT_RATIO = 0.85
"""Shrinking may cost this much of the first ratio, or bring it down to the ample one."""
_LEAST_GAP_SECONDS = 0.1
_QUICK_SECONDS = 1.5
"""Sizes are halved until the slow side takes no longer than this, without its imports."""
_FIRST_LIMIT_SECONDS = 60.0
_MOST_REPAIRS = 12


@dataclass(frozen=True)
class Culprit:
    """The library's function in which the job slowed down."""

    name: str
    file: str
    share: float
    """Of the job's gap."""


@dataclass(frozen=True)
class Shown:
    """A draft that ran on both sides."""

    draft: Draft
    slow: Trial
    fast: Trial

    @property
    def ratio(self) -> float:
        """How many times as long the slow side took."""
        return self.slow.seconds / max(1e-6, self.fast.seconds)


@dataclass(frozen=True)
class Checker:
    """Both sides' interpreters, and what a draft must show under them."""

    benches: Sequence[Bench]
    slow_side: int
    culprit: Culprit
    words: Words
    say: Callable[[str], None]

    def first(self, draft: Draft) -> Shown:
        """Get a new draft to run, and check it. Raises `BlockedError`, with what is wrong with it."""
        for _ in range(_MOST_REPAIRS):
            trials = []
            for side in (self.slow_side, 1 - self.slow_side):
                trial = self.benches[side].run(draft, _FIRST_LIMIT_SECONDS)
                if trial.imported and not trial.error:  # Its time includes those imports.
                    trial = self.benches[side].run(draft, _FIRST_LIMIT_SECONDS)
                if trial.error:
                    draft = _repaired(draft, side, trial)
                    break
                trials.append(trial)
            else:
                shown = Shown(draft, *trials)
                if objection := self._objection(shown, LEAST_RATIO):
                    raise BlockedError(objection)
                return shown
        raise BlockedError(f"a script that still failed after {_MOST_REPAIRS} repairs ({trial.error})")

    def shrunk(self, shown: Shown, seconds: float) -> Shown:
        """Drop statements, halve sizes, and drop arguments, for about this long."""
        deadline, least = time.monotonic() + seconds, _least_ratio(shown)
        kinds: tuple[Kind, ...] = ("statement", "number", "item", "keyword", "statement")
        for kind in kinds:
            self.say(f"Shrinking the script: {kind}s")
            if kind != "number":
                shown = self._with(shown, [Edit(kind, old) for old in offered(shown.draft, kind)], least, deadline)
                continue
            for number in sorted(offered(shown.draft, kind), reverse=True):
                while shown.slow.whole_seconds > _QUICK_SECONDS and number in offered(shown.draft, kind):
                    before, edit = shown, Edit(kind, number, number := size(number // 2))
                    shown = self._with(shown, [edit], least, deadline)
                    if shown.slow.whole_seconds > 0.85 * before.slow.whole_seconds:
                        shown = before  # This number is no size.
                        break
        return shown

    def anonymous(self, shown: Shown) -> Shown:
        """Replace each of the job's words that a library also has, unless the script needs it."""
        self.say("Replacing names")
        least = _least_ratio(shown)
        for word in sorted(self.words.let_through):
            if edited(shown.draft, [Edit("word", word, "_")]) != shown.draft:
                edits = [Edit("word", word, self.words.made_up(word))]
                # A word that the script runs without is kept only if the slowdown is lost twice.
                shown = self._with(self._with(shown, edits, least), edits, least)
        return shown

    def _with(self, shown: Shown, edits: Sequence[Edit], least: float, deadline: float = float("inf")) -> Shown:
        """Make all of the edits if the slowdown survives them, and otherwise try each half of them."""
        draft = edited(shown.draft, edits)
        if draft == shown.draft or time.monotonic() > deadline:
            return shown
        # Leaving an argument out may bring in a default that is far larger.
        limit = 3 * shown.slow.whole_seconds + 2
        slow = self.benches[self.slow_side].run(draft, limit)
        if not slow.error and slow.in_culprit and slow.whole_seconds < 1.5 * shown.slow.whole_seconds:
            after = Shown(draft, slow, self.benches[1 - self.slow_side].run(draft, limit))
            # Where the sides' statements differ, an edit that widens the gap may have spared one of them its work.
            is_fair = draft.is_shared or after.ratio < 1.3 * shown.ratio
            if is_fair and not after.fast.error and not self._objection(after, least):
                return after
        for half in (edits[: len(edits) // 2], edits[len(edits) // 2 :]) if len(edits) > 1 else ():
            shown = self._with(shown, half, least, deadline)
        return shown

    def _objection(self, shown: Shown, least: float) -> str:
        slow, fast = shown.slow, shown.fast
        gap = slow.seconds - fast.seconds
        if shown.ratio < least or gap < _LEAST_GAP_SECONDS:
            return f"made-up data, with which the slow side takes {slow.seconds:.2f} s against {fast.seconds:.2f} s"
        if slow.in_culprit - fast.in_culprit < min(1, self.culprit.share) * gap / 2:
            return f"made-up data, with which it is slower, but not in `{self.culprit.name}`"
        return ""


def _least_ratio(shown: Shown) -> float:
    return max(LEAST_RATIO, min(_AMPLE_RATIO, _KEPT_RATIO * shown.ratio))


def _repaired(draft: Draft, side: int, trial: Trial) -> Draft:
    """Without the statement that failed, unless that is timed. One that took too long has its largest size cut."""
    if trial.too_long and (numbers := offered(draft, "number")):
        return edited(draft, [Edit("number", max(numbers), size(max(numbers) / 8))])
    for line in reversed(trial.lines):
        if (found := statement_at(draft.sources[side], line - 1)) and not found[1]:
            return edited(draft, [Edit("statement", found[0])])
    where = draft.sources[side].splitlines()[trial.lines[-1] - 2].strip() if trial.lines and trial.lines[-1] > 1 else ""
    raise BlockedError(
        f"`{where[:200]}`, which fails with {trial.error}" if where else f"a script that failed: {trial.error}"
    )
