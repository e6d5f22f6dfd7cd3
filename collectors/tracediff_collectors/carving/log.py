"""The log of what the job's own code asked of libraries: each call as an expression, and the time at each site."""

from __future__ import annotations

import atexit
import builtins
import contextlib
import functools
import json
import operator
import os
import sys
import threading
from time import perf_counter, thread_time
from types import MethodType, ModuleType
from typing import Any, Iterator

from tracediff_collectors.carving.values import Node, Values, code, function_key, node

OPERATORS: dict[str, tuple[Any, str]] = {
    "getattr": (getattr, "{0}.{1}"),
    "getitem": (operator.getitem, "{0}[{1}]"),
    "setattr": (setattr, "{0}.{1} = {2}"),
    "setitem": (operator.setitem, "{0}[{1}] = {2}"),
    **{
        name: (getattr(operator, function), f"({{0}} {sign} {{1}})")
        for name, function, sign in map(
            str.split,
            "Add add +,Sub sub -,Mult mul *,Div truediv /,MatMult matmul @,Pow pow **,BitAnd and_ &,BitOr or_ |,"  # noqa: SIM905
            "Eq eq ==,NotEq ne !=,Lt lt <,LtE le <=,Gt gt >,GtE ge >=".split(","),
        )
    },
}
"""By the action's name, its function and how it is written."""
_BUILT_IN = "dict enumerate float int iter len list max min next repr set sorted str sum tuple zip"
_BUILT_INS = {id(getattr(builtins, name)): name for name in _BUILT_IN.split()}
_MOST_CALLS, _MOST_SECONDS = 1000, 0.2
"""Once a site has this many calls described, or describing them has taken this long, only eight in each
doubling of its count are, for three times as long."""
_MOST_RESULTS = 64
_SAVE_SECONDS = 2.0


class _Method:
    """What `receiver.name` gave, on its way to being called."""

    __slots__ = ("name", "receiver", "value")

    def __init__(self, receiver: Any, name: str) -> None:
        self.receiver, self.name, self.value = receiver, name, getattr(receiver, name)


class _Keys:
    def __getitem__(self, key: Any) -> Any:
        return key


class _Open:
    """A call into a library that has not returned yet."""

    def __init__(self, site: str, total: dict[str, Any], record: dict[str, Any] | None) -> None:
        self.site, self.total, self.record, self.start = site, total, record, perf_counter()
        self.builds: Any = None
        """The instance, if this is `super().__init__(...)`."""
        self.callback = self.scope = ""
        """The job's function that the library called last, and the same if that was its first call."""


class _Thread(threading.local):
    def __init__(self) -> None:
        self.open: list[_Open] = []
        self.ended: _Open | None = None
        self.contexts: list[Node] = []


class _Watched(functools.partial):  # type: ignore[type-arg]
    """A call that is about to be made. Python frees it as soon as it has returned or raised."""

    end: Any

    def __del__(self) -> None:
        self.end()


class Log:
    """The methods without an underscore are called by the rewritten code, and leave its values as they are."""

    keys, method = _Keys(), _Method

    def __init__(self, folder: str) -> None:
        with open(os.path.join(folder, "libraries")) as file:
            self.values = Values(json.load(file))
        self._path, self._pid = os.path.join(folder, f"{os.getpid()}.json"), os.getpid()
        self._thread = _Thread()
        self._sites: dict[str, dict[str, Any]] = {}
        self._variables = dict(os.environ)
        self._save_at = perf_counter() + _SAVE_SECONDS
        atexit.register(self._save)

    def before(self, site: str, action: str, /, *operands: Any, **keywords: Any) -> Any:
        """The action, ready to be called with no arguments."""
        self._thread.ended = method = None
        if action == "call":
            method = operands[0] if type(operands[0]) is _Method else None
            function, operands = method.value if method else operands[0], operands[1:]
            if not callable(function):
                return function
        else:
            function = OPERATORS[action][0]
            if action in ("setattr", "setitem"):  # The value came first, as Python evaluates it.
                operands = (*operands[1:], operands[0])
        try:
            call = self._begin(site, action, method, function, operands, keywords)
        except Exception:
            call = None
        if call is None:
            return functools.partial(function, *operands, **keywords)
        watched = _Watched(function, *operands, **keywords)
        watched.end = functools.partial(self._end, call)
        return watched

    def after(self, site: str, result: Any) -> Any:
        """Note what the action gave."""
        call = self._thread.ended
        if call and call.site == site and call.record:
            self._thread.ended = None
            with contextlib.suppress(Exception):
                self.values.note_result(call.record, result if call.builds is None else call.builds)
        return result

    def imported(self, module: str, name: str) -> None:
        """The job has run `from module import name`."""
        if self.values.is_library_module(module) and name != "*":
            self.values.name(getattr(sys.modules.get(module), name, None), f"from {module} import {name}", name)

    def iterate(self, site: str, items: Any) -> Any:
        """`items`, whose whole loop counts as one call if it is a library's."""
        return self._iterate(site, items) if self.values.is_tracked(items) else items

    def within(self, manager: Any) -> Any:
        """`manager`. The calls made inside a library's, such as `torch.no_grad()`, note it."""
        return self._within(manager) if self.values.is_tracked(manager) else manager

    def entered(self, *arguments: Any) -> None:
        """One of the job's functions has begun. If a library called it, its stand-in is modelled on the first call."""
        if self._thread.open and sys._getframe(2).f_code.co_filename not in self.values.own_files:
            call, key = self._thread.open[-1], function_key(sys._getframe(1).f_code)
            function = self.values.function(key)
            function["calls"] += 1
            call.callback, call.scope = key, key if function["calls"] == 1 else ""
            for index, argument in enumerate(arguments if call.scope else ()):
                self.values.note_parameter(argument, key, index)

    def returned(self, value: Any) -> Any:
        """One of the job's functions returns `value`."""
        if self._thread.open and self._thread.open[-1].callback == (key := function_key(sys._getframe(1).f_code)):
            self._sample(self.values.function(key), value)
        return value

    def yielded(self, value: Any) -> Any:
        """One of the job's generators yields `value`."""
        if self._thread.open:
            function = self.values.function(function_key(sys._getframe(1).f_code))
            if function["calls"] <= 1:
                function["yields"] += 1
                self._sample(function, value)
        return value

    def _sample(self, function: dict[str, Any], value: Any) -> None:
        if len(function["results"]) < _MOST_RESULTS:
            function["results"].append(self.values.describe(value))

    def _begin(
        self, site: str, action: str, method: _Method | None, function: Any, operands: Any, keywords: Any
    ) -> _Open | None:
        values, builds = self.values, None
        if action != "call":
            subject = operands[0]
            if action == "getattr" and issubclass(type(subject), ModuleType):
                values.name_attribute(subject, operands[1])
                return None
            if not any(map(values.is_library_object, operands if action.istitle() else operands[:1])):
                return None
        elif id(function) in _BUILT_INS:
            if not (operands and values.is_tracked(subject := operands[0])):
                return None
        else:
            if method and issubclass(type(method.receiver), ModuleType):
                values.name_attribute(method.receiver, method.name)
                method = None
            if method and type(function) is not MethodType and values.is_tracked(function):
                method = None  # As in `self.encoder(x)`.
            subject = method.receiver if method else function
            if method and type(subject) is super:
                subject = method.receiver.__self__
                builds = subject if method.name == "__init__" else None
            if not values.is_library_call(subject, function):
                return None
        name = method.name if method else operands[1] if action in ("getattr", "setattr") else action
        name = f"{values.label(subject)}.{_BUILT_INS.get(id(function), name)}"
        total, record = self._open(site, name, action)
        if record:
            start = thread_time()
            if action != "call":
                record["node"] = values.operation(OPERATORS[action][1], action, operands)
            elif id(function) in _BUILT_INS:
                record["node"] = values.call(code(_BUILT_INS[id(function)]), None, operands, keywords)
            else:
                callee = values.callee(subject if builds is None else type(builds), builds is None and method)
                record["node"] = values.call(callee, function, operands, keywords)
            total["describing"] += thread_time() - start
        call = _Open(site, total, record)
        call.builds = builds
        self._thread.open.append(call)
        return call

    def _open(self, site: str, name: str, action: str) -> tuple[dict[str, Any], dict[str, Any] | None]:
        """The site's totals, and a new record unless the site has enough."""
        key, thread = f"{site} {name}", self._thread
        total = self._sites.get(key) or {"count": 0, "seconds": 0.0, "describing": 0.0, "depth": len(thread.open)}
        self._sites[key] = total
        total["count"] += 1
        has_enough = total["count"] > _MOST_CALLS or total["describing"] > _MOST_SECONDS
        is_skipped = has_enough and total["count"] % 2 ** max(0, total["count"].bit_length() - 4)
        if is_skipped or total["describing"] > 3 * _MOST_SECONDS:
            return total, None
        scope = thread.open[-1].scope if thread.open else ""
        return total, self.values.new_record(site=key, action=action, scope=scope, contexts=list(thread.contexts))

    def _end(self, call: _Open) -> None:
        now = perf_counter()
        self._add_time(call, now)
        with contextlib.suppress(ValueError):
            self._thread.open.remove(call)
        if now > self._save_at:  # The job may be killed, as by --end-early.
            self._save()
            self._save_at = perf_counter() + max(_SAVE_SECONDS, 20 * (perf_counter() - now))
            for outer in self._thread.open:
                outer.start = perf_counter()
        self._thread.ended = call

    def _add_time(self, call: _Open, now: float) -> None:
        seconds, call.start = now - call.start, now
        call.total["seconds"] += seconds
        if call.record:
            call.record["seconds"] += seconds
            call.record["end"] = len(self.values.records)

    def _iterate(self, site: str, items: Any) -> Iterator[Any]:
        total, record = self._open(site, f"{self.values.label(items)}.__iter__", "iterate")
        source, iterator, count = self.values.describe(items, is_receiver=True), None, 0
        while True:
            if record:
                record["node"] = code("itertools.islice({0}, {1})", source, node("number", value=count + 1))
            self._thread.open.append(call := _Open(site, total, record))
            try:
                iterator = iter(items) if iterator is None else iterator
                item = [next(iterator)]
            except StopIteration:
                if record:
                    record["node"] = source
                return
            finally:
                self._end(call)
            self.values.track(item[0], code("next(iter({0}))", source))
            count += 1
            if record:
                record["items"] = count
            yield item.pop()  # With no reference left here, the job frees each item when it would have.

    def _within(self, manager: Any) -> Any:
        contexts, described = self._thread.contexts, self.values.describe(manager)

        class Within:
            def __enter__(self) -> Any:
                entered = type(manager).__enter__(manager)
                contexts.append(described)
                return entered

            def __exit__(self, *error: Any) -> Any:
                contexts.remove(described)
                return type(manager).__exit__(manager, *error)

        return Within()

    def _save(self) -> None:
        if os.getpid() != self._pid or not self._sites:
            return
        for call in self._thread.open:
            self._add_time(call, perf_counter())
        with contextlib.suppress(Exception):
            changed = {name: value for name, value in os.environ.items() if self._variables.get(name) != value}
            found = {"calls": self.values.records, "functions": self.values.functions, "sites": self._sites}
            text = json.dumps({**found, "variables": changed, "files": self.values.library_files()})
            with open(f"{self._path}.next", "w") as file:
                file.write(text)
            os.replace(f"{self._path}.next", self._path)
