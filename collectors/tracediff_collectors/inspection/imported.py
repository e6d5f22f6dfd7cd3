"""Which modules the job has imported, and from where. The launcher reads their source and metadata afterwards."""

from __future__ import annotations

import os
import sys
import time
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tracediff_collectors.notes import Notes


class Imported:
    """It touches no file, since a thread that did would wait for the GIL again after each."""

    def __init__(self) -> None:
        self._seen: set[str] = set()
        self._count = 0

    def note_new(self, notes: Notes) -> None:
        """Add rows of [name, file, date in ns, `__version__`] to `imported`, and of [path] to `metadata`."""
        if len(sys.modules) == self._count:
            return
        modules, date_ns = sys.modules.copy(), time.time_ns()
        self._count = len(modules)
        for name in modules.keys() - self._seen:
            if not isinstance(name, str) or not issubclass(type(modules[name]), ModuleType):
                self._seen.add(name)
                continue
            # Asked in the usual way, a lazy module would load itself.
            own = object.__getattribute__(modules[name], "__dict__")
            file, version = own.get("__file__"), own.get("__version__")
            if name == "__main__":  # Python removes its `__file__` once the script has ended.
                file = file or getattr(own.get("__loader__"), "path", None)
            if getattr(own.get("__spec__"), "_initializing", False) or (name == "__main__" and not file):
                self._count = 0  # It may not have set its version yet, or the script may not have begun.
            else:
                self._seen.add(name)
            if isinstance(file, str) and own.get("__name__") == name:
                version = version if isinstance(version, str) and "." not in name else None
                notes.rows["imported"].append([name, os.path.abspath(file), date_ns, version])
        # The import system has listed these folders already. By the job's end they may be gone, or upgraded.
        for folder in list(sys.path):
            for entry in tuple(getattr(sys.path_importer_cache.get(folder), "_path_cache", ())):
                if entry.endswith((".dist-info", ".egg-info")):
                    path = os.path.abspath(os.path.join(folder, entry))
                    if path not in self._seen:
                        self._seen.add(path)
                        notes.rows["metadata"].append([path])
