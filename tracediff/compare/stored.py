"""The source that one run kept, and where one of its functions is in another run's."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

from tracediff.model.code import Code, unpacked
from tracediff.model.definitions import Definition, definitions, digest, fingerprints
from tracediff.model.frames import Frame
from tracediff.profile.classify import canonical
from tracediff.profile.form import Profile

_SAME_FUNCTION = 0.5
"""Of their statements. Methods of one name in different classes that share more are one method, which moved."""


@dataclass(frozen=True, eq=False)
class Text:
    """A function in one run's stored source."""

    file: str
    definition: Definition
    lines: tuple[str, ...]
    """The whole file's."""


class Stored:
    """One run's code, under the file names that its profile uses."""

    def __init__(self, profile: Profile) -> None:
        self.code = code = profile.run.code or Code()
        counted = profile.run.calls.functions if profile.run.calls else ()
        self.names = {
            canonical(Frame("", file), profile.rules).file: file
            for file in (*code.loaded, *code.texts, *code.fingerprints, *counted)
        }
        """Each file's name in the capture."""
        self._loaded = {file.partition("/")[0] for file in code.loaded}

    def content(self, file: str) -> bytes | dict[str, str] | None:
        """Its packed text, or else its fingerprints."""
        name = self.names.get(file, "")
        return self.code.texts.get(name) or self.code.fingerprints.get(name)

    def lacks(self, file: str) -> bool:
        """Whether the run used this file's package, and never imported the file."""
        return file not in self.names and file.partition("/")[0] in self._loaded

    def functions(self, file: str) -> tuple[Text, ...]:
        """Empty without its text."""
        content = self.content(file)
        return _parsed(file, content) if isinstance(content, bytes) else ()

    def fingerprint(self, file: str, name: str) -> str | None:
        """Of all the file's functions of this name."""
        content = self.content(file)
        named = (own.definition for own in self.functions(file) if own.definition.name == name)
        return (content if isinstance(content, dict) else fingerprints(named)).get(digest(name))

    def at(self, frame: Frame) -> Text | None:
        """The innermost function of the frame's name around its line."""
        named = (own for own in self.functions(frame.file) if own.definition.function == frame.function)
        return next((own for own in reversed([*named]) if frame.line in own.definition.lines), None)

    def defining(self, package: str, function: str) -> Iterator[Text]:
        """The package's functions of this name, in any class."""
        for file in self.names:
            content = self.content(file)
            in_package = file.partition("/")[0] == package
            if in_package and isinstance(content, bytes) and f"def {function}(" in (unpacked(content) or ""):
                yield from (own for own in self.functions(file) if own.definition.function == function)


@functools.lru_cache(maxsize=32)
def _parsed(file: str, packed: bytes) -> tuple[Text, ...]:
    text = unpacked(packed)
    lines = tuple(text.split("\n")) if text else ()
    return tuple(Text(file, own, lines) for own in (text and definitions(text)) or ())


def twin_of(text: Text, own: Stored, other: Stored, file: str) -> Text | None:
    """The other run's version: in its old place, or under another name there, or moved within its package."""
    wanted = text.definition

    def is_gone(one: Text) -> bool:
        """A function that this run has too is that one's twin, and no other's."""
        if own.content(one.file) is None:
            return own.lacks(one.file)
        return all(kept.definition.qualified_name != one.definition.qualified_name for kept in own.functions(one.file))

    def choices() -> Iterator[list[Text]]:
        there = other.functions(file)
        yield [one for one in there if one.definition.qualified_name == wanted.qualified_name]
        if wanted.name != "<module>":
            yield [one for one in there if is_gone(one) and one.definition.body == wanted.body]
            moved = [one for one in other.defining(file.partition("/")[0], wanted.function) if is_gone(one)]
            yield [one for one in moved if one.definition.qualified_name == wanted.qualified_name]
            yield [one for one in moved if wanted.likeness(one.definition) > _SAME_FUNCTION]

    found = next(filter(None, choices()), [])
    return max(reversed(found), key=lambda one: wanted.likeness(one.definition), default=None)
