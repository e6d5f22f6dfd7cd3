"""Describing the job's values as expression trees: objects by the calls that built them, and data by its statistics.

`tracediff.reproduce.recording.Node` lists the kinds of node. The `text` of a `code` node goes into the script as it is,
so it holds only this package's own words. Whatever comes from the job is a `name`, a `word` or a `string`.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import inspect
import itertools
import os
import sys
import weakref
from types import CodeType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any, Dict

Node = Dict[str, Any]
_STANDARD = os.path.dirname(os.__file__)
_BUILT_IN_TYPES = (bool, bytes, dict, float, int, list, object, set, str, tuple)
_PLAIN = frozenset({type(None), type(...), complex, frozenset, range, slice, *_BUILT_IN_TYPES})
_BRACKETS = {list: "[]", tuple: "()", set: "{}", frozenset: "{}"}
_MOST_ITEMS = (256, 16, 10)
"""How many items of a container are described, by how deep it lies in larger ones."""
_MOST_DEPTH = 8
_STANDARD_CALLS = ("copy.copy", "copy.deepcopy", "pickle.dumps")
"""They run the code of a library's object, and so count as calls into it."""


def node(kind: str, text: str = "", *parts: Node, **facts: Any) -> Node:
    """One node of an expression tree."""
    return {"kind": kind, "text": text, "parts": parts, "facts": facts}


def code(template: str, *parts: Node, **facts: Any) -> Node:
    """Python text, in which `{0}` and so on stand for the parts."""
    return node("code", template, *parts, **facts)


def function_key(function: CodeType) -> str:
    """What tells one of the job's functions from the others. It never reaches the script."""
    return str(id(function))


class Values:
    """What is known of the job's objects. It keeps none of them alive but modules and what those hold."""

    def __init__(self, libraries: dict[str, str]) -> None:
        """`libraries` gives the folder that holds each library, by its import name. With "" it may be anywhere."""
        self.records: list[dict[str, Any]] = []
        self.functions: dict[str, dict[str, Any]] = {}
        self.own_files: set[str] = set()
        self._libraries = libraries
        self._prefixes = [os.path.join(folder, top + end) for top, folder in libraries.items() for end in "/."]
        self._names: dict[int, tuple[Any, Node]] = {}
        self._tracked: dict[int, tuple[Any, type, Node]] = {}
        self._library_types: dict[int, tuple[type, list[type]]] = {}
        self._numbers = itertools.count()

    def is_own_module(self, name: str, path: str) -> bool:
        """Whether a module that is about to run is the job's. If it hides a library, that is one no longer."""
        package, path = name.partition(".")[0], os.path.abspath(path)
        if path.startswith(_STANDARD) and "-packages" not in path:
            return False
        if self._libraries.get(package) == "" or any(map(path.startswith, self._prefixes)):
            return False
        self._libraries.pop(package, None)
        return package not in ("tracediff_collectors", "sitecustomize") and not package.startswith("__editable__")

    def is_library_module(self, name: Any) -> bool:
        """Whether a dotted name lies in a library."""
        return isinstance(name, str) and name.partition(".")[0] in self._libraries

    def library_files(self) -> list[str]:
        """The files of the libraries' modules that have been imported."""
        modules = [module for name, module in sys.modules.copy().items() if self.is_library_module(name)]
        files = (object.__getattribute__(module, "__dict__").get("__file__") for module in filter(None, modules))
        return [file for file in files if isinstance(file, str)]

    def library_bases(self, kind: type) -> list[type]:
        """The classes of libraries that a class is or inherits from."""
        if id(kind) not in self._library_types:
            bases = [
                base for base in kind.__mro__ if self.is_library_module(base.__module__) or id(base) in self._names
            ]
            self._library_types[id(kind)] = kind, bases
        return self._library_types[id(kind)][1]

    def is_library_object(self, value: Any) -> bool:
        """Whether it is an instance of such a class, or such a class itself."""
        kind = type(value)
        return kind not in _PLAIN and bool(self.library_bases(value if issubclass(kind, type) else kind))

    def is_library_call(self, subject: Any, function: Any) -> bool:
        """Whether `function`, which is `subject` or its method, runs a library's code first."""
        if self._own_function(function):
            return False
        if issubclass(type(function), type):
            return bool(self.library_bases(function)) and not self._own_function(function.__init__)
        if self._own_function(inspect.getattr_static(type(function), "__call__", None)):
            return False
        return id(function) in self._names or self.is_library_object(subject) or self.is_tracked(subject)

    def is_tracked(self, value: Any) -> bool:
        """Whether it is an object that a recorded call gave."""
        return self._origin(value) is not None and not hasattr(type(value), "__array__")

    def label(self, value: Any) -> str:
        """A short name for messages."""
        if id(value) in self._names:
            return str(self._names[id(value)][1]["text"]).rpartition(".")[2]
        return str((value if issubclass(type(value), type) else type(value)).__name__)

    def name(self, value: Any, statement: str, expression: str) -> None:
        """Note the public name by which the job reached a library's class, function, module or constant."""
        if type(value) not in _PLAIN:
            self._names.setdefault(id(value), (value, node("name", expression, needs=statement)))

    def name_attribute(self, module: Any, name: str) -> None:
        """The same for `module.name`."""
        if owner := self.public_name(module):
            self.name(getattr(module, name), owner["facts"]["needs"], f"{owner['text']}.{name}")
        elif (call := f"{module.__name__}.{name}") in _STANDARD_CALLS:
            self._names[id(getattr(module, name))] = (
                getattr(module, name),
                code(call, needs=f"import {module.__name__}"),
            )

    def public_name(self, value: Any) -> Node | None:
        """The name that the job used, or else the shortest that leads to it."""
        if id(value) in self._names:
            return self._names[id(value)][1]
        if issubclass(type(value), ModuleType) and self.is_library_module(name := vars(value).get("__name__")):
            return code(str(name), needs=f"import {name}")
        if issubclass(type(value), (type, FunctionType)) and self.is_library_module(value.__module__):
            name = value.__name__
            for module in itertools.accumulate(value.__module__.split("."), "{}.{}".format):
                if getattr(sys.modules.get(module), name, None) is value:
                    return node("name", name, needs=f"from {module} import {name}")
        return None

    def new_record(self, **fields: Any) -> dict[str, Any]:
        """A call's record. Its `node` is yet to be filled in."""
        record = {"id": next(self._numbers), "node": node("unknown", "a call"), "seconds": 0.0, "end": 0, **fields}
        self.records.append(record)
        return record

    def function(self, key: str) -> dict[str, Any]:
        """What is known of one of the job's functions."""
        return self.functions.setdefault(key, {"calls": 0, "yields": 0, "results": []})

    def note_result(self, record: dict[str, Any], result: Any) -> None:
        """From now on, `result` is described by this call, unless an earlier one gave it."""
        bases = self.library_bases(type(result))
        record["gives"] = "nothing" if result is None else bases[0].__name__ if bases else "result"
        if bases and (stand_in := self.data.substitute(record, result)):
            record["node"] = stand_in
        self.track(result, node("ref", call=record["id"]))

    def track(self, value: Any, origin: Node, anew: bool = False) -> None:
        """Note where an object came from, and the objects in a short sequence."""
        if type(value) in (list, tuple) and len(value) <= _MOST_ITEMS[-1]:
            for index, item in enumerate(value):
                self.track(item, code(f"{{0}}[{index}]", origin))
        elif type(value) not in _PLAIN and (anew or self._origin(value) is None):
            try:
                link = weakref.ref(value)
            except TypeError:  # As for many classes of native code. Its address and type must do.
                link = None
            self._tracked[id(value)] = link, type(value), origin

    def note_parameter(self, value: Any, key: str, index: int) -> None:
        """A library has passed `value` to one of the job's functions."""
        if self.is_library_object(value):
            outside = self._origin(value) or node("unknown", f"the {self.label(value)} that a library passed")
            self.track(value, node("parameter", key, outside, index=index), anew=True)

    def operation(self, template: str, action: str, operands: Any) -> Node:
        """An operator, a subscript or the use of an attribute."""
        parts = [self.describe(operand, is_receiver=not index) for index, operand in enumerate(operands)]
        if action in ("getattr", "setattr"):
            parts[1] = self._attribute(operands[0], operands[1])
        return code(template, *parts)

    def callee(self, subject: Any, method: Any) -> Node:
        """What is called: `subject` itself, or its method."""
        receiver = self.describe(subject, is_receiver=True)
        if method and type(method.receiver) is super:
            receiver = code("super()")
        return code("{0}.{1}", receiver, self._attribute(subject, method.name)) if method else receiver

    def call(self, callee: Node, function: Any, arguments: Any, keywords: dict[str, Any]) -> Node:
        """A call, with the names that the library has for its parameters."""
        function = inspect.getattr_static(function, "__init__") if issubclass(type(function), type) else function
        names: list[str] = []
        with contextlib.suppress(AttributeError):
            inner = inspect.unwrap(function.__func__ if type(function) is MethodType else function).__code__
            if inner.co_filename not in self.own_files:
                names = list(inner.co_varnames[: inner.co_argcount + inner.co_kwonlyargcount])
                names = names[names[:1] in (["self"], ["cls"]) :]
        given = [
            node("keyword", "", node("name" if name in names else "word", name), self.describe(value))
            for name, value in keywords.items()
        ]
        return node("call", "", callee, *map(self.describe, arguments), *given, names=names[: len(arguments)])

    def describe(self, value: Any, depth: int = 0, size: int = 0, is_receiver: bool = False) -> Node:
        """`size` is the number of large containers that the value lies in."""
        with contextlib.suppress(Exception):
            if depth < _MOST_DEPTH and (found := self._describe(value, depth, size, is_receiver)):
                return found
        return node("unknown", f"an object of the type `{type(value).__name__}`, which no logged call built")

    @functools.cached_property
    def data(self) -> Any:
        """What describes arrays, tables, text and files."""
        from tracediff_collectors.carving.data import Data

        return Data(self)

    def _describe(self, value: Any, depth: int, size: int, is_receiver: bool) -> Node | None:
        kind: Any = type(value)
        origin = self._origin(value)
        inner = functools.partial(self.describe, depth=depth + 1, size=size)
        if value is None or value is ...:
            return code(repr(value))
        if kind in (bool, int, float):
            return node("number", value=value) if abs(value) < 1e300 else code(f"float('{value * 1e300}')")
        if kind in (slice, range):
            return code(f"{kind.__name__}({{0}}, {{1}}, {{2}})", *map(inner, (value.start, value.stop, value.step)))
        if any(value is known for known in _BUILT_IN_TYPES) or value is len:
            return code(value.__name__)
        if found := self.public_name(value):
            return found
        if found := self.data.describe(value, bool(origin), inner):
            return node("derived", "", found, origin) if origin and not size else found
        is_mapping = issubclass(kind, (dict, collections.UserDict))
        if origin and (is_receiver or not (is_mapping or issubclass(kind, tuple))):
            return origin
        if is_mapping or issubclass(kind, tuple(_BRACKETS)):
            items = list(value.items() if is_mapping else value) if kind is not list else value
            sample = items[:: -(-len(items) // _MOST_ITEMS[min(size, 2)]) or 1]
            inner = functools.partial(inner, size=size + (len(items) > _MOST_ITEMS[-1]))
            if is_mapping:
                return node("dict", "{}", *(code("{0}: {1}", *map(inner, pair)) for pair in sample), length=len(items))
            return node(
                "list",
                _BRACKETS.get(kind, "()" if issubclass(kind, tuple) else "[]"),
                *map(inner, sample),
                length=len(items),
            )
        if kind is GeneratorType and value.gi_code.co_filename in self.own_files:
            self.function(key := function_key(value.gi_code))["calls"] += value.gi_code.co_name == "<genexpr>"
            return node("generator", key)
        if function := self._own_function(value):
            return self._function(function, is_bound=kind is MethodType)
        if issubclass(kind, type):
            return self._class(value) if self._is_own_class(value) else None
        if self._is_own_class(kind):
            built = node("call", "", self._class(kind))
            self.note_result(self.new_record(site="", action="call", scope="", contexts=[], node=built), value)
            return self._origin(value)
        substitute: Node | None = self.data.substitute(None, value)
        return substitute

    def _origin(self, value: Any) -> Node | None:
        link, kind, origin = self._tracked.get(id(value), (None, None, None))
        return origin if kind is type(value) and (link is None or link() is value) else None

    def _attribute(self, owner: Any, name: str) -> Node:
        bases = self.library_bases(owner if issubclass(type(owner), type) else type(owner))
        is_defined = any(name in vars(base) for base in bases)
        return node("name" if is_defined else "word", name)

    def _own_function(self, value: Any) -> FunctionType | None:
        while type(value) in (MethodType, functools.partial, staticmethod):
            value = value.func if type(value) is functools.partial else value.__func__
        value = inspect.unwrap(value) if type(value) is FunctionType else None
        return value if type(value) is FunctionType and value.__code__.co_filename in self.own_files else None

    def _is_own_class(self, kind: type) -> bool:
        loader = getattr(sys.modules.get(kind.__module__), "__loader__", None)
        return kind.__module__ == "__main__" or getattr(loader, "path", None) in self.own_files

    def _function(self, function: FunctionType, is_bound: bool = False) -> Node:
        inner = function.__code__
        names = inner.co_varnames[is_bound : inner.co_argcount + inner.co_kwonlyargcount]
        required = inner.co_argcount - is_bound - len(function.__defaults__ or ())
        takes_more = bool(inner.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS))
        parameters = (node("word", name) for name in names)
        return node("function", function_key(inner), *parameters, required=required, more=takes_more, first=is_bound)

    def _class(self, kind: type) -> Node:
        """One of the job's classes, by its library's base, its methods and its fields of simple types."""
        members: dict[str, Node] = {}
        for base in filter(self._is_own_class, reversed(kind.__mro__)):
            for name, value in vars(base).items():
                if name != "__init__" and type(value) is FunctionType and (function := self._own_function(value)):
                    members[name] = node("method", "", self._attribute(kind, name), self._function(function))
            for name, annotation in vars(base).get("__annotations__", {}).items():
                if annotation in (bool, float, int, str):
                    members[name] = code(f"{{0}}: {annotation.__name__} = {annotation()!r}", node("word", name))
        base_name = next(filter(None, map(self.public_name, self.library_bases(kind))), code("object"))
        return node("class", str(id(kind)), base_name, *members.values())
