"""The reports of Lightning's SimpleProfiler and AdvancedProfiler, which time its actions, such as hooks."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from tracediff.model.frames import Frame
from tracediff.model.run import Notice, Run
from tracediff.readers.names import stable
from tracediff.readers.source import Source
from tracediff.readers.tables import cprofile
from tracediff.readers.tables.totals import NUMBER, Part, run_of, several, without_prefix
from tracediff.readers.threads import NO_DEVICE, per_call_notice

_MAX_LINE_CHARS = 2000
_TITLE = re.compile(r"(?:\b(FIT|VALIDATE|TEST|PREDICT) )?Profiler Report")
_SIMPLE_HEADING = re.compile(r"(.*?)(?:\|\s*)?Action\s*\|\s*Mean duration \(s\)")
_ADVANCED_HEADING = re.compile(r"Profile stats for: (.*?)(?: rank: \d+)?$")
_STATE = re.compile(r"\{.*\}")
"""A callback's arguments, which are part of its name."""

_UPDATE = r"optimizer_step(?:_(?:and|with)_closure_\d+)?"
_CLOSURE = (
    r"training_step\w*|model_forward|(?:model_)?backward|(?:optimizer_)?zero_grad|configure_gradient_clipping"
    r"|on_before_(?:zero_grad|backward|optimizer_step)|on_after_backward"
)
_OUTSIDE_THE_LOOP = re.compile(
    r"setup|teardown|prepare_data|configure_(?!gradient)\w+|\w+_dataloader|(?:on_)?load_\w+"
    r"|on_(?:init|fit|sanity_check|pretrain_routine|train)_(?:start|end)"
)
_NESTING = (
    # From the inside out: an action, and the actions that run inside it. The report itself does not say.
    (r"batch_to_device", r"transfer_batch_to_device"),
    (r"backward", r"on_(?:before|after)_backward"),
    (r"save_checkpoint", r"on_save_checkpoint|state_dict"),
    (r"ModelCheckpoint", r"save_checkpoint"),
    (r"evaluation_step_and_end", r"(?:validation|test)_step(?:_end)?"),
    (r"get_train_batch", r"fetch_next_train_batch"),
    (r"model_forward", r"training_step(?:_end)?"),
    (r"training_step_and_backward", _CLOSURE),
    (r"optimizer_step", _CLOSURE),
    (r"optimizer_step_\w+", rf"optimizer_step|{_CLOSURE}"),
    (r"run_training_batch", rf"{_UPDATE}|{_CLOSURE}"),
    (r"run_training_epoch", rf"(?!(?:{_OUTSIDE_THE_LOOP.pattern}|on_(?:train_)?epoch_\w+)$).*"),
)
_LAYERS = {
    r"\w+_next|get_\w+_batch|fetch_next_\w+": "data.fetch",
    r"\w*batch_to_device": "data.transfer",
    r"(?:training|validation|test|predict)_step|model_forward": "compute.forward",
    r"(?:model_)?backward": "compute.backward",
    rf"{_UPDATE}|(?:optimizer_)?zero_grad|configure_gradient_clipping": "compute.optimizer",
    r"save_checkpoint": "checkpoint",
    r"on_\w+": "hooks.callback",
    r".*": "framework.lightning",
}
_STEPS = ("run_training_batch", "training_step", "model_forward", "validation_step", "test_step", "predict_step")
_ROUNDING = 1.001
_SIMPLE = Notice(
    "table_of_totals",
    "The report has a total for each of Lightning's actions, and nothing from inside them: all of `training_step` "
    "counts as the forward pass, with its logging. The first step's warm-up is spread over all steps.",
)
_ADVANCED = Notice(
    "table_of_totals",
    "The report has each function's own time under each of Lightning's actions, to the millisecond and with no "
    "stacks. It misses Lightning's loop between actions. The first step's warm-up is spread over all steps.",
)


@dataclass
class _Action:
    frame: Frame
    calls: int = 0
    seconds: float = 0.0
    functions: list[Part] = field(default_factory=list)


@dataclass
class _Report:
    line: int
    stage: str
    advanced: bool = False
    actions: list[_Action] = field(default_factory=list)
    seconds: float = 0.0
    """In all, where the report says."""

    def steps(self) -> int:
        counts = (action.calls for name in _STEPS for action in self.actions if _method(action.frame) == name)
        return next(filter(None, counts), 0)


def read(source: Source, lines: Sequence[str]) -> Run | None:
    """The run of the reports in these lines, if there are any. The longest stage is the loop."""
    reports = [report for report in _reports(lines) if report.actions]
    if not reports:
        return None
    by_stage: dict[str, _Report] = {}
    for report in reports:
        if by_stage.setdefault(report.stage, report) is not report:
            raise several(source, by_stage[report.stage].line, report.line)
    main = by_stage.get("FIT") or max(reports, key=lambda report: sum(action.seconds for action in report.actions))
    before: list[Part] = []
    loop: list[Part] = []
    for part in _parts(main):
        (loop if part.stack and not _OUTSIDE_THE_LOOP.fullmatch(_method(part.stack[0])) else before).append(part)
    before += [part for report in reports if report is not main for part in _parts(report)]
    notices = (_ADVANCED, per_call_notice("AdvancedProfiler")) if main.advanced else (_SIMPLE,)
    tool = "lightning-advanced" if main.advanced else "lightning-simple"
    return run_of(source, tool, before, loop, main.steps(), (*notices, NO_DEVICE))


def _reports(lines: Sequence[str]) -> Iterator[_Report]:
    report, prefix, columns = _Report(1, ""), "", list[str]()
    for number, line in enumerate(lines, 1):
        line = " ".join(line[:_MAX_LINE_CHARS].split())
        if found := _TITLE.search(line):
            yield report
            report, columns = _Report(number, found[1] or ""), []
        elif "Mean duration" in line and (found := _SIMPLE_HEADING.match(line)):
            if report.actions:
                yield report
                report = _Report(number, "")
            prefix, columns = found[1], _cells(line[len(found[1]) :])
        elif found := _ADVANCED_HEADING.search(line):
            report.advanced = True
            report.actions.append(_Action(_frame(found[1])))
        elif report.advanced:
            _add_function(report.actions[-1], line)
        elif columns and len(cells := _cells(without_prefix(line, prefix))) == len(columns):
            _add_action(report, dict(zip(columns, cells, strict=True)))
    yield report


def _cells(line: str) -> list[str]:
    return [cell.strip() for cell in _STATE.sub("", line).strip("| ").split("|")]


def _add_action(report: _Report, row: dict[str, str]) -> None:
    mean, calls, seconds = (
        float(row[key]) if re.fullmatch(NUMBER, row.get(key, "")) else 0.0
        for key in ("Mean duration (s)", "Num calls", "Total time (s)")
    )
    if row.get("Action") == "Total":
        report.seconds = seconds
    elif seconds and mean:
        report.actions.append(
            _Action(_frame(row.get("Action", "")), round(min(calls or seconds / mean, 1e12)), seconds)
        )


def _add_function(action: _Action, line: str) -> None:
    if found := cprofile.TOTAL.search(line):
        action.seconds = float(found[1])
    elif row := cprofile.function_row(line):
        frame, calls, seconds = row
        if frame.name == _method(action.frame):
            action.calls = action.calls or calls
        # File names have lost their folders, so whose function this is cannot be told. It takes its action's layer.
        action.functions.append(Part((action.frame, replace(frame, origin="builtin")), seconds))


def _frame(action: str) -> Frame:
    frame = Frame(stable(_STATE.sub("", action)), origin="annotation")
    if frame.name.startswith("[Callback]"):
        return frame  # The rules tell progress bars and checkpoints from other callbacks.
    return replace(frame, role=next(layer for name, layer in _LAYERS.items() if re.fullmatch(name, _method(frame))))


def _method(frame: Frame) -> str:
    return frame.name.rpartition(".")[2]


def _parts(report: _Report) -> list[Part]:
    """The report's time with nothing counted twice. AdvancedProfiler stops one action's clock to start the next."""
    parts = [part for action in report.actions for part in action.functions]
    parts += [Part((a.frame,), a.seconds - sum(part.seconds for part in a.functions)) for a in report.actions]
    if report.advanced:
        return parts
    for outer, inner in _NESTING:
        holders = [a for a in report.actions if re.fullmatch(outer, _method(a.frame)) or f"]{outer}" in a.frame.name]
        if holders:
            parts = _nested(parts, max(holders, key=lambda action: action.seconds), inner, report.steps())
    seconds = sum(part.seconds for part in parts)
    if seconds > report.seconds > 0:  # Some action lies inside another that is not known to hold it.
        return [Part(part.stack, part.seconds * report.seconds / seconds) for part in parts]
    return [*parts, Part((), report.seconds - seconds)]


def _nested(parts: list[Part], holder: _Action, inner: str, steps: int) -> list[Part]:
    """Move the time of the `inner` actions into `holder`, as far as it has room."""
    own = next((part for part in parts if part.stack == (holder.frame,)), None)
    members = [p for p in parts if p.stack[0] != holder.frame and re.fullmatch(inner, _method(p.stack[0]))]
    seconds = sum(part.seconds for part in members)
    if own is None or not seconds:
        return parts
    share = 1.0
    if re.fullmatch(_UPDATE, _method(holder.frame)):
        # While gradients accumulate, only some steps run inside the update. Before Lightning 1.0, none did.
        share = min(1.0, holder.calls / (steps or 1))
        if share == 1 and seconds > _ROUNDING * own.seconds:
            return parts
    share = min(share, own.seconds / seconds)
    moved = set(map(id, (own, *members)))
    return [
        *(part for part in parts if id(part) not in moved),
        Part(own.stack, own.seconds - share * seconds),
        *(Part((holder.frame, *part.stack), share * part.seconds) for part in members),
        *(Part(part.stack, (1 - share) * part.seconds) for part in members if share < 1),
    ]
