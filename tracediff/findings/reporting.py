"""Reporting on the run and saving it: loggers, progress bars, metrics and checkpoints."""

from collections.abc import Iterator

from tracediff.findings import culprit
from tracediff.findings.advice import advise
from tracediff.findings.case import Case, Claim


def logger(case: Case) -> Iterator[Claim]:
    """Time in loggers, blocked or not."""
    yield from _claim(case, "logger", "logging.logger", "Writing logs", "Logging takes")


def progress_bar(case: Case) -> Iterator[Claim]:
    """Time spent drawing progress."""
    yield from _claim(case, "progress_bar", "logging.progress_bar", "The progress bar", "Updating and drawing it takes")


def metrics(case: Case) -> Iterator[Claim]:
    """Time spent computing and collecting metrics."""
    yield from _claim(case, "metrics", "logging.metrics", "Computing metrics", "Metrics take")


def checkpoint(case: Case) -> Iterator[Claim]:
    """Time spent saving state."""
    yield from _claim(case, "checkpoint", "checkpoint", "Saving checkpoints", "Spread over the run, saving takes")


def _claim(case: Case, kind: str, layer: str, title: str, subject: str) -> Iterator[Claim]:
    if not case.grew(group := case.layers(layer)):
        return
    node, advice = culprit.locate(case, culprit.paths_of(case, group)), advise(case, kind, group)
    yield case.claim(
        kind,
        group,
        node,
        title=title,
        evidence=f"{subject} {case.times(group)}.{advice.evidence}{case.blocked(group)} The call is {case.name(node)}.",
        advice=advice.text,
        override=advice.override,
        saving=advice.saves * group.candidate if advice.override else None,
    )
