"""What a capture keeps of the code that ran. Files are named as in `Frame.file`."""

import importlib.util
import re
import zlib
from dataclasses import dataclass, field
from typing import Annotated, TypeVar

import msgspec

Count = Annotated[int, msgspec.Meta(ge=0, le=2**56)]
_Value = TypeVar("_Value")

MOST_FILE_BYTES = 2_000_000
"""A larger file is generated code or data."""
STRING_OR_COMMENT = re.compile(
    r'''(?P<head>:[ \t]*\n[ \t]*r?""")(?P<docstring>[^"\\]*+(?:(?:\\.|"(?!""))[^"\\]*+)*+)"""(?=[ \t]*\n)'''
    r"""|\#[^\n]*|(?P<long>"{3}|'{3})(?:\\.|[^\\])*?(?P=long)|"(?:\\.|[^"\\\n])*+"|'(?:\\.|[^'\\\n])*+'""",
    re.DOTALL,
)


@dataclass(frozen=True)
class Flag:
    """A flag of the job's command line."""

    spellings: tuple[str, ...]
    """Such as `-b` and `--batch-size`."""
    default: bool | int | float | None = None
    """Only a number or a truth value is kept, since text may be private."""
    words: Count | None = None
    """How many words follow it; None if that is not fixed, or not known."""
    lines: dict[str, tuple[tuple[Count, Count], ...]] = field(default_factory=dict)
    """By file of the job's own: the first and last line of each statement that reads it, blocks included."""


@dataclass(frozen=True)
class Code:
    """The files that did the work, and as many of their neighbours as there was room for."""

    texts: dict[str, bytes] = field(default_factory=dict)
    """As `packed` gives them. The job's own files are here only if that was asked for."""
    fingerprints: dict[str, dict[str, str]] = field(default_factory=dict)
    """For the job's own files: a digest of each function's syntax tree, under a digest of its name."""
    loaded: tuple[str, ...] = ()
    """Every imported file of the installed packages that did work."""
    distributions: dict[str, str] = field(default_factory=dict)
    """The name by which each imported package is installed."""
    flags: dict[str, Flag] = field(default_factory=dict)
    """By the attribute that each sets, such as `batch_size`."""
    cleaned: bool = False
    """Whether secrets have been taken out of `texts`."""


@dataclass(frozen=True)
class CallCounts:
    """Calls of Python functions on the loop's thread."""

    steps: Count
    """The steps that were counted, which are in no timings; 0 for a whole run."""
    functions: dict[str, tuple[tuple[str, Count, Count], ...]]
    """By file: name, first line and count. Before Python 3.11, a name lacks its class."""

    @property
    def coverage(self) -> tuple[bool, int, int]:
        """Of several ranks' or repeats' counts, those with the most are used."""
        return not self.steps, self.steps, sum(count for rows in self.functions.values() for *_, count in rows)


def joined(one: Code | None, other: Code | None) -> Code | None:
    """What either of two runs kept, in whichever order they come."""
    if one is None or other is None:
        return one or other

    def union(first: dict[str, _Value], second: dict[str, _Value]) -> dict[str, _Value]:
        differing = (key for key in first.keys() & second.keys() if first[key] != second[key])
        return first | second | {key: max(first[key], second[key], key=repr) for key in differing}

    return Code(
        union(one.texts, other.texts),
        union(one.fingerprints, other.fingerprints),
        tuple(sorted({*one.loaded, *other.loaded})),
        union(one.distributions, other.distributions),
        union(one.flags, other.flags),
        one.cleaned and other.cleaned,
    )


def packed(source: bytes) -> bytes:
    """Compressed, and with docstrings emptied, since they are half of many libraries. Lines keep their numbers."""

    def emptied(found: re.Match[str]) -> str:
        return found["head"] + "\n" * found["docstring"].count("\n") + '"""' if found["head"] else found[0]

    return zlib.compress(STRING_OR_COMMENT.sub(emptied, importlib.util.decode_source(source)).encode())


def unpacked(data: bytes) -> str | None:
    """None if it is damaged, or larger than any that a capture stores."""
    unpacker = zlib.decompressobj()
    try:
        text = unpacker.decompress(data, MOST_FILE_BYTES).decode()
    except (zlib.error, UnicodeDecodeError):
        return None
    return text if unpacker.eof else None
