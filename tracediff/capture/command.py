"""A command that was given as one string."""

import os
import re
import shlex
from dataclasses import dataclass

from tracediff.model.commands import split_variables
from tracediff.model.errors import TracediffError

_LITERAL = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\$`])*\"""")
_SHELL_SYNTAX = re.compile(r"[|&;<>()$`*?\[~#\n]")
_SHELL_WORDS = ("exec", "command", "!")


@dataclass(frozen=True)
class Command:
    """What to start, and the variables that were set in front of it."""

    words: tuple[str, ...]
    variables: dict[str, str]
    shown_as: tuple[str, ...] = ()
    """What the user typed, if we have added to it."""

    @property
    def shown(self) -> tuple[str, ...]:
        """As the reports give it. The variables may be all that tells two commands apart."""
        words = self.shown_as or (*(f"{name}={value}" for name, value in self.variables.items()), *self.words)
        return tuple(os.fsencode(word).decode(errors="replace") for word in words)


def parse(text: str) -> Command:
    """A shell runs it only if it needs one, since there `PYTHONPATH=src python ...` would drop the collectors."""
    if os.name != "posix":
        return Command((os.environ.get("COMSPEC", "cmd"), "/c", text), {})
    if _SHELL_SYNTAX.search(_LITERAL.sub("", text)):
        return Command(("sh", "-c", text), {})
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise TracediffError(f"Cannot read the command `{text}`: {str(error).lower()}.") from error
    if words[:1] == ["env"] and split_variables(words[1:])[0]:
        del words[0]
    variables, words = split_variables(words)
    if not words:
        raise TracediffError('Give two commands, as in `tracediff run "python old.py" "python new.py"`.')
    return Command(("sh", "-c", text), {}) if words[0] in _SHELL_WORDS else Command(tuple(words), variables)
