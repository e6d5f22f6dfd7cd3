"""Checking that a draft shows the slowdown, and making it as small as it can be while it does."""

import dataclasses
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import methodcaller

from tracediff.reproduce.carve import BlockedError
from tracediff.reproduce.draft import Draft
from tracediff.reproduce.edits import Edit, Kind, edited, offered, statement_at
from tracediff.reproduce.privacy import Words, size
from tracediff.reproduce.trials import Bench, Trial

LEAST_RATIO = 1.1
_WEAK_RATIO, _REPEATS = 2.0, 3
"""A smaller ratio may be noise, so it is taken from the best of this many runs a side."""
_AMPLE_RATIO, _KEPT_SHARE = 4.0, 0.8
"""Shrinking keeps this share of the first draft's slowdown, or else an ample ratio."""
_LEAST_GAP_SECONDS = 0.1
_QUICK_SECONDS = 1.5
"""Sizes are halved until the slow side takes no longer than this, without its imports."""
_LIMIT_SECONDS, _IMPORT_SECONDS = 60.0, 120.0
_SPARE_BYTES = 300_000_000
_MOST_REPAIRS = 12
_RANDOM_ANSWER = re.compile(r"(lambda [\w, ]*: |return )random\.random\(\) < [\d.]+")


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

    @property
    def floor(self) -> float:
        """The least ratio that a smaller form of it may have."""
        return max(LEAST_RATIO, min(_AMPLE_RATIO, 1 + _KEPT_SHARE * (self.ratio - 1)))

    def bears_out(self, earlier: "Shown") -> bool:
        """Whether it shows most of an earlier measurement's slowdown."""
        return self.ratio >= max(LEAST_RATIO, 1 + _KEPT_SHARE * (earlier.floor - 1))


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
                trial = self.benches[side].run(draft, _LIMIT_SECONDS)
                if trial.imported and not trial.error:  # Its time includes those imports.
                    trial = self.benches[side].run(draft, _LIMIT_SECONDS)
                if trial.error:
                    draft = _repaired(draft, side, trial)
                    break
                trials.append(trial)
            else:
                shown = self._steadied(Shown(draft, *trials), methodcaller("run", draft, _LIMIT_SECONDS))
                if objection := self._objection(shown, LEAST_RATIO):
                    raise BlockedError(objection)
                return shown
        raise BlockedError(f"a script that still failed after {_MOST_REPAIRS} repairs ({trial.error})")

    def shrunk(self, shown: Shown, seconds: float) -> Shown:
        """Drop statements, halve sizes, and drop arguments, for about this long."""
        deadline, least = time.monotonic() + seconds, shown.floor
        kinds: tuple[Kind, ...] = ("statement", "number", "item", "keyword", "statement")
        for kind in kinds:
            self.say(f"Shrinking the script: {kind}s")
            if kind != "number":
                shown = self._with(shown, [Edit(kind, old) for old in offered(shown.draft, kind)], least, deadline)
                continue
            for number in sorted(offered(shown.draft, kind), reverse=True):
                shown = self._halved(shown, number, least, deadline)
        return shown

    def by_itself(self, script: str, shown: Shown) -> Shown:
        """Run the finished form of a draft in new interpreters. Raises `BlockedError` if it fails."""
        self.say("Checking the script")

        def run(bench: Bench) -> Trial:
            if (trial := bench.run_script(script, _LIMIT_SECONDS + _IMPORT_SECONDS)).error:
                raise BlockedError(f"a script that failed when it was run by itself: {trial.error}")
            return trial

        return self._steadied(
            Shown(shown.draft, run(self.benches[self.slow_side]), run(self.benches[1 - self.slow_side])), run
        )

    def anonymous(self, shown: Shown) -> Shown:
        """Replace each of the job's words that a library also has, unless the script needs it."""
        self.say("Replacing names")
        least = shown.floor
        for word in sorted(self.words.let_through):
            if edited(shown.draft, [Edit("word", word, "_")]) != shown.draft:
                edits = [Edit("word", word, self.words.made_up(word))]
                # A word that the script runs without is kept only if the slowdown is lost twice.
                shown = self._with(self._with(shown, edits, least), edits, least)
        return shown

    def _halved(self, shown: Shown, number: int, least: float, deadline: float) -> Shown:
        """Halve a number while that makes a long script quicker, or a weak slowdown stronger."""
        is_long, is_weak = shown.slow.whole_seconds > _QUICK_SECONDS, shown.ratio < _WEAK_RATIO
        if not (is_long or is_weak) or number not in offered(shown.draft, "number"):
            return shown
        after = self._with(shown, [Edit("number", number, size(number // 2))], least, deadline)
        is_quicker = is_long and after.slow.whole_seconds < 0.85 * shown.slow.whole_seconds
        if is_quicker or (is_weak and after.ratio > 1.1 * shown.ratio):
            return self._halved(after, size(number // 2), least, deadline)
        return shown

    def _steadied(self, shown: Shown, run: Callable[[Bench], Trial]) -> Shown:
        for _ in range(_REPEATS - 1) if shown.ratio < _WEAK_RATIO else ():
            again = [
                (shown.fast, run(self.benches[1 - self.slow_side])),
                (shown.slow, run(self.benches[self.slow_side])),
            ]
            fast, slow = (min(pair, key=lambda trial: (bool(trial.error), trial.seconds)) for pair in again)
            shown = Shown(shown.draft, slow, fast)
        return shown

    def _with(self, shown: Shown, edits: Sequence[Edit], least: float, deadline: float = float("inf")) -> Shown:
        """Make all of the edits if the slowdown survives them, and otherwise try each half of them."""
        draft = edited(shown.draft, edits)
        if draft == shown.draft or time.monotonic() > deadline:
            return shown
        # Leaving an argument out may bring in a default that is far larger.
        most_bytes = max(shown.slow.peak_bytes, shown.fast.peak_bytes) + _SPARE_BYTES
        run = methodcaller("run", draft, 3 * shown.slow.whole_seconds + 2, most_bytes)
        slow = run(self.benches[self.slow_side])
        if not slow.error and slow.in_culprit and slow.whole_seconds < 1.5 * shown.slow.whole_seconds:
            after = Shown(draft, slow, run(self.benches[1 - self.slow_side]))
            if least < _WEAK_RATIO and not after.fast.error:
                after = self._steadied(after, run)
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


def _repaired(draft: Draft, side: int, trial: Trial) -> Draft:
    """Without the statement that failed, unless that is timed. One that took too long has its largest size cut."""
    if trial.too_long and (numbers := offered(draft, "number")):
        return edited(draft, [Edit("number", max(numbers), size(max(numbers) / 8))])
    if any(_RANDOM_ANSWER.search(source) for source in draft.sources):  # It may be asked the same thing twice.
        return dataclasses.replace(draft, sources=tuple(_RANDOM_ANSWER.sub(r"\1True", text) for text in draft.sources))
    for line in reversed(trial.lines):
        if (found := statement_at(draft.sources[side], line - 1)) and not found[1]:
            return edited(draft, [Edit("statement", found[0])])
    where = draft.sources[side].splitlines()[trial.lines[-1] - 2].strip() if trial.lines and trial.lines[-1] > 1 else ""
    raise BlockedError(
        f"`{where[:200]}`, which fails with {trial.error}" if where else f"a script that failed: {trial.error}"
    )
