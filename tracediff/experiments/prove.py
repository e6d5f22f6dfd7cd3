"""Proving the cause of a slowdown: which changes are undone in what order, until the gap is won back.

First the likeliest suspects go one by one, then the parts that the baseline lacks, then whole packages. After that the
rest go together, and a group that helps is halved down to the changes that matter.
"""

import contextlib
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from tracediff.capture.contest import Contest
from tracediff.experiments import patches, search
from tracediff.experiments.conclude import advice_of, with_proof
from tracediff.experiments.lab import Desk, Lab, OutOfTimeError
from tracediff.experiments.patches import Hunk
from tracediff.experiments.search import share_of
from tracediff.experiments.statements import statements
from tracediff.experiments.trees import Tree, Trees
from tracediff.model.changes import Change, RestoreSource
from tracediff.model.proof import Experiment, Proof
from tracediff.model.results import Comparison
from tracediff.report.proof import named

_LEAST_BUDGET_SECONDS, _BUDGET_IN_RUNS = 300.0, 20
_ONE_BY_ONE = 3
_CLOSED = 0.7
"""The search ends once its fixes win back this share of the gap. The rest is then hard to tell from noise."""
_LONG_PATCH_LINES = 120
"""A library's patch is narrowed to its hunks only beyond this. The user's own code always is."""
_MAY_DO_HARM = ("argument", "variable", "source")
"""A new mixture of these may write to another place or reach another service than either command does."""
_MOST_LISTED = 20


def prove(
    contest: Contest, result: Comparison, desk: Desk, keep: Callable[[Comparison, str], None] | None = None
) -> tuple[Comparison, str]:
    """`result`, which `contest` gave, with what experiments show. With it goes the patch of all its fixes to source.

    If the search is stopped or fails after a proof, `keep` gets the two as they then stand.
    """
    if result.verdict != "slower":
        desk.say("Nothing to prove, since the candidate was not shown to be slower.")
        return result, ""
    code = contest.surveys[1].runs[0].code
    old, new = map(Tree, contest.files)
    packages = code.distributions.keys() if code else ()
    trees = Trees(old, new, {file for file in new.paths if file.partition("/")[0].removesuffix(".py") not in packages})
    seconds = desk.budget_seconds or max(_LEAST_BUDGET_SECONDS, _BUDGET_IN_RUNS * contest.surveys[1].seconds)
    with tempfile.TemporaryDirectory(prefix="tracediff-", ignore_cleanup_errors=True) as folder:
        lab = Lab(contest, result, trees, Path(folder), desk, seconds)
        suspects, withheld = _suspects(result, trees, lab), list[Change]()
        lines = statements(result, new)
        suspects += [line for line, metric in lines.items() if not metric]
        risky = [one for one in (*suspects, *lines) if one.kind in _MAY_DO_HARM or lab.mixer.texts([one])]
        if contest.why_no_views and (risky := list(dict.fromkeys(risky))):
            withheld = [] if desk.agrees(_question(risky, contest.why_no_views)) else risky
        lab.allowed = [change for change in suspects if change not in withheld]
        for line, metric in lines.items():
            if metric and line not in withheld:
                lab.companions.setdefault(metric, []).append(line)
        if lab.allowed:
            desk.say(f"Undoing changes, likeliest first, for up to {seconds:.0f} s.")
        elif not withheld:
            desk.say("Nothing to prove, since no difference between the runs can be undone.")
            return result, ""
        hunt = _Hunt(lab, trees)
        try:
            out_of_time = not hunt.run()
        except BaseException:
            if keep and (hunt.fixes or hunt.coarse_fixes):
                keep(*_conclusion(contest, result, hunt, withheld, out_of_time=False))
            raise
    return _conclusion(contest, result, hunt, withheld, out_of_time)


def _conclusion(
    contest: Contest, result: Comparison, hunt: "_Hunt", withheld: Sequence[Change], out_of_time: bool
) -> tuple[Comparison, str]:
    code = contest.surveys[1].runs[0].code
    fixes = sorted(hunt.fixes or hunt.coarse_fixes[:1], key=share_of, reverse=True)
    texts = {hunk.file: hunt.trees.candidate.text(hunk.file) for hunks in hunt.hunks.values() for hunk in hunks}
    diffs = {fix: patches.unified(texts, hunks) for fix, hunks in hunt.hunks.items()}
    patch = patches.unified(texts, patches.compatible(hunt.hunks.get(fix, ()) for fix in fixes))
    # A capture keeps the text of just those files that may be shown.
    public = {file.partition("/")[0] for file in code.texts} if code else set()
    shown = {
        fix: diff for fix, diff in diffs.items() if all(one.file.partition("/")[0] in public for one in hunt.hunks[fix])
    }
    whole = patch if patch and len(shown) == len(diffs) else None
    proof = Proof(tuple(hunt.lab.experiments), tuple(fixes), hunt.without_parts, out_of_time, tuple(withheld), whole)
    return with_proof(result, proof, shown), patch


def _suspects(result: Comparison, trees: Trees, lab: Lab) -> list[Change]:
    """The changes that can be undone, likeliest first. Last come edited functions that were too quick to be seen."""
    found = [trees.as_spliced(one) if isinstance(one.undo, RestoreSource) else one for one in result.changes]
    names = {change.name for change in result.changes if change.undo}
    advice = [one for finding in result.findings for one in advice_of(finding, result) if one.name not in names]
    # Advice comes after the changes that some finding blames.
    blamed = {change.key for finding in result.findings if finding.cause for change in finding.cause.blamed}
    at = max((index + 1 for index, one in enumerate(result.changes) if one.key in blamed and one.undo), default=0)
    known = [change for change in (*found[:at], *advice, *found[at:]) if change and lab.mixer.can_undo(change)]
    near = [change.name.partition(":")[0] for change in known if change.kind == "source" and change.seconds]
    unseen = (change for file in dict.fromkeys((*sorted(trees.own), *near)) for change in trees.edited(file))
    by_key: dict[str, Change] = {}
    for change in (*known, *unseen):
        by_key.setdefault(change.key, change)
    return list(by_key.values())


def _question(risky: Sequence[Change], why_no_views: str) -> str:
    listed = "".join(f"\n  {named([change])}" for change in risky[:_MOST_LISTED])
    more = f"\n  and {len(risky) - _MOST_LISTED} more" * (len(risky) > _MOST_LISTED)
    return (
        f"Experiments would run on the real files and services, since {why_no_views}. Each is the candidate with some "
        f"of these undone, and with any of the baseline's functions that they need:{listed}{more}"
    )


class _Hunt:
    """One search. What it has found stays when the time runs out."""

    def __init__(self, lab: Lab, trees: Trees) -> None:
        self.fixes: list[Experiment] = []
        self.coarse_fixes: list[Experiment] = []
        """Whole packages and the like, which stand only if no finer cause is proved."""
        self.hunks: dict[Experiment, list[Hunk]] = {}
        self.without_parts: Experiment | None = None
        self.lab, self.trees = lab, trees
        self._coarse = [change for change in lab.allowed if self._is_coarse(change)]
        self._parts = [change for change in lab.allowed if change.kind == "part"]
        self._untried = [change for change in lab.allowed if change not in self._coarse]
        self._harmless: list[Change] = []

    def run(self) -> bool:
        """Returns False if the time ran out."""
        with contextlib.suppress(OutOfTimeError):
            for _ in range(_ONE_BY_ONE):
                if self._untried and not self._is_closed():
                    self._try_alone(self._untried[0])
            self._try_parts()
            if not self.fixes:
                self._try_coarse()
            while not self._is_closed() and self._try_together():
                pass
            return True
        return False

    def _is_coarse(self, change: Change) -> bool:
        """Whether it holds other changes, so that undoing it would say little more than the comparison did."""
        return change.kind == "package" or change.name == "PYTHONPATH" or self.lab.mixer.is_the_baseline(change)

    def _is_closed(self) -> bool:
        return sum(map(share_of, self.fixes)) >= _CLOSED

    def _try_alone(self, change: Change) -> None:
        self._untried.remove(change)
        found = self.lab.measure([change])
        if found.outcome == "proved":
            self._accept(found)
        elif found.share and change.kind != "part":
            self._harmless.append(change)

    def _try_parts(self) -> None:
        """Each part gets its row, unless a change of another kind has closed the gap."""
        if not self._parts or (self._is_closed() and self.fixes[0].changes[0].kind != "part"):
            return
        for part in self._parts:
            if part in self._untried:
                self._try_alone(part)
        measured = [part for part in self._parts if self.lab.measure([part]).share]
        if together := search.runnable([], measured, self.lab.measure):
            self.without_parts = self.lab.measure(together)

    def _try_coarse(self) -> None:
        """A package that is cleared takes its functions with it, and one that is proved clears the other packages'."""
        for change in self._coarse[:_ONE_BY_ONE]:
            found = self.lab.measure([change])
            is_all = share_of(found) >= _CLOSED
            self.coarse_fixes += [found] * (found.outcome == "proved")
            if change.kind == "package" and (is_all or found.outcome == "refuted"):
                for group in (self._untried, self._harmless):
                    group[:] = [other for other in group if (_package(other) == change.name) == is_all]
            if is_all:
                return

    def _try_together(self) -> bool:
        """Returns whether it found a fix."""
        measure = self.lab.measure
        if not (group := search.together(self._harmless, self._untried, measure)):
            return False
        # The least set is likelier among those that have not yet failed to help by themselves.
        group.sort(key=lambda change: change in self._harmless)
        needed = search.least(group, measure(group), measure)
        self._accept(measure(needed), needed)
        return True

    def _accept(self, fix: Experiment, asked: Sequence[Change] = ()) -> None:
        """Take a proved experiment as a fix. Settings that went back with it are no causes of their own."""
        done = {change.key for change in (*fix.changes, *asked)}
        followed = self.lab.followed.get(fix.changes[0].key, set())

        def is_settled(change: Change) -> bool:
            """A helper of the fixed function cannot be undone without it, and would only prove it again."""
            callers = self.trees.callers(change) if change.kind == "source" else []
            return change.name in followed or any(one.key in done for one in (change, *callers))

        for group in (self._untried, self._harmless):
            group[:] = [change for change in group if not is_settled(change)]
        if any(change.key in done for earlier in self.fixes for change in earlier.changes):
            return  # It had to bring an earlier fix along in order to run, and that is what helped.
        self.fixes.append(fix)
        if texts := self.trees.restored(fix.changes):
            before = {file: self.trees.candidate.text(file) for file in texts}
            hunks = self.hunks[fix] = patches.hunks_between(before, texts)
            is_long = patches.unified(before, hunks).count("\n") > _LONG_PATCH_LINES
            if len(patches.without_helpers(hunks)) > 1 and (is_long or any(file in self.trees.own for file in texts)):
                self._narrow(fix, before, hunks)

    def _narrow(self, fix: Experiment, before: patches.Texts, hunks: list[Hunk]) -> None:
        def measure(some: Sequence[Hunk]) -> Experiment:
            lines = tuple(f"{hunk.file}:{hunk.start + 1}" for hunk in sorted(some))
            return self.lab.measure_texts(fix, patches.applied(before, patches.with_helpers(some, hunks)), lines)

        edits = patches.without_helpers(hunks)
        if len(needed := search.least(edits, fix, measure)) < len(edits):
            narrow = self.fixes[-1] = measure(needed)
            self.lab.experiments.append(narrow)
            self.hunks[narrow] = patches.with_helpers(needed, hunks)
            del self.hunks[fix]


def _package(change: Change) -> str | None:
    return change.undo.package if isinstance(change.undo, RestoreSource) else None
