"""Functions that a library compiles whole, forward pass, gradients and update together."""

from __future__ import annotations

import functools
from typing import Any

from tracediff_collectors.loop import Compiled

_MOST_FUNCTIONS = 1024
_MOST_NAME_LENGTH = 120


def unwrapped(function: Any) -> Any:
    """The function behind decorators and partials."""
    import inspect  # The library has imported it by now. At start-up it would slow every process of the job.

    function = inspect.unwrap(function)
    return unwrapped(function.func) if isinstance(function, functools.partial) else function


def name_of(function: Any) -> str:
    """What the job calls it."""
    function = unwrapped(function)
    return str(getattr(function, "__name__", type(function).__name__))[:_MOST_NAME_LENGTH]


class Functions:
    """A job that wraps its function anew in each step, and so compiles it each time, still has one model."""

    def __init__(self) -> None:
        self._known: dict[tuple[Any, bool], Compiled] = {}

    def standing_for(self, function: Any, trains: bool = False) -> Compiled:
        """A function and its gradient have the same code, and are two."""
        function = unwrapped(function)
        key = (getattr(function, "__code__", type(function)), trains)
        if key not in self._known:
            if len(self._known) == _MOST_FUNCTIONS:
                self._known.clear()
            self._known[key] = Compiled(trains)
        return self._known[key]
