"""Naming the model's modules in the operator window's trace. Nothing is put on the modules, and none is kept alive."""

from __future__ import annotations

import sys
import weakref
from _thread import get_ident
from typing import TYPE_CHECKING, Any, Callable, Iterator

from tracediff_collectors.inputs import first_array
from tracediff_collectors.inspection.variables import variables_of
from tracediff_collectors.unseen import tracing_test, unseen

if TYPE_CHECKING:
    from tracediff_collectors.notes import Notes

SPAN = "tracediff.module#"
"""A span's name, before the module's place in the table."""
ALLOCATES = "+"
"""Ends the name of a span whose first operator is its own."""
_MOST_MODULES, _MOST_MODELS, _MOST_TRAITS = 4_000, 64, 16
_NAMED_CHOICES = ("padding", "padding_mode", "mode", "approximate", "nonlinearity", "reduction")
"""The only attributes whose text is read. Any other might be private."""
_WHAT = "Timing modules"


class _Part:
    """One module. `path` begins with the name of its model."""

    def __init__(self, module: Any, path: tuple[str, ...], place: int) -> None:
        kind = type(module)
        self.module = weakref.ref(module)
        self.path = path
        self.span = f"{SPAN}{place}"
        self.type = f"{str(kind.__module__).partition('.')[0]}.{kind.__name__}"
        self.at_first_call: dict[str, Any] | None = None


class ModuleSpans:
    """While `on`, the probe on modules has each call wrapped in a span of the profiler."""

    def __init__(self) -> None:
        self.on = False
        self._parts: list[_Part] = []
        self._by_address: dict[int, _Part] = {}
        self._models: list[_Part] = []
        self._open: dict[int, Any] = {}

    def start(self, notes: Notes) -> None:
        """The profiler has started on this thread."""
        self._torch = torch = sys.modules["torch"]
        self._notes, self._thread, self._is_traced = notes, get_ident(), tracing_test(torch)
        self._graph_task: Callable[[], int] = getattr(torch._C, "_current_graph_task_id", lambda: -1)
        self._make_span = getattr(getattr(torch._C, "_profiler", None), "_RecordFunctionFast", _OperatorSpan)
        self._parts, self._by_address, self._models = [], {}, []
        self.on = True

    def enter(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any], outermost: bool) -> int:
        """A call begins. Returns what `leave` takes, or 0."""
        return self._notes.attempt(_WHAT, self._enter, module, args, kwargs, outermost) or 0

    def leave(self, token: int) -> None:
        """That call has ended."""
        span = self._open.pop(token, None)
        if span is not None:
            span.__exit__(None, None, None)

    def stop(self) -> None:
        """The profiler is about to stop or pause. A span that ended after that would write into freed memory."""
        self.on = False
        for token in reversed(list(self._open)):
            self.leave(token)

    def table(self) -> list[list[Any]]:
        """Each module's path, type and traits, in the order of the spans' numbers."""
        with unseen():
            return [
                [part.path, part.type, {**_traits(part.module()), **part.at_first_call} if part.at_first_call else {}]
                for part in self._parts
            ]

    def _enter(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any], outermost: bool) -> int:
        # Checkpointing calls modules again during backward, which on a device runs on another thread.
        if self._graph_task() == -1 and (get_ident() != self._thread or self._is_traced()):
            return 0
        part = self._known(module)
        if part is None and outermost and self._is_module(module) and len(self._models) < _MOST_MODELS:
            self._add_model(*self._owner(module))
            part = self._known(module)
        if part is None:
            return 0  # It was made on the fly, and its time is its caller's.
        if part.at_first_call is None:
            with unseen():
                part.at_first_call = {"training": vars(module).get("training") is True}
                batch = first_array((args, kwargs))
                if isinstance(batch, self._torch.Tensor):
                    part.at_first_call["input"] = _shape(batch)
        span = self._make_span(part.span)
        span.__enter__()
        self._open[id(span)] = span
        return id(span)

    def _known(self, module: Any) -> _Part | None:
        part = self._by_address.get(id(module))
        return part if part and part.module() is module else None

    def _is_module(self, value: Any) -> bool:
        return issubclass(type(value), self._torch.nn.Module)  # `isinstance` would ask a lazy proxy for its class.

    def _owner(self, module: Any) -> tuple[str, Any]:
        """The name and the largest model, among those that the caller has at hand, that holds `module`."""
        frame: Any = sys._getframe()
        while frame.f_back and str(frame.f_globals.get("__name__")).startswith((__package__, "torch.")):
            frame = frame.f_back
        named = [(name, value) for name, value in list(frame.f_globals.items()) if self._is_module(value)]
        if frame.f_code.co_name.endswith("_step") and self._is_module(own := variables_of(frame).get("self")):
            named.append((type(own).__name__, own))
        owner, most = (type(module).__name__, module), 0
        for name, model in named[:_MOST_MODELS]:
            inside = [id(one) for _, one in _walk(model)]
            if id(module) in inside and len(inside) > most:
                owner, most = (name, model), len(inside)
        return owner

    def _add_model(self, name: str, model: Any) -> None:
        inside = list(_walk(model))
        addresses = {id(one) for _, one in inside}
        # A part that was called by itself before, as `generate` does with an encoder, now gets its full name.
        absorbed = {part.path[0] for part in self._models if id(part.module()) in addresses}
        alive = {part.path[0] for part in self._models if part.module() is not None} - absorbed
        name = next(one for one in (name, *(f"{name}#{n}" for n in range(2, len(alive) + 2))) if one not in alive)
        for path, module in inside:
            part = self._known(module)
            if part and part.path[0] in absorbed:
                part.path = (name, *path)
            elif not part and len(self._parts) < _MOST_MODULES:
                part = self._by_address[id(module)] = _Part(module, (name, *path), len(self._parts))
                self._parts.append(part)
            if part and not path:
                self._models.append(part)


class _OperatorSpan:
    """For a torch before 2.2, whose spans are operators that each allocate one byte."""

    def __init__(self, name: str) -> None:
        self._name, self._operators = name + ALLOCATES, sys.modules["torch"].ops.profiler

    def __enter__(self) -> None:
        with unseen():
            self._handle = self._operators._record_function_enter(self._name)

    def __exit__(self, *_: object) -> None:
        with unseen():
            self._operators._record_function_exit(self._handle)


def _walk(model: Any) -> Iterator[tuple[tuple[str, ...], Any]]:
    """As `named_modules`, which a model may have overridden."""
    seen: set[int] = set()
    waiting: list[tuple[tuple[str, ...], Any]] = [((), model)]
    while waiting and len(seen) < _MOST_MODULES:
        path, module = waiting.pop()
        if module is not None and id(module) not in seen:
            seen.add(id(module))
            yield path, module
            children = list(vars(module).get("_modules", {}).items())
            waiting += [((*path, str(name)), child) for name, child in reversed(children)]


def _traits(module: Any) -> dict[str, Any]:
    """The numbers and flags that it was built with, and its own weights' shapes."""
    state = {} if module is None else vars(module)
    found = {}
    for name, value in list(state.items()):
        kind = type(value)
        if name.startswith("_") or name in ("training", "call_super_init", "dump_patches"):
            continue
        if kind in (bool, int, float) and abs(value) < 1e15:
            found[name] = value
        elif kind is tuple and 0 < len(value) <= 4 and all(type(item) is int for item in value):
            found[name] = str(value)
        elif kind is str and name in _NAMED_CHOICES:
            found[name] = value[:20]
    found = dict(list(found.items())[:_MOST_TRAITS])
    weights = [(name, one) for name, one in state.get("_parameters", {}).items() if one is not None]
    for name, weight in weights[:_MOST_TRAITS]:
        if not type(weight).__name__.startswith("Uninitialized"):
            found[f"{name}.shape"] = _shape(weight)
    if weights:
        found["requires_grad"] = any(weight.requires_grad for _, weight in weights)
    return found


def _shape(tensor: Any) -> str:
    """Such as `float32[8, 16]`."""
    return f"{str(tensor.dtype).rpartition('.')[2]}{list(tensor.shape)}"
