"""The chart of time by version, for a comparison that a search chose."""

from dataclasses import dataclass

from tracediff.model.bisection import Bisection, Trial
from tracediff.model.results import Comparison
from tracediff.report.wording import Result

_TIMES = "\N{MULTIPLICATION SIGN}"


@dataclass(frozen=True)
class Row:
    """A version that was tried."""

    trial: Trial
    compared: str
    """`baseline` or `candidate` for the two that the report compares, and else empty."""
    share: float
    """Of the longest bar."""

    @property
    def tone(self) -> str:
        """The colour of its bar."""
        return {"bad": "slower", "good": "total"}.get(self.trial.outcome, "plain")

    @property
    def ratio(self) -> str:
        """Its time as a multiple of the good end's."""
        return "skipped" if self.trial.ratio is None else f"{self.trial.ratio:,.2f}{_TIMES}"

    @property
    def detail(self) -> str:
        """Its interval, or why it was skipped."""
        trial = self.trial
        if trial.low is None or trial.high is None or trial.low == trial.high:
            return trial.reason
        return f"{trial.low:,.2f} to {trial.high:,.2f}"


def search(result: Result) -> Bisection | None:
    """The search, if there was one."""
    return result.bisect if isinstance(result, Comparison) else None


def heading(found: Bisection) -> str:
    """Such as `Time by release`."""
    return f"Time by {({'releases': 'release', 'commits': 'commit'}).get(found.kind, 'environment')}"


def scale(found: Bisection) -> str:
    """What the figures are."""
    return f"as a multiple of the first, with 95% intervals; {len(found.tried)} of {len(found.versions)} were tried"


def beside_the_headline(found: Bisection) -> str:
    """Why the chart's figure for the candidate is not the headline's."""
    return (
        f"These figures come from the search, and compare with `{found.versions[0]}`. The headline comes from "
        f"running `{found.bad}` against `{found.good}`, so the two can differ."
    )


def rows(found: Bisection) -> list[Row]:
    """From the good end to the bad one."""
    longest = max((trial.ratio or 0.0 for trial in found.tried), default=0.0) or 1.0
    sides = {found.good: "baseline", found.bad: "candidate"}
    return [Row(trial, sides.get(trial.version, ""), (trial.ratio or 0.0) / longest) for trial in found.tried]
