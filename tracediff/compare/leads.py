"""Changed code that was never on the stack, and that sets or computes something which a costly line depends on."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from tracediff.compare.edits import Pairing, names_read, set_by
from tracediff.compare.sources import Sources
from tracediff.compare.stored import Text
from tracediff.model.definitions import Statement


@dataclass(frozen=True, eq=False)
class Lead:
    """A function, or a file's top level, that changed."""

    before: Text
    after: Text
    name: str
    """What it sets, or is called as."""
    statements: frozenset[Statement]
    """Those of either run that differ and matter."""


def leads(sources: Sources, reader: Text, line: int) -> Iterator[Lead]:
    """Within the reader's file: its class's attributes, the file's constants, and helpers whose result it uses."""
    names = names_read(reader.definition, line)
    owner = reader.definition.qualified_name.rpartition(".")[0]
    old = {own.definition.qualified_name: own for own in sources.stored[0].functions(reader.file)}
    for after in sources.stored[1].functions(reader.file):
        own, function = after.definition, after.definition.function
        before, in_class = old.get(own.qualified_name), bool(owner) and own.qualified_name == f"{owner}.{function}"
        called_as = f"self.{function}" if in_class else own.qualified_name
        if after is reader or not before or not (in_class or called_as in names or function == "<module>"):
            continue
        if before.definition.fingerprint == own.fingerprint:
            continue
        pairing = Pairing(before.definition, own)
        differing = frozenset((*pairing.added, *pairing.removed))
        if called_as in names:
            yield Lead(before, after, called_as, differing)
            continue
        for name in sorted(names):
            if setting := frozenset(one for one in differing if _sets(one, name, in_class, owner)):
                yield Lead(before, after, name, setting)


def _sets(statement: Statement, name: str, in_method: bool, owner: str) -> bool:
    """An attribute is set by a method of its class or in the class's body, and a global outside any class."""
    classes = [own.node.name for own in statement.ancestors() if isinstance(own.node, ast.ClassDef)]
    if not name.startswith("self."):
        return not in_method and not classes and set_by(statement, name)
    return (
        set_by(statement, name) if in_method else classes == [owner] and set_by(statement, name.removeprefix("self."))
    )
