"""Words of the command that differ. A flag acts on the lines of the job's own code that read it."""

import difflib
import itertools
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tracediff.explain.claims import Claim, on_path
from tracediff.explain.growth import Growth, Row, Time
from tracediff.model.changes import Change, RestoreArguments, SetVariable
from tracediff.model.code import Flag
from tracediff.model.commands import split_variables
from tracediff.model.run import Setting

_FLAG = re.compile(r"--?[A-Za-z][\w.-]*(?==|$)|\+{0,2}[A-Za-z_][\w.]*(?==)")
"""`--rate`, `-r`, or Hydra's `optimizer.rate=0.1`."""


class _Argument(NamedTuple):
    at: int
    words: tuple[str, ...]


def claims(growth: Growth) -> Iterator[Claim]:
    """Flags with their values, stretches of positional words, and the variables in front of the command."""
    if not all(run.command for run in growth.runs):
        return
    (old_variables, old), (new_variables, new) = (_parts(run.command) for run in growth.runs)
    for variable in sorted(old_variables.keys() | new_variables.keys()):
        before, after = old_variables.get(variable), new_variables.get(variable)
        if before != after:
            # PYTHONPATH acts only through the packages and the source that it brings, which are changes themselves.
            reach = None if variable == "PYTHONPATH" else growth.gap
            yield on_path(Change("variable", variable, before, after, SetVariable(variable, before)), reach)
    tables = [
        {name: flag for flag in stored.code.flags.values() for name in flag.spellings}
        for stored in growth.sources.stored
    ]
    known = tables[0] | tables[1]
    (old_flags, old_words), (new_flags, new_words) = _split(old, known), _split(new, known)
    for name in dict.fromkeys((*new_flags, *old_flags)):
        was, now = old_flags.get(name, _Argument(len(old), ())), new_flags.get(name, _Argument(len(new), ()))
        values = [
            _value(argument.words, table.get(name[0])) for argument, table in zip((was, now), tables, strict=True)
        ]
        if values[0] != values[1]:
            undo = RestoreArguments(now.words, now.at, was.words, was.at)
            change = Change("argument", name[0], values[0], values[1], undo, trait=str(name[1] or ""))
            yield on_path(change, _governed(growth, tables[1].get(name[0]) or tables[0].get(name[0])))
    matcher = difflib.SequenceMatcher(None, [old[at] for at in old_words], [new[at] for at in new_words], False)
    for tag, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        for gone, come in itertools.zip_longest(old_words[old_start:old_end], new_words[new_start:new_end]):
            at = [*new_words, len(new)][new_end] if come is None else come
            before, after = None if gone is None else old[gone], None if come is None else new[come]
            undo = RestoreArguments(
                () if after is None else (after,), at, () if before is None else (before,), gone or 0
            )
            # To put back the interpreter or the script is merely to run the baseline.
            is_program = not at or any((word or "").endswith(".py") for word in (before, after))
            if tag != "equal":
                position = f"{at}" if come is not None else f"{at}+{gone}"
                yield on_path(Change("argument", position, before, after, None if is_program else undo))


def _parts(command: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """The variables in front of a command, and its words."""
    words = list(command)
    if words[:2] == ["sh", "-c"] and len(words) == 3:
        try:
            words = shlex.split(words[2])
        except ValueError:
            return {}, []
    return split_variables(words)


def _split(words: list[str], known: dict[str, Flag]) -> tuple[dict[tuple[str, int], _Argument], list[int]]:
    """The flags, by their name and the number of times it came before, and the places of the other words."""
    flags: dict[tuple[str, int], _Argument] = {}
    positional, at = [], 0
    while at < len(words):
        count = 1
        if match := _FLAG.match(words[at]):
            flag = known.get(match[0])
            following = len(list(itertools.takewhile(lambda word: not _FLAG.match(word), words[at + 1 :])))
            if "=" not in words[at]:
                is_switch = following and words[at + 1].endswith(".py")  # As in `python -B train.py`.
                takes = flag.words if flag and flag.words is not None else 0 if is_switch else following
                count += min(1 if match[0] in ("-m", "-c") else takes, following)
            name = max(flag.spellings, key=len) if flag else match[0]
            flags[name, sum(name == other for other, _ in flags)] = _Argument(at, tuple(words[at : at + count]))
        else:
            positional.append(at)
        at += count
    return flags, positional


def _value(words: tuple[str, ...], flag: Flag | None) -> Setting:
    """A flag that is left out has its default, and one that stands alone is True."""
    if not words:
        return flag.default if flag and flag.words != 0 else None
    text = words[0].partition("=")[2] or " ".join(words[1:])
    if re.fullmatch(r"-?\d{1,15}(\.\d+)?(e-?\d\d?)?", text):
        return int(text) if text.lstrip("-").isdigit() else float(text)
    return text or True


def _governed(growth: Growth, flag: Flag | None) -> Time | None:
    """The rows that run under a statement which reads the flag."""

    def is_governed(row: Row) -> bool:
        frames = growth.sources.recorded_frames(row.index, int(bool(row.candidate)))
        return any(first <= frame.line <= last for frame in frames for first, last in spans.get(frame.file, ()))

    spans = flag.lines if flag else {}
    return growth.gap.where(is_governed) if spans else None
