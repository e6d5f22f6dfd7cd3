"""A file's functions, in a form that ignores comments, docstrings, annotations, layout and Python's version."""

import ast
import functools
import hashlib
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

Scope = ast.Module | ast.FunctionDef | ast.AsyncFunctionDef

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_BLOCKS = ("body", "handlers", "orelse", "finalbody", "cases")
_IGNORED = frozenset(("annotation", "returns", "type_comment", "type_ignores", "type_params", "ctx", "kind", "simple"))


@dataclass(frozen=True, eq=False)
class Statement:
    """A simple statement, or the head of a compound one."""

    node: ast.AST
    form: str
    """Equal for statements that say the same."""
    lines: range
    parent: "Statement | None"
    branch: str
    """The parent's block that holds it, such as `orelse`."""

    def parts(self) -> Iterator[ast.AST]:
        """Its own nodes, without those of its blocks."""
        yield self.node
        for child in _head(self.node):
            yield from ast.walk(child)

    def ancestors(self) -> Iterator["Statement"]:
        """Innermost first."""
        if self.parent:
            yield self.parent
            yield from self.parent.ancestors()


@dataclass(frozen=True, eq=False)
class Definition:
    """A function, or a file's top level. Functions inside it are definitions of their own."""

    qualified_name: str
    node: Scope

    @property
    def name(self) -> str:
        """As `Frame.name` has it."""
        return self.qualified_name.rpartition("<locals>.")[2]

    @property
    def function(self) -> str:
        """Its name without its class."""
        return self.qualified_name.rpartition(".")[2]

    @property
    def lines(self) -> range:
        """From its first decorator on."""
        if isinstance(self.node, ast.Module):
            return range(1, max((own.end_lineno or 0 for own in self.node.body), default=0) + 1)
        return range(_first_line(self.node), (self.node.end_lineno or 0) + 1)

    @property
    def body(self) -> list[str]:
        """Equal for functions that differ only in their heads."""
        return [own.form for own in self.statements[1:]]

    @property
    def caches(self) -> list[str]:
        """Its decorators that look as if they remember results, such as `lru_cache`."""
        decorators = map(ast.dump, getattr(self.node, "decorator_list", ()))
        return [decorator for decorator in decorators if "cache" in decorator.lower() or "memo" in decorator.lower()]

    def likeness(self, other: "Definition") -> float:
        """The share of their statements that both have."""
        mine, theirs = (Counter(own.form for own in one.statements) for one in (self, other))
        return 2 * (mine & theirs).total() / (mine.total() + theirs.total() or 1)

    @functools.cached_property
    def statements(self) -> tuple[Statement, ...]:
        """In the order of the source. A function's own head comes first."""
        if isinstance(self.node, ast.Module):
            return tuple(_block(self.node.body, None, "body"))
        return (_statement(self.node, None, ""), *_block(self.node.body, None, "body"))

    @functools.cached_property
    def fingerprint(self) -> str:
        """Equal for functions that say the same."""
        return digest("\n".join(f"{len([*own.ancestors()])} {own.branch} {own.form}" for own in self.statements))


def digest(text: str) -> str:
    """Short, and the same on every machine."""
    return hashlib.blake2b(text.encode(errors="backslashreplace"), digest_size=6).hexdigest()


def definitions(text: str) -> tuple[Definition, ...] | None:
    """None if this Python cannot parse the text."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
        return (Definition("<module>", tree), *_inside(tree, ""))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def fingerprints(found: Iterable[Definition]) -> dict[str, str]:
    """For `Code.fingerprints`. Functions of one name share an entry."""
    by_name = defaultdict(list)
    for definition in found:
        by_name[definition.name].append(definition.fingerprint)
    return {digest(name): digest(" ".join(own)) for name, own in by_name.items()}


def _inside(node: ast.AST, prefix: str) -> Iterator[Definition]:
    for child in (child for block in _BLOCKS for child in getattr(node, block, ())):
        if isinstance(child, _FUNCTIONS):
            yield Definition(prefix + child.name, child)
            yield from _inside(child, f"{prefix}{child.name}.<locals>.")
        else:
            yield from _inside(child, f"{prefix}{child.name}." if isinstance(child, ast.ClassDef) else prefix)


def _block(nodes: Iterable[ast.AST], parent: Statement | None, branch: str) -> Iterator[Statement]:
    for node in nodes:
        says_nothing = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        if says_nothing or (isinstance(node, ast.AnnAssign) and node.value is None):
            continue
        yield (statement := _statement(node, parent, branch))
        if not isinstance(node, _FUNCTIONS):
            for block in _BLOCKS:
                yield from _block(getattr(node, block, ()), statement, block)


def _statement(node: ast.AST, parent: Statement | None, branch: str) -> Statement:
    if isinstance(node, ast.AnnAssign) and node.value:
        node = ast.copy_location(ast.Assign([node.target], node.value), node)
    first = _first_line(node)
    if any(hasattr(node, block) for block in _BLOCKS):
        ends = (getattr(part, "end_lineno", 0) for child in _head(node) for part in ast.walk(child))
        last = max(getattr(node, "lineno", first), first, *ends)
    else:
        last = getattr(node, "end_lineno", first)
    return Statement(node, _form(node, without=_BLOCKS), range(first, last + 1), parent, branch)


def _head(node: ast.AST) -> Iterator[ast.AST]:
    for name, value in ast.iter_fields(node):
        if name not in _BLOCKS:
            yield from (one for one in (value if isinstance(value, list) else [value]) if isinstance(one, ast.AST))


def _first_line(node: ast.AST) -> int:
    parts = (node.pattern,) if isinstance(node, ast.match_case) else (node, *getattr(node, "decorator_list", ()))
    return min(int(vars(part)["lineno"]) for part in parts)


def _form(root: ast.AST, without: tuple[str, ...]) -> str:
    """Empty fields are left out, since newer Pythons add some. It does not recurse, as a long sum is a deep tree."""
    words: list[str] = []
    pending: list[object] = [root]
    while pending:
        value = pending.pop()
        if isinstance(value, ast.AST):
            skipped = without if value is root else ()
            fields = [
                (name, own)
                for name, own in ast.iter_fields(value)
                if own is not None and own != [] and name not in _IGNORED and name not in skipped
            ]
            words.append(f"{type(value).__name__}({','.join(name for name, _ in fields)})")
            pending.extend(own for _, own in reversed(fields))
        elif isinstance(value, list):
            words.append(f"[{len(value)}]")
            pending.extend(reversed(value))
        else:
            words.append(hex(value) if isinstance(value, int) else ascii(value))
    return " ".join(words)
