"""Turning other tools' names into frames that match between runs and machines."""

import re
from dataclasses import replace

from tracediff.model.frames import NATIVE_FILE, Frame, native_frame, python_frame

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+|\+0x[0-9a-fA-F]+")
_HASH = re.compile(r"\b(?=[a-z]*\d)[a-z0-9]{32,}\b")
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/|\.\./")
_CHECKOUT = re.compile(r".*/(?:src/|pytorch/(?=torch/))(\w+/.+)")
_NATIVE = re.compile(r"(.*) \(([^()]*?)(?::[0-9]{1,9})?\)")
_PERF_PYTHON = re.compile(r"py::([^:]+):(.+)")
"""How `python -X perf` names a function for perf."""
_LOCATED = re.compile(r"(?P<name>(?>.+? \())(?P<file>.*?)(?::(?P<line>[0-9]{1,9}))?\)")
_MAX_NAME_CHARS = 2000


def printable(name: str) -> str:
    """The name without control characters, cut to a length that no real one reaches."""
    return _CONTROL.sub("", name[:_MAX_NAME_CHARS])


def stable(name: str) -> str:
    """The name without the addresses and hashes that change from run to run."""
    return _HASH.sub("*", _ADDRESS.sub("", printable(name)))


def source_frame(name: str, path: str, line: int = 0) -> Frame:
    """The frame of a function whose path may be whole or already shortened."""
    if NATIVE_FILE.search(path):
        return native_frame(printable(name), printable(path))
    frame = python_frame(stable(name), stable(path.replace("\\", "/")).removeprefix("./"), min(max(line, 0), 1 << 31))
    if frame.origin != "script" or not _ABSOLUTE.match(frame.file):
        return frame
    if found := _CHECKOUT.fullmatch(frame.file):
        return replace(frame, file=found[1])
    # The import root is unknown, and two checkouts of one project must still match.
    parts = frame.file.split("/")
    return replace(frame, file="/".join(parts[-2:] if parts[-1] == "__init__.py" else parts[-1:]))


def labelled_frame(label: str) -> Frame:
    """The frame for `function (file:line)`, or for a bare name."""
    label = printable(label)
    # A C++ name can have brackets of its own, so a native file is looked for from the end.
    if (found := _PERF_PYTHON.fullmatch(label)) or (
        (found := _NATIVE.fullmatch(label)) and NATIVE_FILE.search(found[2])
    ):
        return source_frame(found[1], found[2])
    found = _LOCATED.fullmatch(label)
    if found and (found["line"] or "." in found["file"]):
        return source_frame(found["name"].removesuffix(" ("), found["file"], int(found["line"] or 0))
    return Frame(stable(label))
