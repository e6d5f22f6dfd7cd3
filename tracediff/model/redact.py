"""Taking home folders, login and host names, and secrets out of anything that tracediff shows or writes.

`redact` goes through every field of what it is given, so a field that is added to a run or to a result is covered.
"""

import contextlib
import dataclasses
import functools
import getpass
import os
import re
import socket
import sys
import zlib
from collections.abc import Sequence
from typing import Any, TypeVar

from tracediff.model import credentials
from tracediff.model.code import STRING_OR_COMMENT, Code, unpacked
from tracediff.model.credentials import HIDDEN
from tracediff.model.frames import Frame

_Value = TypeVar("_Value")

# A login or host with one of these names identifies nobody, and removing it would mangle commands and prose.
_ORDINARY = sys.stdlib_module_names | credentials.word_set(
    "admin app base batch bin build candidate baseline ci cluster colab compute conda container cpu cuda data debian "
    "default demo dev developer docker env eval gpu guest home host jovyan lib lightning linux local localhost login "
    "main mark master max min model nobody node notebook numpy nvidia pytorch python rank root run runner sandbox "
    "script server src step sys tensorflow test tmp torch tracediff train trainer transformers ubuntu user usr "
    "venv vscode will work worker workspace"
)
_NAME = r"[^\s/\\:;,'\"`<>|()]+"
_PATH_START = r"(?:(?<![\w.~-])(?<!:/)|(?<=^-[A-Za-z])|(?<=\s-[A-Za-z]))"
_HOME = re.compile(
    rf"\b[A-Za-z]:[/\\]+(?i:Users|Documents and Settings)[/\\]+(?:{_NAME}(?: {_NAME}){{1,2}}(?=[/\\])|{_NAME})"
    rf"|{_PATH_START}(?:(?:/[\w.-]+){{0,3}}?/(?:home\d*|homes|[Uu]sers)/(?![\w-]+\.py\b){_NAME}|/root(?![\w.-]))"
    r"|(?<![^\s=:'\"])~[a-z][\w.-]*(?=/)"
)
_ABSOLUTE = re.compile(r"[/\\~]|[A-Za-z]:")
_PATH_OR_ACCOUNT = re.compile(r"""(?:(?<![\w.)-])~?/|\b[A-Za-z]:\\)[^\s`'"]*|[\w.-]+@""")
_SHORTEST_KNOWN = 6
"""A shorter secret is hidden only beside its name, since it may also be part of anything else."""
_MOST_REMEMBERED = 2**17
_known: set[str] = set()


def redact(value: _Value) -> _Value:
    """A run, a result, a message, or a tuple of them, without private text."""
    cleaned: _Value = _this_machine().anything(value)
    return cleaned


def redact_text(text: str) -> str:
    """A command line or a job's output, in which whatever is written like a secret is taken for one."""
    return _this_machine().text(text)


def redact_source(source: str) -> str:
    """Python source. Only strings and comments change, and lines keep their numbers."""
    return _this_machine().source(source)


def remember_secrets(command: Sequence[str]) -> None:
    """From now on, hide this command's secrets wherever they turn up, with or without their names."""
    _known.update(credentials.secrets_in(command))


class _Machine:
    """Removes what is private anywhere, and the names and secrets that are private here."""

    def __init__(self, home: str, login: str, host: str, known: frozenset[str]) -> None:
        # Containers set HOME to / or /tmp, which tell nothing and begin many other paths.
        personal = len(re.findall(r"[^/\\]+", home)) > 1
        self._home = re.compile(rf"{_PATH_START}{re.escape(home.rstrip('/'))}(?![\w.-])") if personal else None
        names = {host: "HOST", host.partition(".")[0]: "HOST", login: "USER"}
        self._stand_ins = {
            name.lower(): stand_in
            for name, stand_in in names.items()
            if len(name) > 2 and name.lower() not in _ORDINARY and not name.isdigit()
        }
        choices = "|".join(re.escape(name) for name in sorted(self._stand_ins, key=len, reverse=True)) or "(?!)"
        # The first alternative steps over the names of flags.
        self._names = re.compile(rf"(?<!\S)--[\w-]+|(?<![A-Za-z0-9])({choices})(?![A-Za-z0-9])", re.I | re.A)
        self._login = login.lower()
        secrets = {value for value in known if len(value) >= _SHORTEST_KNOWN and value.lower() not in _ORDINARY}
        secrets |= {value.replace("'", "'\"'\"'") for value in secrets}  # As a shell quotes them.
        choices = "|".join(map(re.escape, sorted(secrets - {HIDDEN}, key=len, reverse=True))) or "(?!)"
        self._known = re.compile(rf"(?<![A-Za-z0-9])(?:{choices})(?![A-Za-z0-9])")
        self.prose = functools.lru_cache(_MOST_REMEMBERED)(self._prose)

    def anything(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.prose(value)
        if type(value) in (tuple, list):
            is_numbers = value and type(value[0]) is int and type(value[-1]) is int
            return value if is_numbers else type(value)(map(self.anything, value))
        if isinstance(value, dict):
            return {self.anything(key): self.anything(item) for key, item in value.items()}
        if isinstance(value, Frame):
            return self._frame(value)
        if isinstance(value, Code) and not value.cleaned:
            texts = {file: self._packed(data) for file, data in value.texts.items()}
            value = dataclasses.replace(value, texts=texts, cleaned=True)
        changes = {}
        kind: type = type(value)
        for name in _fields(kind):
            old = getattr(value, name)
            if old is not None and type(old) not in (int, float, bool):
                new = self._field(value, name, old)
                if new is not old:
                    changes[name] = new
        return dataclasses.replace(value, **changes) if changes else value

    def text(self, text: str) -> str:
        return self._without_names(self._without_homes(credentials.cleaned_text(self._known.sub(HIDDEN, text))))

    def source(self, source: str) -> str:
        def clean(found: re.Match[str]) -> str:
            start = found.start("docstring") - 3 if found["head"] else found.start()
            literal = credentials.cleaned_literal(source, start, found.end())
            return source[found.start() : start] + self._without_homes(self._known.sub(HIDDEN, literal))

        return STRING_OR_COMMENT.sub(clean, source)

    def _field(self, owner: Any, name: str, value: Any) -> Any:
        """Fields with these names hold commands, settings or code, in whatever class."""
        if name == "command" and isinstance(value, tuple):
            return tuple(map(self.text, credentials.cleaned_words(value)))
        if name == "reproduce" and isinstance(value, tuple):
            return tuple(map(self.text, value))
        if name == "script" and isinstance(value, str):
            return self.source(value)
        if name == "settings" and isinstance(value, dict):
            return {key: self._setting(key, item) for key, item in value.items()}
        if name in ("baseline", "candidate") and isinstance(value, str) and hasattr(owner, "key"):
            return self._setting(owner.key, value)
        if isinstance(value, str) and (name == "patch" or (name == "text" and hasattr(owner, "baseline_line"))):
            # Lines out of their file may begin in the middle of a string.
            lines = (credentials.without_tokens(self.source(line)) for line in value.split("\n"))
            return "\n".join(map(self._without_homes, lines))
        return self.anything(value)

    def _prose(self, text: str) -> str:
        """Here the login is sought only in paths and addresses, since a package or a function may have its name."""
        cleaned = self._without_homes(credentials.cleaned_text(self._known.sub(HIDDEN, text), prose=True))
        cleaned = _PATH_OR_ACCOUNT.sub(lambda found: self._without_names(found[0]), cleaned)
        cleaned = self._without_names(cleaned, kept=self._login)
        return text if cleaned == text else cleaned

    def _packed(self, data: bytes) -> bytes:
        source = unpacked(data) or ""
        cleaned = self.source(source)
        return data if cleaned == source else zlib.compress(cleaned.encode())

    def _frame(self, frame: Frame) -> Frame:
        if frame.origin in ("operator", "kernel", "marker"):
            return frame
        # Function names and paths from an import root are what runs are matched on, so no login is sought in them.
        is_function = frame.file or frame.origin == "builtin"
        name = self._without_homes(frame.name) if is_function else self.text(frame.name)
        file = self._without_homes(frame.file)
        if _ABSOLUTE.match(file):
            folder, slash, base = file.rpartition("/")
            file = self._without_names(folder) + slash + base
        return frame if (name, file) == (frame.name, frame.file) else dataclasses.replace(frame, name=name, file=file)

    def _setting(self, key: str, value: object) -> object:
        if not isinstance(value, str):
            return value
        return credentials.hidden(value) if credentials.is_secret(key, value) else self.text(value)

    def _without_homes(self, text: str) -> str:
        if "/" not in text and "\\" not in text:
            return text
        return _HOME.sub("~", self._home.sub("~", text) if self._home else text)

    def _without_names(self, text: str, kept: str = "") -> str:
        def stand_in(found: re.Match[str]) -> str:
            return self._stand_ins[found[1].lower()] if found[1] and found[1].lower() != kept else found[0]

        return self._names.sub(stand_in, text) if self._stand_ins else text


_machine = functools.lru_cache(4)(_Machine)


def _this_machine() -> _Machine:
    login = ""
    with contextlib.suppress(KeyError, OSError):  # A container's user may have no name.
        login = getpass.getuser()
    known = _known | _secrets_of_environment(tuple(os.environ.items()))
    return _machine(os.path.expanduser("~"), login, socket.gethostname(), frozenset(known))


@functools.lru_cache(1)
def _secrets_of_environment(variables: tuple[tuple[str, str], ...]) -> frozenset[str]:
    """A path, as in `PWD` and `SSH_AUTH_SOCK`, is no secret."""
    return frozenset(
        credentials.secrets_in([f"{name}={value}" for name, value in variables if not _ABSOLUTE.match(value)])
    )


@functools.cache
def _fields(kind: type) -> tuple[str, ...]:
    return (
        tuple(field.name for field in dataclasses.fields(kind) if field.init) if dataclasses.is_dataclass(kind) else ()
    )
