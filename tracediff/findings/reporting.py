"""Reporting on the run and saving it: loggers, progress bars, metrics and checkpoints."""

from collections.abc import Iterator

from tracediff.findings.case import Case, Group
from tracediff.model.results import CallPath, Finding
from tracediff.model.run import Setting

_LOG_INTERVALS = {
    "trainer.log_every_n_steps": ("Trainer(log_every_n_steps={})", 50),
    "training_arguments.logging_steps": ("TrainingArguments(logging_steps={})", 500),
}


def logger(case: Case) -> Iterator[Finding]:
    """Time in loggers, blocked or not."""
    group = case.layers("logging.logger")
    if not case.grew(group):
        return
    node = _plugin(case, group)
    evidence = f"Logging takes {case.times(group)}, most of it under {case.name(node)}.{case.blocked(group)}"
    advice = "Log every 50th step, or hand the records to a background thread."
    if node and case.alignment.frames[node].file == "torch/_tensor_str.py":
        evidence += " That is tensors being formatted as text."
        advice = "Print every 50th step, or print a number such as `loss.item()` and not the tensor."
    if _runs_under(case, group, "pytorch_lightning", at_entry=True):
        advice = "Log less often, with `Trainer(log_every_n_steps=...)`."
    override: dict[str, Setting] = {}
    saving = None
    for key, (call, usual) in _LOG_INTERVALS.items():
        interval = case.setting(key)
        if isinstance(interval, int) and interval > 0 and _is_trainers_logging(case, group):
            wanted = usual if interval <= usual / 5 else 10 * interval
            evidence += f" `{key.partition('.')[2]}` is {interval}."
            advice = f"Log less often: `{call.format(wanted)}`."
            override, saving = {key: wanted}, group.candidate * (1 - interval / wanted)
    yield case.explain(
        "logger", group, node, title="Writing logs", evidence=evidence, advice=advice, override=override, saving=saving
    )


def progress_bar(case: Case) -> Iterator[Finding]:
    """Time spent drawing progress."""
    group = case.layers("logging.progress_bar")
    if not case.grew(group):
        return
    override: dict[str, Setting]
    if _runs_under(case, group, "pytorch_lightning", at_entry=True) or case.setting("trainer.enable_progress_bar"):
        bar = "RichProgressBar" if "RichProgressBar" in str(case.setting("trainer.callbacks")) else "TQDMProgressBar"
        advice = f"Pass `Trainer(enable_progress_bar=False)`, or redraw less often: `{bar}(refresh_rate=50)`."
        if str(case.setting("version.pytorch_lightning")).startswith(("1.2.", "1.3.", "1.4.")):
            advice = "Pass `Trainer(progress_bar_refresh_rate=0)`, or 50 to redraw less often."
        override = {"trainer.enable_progress_bar": False}
    elif case.setting("training_arguments.disable_tqdm") is False:
        advice, override = "Pass `TrainingArguments(disable_tqdm=True)`.", {"training_arguments.disable_tqdm": True}
    else:
        advice = "Pass `disable=True` to the bar, or raise its `mininterval` and give `set_postfix` `refresh=False`."
        override = {"tqdm.disable": True}
    yield case.explain(
        "progress_bar",
        group,
        case.leader(group, case.entry),
        title="The progress bar",
        evidence=f"Updating and drawing it takes {case.times(group)}.{case.blocked(group)}",
        advice=advice,
        override=override,
        saving=group.candidate,
    )


def metrics(case: Case) -> Iterator[Finding]:
    """Time spent computing and collecting metrics."""
    group = case.layers("logging.metrics")
    if not case.grew(group):
        return
    node = case.leader(group, case.entry)
    package = case.alignment.frames[node].package if node else ""
    evidence = f"Metrics take {case.times(group)}, most of it under {case.name(node)}."
    if package == "mxnet":
        evidence += " Reading a value waits for MXNet's queued work, so some of this would move and not vanish."
    advice = {
        "pytorch_lightning": "Call `self.log` for fewer values, or only on every Nth batch.",
        "torchmetrics": "Call `update()` on each step and `compute()` once an epoch, and pass `validate_args=False`.",
    }.get(package, "Update the metric on every Nth step, or once an epoch.")
    yield case.explain("metrics", group, node, title="Computing metrics", evidence=evidence, advice=advice)


def checkpoint(case: Case) -> Iterator[Finding]:
    """Time spent saving state."""
    group = case.layers("checkpoint")
    if not case.grew(group):
        return
    advice = "Save less often, or to a faster disk."
    if _runs_under(case, group, "pytorch_lightning", at_entry=True):
        advice = "Save less often, with `ModelCheckpoint(every_n_train_steps=...)` or `every_n_epochs`."
    elif case.setting("training_arguments.save_steps"):
        advice = f"Raise `TrainingArguments(save_steps=...)` from {case.setting('training_arguments.save_steps')}."
    yield case.explain(
        "checkpoint",
        group,
        case.leader(group, case.entry),
        title="Saving checkpoints",
        evidence=f"Spread over the run, saving takes {case.times(group)}.{case.blocked(group)}",
        advice=advice,
    )


def _plugin(case: Case, group: Group) -> str | None:
    """The logger's own method, which says more than the framework function that calls every logger."""

    def method(path: CallPath) -> str | None:
        for node in path.nodes[path.anchor :]:
            frame = case.alignment.frames[node]
            if frame.origin == "script" or "/loggers/" in frame.file or "/integrations" in frame.file:
                return node
        return case.entry(path)

    return case.leader(group, method)


def _runs_under(case: Case, group: Group, package: str, at_entry: bool = False) -> bool:
    def packages(path: CallPath) -> str:
        nodes = path.nodes[path.anchor :][:1] if at_entry else path.nodes
        return str(any(case.alignment.frames[node].package == package for node in nodes))

    return case.leader(group, packages) == "True"


def _is_trainers_logging(case: Case, group: Group) -> bool:
    """A trainer's interval does not govern what the script logs by hand."""
    return any(_runs_under(case, group, package, at_entry=True) for package in ("pytorch_lightning", "transformers"))
