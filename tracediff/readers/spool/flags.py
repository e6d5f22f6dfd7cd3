"""The flags of the job's command line, and the lines of its own code that each one governs."""

import ast
import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from tracediff.model.code import Flag
from tracediff.model.definitions import Statement, definitions
from tracediff.readers.spool.process import Process

_NAMED = re.compile(r"(--[A-Za-z][\w.-]*)(?:=.*)?|\+{0,2}([A-Za-z_][\w.]*)=.*", re.DOTALL)
"""`--batch-size`, or Hydra's `data.batch_size=8`."""
_LARGEST_DEFAULT = 2**56


def flags(process: Process, command: Sequence[str], scripts: Iterable[tuple[str, str]]) -> dict[str, Flag]:
    """Those that argparse knew. For any other in the command, the attribute is taken to be the flag's last name."""
    found = {
        name: Flag(tuple(spellings), default if abs(default or 0) < _LARGEST_DEFAULT else None, words)
        for name, spellings, default, words in process.tables.get("flags", [])
        if name != "help"
    }
    known = {spelling for flag in found.values() for spelling in flag.spellings}
    lines: defaultdict[str, defaultdict[str, list[tuple[int, int]]]] = defaultdict(lambda: defaultdict(list))
    guessed = {
        spelling.lstrip("-").rpartition(".")[2].replace("-", "_"): Flag((spelling,))
        for word in command
        if (match := _NAMED.fullmatch(word)) and (spelling := match[1] or match[2]) not in known
    }
    wanted = guessed | found
    for file, text in scripts if wanted else ():
        for statement in (statement for function in definitions(text) or () for statement in function.statements):
            for name in wanted.keys() & set(_names_read(statement, bare=guessed.keys() - found.keys())):
                lines[name][file].append((statement.lines.start, getattr(statement.node, "end_lineno", 0) or 0))
    return {
        name: dataclasses.replace(flag, lines={file: tuple(spans) for file, spans in lines[name].items()})
        for name, flag in wanted.items()
        if name in found or lines[name]
    }


def _names_read(statement: Statement, bare: set[str]) -> Iterator[str]:
    """The names in `args.name` and `config["name"]`. Those in `bare` also count as variables, as click passes them."""
    for part in statement.parts():
        if isinstance(part, ast.Attribute) and isinstance(part.ctx, ast.Load):
            yield part.attr
        elif isinstance(part, ast.Subscript) and isinstance(part.slice, ast.Constant):
            yield str(part.slice.value)
        elif isinstance(part, ast.Name) and isinstance(part.ctx, ast.Load) and part.id in bare:
            yield part.id
