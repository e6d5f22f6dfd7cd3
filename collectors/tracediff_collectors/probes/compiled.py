"""Functions that a library compiles whole, forward pass, gradients and update together."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, Callable

from tracediff_collectors.loop import Compiled

if TYPE_CHECKING:
    from tracediff_collectors.notes import Notes

_MOST_FUNCTIONS = 1024
_MOST_NAME_LENGTH, _MOST_LEAVES = 120, 3


def unwrapped(function: Any) -> Any:
    """The function behind decorators and partials."""
    import inspect  # The library has imported it by now. At start-up it would slow every process of the job.

    function = inspect.unwrap(function)
    return unwrapped(function.func) if isinstance(function, functools.partial) else function


def name_of(function: Any) -> str:
    """What the job calls it."""
    function = unwrapped(function)
    return str(getattr(function, "__name__", type(function).__name__))[:_MOST_NAME_LENGTH]


def _described(leaves: Any) -> tuple[str, str]:
    """An argument's first few arrays, such as `float32[8, 4]`, and its first few numbers."""
    arrays = [leaf for leaf in leaves if hasattr(leaf, "shape") and hasattr(leaf, "dtype")][:_MOST_LEAVES]
    shapes = (f"{getattr(leaf.dtype, 'name', leaf.dtype)}{str(leaf.shape).replace(',)', ')')}" for leaf in arrays)
    numbers = [repr(leaf) for leaf in leaves if type(leaf) in (bool, int, float)][:_MOST_LEAVES]
    return " ".join(shapes).replace("(", "[").replace(")", "]"), " ".join(numbers)


class Functions:
    """A job that wraps its function anew in each step, and so compiles it each time, still has one model."""

    def __init__(self) -> None:
        self._known: dict[tuple[Any, bool], Compiled] = {}
        self._inputs: dict[Any, dict[str, tuple[str, str]]] = {}

    def note_trace(self, notes: Notes, function: Any, args: Any, kwargs: Any, leaves: Callable[[Any], Any]) -> None:
        """Note the argument that differs from the function's last trace: in an array's shape, or else in a number."""
        code = getattr(unwrapped(function), "__code__", None)
        if code is None or len(self._inputs) > _MOST_FUNCTIONS:
            return
        import inspect  # As above.

        names = inspect.signature(function).parameters
        now = {name: _described(leaves(value)) for name, value in (*zip(names, args), *kwargs.items())}
        before, self._inputs[code] = self._inputs.get(code, now), now
        changes = ((name, before[name][part], now[name][part]) for part in (0, 1) for name in now if name in before)
        for name, old, new in changes:
            if old != new:
                notes.rows["compiler"].append(
                    ["input", code.co_filename, code.co_firstlineno, f"{name}: {old} → {new}"]
                )
                return

    def standing_for(self, function: Any, trains: bool = False) -> Compiled:
        """A function and its gradient have the same code, and are two."""
        function = unwrapped(function)
        key = (getattr(function, "__code__", type(function)), trains)
        if key not in self._known:
            if len(self._known) == _MOST_FUNCTIONS:
                self._known.clear()
            self._known[key] = Compiled(trains)
        return self._known[key]
