"""Learning that the job is about to use a built-in, without replacing it.

A wrapper around a built-in shows in its type and its `repr`, and cannot be pickled. So the built-in is set aside, and
the module's `__getattr__` puts it back when it is first asked for. The job only ever gets the real thing.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Callable

if TYPE_CHECKING:
    from types import ModuleType


def watch(module: ModuleType, name: str, action: Callable[[], None]) -> Callable[[], None]:
    """Call `action` before the first lookup of `module.name`. Returns what ends the watch."""
    namespace = vars(module)
    if not isinstance(namespace.get("__getattr__"), _SetAside):
        aside = _SetAside(namespace)
        namespace.update(__getattr__=aside, __dir__=aside.names)
    aside = namespace["__getattr__"]
    if name in namespace:
        aside.watched[name] = namespace[name], action
        del namespace[name]
    return lambda: aside.put_back(name)


class _SetAside:
    """A module's `__getattr__`, for as long as any of its names is watched."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self.watched: dict[str, tuple[Any, Callable[[], None]]] = {}
        self._namespace = namespace

    def __call__(self, name: str) -> Any:
        # `from module import *` asks for `__all__`, and then reads the namespace directly.
        for key, (_, action) in self.watched.copy().items():
            if name in (key, "__all__"):
                action()
                self.put_back(key)
        if name in self._namespace:
            return self._namespace[name]
        raise AttributeError(f"module {self._namespace['__name__']!r} has no attribute {name!r}")

    def names(self) -> list[str]:
        return list({*self._namespace, *self.watched} - {"__getattr__", "__dir__"})

    def put_back(self, name: str) -> None:
        if entry := self.watched.get(name):
            self._namespace.setdefault(name, entry[0])
            self.watched.pop(name, None)
        if not self.watched and self._namespace.get("__getattr__") is self:
            self._namespace.pop("__getattr__", None)
            self._namespace.pop("__dir__", None)
