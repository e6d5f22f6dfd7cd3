"""Putting definitions from one version of a Python file into another, as text, so that the result reads as a patch."""

import ast
import copy
import functools
import re
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_IMPORTS = (ast.Import, ast.ImportFrom)
_BLOCKS = ("body", "handlers", "orelse", "finalbody")


@dataclass(frozen=True)
class Binding:
    """A statement that gives a module or a class one of its names."""

    node: ast.stmt
    outer: ast.stmt
    """The statement directly in the module or the class that holds it, such as a `try` around an import."""


class Source:
    """A file's text, and what binds each name in it. A class's members are named as in `Dataset.filter`."""

    def __init__(self, text: str) -> None:
        """Raises `SyntaxError`."""
        self.lines = lines_of(text)
        with warnings.catch_warnings(action="ignore"):
            self.tree = ast.parse(text.encode())
        self.bindings: dict[str, list[Binding]] = defaultdict(list)
        for name, binding in _bindings(self.tree.body, ""):
            self.bindings[name].append(binding)
        self.bindings = dict(self.bindings)

    @functools.cached_property
    def functions(self) -> list[str]:
        """The names of its functions and methods. One inside another is a part of that one."""
        return [name for name, found in self.bindings.items() if isinstance(found[0].node, _FUNCTIONS)]

    def nodes(self, name: str) -> Iterator[ast.AST]:
        """Every node of the statements that bind `name`."""
        return (node for binding in self.bindings.get(name, ()) for node in ast.walk(binding.node))

    def uses(self, name: str) -> set[str]:
        """The names in this file that the definition of `name` may refer to."""
        prefix = name[: name.rfind(".") + 1]
        words = {node.id for node in self.nodes(name) if isinstance(node, ast.Name)}
        members = {node.attr for node in self.nodes(name) if isinstance(node, ast.Attribute)}
        return (words | {prefix + word for word in words | members if prefix}) & self.bindings.keys()

    def assigned(self, name: str) -> set[str]:
        """The attributes that the function `name` sets, on whatever object."""
        attributes = (node for node in self.nodes(name) if isinstance(node, ast.Attribute))
        return {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}

    def text_of(self, node: ast.stmt, indent: int) -> list[str]:
        """A statement's lines, indented by `indent`."""
        lines = [line if line.endswith("\n") else f"{line}\n" for line in self.lines[slice(*_span(node))]]
        if indent == node.col_offset:
            return lines
        return [re.sub(rf"^[ \t]{{{node.col_offset}}}(?=.)", " " * indent, line) for line in lines]

    def start_of(self, scope: str) -> tuple[int, int]:
        """The line before which a class's or the module's first member would go, and its indentation."""
        owner = self.bindings[scope][-1].node if scope else self.tree
        body: list[ast.stmt] = getattr(owner, "body", [])
        opening = (isinstance(node, ast.Expr) or getattr(node, "module", "") == "__future__" for node in body)
        first = next((node for node, opens in zip(body, opening, strict=True) if not opens), None)
        if first:
            return _span(first)[0], first.col_offset
        return (_span(body[-1])[1], body[-1].col_offset) if body else (0, 0)


def lines_of(text: str) -> list[str]:
    """With their ends. Unlike `str.splitlines`, it breaks only where Python and `patch` do."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def spliced(target: Source, wanted: Mapping[str, tuple[Source, str]]) -> str:
    """`target`, in which each name of `wanted` is defined as a donor defines the name that goes with it.

    A name that the donor lacks is removed. The imports, constants and helpers that the donor's text needs come too.
    """
    edits: list[tuple[int, int, list[str]]] = []
    added: dict[int, tuple[int, int, list[str]]] = {}
    every = _with_needs(target, wanted)
    for name, (donor, its_name) in every.items():
        old, new = target.bindings.get(name, []), donor.bindings.get(its_name, [])
        if old and len(old) == len(new):
            pairs = zip(old, new, strict=True)
            edits += [(*_span(was.node), donor.text_of(now.node, was.node.col_offset)) for was, now in pairs]
        elif old:
            lines = [line for binding in new for line in donor.text_of(binding.node, old[0].node.col_offset)]
            edits += [(*_span(binding.node), [] if index else lines) for index, binding in enumerate(old)]
        for binding in () if old else new:
            at, indent = _place(target, donor, name, its_name, every)
            alone, blank = _import_of(binding, its_name), ["\n"] * (1 if indent else 2)
            lines = [f"{' ' * indent}{alone}\n"] if alone else [*blank, *donor.text_of(binding.outer, indent)]
            added[hash(alone or binding.outer)] = (at, binding.outer.lineno, lines)
    edits += [(at, at, lines) for at, _, lines in sorted(added.values())]
    return _edited(target.lines, edits)


def statement_at(source: Source, line: int) -> ast.Expr | None:
    """The statement on this line, if it is a call whose result goes unused."""
    calls = (node for node in ast.walk(source.tree) if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call))
    return next((node for node in calls if node.lineno <= line <= (node.end_lineno or 0)), None)


def silenced(source: Source, functions: Iterable[str], lines: Iterable[int]) -> str:
    """`source`, in which these functions return at once, and the calls that begin on these lines are not made."""
    nodes = (binding.node for name in functions for binding in source.bindings[name])
    firsts = [(node.body[0], "return") for node in nodes if isinstance(node, _FUNCTIONS)]
    calls = [(call, "") for line in lines if (call := statement_at(source, line))]
    edits = []
    for node, word in (*firsts, *calls):
        at = _span(node)[0]
        line, head = source.lines[at], source.lines[at].encode()[: node.col_offset].decode()
        if word and not head.strip():
            edits.append((at, at + 1, [f"{head}return\n{line}"]))
        else:
            edits.append((at, at + 1, [f"{head}{'return; ' if word else 'False and '}{line[len(head) :]}"]))
    return _edited(source.lines, edits)


def _edited(lines: list[str], edits: list[tuple[int, int, list[str]]]) -> str:
    """Each edit replaces a range of lines. One that lies inside an earlier one is dropped."""
    result, done = list[str](), 0
    for start, stop, new in sorted(edits, key=lambda edit: (edit[0], edit[1] > edit[0], -edit[1])):
        if start >= done:
            result += [*lines[done:start], *new]
            done = stop
    ended = [line if line.endswith("\n") else f"{line}\n" for line in result]
    return "".join((*ended, *lines[done:]))


def _with_needs(target: Source, wanted: Mapping[str, tuple[Source, str]]) -> dict[str, tuple[Source, str]]:
    """A member of a class that `target` lacks comes with its class."""
    found: dict[str, tuple[Source, str]] = {}
    pending = list(wanted.items())
    for name, (donor, its_name) in pending:
        scope = name.rpartition(".")[0]
        if scope and scope not in target.bindings:
            pending.append((scope, (donor, its_name.rpartition(".")[0])))
        elif name not in found:
            found[name] = donor, its_name
            pending += [(used, (donor, used)) for used in sorted(donor.uses(its_name) - target.bindings.keys())]
    return found


def _place(target: Source, donor: Source, name: str, its_name: str, replaced: Collection[str]) -> tuple[int, int]:
    """Where a new definition goes, and its indentation.

    It may use all that the donor has before it, and be used by what is replaced after it. `target` may have those in
    another order.
    """
    scope, its_scope = name.rpartition(".")[0], its_name.rpartition(".")[0]
    line, earlier, users = donor.bindings[its_name][0].outer.lineno, list[ast.stmt](), list[int]()
    for other, found in donor.bindings.items():
        twin = f"{scope}.{other.rpartition('.')[2]}".lstrip(".")
        if other.rpartition(".")[0] == its_scope and twin in target.bindings:
            if found[-1].outer.lineno <= line:
                earlier.append(target.bindings[twin][-1].outer)
            elif any(f"{one}.".startswith(f"{twin}.") for one in replaced):
                users.append(target.bindings[twin][0].outer.lineno)
    last = max((one for one in earlier if all(one.lineno < user for user in users)), key=_span, default=None)
    return (_span(last)[1], last.col_offset) if last else target.start_of(scope)


def _import_of(binding: Binding, name: str) -> str | None:
    """An import of `name` alone, since the statement's other names may no longer exist."""
    node = binding.node
    if not isinstance(node, _IMPORTS) or node is not binding.outer:
        return None
    alone = copy.copy(node)
    alone.names = [alias for alias in node.names if _bound_by(alias) == name.rpartition(".")[2]]
    return ast.unparse(alone)


def _bindings(body: Iterable[ast.stmt], prefix: str, outer: ast.stmt | None = None) -> Iterator[tuple[str, Binding]]:
    for node in body:
        binding = Binding(node, outer or node)
        if isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
            yield prefix + node.name, binding
            yield from _bindings(node.body, f"{prefix}{node.name}.") if isinstance(node, ast.ClassDef) else ()
        elif isinstance(node, _IMPORTS):
            yield from ((prefix + _bound_by(alias), binding) for alias in node.names if alias.name != "*")
        elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            parts = (
                part for target in getattr(node, "targets", None) or [vars(node)["target"]] for part in ast.walk(target)
            )
            names = (part.id for part in parts if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store))
            yield from ((prefix + name, binding) for name in names)
        else:
            for block in _BLOCKS:
                yield from _bindings(getattr(node, block, ()), prefix, binding.outer)


def _bound_by(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _span(node: ast.stmt) -> tuple[int, int]:
    """As a slice of the file's lines, from the first decorator on."""
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ()))) - 1, node.end_lineno or 0
