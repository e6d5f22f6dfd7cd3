"""Attaching probes to libraries after the job has imported them, and taking them off again."""

from __future__ import annotations

import contextlib
import functools
import sys
from types import FunctionType
from typing import TYPE_CHECKING, Any, Callable, ContextManager, Sequence, TypeVar

if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType

Function = Callable[..., Any]
_Probe = TypeVar("_Probe", bound=Function)
_ABSENT = object()
_UNCOUNTED = " <importlib._bootstrap>"


def uncounted(probe: _Probe) -> _Probe:
    """Keep `probe` from shifting the `stacklevel` of the job's warnings, which decides where and whether they show.

    `warnings` steps over the frames of the import system, and knows them only by two words in the file's name.
    """
    # A probe that does the original's work itself is counted in its place.
    if (
        isinstance(probe, FunctionType)
        and probe.__module__.startswith(__package__)
        and not vars(probe).get("stands_in")
    ):
        code = probe.__code__
        if not code.co_filename.endswith(_UNCOUNTED):
            probe.__code__ = code.replace(co_filename=code.co_filename + _UNCOUNTED)
    return probe


class Patches:
    """Every change that we made to the job's libraries."""

    def __init__(self, on_fault: Callable[[str, Exception], None]) -> None:
        self._on_fault = on_fault
        self._undo: list[Callable[[], None]] = []
        self._after: dict[str, list[Callable[[Any], None]]] = {}
        self._around: dict[str, Callable[[], ContextManager[None]]] = {}
        self._finding: set[str] = set()
        sys.meta_path.insert(0, self)

    def wrap(self, owner: Any, name: str, make: Callable[[Function], Function]) -> Callable[[], None]:
        """Replace the function `owner.name` with `make(original)`, and return what undoes that."""
        original = getattr(owner, name)
        own = vars(owner).get(name, _ABSENT)
        probe = functools.wraps(original)(uncounted(make(original)))
        setattr(owner, name, probe)

        def undo() -> None:
            # Someone else's patch on top of ours is left alone; ours passes calls through once recording stops.
            if vars(owner).get(name) is probe:
                delattr(owner, name) if own is _ABSENT else setattr(owner, name, own)

        self._undo.append(undo)
        return undo

    def on_removal(self, undo: Callable[[], None]) -> None:
        """Have `undo` called with the rest."""
        self._undo.append(undo)

    def after_import(self, name: str, attach: Callable[[Any], None]) -> None:
        """Call `attach(module)` once the job has imported it. We never import a library ourselves."""
        if name in sys.modules:
            self._attach(name, attach, sys.modules[name])
        else:
            self._after.setdefault(name, []).append(attach)

    def around_import(self, name: str, context: Callable[[], ContextManager[None]]) -> None:
        """Import `name` inside `context()`."""
        self._around[name] = context

    def remove(self) -> None:
        """Undo everything."""
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        while self._undo:
            self._undo.pop()()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """The import hook: let the other finders find the module, and watch it load."""
        if (name not in self._after and name not in self._around) or name in self._finding:
            return None
        self._finding.add(name)
        try:
            for finder in sys.meta_path:
                spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
                if spec is not None:
                    if hasattr(spec.loader, "exec_module"):
                        spec.loader = _WatchedLoader(spec.loader, self._load)  # type: ignore[assignment]
                    return spec
            return None
        finally:
            self._finding.discard(name)

    @uncounted
    def _load(self, loader: Any, module: ModuleType) -> None:
        name = module.__name__
        with self._around.get(name, contextlib.nullcontext)():
            loader.exec_module(module)
        for attach in self._after.pop(name, ()):
            self._attach(name, attach, sys.modules.get(name, module))

    def _attach(self, name: str, attach: Callable[[Any], None], module: ModuleType) -> None:
        try:
            attach(module)
        except Exception as error:
            self._on_fault(f"The probe for {name}", error)


class _WatchedLoader:
    """Stands in for a loader until the module starts to run."""

    def __init__(self, loader: Any, load: Callable[[Any, ModuleType], None]) -> None:
        self._loader = loader
        self._load = load

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    @uncounted
    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._loader
        if module.__spec__:
            module.__spec__.loader = self._loader
        self._load(self._loader, module)
