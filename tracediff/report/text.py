"""Making text from a trace fit to show. Each output then quotes it in its own way."""

import re
import shlex
from collections.abc import Sequence

from tracediff.model.run import Setting

_CODE_SPAN = re.compile(r"`([^`]+)`")
_WITHIN_TIMES = re.compile(r"(?<=\d) (?=[nµm]?s\b)| (?=→ \d)|(?<=→) (?=\d)")


def printable(text: str, limit: int = 2000) -> str:
    """One line of at most `limit` characters, with escapes and other invisible characters spelt out."""
    if len(text) > limit:
        text = shortened(text, limit)
    if not text.isprintable():
        text = "".join(char if char.isprintable() else " " if char in "\n\r\t" else ascii(char)[1:-1] for char in text)
    return shortened(text, limit)


def shortened(text: str, limit: int) -> str:
    """`text` with its middle cut out, since both ends of a path or a qualified name matter."""
    if len(text) <= limit:
        return text
    tail = (limit - 1) // 2
    return f"{text[: limit - 1 - tail]}…{text[len(text) - tail :]}"


def spans(text: str) -> list[tuple[str, bool]]:
    """Prose in pieces, each with whether it stood between backticks."""
    return [(piece, index % 2 == 1) for index, piece in enumerate(_CODE_SPAN.split(text)) if piece]


def unbroken(text: str, joiner: str) -> str:
    """`text` with `joiner` for the spaces at which a line must not break: within `1.2 ms → 3.4 ms`."""
    return _WITHIN_TIMES.sub(joiner, text)


def told_apart(lines: Sequence[str], limit: int) -> list[str]:
    """Commands in at most `limit` characters each. What they share is cut before what differs."""
    words = [line.split(" ") for line in lines]
    if len(set(lines)) > 1 and max(map(len, lines)) > limit:
        start = max(_words_shared(words) - 1, 0)
        end = max(_words_shared([one[start:][::-1] for one in words]) - 1, 0)
        lines = [" ".join(["…"] * bool(start) + one[start : len(one) - end] + ["…"] * bool(end)) for one in words]
    return [printable(line, limit) for line in lines]


def _words_shared(lines: Sequence[Sequence[str]]) -> int:
    columns = enumerate(zip(*lines, strict=False))
    return next((index for index, words in columns if len(set(words)) > 1), min(map(len, lines)))


def command_line(words: Sequence[str]) -> str:
    """A command as one would type it. A home folder's `~` and a variable's name stay outside the quotes."""
    parts = (re.split(r"(^\w+=|(?:^|(?<=[=:]))~/|:(?=~/))", word) for word in words)
    return " ".join(
        "".join(part if index % 2 or not part else shlex.quote(part) for index, part in enumerate(own)) or "''"
        for own in parts
    )


def setting(value: Setting) -> str:
    """A setting's value, visible even when it is empty."""
    return str(value) or '""'


def counted(count: int, noun: str) -> str:
    """Such as `1 step` and `2,000 steps`."""
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('tch') else 's'}"


def listed(items: Sequence[str], most: int = 4, joiner: str = " and ") -> str:
    """Such as `a, b and c`, or past `most` items, `a, b, c and 2 more`."""
    *first, last = ([*items[: most - 1], f"{len(items) - most + 1} more"] if len(items) > most else items) or [""]
    return f"{', '.join(first)}{joiner}{last}" if first else last


def percent(share: float, *, signed: bool = False) -> str:
    """A share, with one decimal below 10%."""
    return f"{share:{'+' if signed else ''},.{1 if 0 < abs(share) < 0.0995 else 0}%}"
