"""Reporting on the run and saving it: loggers, progress bars, metrics and checkpoints."""

from collections.abc import Iterator

from tracediff.findings.case import Case, Claim, Group
from tracediff.frameworks.advice import Advice, advice_for
from tracediff.model.results import CallPath

_LESS_OFTEN = 10
"""Times. An interval that is already near the usual one is lengthened by this much."""


def logger(case: Case) -> Iterator[Claim]:
    """Time in loggers, blocked or not."""
    group = case.layers("logging.logger")
    if not case.grew(group):
        return
    node, package = _plugin(case, group), case.package(group)
    evidence = f"Logging takes {case.times(group)}, most of it under {case.name(node)}.{case.blocked(group)}"
    usual = Advice("logger", "Log every 50th step, or hand the records to a background thread.")
    if node and case.frames[node].file == "torch/_tensor_str.py":
        evidence += " That is tensors being formatted as text."
        usual = Advice("logger", "Print every 50th step, or print a number such as `loss.item()` and not the tensor.")
    wanted, saving, override = None, None, {}
    # A trainer's interval does not govern what the script logs by hand, which enters through no trainer's package.
    own = advice_for("logger", case.candidate.run.settings, package)
    if own and isinstance(interval := case.setting(own.interval), int):
        wanted = own.usual_interval if 2 * own.usual_interval >= _LESS_OFTEN * interval else _LESS_OFTEN * interval
        override, saving = {own.interval: wanted}, group.candidate * (1 - interval / wanted)
    advice = case.advice(usual, package, wanted=wanted)
    yield case.claim(
        "logger",
        group,
        node,
        title="Writing logs",
        evidence=evidence + advice.evidence,
        advice=advice.text,
        override=override,
        saving=saving,
    )


def progress_bar(case: Case) -> Iterator[Claim]:
    """Time spent drawing progress."""
    group = case.layers("logging.progress_bar")
    if not case.grew(group):
        return
    text = "Pass `disable=True` to the bar, or raise its `mininterval` and give `set_postfix` `refresh=False`."
    package = "pytorch_lightning" if case.setting("trainer.enable_progress_bar") else case.package(group)
    advice = case.advice(Advice("progress_bar", text, override={"tqdm.disable": True}), package)
    yield case.claim(
        "progress_bar",
        group,
        case.leader(group, case.entry),
        title="The progress bar",
        evidence=f"Updating and drawing it takes {case.times(group)}.{case.blocked(group)}",
        advice=advice.text,
        override=advice.override,
        saving=group.candidate,
    )


def metrics(case: Case) -> Iterator[Claim]:
    """Time spent computing and collecting metrics."""
    group = case.layers("logging.metrics")
    if not case.grew(group):
        return
    node = case.leader(group, case.entry)
    advice = case.advice(
        Advice("metrics", "Update the metric on every Nth step, or once an epoch."), case.package(group)
    )
    evidence = f"Metrics take {case.times(group)}, most of it under {case.name(node)}.{advice.evidence}"
    yield case.claim("metrics", group, node, title="Computing metrics", evidence=evidence, advice=advice.text)


def checkpoint(case: Case) -> Iterator[Claim]:
    """Time spent saving state."""
    group = case.layers("checkpoint")
    if not case.grew(group):
        return
    yield case.claim(
        "checkpoint",
        group,
        case.leader(group, case.entry),
        title="Saving checkpoints",
        evidence=f"Spread over the run, saving takes {case.times(group)}.{case.blocked(group)}",
        advice=case.advice(Advice("checkpoint", "Save less often, or to a faster disk."), case.package(group)).text,
    )


def _plugin(case: Case, group: Group) -> str | None:
    """The logger's own method, which says more than the framework function that calls every logger."""

    def method(path: CallPath) -> str | None:
        for node in path.nodes[path.anchor :]:
            frame = case.frames[node]
            if frame.origin == "script" or "/loggers/" in frame.file or "/integrations" in frame.file:
                return node
        return case.entry(path)

    return case.leader(group, method)
