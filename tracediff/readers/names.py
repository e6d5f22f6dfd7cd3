"""Turning other tools' names into frames that match between runs and machines."""

import re
from dataclasses import replace

from tracediff.model.frames import Frame, python_frame

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+|\+0x[0-9a-fA-F]+")
_HASH = re.compile(r"\b(?=[a-z]*\d)[a-z0-9]{32,}\b")
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/|\.\./")
_CHECKOUT = re.compile(r".*/(?:src/|pytorch/(?=torch/))(\w+/.+)")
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
    found = _LOCATED.fullmatch(printable(label))
    if found and (found["line"] or "." in found["file"]):
        return source_frame(found["name"].removesuffix(" ("), found["file"], int(found["line"] or 0))
    return Frame(stable(label))
