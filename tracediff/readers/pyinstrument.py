"""pyinstrument: its saved sessions, its JSON output and the data inside its HTML page."""

import functools
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import msgspec

from tracediff.model.frames import Frame, marker
from tracediff.model.run import Run, column
from tracediff.readers.lenient_json import read_document
from tracediff.readers.names import printable, source_frame
from tracediff.readers.source import Source
from tracediff.readers.threads import ThreadSamples, loop_run, nanoseconds, per_call_notice
from tracediff.readers.timeline import Stacks

_PAGE_DATA = re.compile(rb'(?:sessionData|profileSession)\s*=\s*(?=\{\s*")')
_DEFAULT_INTERVAL_SECONDS = 0.001


class _Node(msgspec.Struct):
    time: float = 0.0
    children: list["_Node"] = []
    function: str | None = None
    file_path: str | None = None
    line_no: int | None = None
    class_name: str | None = None
    identifier: str | None = None
    attributes: dict[str, Any] = {}


class _Document(msgspec.Struct):
    # Each record is a stack and its seconds. The last one of a cut-off file has only its stack.
    frame_records: list[list[list[str] | float]] = []
    root_frame: _Node | None = None
    frame_tree: _Node | None = None
    min_interval: float = _DEFAULT_INTERVAL_SECONDS


def recognises(source: Source) -> bool:
    """Whether pyinstrument wrote this file."""
    return source.has_key("frame_records", "root_frame", "frame_tree") or _page_data(source) is not None


def read(source: Source) -> Run:
    """Read the one thread that pyinstrument samples."""
    start = _page_data(source) or source.json_start or 0
    document, notices = read_document(source, _Document, "a pyinstrument profile", start)
    stacks = Stacks()
    root = document.root_frame or document.frame_tree
    records = list(_flattened(root, stacks) if root else _recorded(document, stacks))
    seconds = [weight for _, weight in records]
    thread = ThreadSamples("", column([stack for stack, _ in records]), nanoseconds(source, seconds, 1e9))
    run = loop_run(source, "pyinstrument", stacks, [thread], *notices, per_call_notice("pyinstrument"))
    interval_seconds = document.min_interval if 0 < document.min_interval < 60 else _DEFAULT_INTERVAL_SECONDS
    return replace(
        run,
        sampler="pyinstrument",
        tick_ns=max(round(interval_seconds * 1e9), 1),
        profile_weight=math.fsum(seconds),
        complete=not notices,
    )


def _page_data(source: Source) -> int | None:
    found = source.head.lstrip().startswith(b"<") and _PAGE_DATA.search(source.head)
    return found.end() if found else None


def _recorded(document: _Document, stacks: Stacks) -> Iterator[tuple[int, float]]:
    frames = functools.cache(lambda text: [stacks.frame(frame) for frame in _identified(*text.split("\x01"))])
    for record in document.frame_records:
        match record:
            case [list(stack), float(seconds)]:
                yield stacks.stack(frame for text in stack for frame in frames(text)), seconds


def _flattened(root: _Node, stacks: Stacks) -> Iterator[tuple[int, float]]:
    """Each node's stack and self time."""
    pending = [(root, 0)]
    while pending:
        node, stack = pending.pop()
        if node.identifier is None:
            frames = _frames(node.function or "", node.file_path or "", node.line_no or 0, node.class_name or "")
        else:
            frames = _identified(node.identifier, *node.attributes)
        for frame in frames:
            stack = stacks.extended(stack, frame)
        yield stack, max(node.time - sum(child.time for child in node.children), 0.0)
        pending.extend((child, stack) for child in reversed(node.children))


def _identified(identifier: str, *attributes: str) -> list[Frame]:
    function, path, line, *_ = (*identifier.split("\0"), "", "")
    owner = next((attribute[1:] for attribute in attributes if attribute.startswith("c")), "")
    return _frames(function, path, int(line[:9]) if line.isdecimal() else 0, owner)


def _frames(function: str, path: str, line: int, owner: str) -> list[Frame]:
    """The frame, or none for one that only structures pyinstrument's tree."""
    if path == "<thread>" or function in ("[self]", "[root]"):
        return []
    if function in ("[await]", "[out-of-context]"):
        return [marker(function[1:-1])]
    if path == "<built-in>":
        return [Frame(printable(function), origin="builtin")]
    frame = source_frame(function, path, line)
    # The class is that of `self`. On library code it would split one inherited method by the user's subclasses.
    named = owner and (frame.origin == "script" or function == "__init__")
    return [replace(frame, name=f"{printable(owner)}.{frame.name}") if named else frame]
