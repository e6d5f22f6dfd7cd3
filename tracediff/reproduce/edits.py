"""The changes that make a draft smaller or less telling. Each names what it acts on by its text."""

import ast
import builtins
import dataclasses
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any, Literal, NamedTuple

from tracediff.reproduce.draft import IMPORTS, START, STOP, Draft

Kind = Literal["statement", "keyword", "item", "number", "word"]
_KEPT = (START, STOP, "torch.cuda.synchronize()")
_GLOBALS = {*IMPORTS, *dir(builtins)}
"""A column that is called `range` can be renamed, and the function stays."""
_SMALLEST_HALVED = 2
_NAMED_BY = {ast.keyword: "arg", ast.arg: "arg", ast.Attribute: "attr", ast.FunctionDef: "name", ast.Name: "id"}


class Edit(NamedTuple):
    """A statement, a keyword or an item is left out. A number or a word is replaced wherever it stands."""

    kind: Kind
    old: Any
    new: Any = None


def offered(draft: Draft, kind: Kind) -> list[Any]:
    """What an edit of this kind could act on. It must be on both sides, so that they stay comparable."""
    first, second = (dict.fromkeys(_targets(ast.parse(source), kind)) for source in draft.sources)
    return [target for target in first if target in second]


def edited(draft: Draft, edits: Collection[Edit] = ()) -> Draft:
    """With the edits made, and without what is then unused."""
    sources = (_Editor(edits).visit(ast.parse(source)) for source in draft.sources)
    return dataclasses.replace(draft, sources=tuple(ast.unparse(_without_unused(tree)) for tree in sources))


def statement_at(source: str, line: int) -> tuple[str, bool] | None:
    """The innermost statement that may be left out around a line, and whether it lies in the timed part."""
    found = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.stmt) and _is_optional(node)]
    around = [node for node in found if node.lineno <= line <= (node.end_lineno or 0)]
    return (ast.unparse(around[-1]), line > source[: source.index(START)].count("\n")) if around else None


def _is_optional(node: ast.AST) -> bool:
    if isinstance(node, ast.Assign):
        return not isinstance(node.targets[0], ast.Name)
    return isinstance(node, ast.Expr | ast.AnnAssign | ast.With | ast.FunctionDef) and ast.unparse(node) not in _KEPT


def _targets(tree: ast.AST, kind: Kind) -> Iterator[Any]:
    for node in ast.walk(tree):
        if (kind == "statement" and _is_optional(node)) or (kind == "keyword" and isinstance(node, ast.keyword)):
            yield ast.unparse(node)
        elif kind == "item" and len(items := _items(node)) > 1:
            yield from ((ast.unparse(node), index) for index in range(len(items)))
        elif kind == "number" and isinstance(node, ast.Constant) and type(node.value) is int:
            yield from [node.value] * (node.value >= _SMALLEST_HALVED)


def _items(node: ast.AST) -> list[ast.expr]:
    return node.elts if isinstance(node, ast.List) else node.values if isinstance(node, ast.Dict) else []


class _Editor(ast.NodeTransformer):
    def __init__(self, edits: Collection[Edit]) -> None:
        self._left_out = {edit.old for edit in edits if edit.new is None}
        self._replaced = {edit.old: edit.new for edit in edits if edit.new is not None}

    def visit(self, node: Any) -> Any:
        text = ast.unparse(node) if isinstance(node, ast.stmt | ast.keyword | ast.List | ast.Dict) else ""
        if text in _KEPT:
            return node
        is_left_out = text in self._left_out
        if is_left_out and not isinstance(node, ast.With):
            return None
        for name in ("elts", "keys", "values") if _items(node) else ():
            kept = [item for index, item in enumerate(getattr(node, name, ())) if (text, index) not in self._left_out]
            setattr(node, name, kept)
        if isinstance(node, ast.Constant) and type(node.value) in (int, str):
            node.value = self._replaced.get(node.value, node.value)
        elif (name := _NAMED_BY.get(type(node), "")) and getattr(node, "id", "") not in _GLOBALS:
            setattr(node, name, self._replaced.get(getattr(node, name), getattr(node, name)))
        self.generic_visit(node)
        if getattr(node, "body", None) == []:
            if isinstance(node, ast.For | ast.With):
                return None
            node.body = [ast.Pass()]
        is_once = isinstance(node, ast.For) and ast.unparse(node).startswith("for _ in range(1):")
        return node.body if is_left_out or is_once else node


def _without_unused(tree: ast.Module) -> ast.Module:
    """A variable, a function or a class that nothing reads is dropped. In the timed part, its call stays."""
    while True:
        reads = Counter(
            node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)
        )
        start = next(index for index, statement in enumerate(tree.body) if ast.unparse(statement) == START)
        unused = [statement for statement in tree.body[:start] if (name := _defined(statement)) and not reads[name]]
        if not unused:
            break
        tree.body = [statement for statement in tree.body if statement not in unused]
    for node in ast.walk(ast.Module(tree.body[start:], [])):
        for index, line in enumerate(node.body) if isinstance(node, ast.For | ast.With) else ():
            if isinstance(line, ast.Assign) and (name := _defined(line)) and not reads[name]:
                node.body[index] = ast.Expr(line.value)  # type: ignore[attr-defined]
    return tree


def _defined(statement: ast.stmt) -> str:
    if isinstance(statement, ast.Assign):
        return getattr(statement.targets[0], "id", "")
    return getattr(statement, "name", "")
