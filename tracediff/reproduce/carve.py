"""From a log to Python statements: the calls to be timed, and before them all that they depend on."""

import builtins
import contextlib
import itertools
import keyword
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from tracediff.reproduce import made_up
from tracediff.reproduce.derived import Recomputed, resolved
from tracediff.reproduce.draft import IMPORTS, START, STOP
from tracediff.reproduce.privacy import Words, size
from tracediff.reproduce.recording import Call, Log, Node

_FEW = 4
"""A list of data, or a series of calls, that is longer than this is written as a loop."""
_MOST_ENTRIES = 8
_LONGEST_ARGUMENT = 50
_SET_UP_SECONDS = 10.0
"""Repeats of one earlier call, such as `metric.update`, may take this long."""
_ALIASES = {"import numpy": "np", "import pandas": "pd"}
_INDEX = re.compile(r"\bi\b")


class BlockedError(Exception):
    """Something cannot be written. The message names it."""


@dataclass(frozen=True)
class Cut:
    """What to carve out of a log."""

    calls: Sequence[Call]
    """One for each site that is timed."""
    share: float
    """The part of each site's calls that the script makes."""
    recomputed: Recomputed = "nothing"


@dataclass
class _Block:
    """The statements of the set-up, of the timed loop or of one stand-in function."""

    lines: list[str] = field(default_factory=list)
    names: dict[int, str] = field(default_factory=dict)
    """The variables that hold its calls' results."""
    scope: str = ""
    parameters: Sequence[str] = ()


def carve(log: Log, cut: Cut, words: Words, imports: dict[str, str]) -> str:
    """The source, without the imports, which are added to `imports` by the name they give. Raises `BlockedError`."""
    try:
        return _Carver(resolved(log, cut.recomputed), cut, words, imports).source()
    except RecursionError:
        raise BlockedError("an object that was built by a very long chain of calls") from None


class _Carver:
    def __init__(self, log: Log, cut: Cut, words: Words, imports: dict[str, str]) -> None:
        self._log, self._cut, self._words, self._imports = log, cut, words, imports
        self._calls = {call.id: call for call in log.calls}
        results = (result for function in log.functions.values() for result in function.results)
        nodes = [node for tree in (*(call.node for call in log.calls), *results) for node in tree.walk()]
        self._uses = Counter(node.facts["call"] for node in nodes if node.kind == "ref")
        self._taken = {*IMPORTS, *keyword.kwlist, *dir(builtins), "start", "i"}
        self._taken |= {node.facts["needs"].split()[-1].partition(".")[0] for node in nodes if "needs" in node.facts}
        self._named = {part.text for call in log.calls for part in call.node.parts if part.kind == "string"}
        self._first = min(call.id for call in cut.calls)
        self._earlier: defaultdict[int | None, list[Call]] = defaultdict(list)
        for call in log.calls:
            if (
                max(call.end, call.id + 1) <= self._first
                and self._is_an_effect(call)
                and (root := self._receiver(call))
            ):
                self._earlier[_outside(root).facts.get("call")].append(call)
        self._setup, self._timed = _Block(), _Block()
        self._block, self._in_a_loop = self._setup, False
        self._stand_ins: dict[str, str] = {}

    def source(self) -> str:
        self._effects(call for call in self._earlier[None] if _is_a_setting(call))
        with self._inside(self._timed):
            calls = [self._calls[call.id] for call in self._cut.calls]
            shared = [context for context in calls[0].contexts if all(context in call.contexts for call in calls)]
            loops = self._within(shared, self._timed_loops(calls, len(shared)))
        source = "\n".join([*self._setup.lines, START, *loops, STOP])
        wait = "torch.cuda.synchronize()\n" * ("'cuda" in source)
        return source.replace(START, wait + START).replace(STOP, wait + STOP)

    def _within(self, contexts: Sequence[Node], lines: list[str]) -> list[str]:
        for context in reversed(contexts):
            with contextlib.suppress(BlockedError), self._inside(self._setup):
                lines = [f"with {self._text([context])}:", *_indented(lines)]
        return lines

    def _timed_loops(self, timed: Sequence[Call], shared_contexts: int) -> list[str]:
        """A loop for each count of calls. Sites that go with the items of a library's object loop over that."""
        sites, share = self._log.sites, self._cut.share
        by_count: defaultdict[int, list[Call]] = defaultdict(list)
        for call in timed:
            by_count[sites[call.site].count * (call.items if call.action == "iterate" else 1)].append(call)
        lines = []
        for count, calls in by_count.items():
            self._timed.lines, head = [], []
            for call in calls:
                peers = [other.node for other in self._log.calls if other.site == call.site and other is not call]
                text = self._text([call.node, *peers])
                if call.action == "iterate":
                    count, head = sites[call.site].count, [f"for _ in {text}:"]
                    continue
                if call is calls[-1] or call.gives in ("", "nothing"):
                    self._timed.lines.append(text)
                else:
                    self._timed.names[call.id] = self._assign(call.gives, text)
                self._timed.lines[-1:] = self._within(call.contexts[shared_contexts:], self._timed.lines[-1:])
            body = [*head, *_indented(self._timed.lines or ["pass"])] if head else self._timed.lines
            lines += _repeated(body, size(count * share))
        return lines

    def _is_an_effect(self, call: Call) -> bool:
        """Whether it can only have been made for what it changes."""
        return call.action in ("call", "setattr", "setitem") and bool(call.gives) and not self._uses[call.id]

    def _receiver(self, call: Call) -> Node | None:
        """The object that a call may change, or the library's function if it takes none."""
        if not call.node.parts:
            return None
        node, *arguments = call.node.parts
        node = node.parts[0] if node.text == "{0}.{1}" and call.action == "call" else node
        if "needs" in node.facts and call.gives == "nothing" and arguments:
            node = arguments[0] if _outside(arguments[0]).kind == "ref" else node
        while node.kind == "ref" and (inner := self._calls[node.facts["call"]]).action == "getattr":
            node = inner.node.parts[0]
        return node

    def _effects(self, calls: Iterable[Call]) -> None:
        """Write calls that the script may need, with the repeats of each site folded, in the order of their last."""
        by_site: dict[str, list[Call]] = {}
        for call in calls:
            by_site[call.site] = by_site.pop(call.site, [])
            by_site[call.site].append(call)
        for site, group in by_site.items():
            count, total = len(group), self._log.sites[site]
            if count == sum(call.site == site for call in self._log.calls) and group[-1].id < self._first:
                count = total.count  # Later ones were only counted.
            count = min(count, int(_SET_UP_SECONDS / max(1e-9, total.seconds / total.count)) + 1)
            for same in [group] if len(group) > _FEW else [[call] for call in group]:
                with contextlib.suppress(BlockedError), self._inside(self._block, in_a_loop=len(same) > 1):
                    text = self._text([call.node for call in same])
                    self._block.lines += _repeated([text], size(count) if len(same) > 1 else 1)

    @contextlib.contextmanager
    def _inside(self, block: _Block, in_a_loop: bool = False) -> Iterator[None]:
        outer, self._block, self._in_a_loop = (self._block, self._in_a_loop), block, in_a_loop
        try:
            yield
        finally:
            self._block, self._in_a_loop = outer

    def _name(self, wish: str) -> str:
        names = itertools.chain([wish], (f"{wish}{number}" for number in itertools.count(2)))
        self._taken.add(name := next(name for name in names if name not in self._taken))
        return name

    def _assign(self, wish: str, text: str) -> str:
        """A variable is called by the last words of its class's name, as `loader` for a `DataLoader`."""
        wish = wish if self._words.is_mentioned(wish) else "data"
        words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", wish) or ["data"]
        name = self._name("_".join(words if wish.islower() else words[-2 if len(words[-1]) < 5 else -1 :]).lower())
        self._block.lines.append(f"{name} = {text}")
        return name

    def _text(self, nodes: Sequence[Node]) -> str:
        """An expression for the first node. The others stood in its place in other calls or items."""
        first = nodes[0]
        is_loose = first.kind in ("string", "list", "array")
        nodes = [
            node
            for node in nodes
            if node.kind == first.kind and (is_loose or (node.text, len(node.parts)) == (first.text, len(first.parts)))
        ]
        match first.kind:
            case "code" if needs := first.facts.get("needs"):
                return self._imported(first.text, needs).format(*map(self._text, _columns(nodes)))
            case "name" if needs := first.facts.get("needs"):
                attributes = first.text.removeprefix(needs.removeprefix("import ")).split(".")
                if not all(map(self._words.is_mentioned, filter(None, attributes))):
                    raise BlockedError(f"`{first.text}`, which is in no library's files")
                return self._imported(first.text, needs)
            case "name":
                return first.text if self._words.is_mentioned(first.text) else self._words.made_up(first.text)
            case "code":
                return first.text.format(*map(self._operand, _columns(nodes)))
            case "call":
                return self._call(nodes)
            case "ref":
                return self._object(nodes)
            case "word":
                return self._words.shown(first.text)
            case "string":
                return made_up.string(nodes, self._words)
            case "number":
                return made_up.number(nodes)
            case "array":
                return made_up.array([node for node in nodes if node.text == first.text])
            case "list":
                return self._list(nodes)
            case "dict":
                return self._dict(nodes)
            case "prepared":
                with self._inside(self._setup):
                    value, *others = (self._text([part]) for part in first.parts)
                    self._block.lines.append(
                        first.text.format(name := self._assign(first.facts["name"], value), *others)
                    )
                return name
            case "parameter":
                is_here = first.text == self._block.scope and first.facts["index"] < len(self._block.parameters)
                return (
                    self._block.parameters[first.facts["index"]]
                    if is_here
                    else self._text([node.parts[0] for node in nodes])
                )
            case "generator" if (function := self._log.functions[first.text]).results:
                return self._many(function.results, function.yields)
            case "function" | "class":
                return self._stand_in(first)
        raise BlockedError(first.text if first.kind == "unknown" else "one of the job's generators")

    def _imported(self, text: str, statement: str) -> str:
        name = statement.split()[-1]
        if alias := _ALIASES.get(statement):
            return alias + text.removeprefix(name)
        if self._imports.setdefault(name, statement) == statement:
            return text
        module = statement.split()[1]  # Two libraries have this name.
        self._imports[module] = f"import {module}"
        return f"{module}.{text}"

    def _operand(self, nodes: Sequence[Node], wish: str = "data") -> str:
        """Data gets a variable if it is long, or if making it up would otherwise be timed."""
        text = self._text(nodes)
        is_data = _outside(nodes[0]).kind not in ("ref", "function") and re.search(r"\w\(|range", text)
        is_fixed = not any(re.search(rf"\b{name}\b", text) for name in self._timed.names.values()) and not _uses_index(
            text
        )
        is_timed = self._block is self._timed or (bool(self._block.scope) and nodes[0].kind == "array")
        is_due = is_timed or (self._block is self._setup and len(text) > _LONGEST_ARGUMENT)
        if (
            is_data
            and is_fixed
            and is_due
            and not self._in_a_loop
            and not text.startswith("slice(")
            and nodes[0].text != "{0}: {1}"
        ):
            with self._inside(self._setup):
                return self._assign(wish, text)
        return f"({text})" if nodes[0].kind in ("array", "number") else text

    def _call(self, nodes: Sequence[Node]) -> str:
        callee, *arguments = _columns(nodes)
        function, names, texts = self._text(callee), iter(nodes[0].facts.get("names", ())), []
        for column in arguments:
            if column[0].kind != "keyword":
                texts.append(self._operand(column, next(names, "data")))
                continue
            name, value = _columns([node for node in column if node.kind == "keyword"])
            with contextlib.suppress(BlockedError):  # It may do without.
                label = self._text(name)
                text = self._operand(value, label if name[0].kind == "name" else "data")
                texts.append(
                    f"{label}={text}"
                    if label.isidentifier() and not keyword.iskeyword(label)
                    else f"**{{{label!r}: {text}}}"
                )
        return f"{function}({_listed(texts)})"

    def _object(self, refs: Sequence[Node]) -> str:
        call = self._calls[refs[0].facts["call"]]
        is_local = bool(call.scope) and call.scope == self._block.scope
        block = self._block if is_local or call.id in self._block.names else self._setup
        if call.id in block.names:
            return block.names[call.id]
        if self._uses[call.id] <= 1 and not self._earlier[call.id] and block is self._block:
            text = self._text([self._calls[ref.facts["call"]].node for ref in refs])
            return text if self._in_a_loop or len(text) <= _LONGEST_ARGUMENT else self._assign(call.gives, text)
        with self._inside(block):
            text = self._text([call.node])
            if call.id not in block.names:  # A stand-in among its arguments may have asked for it already.
                block.names[call.id] = self._assign(call.gives, text)
                self._effects(self._earlier[call.id])
        return block.names[call.id]

    def _many(self, items: Sequence[Node], length: float) -> str:
        commonest = Counter(item.kind for item in items).most_common(1)[0][0]
        with self._inside(self._block, in_a_loop=True):
            text = self._text([item for item in items if item.kind == commonest])
        return f"[{text} for {'i' if _uses_index(text) else '_'} in range({size(length)})]"

    def _list(self, nodes: Sequence[Node]) -> str:
        first, opening, closing = nodes[0], nodes[0].text[0], nodes[0].text[1]
        length, kinds = first.facts["length"], {_outside(part).kind for part in first.parts}
        is_data = len(kinds) == 1 and "ref" not in kinds and length > (_FEW if opening == "[" else _MOST_ENTRIES)
        if is_data or length > len(first.parts) or (length > _MOST_ENTRIES and "ref" not in kinds):
            is_a_series = len({part.text for part in first.parts if part.kind == "string"}) == len(first.parts)
            items = first.parts if is_a_series else [part for node in nodes[:16] for part in node.parts]
            text = self._many(items, statistics.median_low(node.facts["length"] for node in nodes))
            return {"[": text, "(": f"tuple({text[1:-1]})", "{": f"{{{text[1:-1]}}}"}[opening]
        with self._inside(self._block, in_a_loop=self._in_a_loop or length > _FEW):
            texts = [self._text(column) for column in _columns([node for node in nodes if len(node.parts) == length])]
        return f"{opening}{_listed(texts)}{',' * bool(texts)}{closing}" if texts or opening != "{" else "set()"

    def _dict(self, nodes: Sequence[Node]) -> str:
        """A large one becomes a comprehension, and keeps only the keys that the timed calls may ask for by name."""
        first = nodes[0]
        with self._inside(self._block, in_a_loop=True):
            if first.facts["length"] <= _MOST_ENTRIES:
                return f"{{{', '.join(map(self._text, _columns(nodes)))}}}"
            kept = [pair for pair in first.parts if pair.parts[0].text in self._named][
                : min(_MOST_ENTRIES, len(first.parts) - 1)
            ]
            keys, values = _columns([pair for pair in first.parts if pair not in kept])
            key = "i" if keys[0].kind == "number" else self._text(keys)
            rest = f"{{{key}: {self._text(values)} for i in range({size(first.facts['length'] - len(kept))})}}"
            return f"{{**{rest}, {', '.join(self._text([pair]) for pair in kept)}}}" if kept else rest

    def _stand_in(self, node: Node) -> str:
        """One of the job's functions or classes. A class keeps only the methods that a library called."""
        if node.text not in self._stand_ins:
            name = self._stand_ins[node.text] = self._name("function" if node.kind == "function" else "Custom")
            place = len(self._setup.lines)
            if node.kind == "function":
                lines = self._function(name, node)
                if len(lines) == 2 and (found := re.fullmatch(r"def \w+\((.*)\):\s+return (.*)", " ".join(lines))):
                    self._stand_ins[node.text] = f"(lambda {found[1]}: {found[2]})"
                    return self._stand_ins[node.text]
            else:
                base, *members = node.parts
                body = [self._text([member]) for member in members if member.kind == "code"]
                self._setup.lines.append(f"class {name}({self._text([base])}): pass")
                for label, function in (member.parts for member in members if member.kind == "method"):
                    if function.text in self._log.functions:
                        body += self._function(self._text([label]), function, is_method=True)
                lines = [self._setup.lines.pop(place).removesuffix(" pass"), *_indented(body or ["pass"])]
            self._setup.lines[place:place] = lines
        return self._stand_ins[node.text]

    def _function(self, name: str, node: Node, is_method: bool = False) -> list[str]:
        """It repeats what the first call asked of a library's objects among its arguments, and returns the like."""
        parameters = [
            "self" if is_method and not index else self._text([part]) for index, part in enumerate(node.parts)
        ]
        given = [text + "=None" * (index >= node.facts["required"]) for index, text in enumerate(parameters)]
        block = _Block(scope=node.text, parameters=["None"] * node.facts["first"] + parameters)
        function = self._log.functions.get(node.text)
        with self._inside(block):
            made = (call for call in self._log.calls if call.scope == node.text and self._is_an_effect(call))
            self._effects(call for call in made if (root := self._receiver(call)) and root.kind == "parameter")
            if function and function.yields:
                block.lines.append(f"yield from {self._many(function.results, function.yields)}")
            elif function and function.results:
                with contextlib.suppress(BlockedError):
                    text = self._text(function.results)
                    block.lines.append(f"return {_INDEX.sub('0', text) if _uses_index(text) else text}")
        signature = ", ".join(given + ["*args", "**kwargs"] * node.facts["more"])
        return [f"def {name}({signature}):", *_indented(block.lines or ["return None"])]


def _outside(node: Node) -> Node:
    """What a parameter of one of the job's functions is outside it."""
    return _outside(node.parts[0]) if node.kind == "parameter" else node


def _is_a_setting(call: Call) -> bool:
    """Such as `torch.set_num_threads(1)`."""
    kinds = {node.kind for node in call.node.walk()}
    return call.gives == "nothing" and kinds <= {"call", "code", "name", "keyword", "word", "number", "string"}


def _columns(nodes: Sequence[Node]) -> list[Sequence[Node]]:
    return list(zip(*(node.parts for node in nodes), strict=False))


def _listed(texts: Sequence[str]) -> str:
    """With commas, and with a long run of equal expressions as a loop."""
    runs = ((text, len(list(same))) for text, same in itertools.groupby(texts))
    return ", ".join(f"*[{text} for _ in range({n})]" if n > _FEW else ", ".join([text] * n) for text, n in runs)


def _uses_index(text: str) -> bool:
    return bool(_INDEX.search(text)) and "for i in" not in text


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _repeated(lines: list[str], count: int) -> list[str]:
    uses_index = any(map(_uses_index, lines))
    return (
        [f"for {'i' if uses_index else '_'} in range({count}):", *_indented(lines)]
        if count > 1 or uses_index
        else lines
    )
