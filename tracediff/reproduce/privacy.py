"""The only way by which the job's strings and numbers reach a script."""

import contextlib
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

STEM = "word"
"""Made-up names, words and vocabularies are all this with a number, so that they can be looked up in each other."""
_EXACT_BELOW = 1000
_SAFE = re.compile(r"(?![/~.]\S)[ -~]*")
"""Printable ASCII that cannot lead a script out of its folder."""


def rounded(number: float) -> float:
    """Two significant digits. A count is kept below 1,000, and may go to a round binary number such as 4,096.

    The order of two numbers is never reversed, so an index stays within its size.
    """
    if isinstance(number, float):
        return float(f"{number:.2g}")
    if abs(number) < _EXACT_BELOW:
        return number
    steps = 10 ** (len(str(abs(number))) - 2), 2 ** (abs(number).bit_length() - 3)
    return min(sorted(step * ((number + step // 2) // step) for step in steps), key=lambda near: abs(near - number))


def size(number: float) -> int:
    """A length or a count, as a script may have it."""
    return int(rounded(math.ceil(number)))


class Words:
    """Lets through the words that the libraries' own source has, and makes up a name for each of the others."""

    def __init__(self, files: Sequence[str]) -> None:
        self.let_through: set[str] = set()
        """Each is yet to be replaced if the script works without it, as with a column called `label`."""
        self._sources = list(_contents(file for file in files if file.endswith(".py")))
        self._compiled = [file for file in files if not file.endswith(".py")]
        self._mentioned: dict[str, bool] = {}
        self._known: dict[str, bool] = {}
        self._made_up: dict[str, str] = {}
        self._dates: dict[str, int] = {}

    def is_mentioned(self, name: str) -> bool:
        """Whether a library's files have this name at all. One that it made at run time, as from a column's, fails."""
        if name not in self._mentioned:
            plain = name.encode()
            pattern = re.compile(rb"%b(?<![A-Za-z0-9]%b)\b" % ((re.escape(plain),) * 2))
            contents = itertools.chain(self._sources, _contents(self._compiled))
            self._mentioned[name] = any(plain in content and pattern.search(content) for content in contents)
        return self._mentioned[name]

    def is_known(self, text: str) -> bool:
        """Whether a library has it as a whole string, or as the name of an attribute, a parameter or a function."""
        if text not in self._known:
            word = re.escape(text).encode(errors="replace")
            forms = [rb"""%b(?<=["']%b)["']"""]
            if text.isidentifier():
                forms += [rb"%b(?<=\.%b)\b", rb"%b(?<=def %b)\(", rb"%b(?<=\b%b) ?[=:]"]
            pattern, plain = re.compile(b"|".join(form % (word, word) for form in forms)), text.encode(errors="replace")
            is_safe = bool(_SAFE.fullmatch(text)) and ".." not in text
            self._known[text] = is_safe and any(plain in source and pattern.search(source) for source in self._sources)
        return self._known[text]

    def shown(self, text: str) -> str:
        """The word itself, or the name that stands for it throughout."""
        if text.strip() and not self.is_known(text):
            return self.made_up(text)
        if re.search(r"[^\W_]", text) and not text.startswith("__"):
            self.let_through.add(text)
        return text

    def date(self, text: str) -> str:
        """The date that stands for one. Each new date is a year after the last, as the end of a range is."""
        return f"{2000 + self._dates.setdefault(text, len(self._dates))}-01-01"

    def made_up(self, text: str) -> str:
        """The name that stands for a word."""
        return self._made_up.setdefault(text, f"{STEM}{len(self._made_up)}")


def _contents(files: Iterable[str]) -> Iterator[bytes]:
    for file in files:
        with contextlib.suppress(OSError):
            yield Path(file).read_bytes()
