"""Attaching probes to libraries after the job has imported them, and taking them off again."""

from __future__ import annotations

import contextlib
import functools
import operator
import sys
from types import FunctionType
from typing import TYPE_CHECKING, Any, Callable, ContextManager, Iterator, Sequence, TypeVar

from tracediff_collectors import lookups

if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType

Function = Callable[..., Any]
_Probe = TypeVar("_Probe", bound=Function)
_ABSENT = object()
FILE_NAME = "<tracediff>"
"""What a launched job sees as the file of the collectors' code. Coverage and debuggers pass over such names."""
UNCOUNTED_FILE_NAME = "<importlib._bootstrap of tracediff>"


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
        probe.__code__ = probe.__code__.replace(co_filename=UNCOUNTED_FILE_NAME)
    return probe


def left_out_of_pickles(probe: Function, original: Function) -> Function:
    """`probe`, for a place that cloudpickle copies by value. The copy calls `original`, and needs no tracediff."""
    call = _PicklesAsOriginal(uncounted(probe), original)

    def shell(*args: Any, **kwargs: Any) -> Any:
        return call(*args, **kwargs)

    return uncounted(shell)


class _PicklesAsOriginal:
    def __init__(self, probe: Function, original: Function) -> None:
        self._probe = probe
        self._original = original

    @uncounted
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._probe(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ((self._original,), 0)


class Patch:
    """One replaced attribute."""

    def __init__(self, owner: Any, name: str, probe: Any) -> None:
        self.probe = probe
        self._owner, self._name = owner, name
        self._own = vars(owner).get(name, _ABSENT)
        self._removed = False
        setattr(owner, name, probe)

    @contextlib.contextmanager
    def lifted(self) -> Iterator[None]:
        """Show the original for a while."""
        lifted = self._take_off()
        try:
            yield
        finally:
            if lifted and not self._removed:
                setattr(self._owner, self._name, self.probe)

    def remove(self) -> None:
        """Put the original back for good."""
        self._removed = True
        self._take_off()

    def _take_off(self) -> bool:
        # Someone else's patch on top of ours is left alone; ours passes calls through once recording stops.
        if vars(self._owner).get(self._name) is not self.probe:
            return False
        delattr(self._owner, self._name) if self._own is _ABSENT else setattr(self._owner, self._name, self._own)
        return True


class Patches:
    """Changes to the job's libraries that come off together."""

    def __init__(self, on_fault: Callable[[str, Exception], None]) -> None:
        self._on_fault = on_fault
        self._undo: list[Callable[[], None]] = []
        self._after: dict[str, list[Callable[[Any], None]]] = {}
        self._around: dict[str, Callable[[], ContextManager[None]]] = {}
        self._finding: set[str] = set()

    def wrap(self, owner: Any, name: str, make: Callable[[Function], Function]) -> Patch:
        """Replace the function `owner.name` with `make(original)`."""
        original = getattr(owner, name)
        probe = functools.wraps(original)(uncounted(make(original)))
        if isinstance(owner, type) and probe.__name__ != name:
            # Pickle finds a function by this name, and the original's is an alias that still leads to the original.
            probe.__module__, probe.__qualname__ = owner.__module__, f"{owner.__qualname__}.{name}"
        patch = Patch(owner, name, probe)
        self._undo.append(patch.remove)
        return patch

    def before_lookup(self, module: ModuleType, name: str, action: Callable[[], None]) -> None:
        """Call `action` before the job first gets hold of `module.name`. For built-ins, which are never replaced."""
        self._undo.append(lookups.watch(module, name, action))

    def on_removal(self, undo: Callable[[], None]) -> None:
        """Have `undo` called with the rest."""
        self._undo.append(undo)

    def after_import(self, name: str, attach: Callable[[Any], None]) -> None:
        """Call `attach(module)` once the job has imported it. We never import a library ourselves."""
        if name in sys.modules:
            self._attach(name, attach, sys.modules[name])
        else:
            self._after.setdefault(name, []).append(attach)
            self._watch_imports()

    def around_import(self, name: str, context: Callable[[], ContextManager[None]]) -> None:
        """Import `name` inside `context()`."""
        self._around[name] = context
        self._watch_imports()

    def remove(self) -> None:
        """Undo everything."""
        self._after.clear()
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

    def _watch_imports(self) -> None:
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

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
