"""Decoding JSON that was formatted by hand, edited or cut off."""

import contextlib
import json
import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, TypeVar

import msgspec

from tracediff.model.run import Notice
from tracediff.readers.source import Source

T = TypeVar("T")

DECODER = json.JSONDecoder(strict=False, parse_float=Decimal, parse_constant=lambda _: None)
"""Allows control characters in strings, keeps every digit, and reads NaN as null."""
encode = msgspec.json.Encoder(decimal_format="number").encode

_STRING = r'"(?:[^"\\]++|\\.)*+"'
_STRAY_COMMA = re.compile(rf"({_STRING})|,(?=\s*+[,}}\]])|(?<=[{{\[])\s*+,", re.DOTALL)
_BARE_NUMBER = re.compile(rf"({_STRING})|-?\b(?:inf|nan)\b", re.DOTALL)
_STRUCTURE = re.compile(rf'{_STRING}|[\[\]{{}}"]', re.DOTALL)
_LONE_SURROGATE = re.compile(r"(\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\ud[89a-f]\w\w", re.IGNORECASE)


def as_text(data: bytes | bytearray) -> str:
    """The text, less whatever is not Unicode."""
    return _LONE_SURROGATE.sub(r"\1", data.decode(errors="ignore"))


def tidied(text: str) -> str:
    """The text without stray commas, and with C's `inf` and `nan` as null."""
    return _BARE_NUMBER.sub(lambda found: found[1] or "null", _STRAY_COMMA.sub(r"\1", text))


def read_document(source: Source, layout: type[T], what: str, start: int) -> tuple[T, tuple[Notice, ...]]:
    """Decode a whole file as `layout`, salvaging a cut-off one. `what` names the format, for errors."""
    data = source.content(start)
    try:
        return msgspec.json.decode(data, type=layout), ()
    except (msgspec.MsgspecError, UnicodeDecodeError):
        text = tidied(as_text(data))
    whole, dropped = _closed(text)
    try:
        document = msgspec.json.decode(encode(DECODER.raw_decode(whole)[0]), type=layout)
    except (msgspec.MsgspecError, ValueError, ArithmeticError) as error:
        cause = f"damaged ({error})" if dropped is None else "cut off before anything that can be used"
        raise source.error(f"is {what}, but it is {cause}. Copy or record it again.") from error
    return document, () if dropped is None else (cut_off_notice(len(data), dropped),)


def cut_off_notice(read_bytes: int, dropped_bytes: int) -> Notice:
    """The caveat of a file that ends early."""
    return Notice(
        "truncated",
        f"The file is cut off after {read_bytes:,} bytes. The last {dropped_bytes:,} of them were dropped, and "
        "whatever followed is missing, so totals are too low.",
    )


def _closed(text: str) -> tuple[str, int | None]:
    """Close a cut-off document after its last whole array or object, and say how much of it that drops."""
    closers: list[str] = []
    end = depth = 0
    for token in _STRUCTURE.finditer(text):
        if token[0] == '"':
            break
        if token[0] in ("[", "{"):
            closers.append("]" if token[0] == "[" else "}")
        elif token[0] in ("]", "}"):
            del closers[-1:]
            end, depth = token.end(), len(closers)
            if not closers:
                return text, None
    return text[:end] + "".join(reversed(closers[:depth])), len(text) - end


def salvaged_fields(text: str, keys: Iterable[str]) -> dict[str, Any]:
    """The fields of an object. If it is broken, those of `keys` that can still be found whole."""
    with contextlib.suppress(ValueError, ArithmeticError):
        return dict(DECODER.raw_decode(text)[0])
    fields = {}
    for key in keys:
        if found := re.search(rf'"{re.escape(key)}"\s*:\s*', text):
            with contextlib.suppress(ValueError, ArithmeticError):
                fields[key] = DECODER.raw_decode(text, found.end())[0]
    return fields
