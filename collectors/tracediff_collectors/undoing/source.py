"""Running other text in the place of some source files, under their own paths and with no bytecode written."""

from __future__ import annotations

import linecache
import os
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from typing import TYPE_CHECKING, Any, Sequence

from tracediff_collectors.patching import FILE_NAME

if TYPE_CHECKING:
    from types import CodeType

    from tracediff_collectors.patching import Function
    from tracediff_collectors.undoing.undoing import Undoing

_AS_A_SCRIPT = "__spec__ = __package__ = None; exec(__loader__.code)"
"""A script has no spec. With one, multiprocessing would not run it again in the processes that it spawns."""


def replace(undoing: Undoing, files: dict[str, str]) -> None:
    """`files` gives, for each real path, the file whose text is to run in its place. The path need not exist."""
    names = {os.path.basename(path) for path in files}

    def compiled(path: str) -> CodeType | None:
        if os.path.basename(path) not in names or os.path.realpath(path) not in files:
            return None
        with open(files[os.path.realpath(path)], encoding="utf-8-sig") as file:
            lines = file.readlines()
        # For tracebacks, and for TorchScript and others that read a function's source. With no date, it never expires.
        linecache.cache[path] = (0, None, lines, path)
        undoing.acted()
        return compile("".join(lines), path, "exec", dont_inherit=True)

    def make(original: Function) -> Function:
        return lambda loader, name: compiled(loader.path) or original(loader, name)

    def script_at(path: str) -> _Script:
        if code := compiled(path):
            return _Script(path, code)
        raise ImportError(path)

    undoing.patches.wrap(SourceFileLoader, "get_code", make)
    sys.path_hooks.insert(0, script_at)
    sys.meta_path.append(_Deleted(files))


class _Deleted:
    """Is asked last, and finds the modules of a package that exist only among `files`."""

    def __init__(self, files: dict[str, str]) -> None:
        self._files = files

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        stems = (os.path.join(folder, name.rpartition(".")[2]) for folder in path or ())
        places = (place for stem in stems for place in (f"{stem}.py", os.path.join(stem, "__init__.py")))
        found = next((place for place in places if os.path.realpath(place) in self._files), None)
        return spec_from_file_location(name, found) if found else None


class _Script:
    """Python asks the path hooks about a script, in case it is an archive, and then runs the `__main__` found in it."""

    def __init__(self, path: str, code: CodeType) -> None:
        self._path, self.code = path, code

    def find_spec(self, name: str, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, origin=self._path) if name == "__main__" else None  # type: ignore[arg-type]

    def get_code(self, name: str) -> CodeType:
        sys.path[sys.path.index(self._path)] = os.path.dirname(os.path.realpath(self._path))
        return compile(_AS_A_SCRIPT, FILE_NAME, "exec")
