"""Compiling the job's own code so that it reports its calls, operators and loops to the log.

`f(x)` becomes `log.after(site, log.before(site, "call", f, x)())`. The job's own frame still makes the call, so
`super()`, `locals()` and a warning's `stacklevel` work as they did. Libraries are never rewritten.
"""

from __future__ import annotations

import ast
import builtins
import os
import re
import sys
from importlib.machinery import SourceFileLoader
from types import CodeType
from typing import Any

from tracediff_collectors.carving.log import OPERATORS, Log

_LOG = "__tracediff__"
_COMPILERS = re.compile(r"(attr|id)='(\w*jit|\w*vectorize|compile|script|function)'")
"""Decorators such as `numba.njit` and `tf.function`, which read the function's code."""


def install(log: Log) -> None:
    """Rewrite the main script, and whatever is imported from outside the libraries and the standard library."""
    setattr(builtins, _LOG, log)
    get_code = SourceFileLoader.get_code

    def compiled(source: str | bytes, path: str) -> CodeType:
        log.values.own_files.add(path)
        tree = _Rewriter(os.path.basename(path)).visit(ast.parse(source, path))
        code: CodeType = compile(ast.fix_missing_locations(tree), path, "exec", dont_inherit=True)
        return code

    def get_own_code(loader: Any, name: str) -> CodeType | None:
        if log.values.is_own_module(name, loader.path):  # No `.pyc` file is read or written for it.
            return compiled(loader.get_data(loader.path), loader.path)
        return get_code(loader, name)

    def run_main(event: str, arguments: tuple[Any, ...]) -> None:
        """Python reads its script without the import system, and announces only that it is about to."""
        if event == "cpython.run_file" and log.values.is_own_module("__main__", path := arguments[0]):
            main = vars(sys.modules["__main__"])
            main.update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
            exec(compiled(main["__loader__"].get_data(path), path), main)
            sys.exit()
        if event == "cpython.run_command":
            exec(compiled(arguments[0], "<string>"), vars(sys.modules["__main__"]))
            sys.exit()

    SourceFileLoader.get_code = get_own_code  # type: ignore[method-assign, assignment]
    run_main.__cantrace__ = True  # type: ignore[attr-defined]
    sys.addaudithook(run_main)


def _hook(name: str, *arguments: ast.expr | str, keywords: list[ast.keyword] | None = None) -> ast.Call:
    given = [ast.Constant(value) if isinstance(value, str) else value for value in arguments]
    return ast.Call(ast.Attribute(ast.Name(_LOG, ast.Load()), name, ast.Load()), given, keywords or [])


def _is_plain(node: ast.AST) -> bool:
    """Whether it is an attribute whose name Python does not mangle."""
    return isinstance(node, ast.Attribute) and (not node.attr.startswith("__") or node.attr.endswith("__"))


def _key(node: ast.Subscript) -> ast.expr:
    return ast.Subscript(ast.Attribute(ast.Name(_LOG, ast.Load()), "keys", ast.Load()), node.slice, ast.Load())


def _entered(arguments: ast.arguments) -> ast.Call:
    names = [*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs]
    return _hook("entered", *(ast.Name(name.arg, ast.Load()) for name in names))


class _Rewriter(ast.NodeTransformer):
    def __init__(self, file: str) -> None:
        self._file = file

    def _site(self, node: Any) -> str:
        return f"{self._file}:{node.lineno}:{node.end_lineno}:{node.col_offset}:{node.end_col_offset}"

    def _logged(self, node: ast.AST, action: str, *operands: Any, keywords: Any = None) -> ast.expr:
        before = _hook("before", self._site(node), action, *operands, keywords=keywords)
        return ast.copy_location(_hook("after", self._site(node), ast.Call(before, [], [])), node)

    def visit(self, node: ast.AST) -> Any:
        # Patterns and annotations are read as they are written.
        return node if type(node).__name__.startswith("Match") and not hasattr(node, "cases") else super().visit(node)

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        node.value = node.value and self.visit(node.value)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        callee: Any = node.func
        callee = _hook("method", self.visit(callee.value), callee.attr) if _is_plain(callee) else self.visit(callee)
        keywords = [self.visit(keyword) for keyword in node.keywords]
        return self._logged(node, "call", callee, *map(self.visit, node.args), keywords=keywords)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        is_read = isinstance(node.ctx, ast.Load) and _is_plain(node)
        return self._logged(node, "getattr", node.value, node.attr) if is_read else node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        return self._logged(node, "getitem", node.value, _key(node)) if isinstance(node.ctx, ast.Load) else node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        action = type(node.op).__name__
        return self._logged(node, action, node.left, node.right) if action in OPERATORS else node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        action = "".join(type(operator).__name__ for operator in node.ops)
        return self._logged(node, action, node.left, node.comparators[0]) if action in OPERATORS else node

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        self.generic_visit(node)
        target: Any = node.targets[0]
        if len(node.targets) > 1 or not (_is_plain(target) or isinstance(target, ast.Subscript)):
            return node
        action, key = ("setattr", target.attr) if _is_plain(target) else ("setitem", _key(target))
        return ast.copy_location(ast.Expr(self._logged(node, action, node.value, target.value, key)), node)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> list[ast.AST]:
        if node.level or node.module == "__future__":
            return [node]
        hooks = (_hook("imported", node.module or "", alias.name) for alias in node.names)
        return [node, *(ast.copy_location(ast.Expr(hook), node) for hook in hooks)]

    def visit_For(self, node: Any) -> Any:
        site = self._site(node.iter)
        self.generic_visit(node)
        node.iter = node.iter if getattr(node, "is_async", False) else _hook("iterate", site, node.iter)
        return node

    visit_comprehension = visit_For

    def visit_With(self, node: ast.With) -> ast.AST:
        self.generic_visit(node)
        for item in node.items:
            item.context_expr = _hook("within", item.context_expr)
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        if not any(_COMPILERS.search(ast.dump(decorator)) for decorator in node.decorator_list):
            node.body = self.generic_visit(ast.Module(node.body, [])).body  # type: ignore[attr-defined]
            entered = ast.copy_location(ast.Expr(_entered(node.args)), node.body[0])
            node.body.insert(ast.get_docstring(node) is not None, entered)
        return node

    def visit_AsyncFunctionDef(self, node: ast.AsyncFunctionDef) -> ast.AST:
        node.body = self.generic_visit(ast.Module(node.body, [])).body  # type: ignore[attr-defined]
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        node.body = self.generic_visit(ast.Module(node.body, [])).body  # type: ignore[attr-defined]
        return node

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        node.body = ast.BoolOp(ast.Or(), [_entered(node.args), _hook("returned", self.visit(node.body))])
        return node

    def visit_Return(self, node: ast.Return) -> ast.AST:
        node.value = node.value and _hook("returned", self.visit(node.value))
        return node

    def visit_Yield(self, node: ast.Yield) -> ast.AST:
        node.value = node.value and _hook("yielded", self.visit(node.value))
        return node

    def visit_GeneratorExp(self, node: ast.GeneratorExp) -> ast.AST:
        self.generic_visit(node)
        node.elt = _hook("yielded", node.elt)
        return node
