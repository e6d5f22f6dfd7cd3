"""What only the job's source can name: the functions that a compiler speaks of, and the calls that threads wait in.

The files are read once the job has ended, so this costs the job nothing. Only dotted names are kept, and no text.
"""

import ast
import contextlib
import dataclasses
import functools
import os
import re
import tokenize
from collections import Counter
from collections.abc import Iterator

import numpy as np

from tracediff.model.code import MOST_FILE_BYTES
from tracediff.model.definitions import Definition, definitions
from tracediff.model.frames import Frame, python_frame
from tracediff.model.run import CompilerNote, Run, Stack, Thread, Wait
from tracediff.readers.spool.process import Process
from tracediff.readers.spool.threads import holding

_BLOCKING = (
    r"acquire\w*|flock|lockf",
    r"recv\w*|send\w*|connect\w*|accept|getaddrinfo|do_handshake|select|e?poll|_?p?(?:read|write)\w*|f(?:data)?sync",
    r"flush|sleep|wait\w*|open|close|l?stat|listdir|scandir|rename|unlink|execute\w*|commit|fetch\w+|system|input",
    r"get|put|join|load|save",
)
"""Native calls that can block, the surest first, since a line may make several calls."""
_LEAST_SHARE, _MOST_STACKS = 0.01, 20


class _Files:
    """A process's source files."""

    def __init__(self, process: Process) -> None:
        self._modules = {path: module for _, _, path, _, module, _ in process.tables.get("frames", [])}
        self._paths = {python_frame("", path, module=module).file: path for path, module in self._modules.items()}
        self._definitions = functools.cache(_definitions)

    def frame(self, path: str, line: int) -> Frame:
        """The function that holds a line."""
        found = self._at(path, line)
        return python_frame(found.name if found else "a function", path, line, self._modules.get(path, "__main__"))

    def call(self, frame: Frame) -> str:
        """The lock that the frame's line takes, or else its call that can block; empty if it has neither."""
        if taken := self.locks(frame)[0]:
            return taken[0]
        calls = [name for node in self._nodes(frame) if isinstance(node, ast.Call) for name in _dotted(node.func)]
        return next((name for known in _BLOCKING for name in calls if re.fullmatch(known, _last(name))), "")

    def locks(self, frame: Frame) -> tuple[list[str], list[str]]:
        """What the frame's line takes with `with` or `acquire`, and what its function has taken and still holds."""
        taking, held = list[str](), list[str]()
        found = self._at(self._paths.get(frame.file, ""), frame.line)
        for statement in found.statements if found else ():
            if statement.lines.start > frame.line:
                break
            into, node = taking if frame.line in statement.lines else held, statement.node
            if isinstance(node, ast.With) and frame.line <= (node.end_lineno or 0):
                into += [name for item in node.items for name in _dotted(item.context_expr)]
            for name in (
                name for part in statement.parts() if isinstance(part, ast.Call) for name in _dotted(part.func)
            ):
                lock, _, method = name.rpartition(".")
                if method == "acquire" and lock:
                    into.append(lock)
                elif method == "release" and lock in held:
                    held.remove(lock)
        return taking, held

    def _nodes(self, frame: Frame) -> list[ast.AST]:
        found = self._at(self._paths.get(frame.file, ""), frame.line)
        statements = found.statements if found else ()
        return [part for statement in statements if frame.line in statement.lines for part in statement.parts()]

    def _at(self, path: str, line: int) -> Definition | None:
        return next((found for found in reversed(self._definitions(path)) if line in found.lines), None)


def with_named_lines(run: Run, process: Process) -> Run:
    """The run with its `compiler` notes, its `waits`, and a counter for each function that torch compiled."""
    files, notes, compiled = _Files(process), dict[object, CompilerNote](), Counter[Frame]()
    for kind, path, line, text in process.tables.get("compiler", []):
        if kind == "compiled":
            compiled[files.frame(path, line)] += 1
        else:  # Of guards that differ only in their numbers, the last is kept.
            notes[kind, path, line, re.sub(r"\d+", "", text)] = CompilerNote(kind, files.frame(path, line), text)
    # A function with graph breaks is compiled in pieces, and the piece that was compiled most often counts.
    counts = {f"compilations.{frame.name}": count for frame, count in reversed(compiled.most_common())}
    waits = tuple(_waits(run, files))
    return dataclasses.replace(run, compiler=tuple(notes.values()), waits=waits, counters=run.counters | counts)


def _waits(run: Run, files: _Files) -> Iterator[Wait]:
    threads = [thread for thread in (Thread("MainThread", run.samples), *run.threads) if len(thread.samples.blocked)]
    by_stack = np.zeros(len(run.stacks))
    for samples in (thread.samples for thread in threads):
        by_stack += np.bincount(samples.stack, samples.weight_ns * samples.blocked, len(run.stacks))
    locks = functools.cache(lambda index: files.locks(run.frames[index]))

    def holder_of(wanted: set[str], stack: Stack) -> Frame | None:
        """What a thread is doing, if it holds a lock of such a name and is not itself waiting for one."""
        takes, holds = ({_last(name) for index in stack for name in locks(index)[part]} for part in (0, 1))
        if wanted & takes or not wanted & holds:
            return None
        frames = [run.frames[index] for index in reversed(stack)]
        return next((frame for frame in frames if frame.origin == "script"), frames[0])

    for stack in np.argsort(-by_stack)[:_MOST_STACKS].tolist():
        indices = run.stacks[stack]
        if (
            by_stack[stack] < _LEAST_SHARE * run.wall_ns
            or not indices
            or not (call := files.call(run.frames[indices[-1]]))
        ):
            continue
        # A wrapper's `acquire` takes its own lock, so the caller's name for it counts too.
        wanted = {_last(name) for index in indices[-2:] for name in locks(index)[0]}
        holders: Counter[tuple[str, Frame]] = Counter()
        times_ns = np.concatenate([thread.samples.time_ns[thread.samples.stack == stack] for thread in threads])
        for thread in threads if wanted else ():
            rows = holding(thread.samples, times_ns)
            for other, count in Counter(thread.samples.stack[rows[rows >= 0]].tolist()).items():
                if frame := holder_of(wanted, run.stacks[other]):
                    holders[re.sub(r"[-_]\d+", "", thread.name), frame] += count
        (holder, held_in), _ = max(holders.items(), key=lambda item: item[1], default=(("", None), 0))
        yield Wait(run.frames[indices[-1]], call, int(by_stack[stack]), holder, held_in)


def _definitions(path: str) -> tuple[Definition, ...]:
    with contextlib.suppress(OSError, SyntaxError, ValueError):
        # A script may have come from a pipe, as in `python /dev/stdin`.
        if os.path.isfile(path) and os.path.getsize(path) < MOST_FILE_BYTES:
            with tokenize.open(path) as file:
                return definitions(file.read()) or ()
    return ()


def _dotted(node: ast.AST) -> list[str]:
    """The name in `self.lock` or `locks[key]`, which is `locks`. Of `open(path).read`, only `read` is a name."""
    if isinstance(node, ast.Attribute):
        return [".".join((*_dotted(node.value), node.attr))]
    return _dotted(node.value) if isinstance(node, ast.Subscript) else [node.id] if isinstance(node, ast.Name) else []


def _last(name: str) -> str:
    return name.rpartition(".")[2]
