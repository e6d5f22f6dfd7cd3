"""Does for an overlay what PYTHONPATH cannot, then runs the sitecustomize that it hid.

It runs in the job's interpreter, so it keeps to the standard library and to Python 3.8.
"""

import os
import sys
from importlib.machinery import PathFinder

_HERE = os.path.dirname(os.path.abspath(__file__))
_FIRST = list(filter(None, os.environ.get("TRACEDIFF_IMPORT_FIRST", "").split(os.pathsep)))
_LOG = os.environ.get("TRACEDIFF_IMPORT_LOG", "")
_logged = set()  # type: set[str]


class _Finder:
    """Looks in a commit's folders before the script's own, and notes where each top-level module came from."""

    @staticmethod
    def find_spec(name, path=None, target=None):  # type: ignore[no-untyped-def]
        # An import that fails is tried again each time, perhaps in the timed loop, and must not cost more for us.
        if path is not None or (name in _logged and not _FIRST):
            return None
        spec = PathFinder.find_spec(name, _FIRST + sys.path)
        folders = list(dict.fromkeys(spec.submodule_search_locations or ())) if spec else []
        if spec and len(folders) > 1 and os.path.dirname(folders[0]) in _FIRST:
            # A namespace package would take its order from `sys.path` again whenever that changed.
            spec.submodule_search_locations = folders
        if _LOG and name not in _logged:
            _logged.add(name)
            try:
                with open(_LOG, "ab") as log:
                    for place in [spec.origin] if spec and spec.origin else folders:
                        log.write(os.fsencode(name + "\t" + place + "\n"))
            except OSError:
                pass
        return spec


def _run_hidden_sitecustomize():  # type: () -> None
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)


for _name in os.environ.get("TRACEDIFF_IMPORT_NEVER", "").split():
    sys.modules.setdefault(_name, None)  # type: ignore[arg-type]
try:
    _run_hidden_sitecustomize()
finally:
    if PathFinder in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder)
