"""Walking a stack from the outside in. The innermost frame that means something decides the layer."""

import dataclasses
from collections.abc import Container, Sequence
from typing import NamedTuple

from tracediff.frameworks.rules import INHERIT, Rule, Table, is_layer
from tracediff.model.frames import BACKLOG, BEFORE_EXEC, EXIT_HANDLERS, INTERPRETER, PROGRAM_MARK, Frame
from tracediff.model.run import Stack

_STRENGTH = {"framework": 0, "compute": 1, None: 1, "all": 2}


class Placement(NamedTuple):
    """The layer of a stack, and the depth at which it began."""

    layer: str
    anchor: int
    firmness: int = 0
    """A model called by a dataset or a callback is still that dataset's or callback's cost: their layers are firm."""
    callees: str = "user"
    thread: str = ""


IMPORTS = "user.imports"
IDLE = "user.idle"
WINDOW = "user.window"
EXIT = "user.exit"
PYTHON = "user.interpreter"
PROGRAMS = "user.programs"
"""These six are no working time."""
THREAD_MARK = "<thread "
"""Begins the name of the frame that joins a waiting stack to that of the thread that it waits for."""
_MARKED = {
    "<idle>": IDLE,
    "<operator window>": WINDOW,
    BACKLOG.name: WINDOW,
    EXIT_HANDLERS.name: EXIT,
    INTERPRETER.name: PYTHON,
    BEFORE_EXEC.name: "user",
}
_OUTSIDE = Placement("unattributed", 0)


def within(layer: str, *prefixes: str) -> bool:
    """Whether `layer` is one of these layers, or belongs to one of these families."""
    return layer in prefixes or layer.partition(".")[0] in prefixes


def canonical(frame: Frame, table: Table) -> Frame:
    """The frame under its library's usual name."""
    file = next(
        (name + frame.file[len(alias) :] for alias, name in table.aliases.items() if frame.file.startswith(alias)),
        frame.file,
    )
    known = frame.origin == "script" and "/" in file and file.partition("/")[0] in (*table.packages, *table.neutral)
    if file == frame.file and not known:
        return frame
    return dataclasses.replace(frame, file=file, origin="library" if known else frame.origin)


def classify(
    frames: Sequence[Frame], stacks: Sequence[Stack], table: Table, job_files: Container[str] = (), imports: bool = True
) -> list[Placement]:
    """Place each stack. `frames` must be canonical.

    Running one of `job_files` is no import, whoever asks for it. Without `imports`, no stack is one.
    """
    rules: dict[int, list[Rule]] = {}
    matching = table.matcher()
    steps: dict[tuple[str, int, str, int], Placement | None] = {}
    markers = {index: frame.name for index, frame in enumerate(frames) if frame.origin == "marker"}
    importers = {index for index, frame in enumerate(frames) if frame.file.startswith("importlib/_bootstrap")}
    placements = []
    for stack in stacks:
        importing = imports and not importers.isdisjoint(stack)
        if importing and (depth := _import_begins(frames, stack, importers, job_files)) >= 0:
            placements.append(Placement(IMPORTS, depth))
            continue
        placed, thread = _OUTSIDE, ""
        for depth, index in enumerate(stack):
            if name := markers.get(index):
                if name in _MARKED or name.startswith(PROGRAM_MARK):
                    placed = Placement(_MARKED.get(name, PROGRAMS), depth)
                    break
                thread = name[len(THREAD_MARK) : -1] if name.startswith(THREAD_MARK) else thread
            key = (placed.layer, placed.firmness, placed.callees, index)
            if key not in steps:
                if index not in rules:
                    rules[index] = matching(frames[index])
                steps[key] = _enter(placed, frames[index], rules[index], table)
            if entered := steps[key]:
                # The script's call of a toolkit is still the script's work.
                goes_on = entered.layer == placed.layer or _are_the_scripts(entered.layer, placed.layer)
                placed = entered._replace(anchor=placed.anchor if goes_on else depth)
        placements.append(placed._replace(thread=thread) if thread else placed)
    return placements


def _are_the_scripts(*layers: str) -> bool:
    return all(within(layer, "user") for layer in layers)


def _import_begins(frames: Sequence[Frame], stack: Stack, importers: set[int], job_files: Container[str]) -> int:
    """The depth of the outermost module that is being imported, or of the search for one; -1 if there is none.

    The top level of a file that lies beside the script is the job's own work. That of a package is not.
    """
    search = -1
    for depth, index in enumerate(stack):
        frame = frames[index]
        if index in importers:
            search = depth if search < 0 else search
        elif search >= 0 and frame.name == "<module>":
            if frame.origin != "script" or ("/" in frame.file and frame.file not in job_files):
                return depth
            search = -1
    return search


def _enter(caller: Placement, frame: Frame, rules: Sequence[Rule], table: Table) -> Placement | None:
    """The placement inside `frame`, or None if it is the caller's."""
    if caller.layer == "compile" and frame.origin != "marker":
        return None  # Tracing runs the model's code, hooks and all, without computing anything.
    if frame.role and is_layer(frame.role):
        return _begin(frame.role)
    rule = next((rule for rule in rules if not rule.inside or within(caller.layer, rule.inside)), None)
    if rule:
        if rule.layer == INHERIT or _STRENGTH[rule.overrides] < caller.firmness:
            return None
        return caller._replace(layer=rule.layer) if rule.wraps else _begin(rule.layer, rule.callees)
    if frame.origin == "script":
        return _begin(caller.callees)
    if frame.origin == "library" and frame.package not in table.neutral and not caller.firmness:
        return _begin(f"framework.{frame.package}" if caller.callees == "user" else caller.callees)
    if frame.origin == "library" and caller.layer == "user" and frame.package in table.toolkits:
        return _begin(f"user.{frame.package}")
    return _begin("user") if caller.layer == "unattributed" and frame.file else None


def _begin(layer: str, callees: str = "") -> Placement:
    if within(layer, "user", "framework", "hooks.dispatch", "unattributed"):
        return Placement(layer, 0, 0, callees or "user")
    return Placement(layer, 0, 1 if within(layer, "compute") else 2, callees or layer)
