"""Making the job for a mixture: the candidate, with some of its changes undone. No file of the user's is touched."""

import dataclasses
import itertools
import os
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from packaging.utils import canonicalize_name

from tracediff.capture.command import Command, parse
from tracediff.capture.interleave import Job
from tracediff.experiments.patches import Texts
from tracediff.experiments.splice import silenced
from tracediff.experiments.trees import Trees
from tracediff.model.changes import Change, LeaveOut, RestoreArguments, SetSetting, SetVariable, SwapPackage
from tracediff.model.commands import split_variables
from tracediff.model.definitions import digest
from tracediff.model.results import Comparison
from tracediff.overlays.environment import Environment, interpreter_of
from tracediff.overlays.store import Store
from tracediff_collectors.undoing.settings import can_force

_Undo = TypeVar("_Undo")


class Mixer:
    """`folder` takes the edited copies of source files."""

    def __init__(
        self, sides: Sequence[Job], result: Comparison, trees: Trees, folder: Path, say: Callable[[str], None]
    ) -> None:
        self._baseline, self._candidate = sides
        self._result, self._trees, self._folder, self._say = result, trees, folder, say

    def can_undo(self, change: Change) -> bool:
        """Whether there is a way to run without the change."""
        match undo := change.undo:
            case SetSetting():
                return can_force(undo.key, undo.value)
            case SwapPackage():
                return bool(undo.distribution)
            case LeaveOut():
                return undo.part == "statement" or self._is_a_librarys(undo) or bool(self._entries(undo))
        return undo is not None

    def is_the_baseline(self, change: Change) -> bool:
        """Whether the change is all that tells the two commands apart, as `old` and `new` in `python job.py new`."""
        mixed, wanted = self._edited_command([change]), self._baseline.command
        in_command = isinstance(change.undo, RestoreArguments | SetVariable)
        return in_command and (mixed.words, mixed.variables) == (wanted.words, wanted.variables)

    def texts(self, changes: Sequence[Change]) -> Texts:
        """The source files that the mixture has other text for."""
        texts = self._trees.restored(changes)
        functions, lines = defaultdict[str, list[str]](list), defaultdict[str, list[int]](list)
        for part in _of_kind(changes, LeaveOut):
            if part.part == "statement":
                file, _, line = part.name.rpartition(":")
                lines[file].append(int(line))
            for file, function in () if self._is_a_librarys(part) else self._entries(part):
                functions[file].append(function)
        source = self._trees.candidate.source
        return {file: silenced(source(file), functions[file], lines[file]) for file in {*functions, *lines}} | texts

    def job(self, changes: Sequence[Change], texts: Texts) -> Job:
        """Raises `NotInstallableError`."""
        files = {}
        for file, text in texts.items():
            copy = self._folder / f"{digest(text)}.py"
            copy.write_text(text, encoding="utf-8", newline="")
            files[os.path.realpath(self._trees.candidate.path(file) or file)] = str(copy)
        settings = {
            change.undo.key: (change.candidate, change.undo.value)
            for change in changes
            if isinstance(change.undo, SetSetting)
        }
        parts = {part.name: part.part for part in _of_kind(changes, LeaveOut) if self._is_a_librarys(part)}
        if parts.pop("tqdm", None):
            settings["tqdm.disable"] = None, True
        undo = {"files": files, "settings": settings, "parts": parts}
        options = self._candidate.options._replace(undo=undo, operators=False)
        command = self._with_packages(self._edited_command(changes), changes)
        return dataclasses.replace(self._candidate, name="experiment", command=command, options=options)

    def _is_a_librarys(self, part: LeaveOut) -> bool:
        """Whether the collectors can take it from the library that runs it. Any other has its functions emptied."""
        lists = (value for key, value in self._result.candidate.settings.items() if key.endswith(("backs", "loggers")))
        is_listed = any(part.name in str(names).split(", ") for names in lists)
        return is_listed or part.part in ("metric", "gradient_checkpointing") or part.name == "tqdm"

    def _entries(self, part: LeaveOut) -> set[tuple[str, str]]:
        """The file and the name of each function through which the job was seen to enter a part."""
        nodes = {node.id: node for node in self._result.graph.nodes}
        own = {key for key, node in nodes.items() if part.name in (node.name, node.name.rpartition(".")[0])}
        firsts = {next((key for key in path.nodes if key in own), "") for path in self._result.paths if path.candidate}
        places = ((nodes[key].file, nodes[key].name) for key in firsts - {""})
        return {(file, name) for file, name in places if name in self._trees.candidate.source(file).functions}

    def _edited_command(self, changes: Sequence[Change]) -> Command:
        """Values come from the baseline's real command, since a capture's has its secrets hidden."""
        old, new = self._baseline.command, self._candidate.command
        for_a_shell = any(command.words[:2] == ("sh", "-c") for command in (old, new))
        (old_front, old_words), (front, words) = (_divided(command, for_a_shell) for command in (old, new))
        for undo in sorted(_of_kind(changes, RestoreArguments), key=lambda undo: (-undo.at, -undo.baseline_at)):
            words[undo.at : undo.at + len(undo.candidate)] = old_words[undo.baseline_at :][: len(undo.baseline)]
        variables = dict(new.variables)
        for name, value in ((undo.name, undo.value) for undo in _of_kind(changes, SetVariable)):
            front.pop(name, None)
            variables.pop(name, None)
            if name in old_front:
                front[name] = old_front[name]
            elif value is not None:
                variables[name] = old.variables.get(name, os.environ.get(name, value))
        edited = parse("".join((*front.values(), *words)).strip()) if for_a_shell else Command(tuple(words), {})
        return Command(edited.words, variables | edited.variables)

    def _with_packages(self, command: Command, changes: Sequence[Change]) -> Command:
        names = [canonicalize_name(undo.distribution or "") for undo in _of_kind(changes, SwapPackage)]
        if not names:
            return command
        old, new = (
            Environment(interpreter_of(side.words, side.variables), tuple(side.variables.items()))
            for side in (self._baseline.command, command)
        )
        needed = old.inventory.with_needs(names, new.inventory)
        return Command(command.words, Store(new, self._say).swapping(old.inventory, needed).variables())


def _of_kind(changes: Iterable[Change], kind: type[_Undo]) -> list[_Undo]:
    return [change.undo for change in changes if isinstance(change.undo, kind)]


def _divided(command: Command, for_a_shell: bool) -> tuple[dict[str, str], list[str]]:
    """The assignments in front of a shell's command, and the words. For a shell, each is as typed, up to the next."""
    if command.words[:2] != ("sh", "-c"):
        return {}, [f"{shlex.quote(word)} " if for_a_shell else word for word in command.words]
    text = f"{command.words[2]} "
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    ends = [lexer.instream.tell() for _ in lexer]  # type: ignore[attr-defined]
    words = [text[start:end] for start, end in itertools.pairwise((0, *ends))]
    values, rest = split_variables(words)
    return {name: f"{name}={value}" for name, value in values.items()}, rest
