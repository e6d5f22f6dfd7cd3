"""How the edit of a function bears on the lines at which its time grew."""

import ast
import enum
import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from tracediff.model.definitions import Definition, Statement

NEW = 0.2
"""Time counts as new if the baseline has less than this share of it."""
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_EXITS = (ast.Return, ast.Continue, ast.Break)


class Bearing(enum.IntEnum):
    """The closer, the larger."""

    NONE = 0
    """Nothing that changed leads to the costly lines."""
    UNKNOWN = 1
    """Only fingerprints were kept."""
    INPUTS = 2
    """The costly lines are the same, and work on something that changed lines prepare."""
    ARGUMENTS = 3
    """They make the same calls with other arguments."""
    REACHED = 4
    """They are the same, in a new loop, or past a condition or a shortcut that used to keep the run from them."""
    WRITTEN = 5
    """They are new."""


@dataclass(frozen=True)
class Edit:
    """The statements that hold most of the growth, and what changed about them."""

    bearing: Bearing
    costly: tuple[Statement, ...] = ()
    """In the candidate, costliest first."""
    behind: frozenset[Statement] = frozenset()
    """Those of either run that differ and lead to the costly ones."""
    reads: frozenset[str] = frozenset()
    """The variables that the costly statements depend on, at any remove."""
    keywords: frozenset[str] = frozenset()
    """The keyword arguments that the costliest now passes otherwise, to a function that it called before."""
    inserted: bool = False
    """Whether the costliest takes the place of no other statement."""


class Pairing:
    """Two versions of a function, statement by statement."""

    def __init__(self, before: Definition | None, after: Definition) -> None:
        self.old, self.new = before.statements if before else (), after.statements
        self.twins: dict[Statement, Statement] = {}
        """For each of the candidate's statements that the baseline has too."""
        old_forms, new_forms = ([own.form for own in side] for side in (self.old, self.new))
        self._inserted: set[Statement] = set()
        for tag, *bounds in SequenceMatcher(None, old_forms, new_forms, autojunk=False).get_opcodes():
            gone, come = self.old[bounds[0] : bounds[1]], self.new[bounds[2] : bounds[3]]
            if tag == "equal":
                self.twins.update(zip(come, gone, strict=True))
            elif not any(own.branch for own in gone):  # The function's own head has no branch.
                self._inserted.update(come)
        kept = set(self.twins.values())
        self.removed = [own for own in self.old if own not in kept]
        for statement in (own for own in self.new if own not in self.twins):
            if moved := next((own for own in self.removed if own.form == statement.form), None):
                self.twins[statement] = moved
                self.removed.remove(moved)
        self.added = [own for own in self.new if own not in self.twins]

    def edit(self, before: Mapping[int, float], after: Mapping[int, float]) -> Edit:
        """`before` and `after` are the time at each line."""
        old, new = _by_statement(self.old, before), _by_statement(self.new, after)
        growth = {own: seconds - old[self.twins[own]] for own, seconds in new.items() if own in self.twins}
        # What the added statements take is growth only beyond what the removed ones took.
        written, replaced = sum(new[own] for own in self.added), sum(old[own] for own in self.removed)
        growth |= {own: new[own] * (1 - replaced / written) for own in self.added if new[own]}
        grown = sorted((own for own in growth if growth[own] > 0), key=lambda own: -growth[own])
        judged = {own: self._judge(own, growth[own] > (1 - NEW) * new[own]) for own in grown}
        # Lines that grew by chance are offset by those that shrank by chance.
        whole = max(sum(after.values()) - sum(before.values()), sum(map(growth.__getitem__, grown)) / 2)
        for bearing in reversed(Bearing):
            costly = [own for own in grown if judged[own].bearing >= bearing]
            if costly and sum(map(growth.__getitem__, costly)) >= whole / 2:
                costly.sort(key=lambda own: judged[own].bearing != bearing)
                parts = [judged[own] for own in costly]
                return Edit(
                    bearing,
                    tuple(costly),
                    frozenset(one for part in parts for one in part.behind),
                    frozenset(one for part in parts for one in part.reads),
                    parts[0].keywords,
                    costly[0] in self._inserted and costly[0] not in self.twins,
                )
        return Edit(Bearing.NONE)

    def _judge(self, statement: Statement, is_new_time: bool) -> Edit:
        reads, feeding = _slice(self.new, statement)
        twin = self.twins.get(statement)
        alike = (own for own in self.removed if _calls(own) == _calls(statement) and _calls(own))
        earlier = twin or min(alike, key=lambda own: len(_passed_otherwise(own, statement)), default=None)
        if earlier is None:
            # Handing one's own arguments on is no work, however it is written.
            bearing = Bearing.INPUTS if _passes_on(statement) else Bearing.WRITTEN
            kin = [own for own in self.removed if _calls(own) & _calls(statement)]
            kin = sorted(kin, key=lambda own: len(_calls(own) ^ _calls(statement)))[:1]
            behind = {statement, *kin, *feeding.intersection(self.added)}
            keywords = _passed_otherwise(kin[0], statement) if kin else frozenset()
            return Edit(bearing, behind=frozenset(behind), reads=reads, keywords=keywords)
        old_guards, new_guards = _guards(self.old, earlier), _guards(self.new, statement)
        changed = {*self.added, *self.removed}
        control = changed & {*old_guards, *new_guards}
        guarded_otherwise = sorted(old_guards.values()) != sorted(new_guards.values())
        fed = changed & {*feeding, *_slice(self.old, earlier)[1]}
        old_defaults, new_defaults = _defaults(self.old), _defaults(self.new)
        if any(old_defaults[name] != new_defaults[name] for name in reads & old_defaults.keys() & new_defaults.keys()):
            fed |= {self.old[0], self.new[0]}
        keywords = _passed_otherwise(earlier, statement)
        if _depth(statement) > _depth(earlier) or (guarded_otherwise and is_new_time):
            bearing = Bearing.REACHED
            control |= changed & {*statement.ancestors(), *earlier.ancestors()}
        elif twin is None:
            bearing = Bearing.ARGUMENTS
        else:
            bearing = Bearing.INPUTS if fed or guarded_otherwise else Bearing.NONE
        own = changed & {statement, earlier}
        behind = own | control | (fed if bearing <= Bearing.ARGUMENTS else set())
        return Edit(bearing, behind=frozenset(behind), reads=reads, keywords=keywords)


def statement_at(statements: Iterable[Statement], line: int) -> Statement | None:
    """The innermost."""
    return next((own for own in reversed([*statements]) if line in own.lines), None)


def names_read(definition: Definition, line: int) -> frozenset[str]:
    """The attributes, globals and functions that a line depends on."""
    statement = statement_at(definition.statements, line)
    if statement is None:
        return frozenset()
    guards = _guards(definition.statements, statement)
    names = {name for own in (statement, *guards) for name in _slice(definition.statements, own)[0]}
    local = {name for own in definition.statements for name in _names(own, ast.Store) if "." not in name}
    return frozenset(names - local - {own.arg for own in ast.walk(definition.node) if isinstance(own, ast.arg)})


def set_by(statement: Statement, name: str) -> bool:
    """Whether it assigns to the name. Importing or defining it is not counted."""
    return name in _names(statement, ast.Store)


def _by_statement(statements: Iterable[Statement], lines: Mapping[int, float]) -> defaultdict[Statement, float]:
    found: defaultdict[Statement, float] = defaultdict(float)
    for line, seconds in lines.items():
        if statement := statement_at(statements, line):
            found[statement] += seconds
    return found


def _guards(statements: Iterable[Statement], statement: Statement) -> dict[Statement, str]:
    """What decides whether it runs, each with a form to compare: the blocks around it, and the ways out before it."""
    found, path = {}, [statement, *statement.ancestors()]
    for inner, outer in itertools.pairwise(path):
        if not isinstance(outer.node, (*_LOOPS, ast.Try)):
            found[outer] = f"{inner.branch} {outer.form}"
    branches = {own.parent: own.branch for own in path}
    for own in statements:
        if own is statement:
            break
        if isinstance(own.node, ast.FunctionDef) and not own.branch:  # A decorator that caches skips the call.
            if caches := [one for one in map(ast.dump, own.node.decorator_list) if re.search("cache|memo", one)]:
                found[own] = " ".join(caches)
        elif isinstance(own.node, _EXITS):
            way = [own, *own.ancestors()]
            joint = next(one for one in way if one.parent in branches)
            loop = next((one for one in way if isinstance(one.node, _LOOPS)), None)
            if joint.branch == branches[joint.parent] and (isinstance(own.node, ast.Return) or loop in branches):
                found |= {one: one.form for one in way[1 : way.index(joint) + 1]} | {own: "exit"}
    return found


def _slice(statements: Iterable[Statement], statement: Statement) -> tuple[frozenset[str], set[Statement]]:
    """The names that it depends on, and the statements that may set them: earlier ones, and those of its loops."""
    loops = {own for own in statement.ancestors() if isinstance(own.node, _LOOPS)}
    before = [own for own in statements if own.lines.start < statement.lines.start or loops & {*own.ancestors()}]
    names, feeding = set(_names(statement, ast.Load)), set[Statement]()
    found = loops | {statement}
    while found:
        feeding |= found
        conditions = {outer for own in found - {statement} for outer in own.ancestors()} - feeding
        names.update(name for own in found for name in _names(own, ast.Load))
        found = conditions | {own for own in before if own not in feeding and names & _affected_by(own)}
    return frozenset(names), feeding - {statement}


@functools.lru_cache(maxsize=4096)
def _affected_by(statement: Statement) -> frozenset[str]:
    """A call that stands by itself is there for its effect on what it is given."""
    node = statement.node
    if not statement.branch:
        return frozenset()
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return frozenset((node.name,))
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) and isinstance(node.value.func, ast.Attribute):
        return frozenset(filter(None, (_dotted(node.value.func.value),))) - {"self"}
    items = (part for part in statement.parts() if isinstance(part, ast.Subscript) and isinstance(part.ctx, ast.Store))
    imported = (part.asname or part.name for part in statement.parts() if isinstance(part, ast.alias))
    return frozenset(filter(None, (*_names(statement, ast.Store), *(_dotted(own.value) for own in items), *imported)))


def _defaults(statements: Sequence[Statement]) -> dict[str, str]:
    """The function's default values, by parameter."""
    head = statements[0].node if statements and not statements[0].branch else None
    if not isinstance(head, ast.FunctionDef | ast.AsyncFunctionDef):
        return {}
    own = head.args
    pairs = zip([*own.posonlyargs, *own.args][::-1], own.defaults[::-1], strict=False)
    named = zip(own.kwonlyargs, own.kw_defaults, strict=True)
    return {name.arg: ast.dump(value) for name, value in (*pairs, *named) if value}


@functools.lru_cache(maxsize=4096)
def _names(statement: Statement, context: type[ast.expr_context]) -> frozenset[str]:
    """Such as `rows` and `self.cache`. An augmented assignment also reads its target."""
    both = isinstance(statement.node, ast.AugAssign) and context is ast.Load
    parts = (part for part in statement.parts() if isinstance(part, ast.Name | ast.Attribute))
    return frozenset(_dotted(part) for part in parts if both or isinstance(part.ctx, context)) - {"", "self"}


def _dotted(node: ast.AST) -> str:
    names = []
    while isinstance(node, ast.Attribute):
        names.append(node.attr)
        node = node.value
    return ".".join((node.id, *reversed(names))) if isinstance(node, ast.Name) else ""


def _calls(statement: Statement) -> set[str]:
    return {_called(part) for part in statement.parts() if isinstance(part, ast.Call)}


def _called(call: ast.Call) -> str:
    return call.func.attr if isinstance(call.func, ast.Attribute) else _dotted(call.func)


def _passed_otherwise(before: Statement, after: Statement) -> frozenset[str]:
    both = _calls(before) & _calls(after)

    def keywords(statement: Statement) -> set[tuple[str, str]]:
        calls = (part for part in statement.parts() if isinstance(part, ast.Call) and _called(part) in both)
        return {(own.arg, ast.dump(own.value)) for call in calls for own in call.keywords if own.arg}

    return frozenset(name for name, _ in keywords(before) ^ keywords(after))


def _passes_on(statement: Statement) -> bool:
    calls = (part for part in statement.parts() if isinstance(part, ast.Call))
    return any(
        any(isinstance(own, ast.Starred) for own in call.args) and any(own.arg is None for own in call.keywords)
        for call in calls
    )


def _depth(statement: Statement) -> int:
    """In loops."""
    comprehensions = any(isinstance(part, ast.comprehension) for part in statement.parts())
    return comprehensions + sum(isinstance(own.node, _LOOPS) for own in statement.ancestors())
