"""Does for an overlay what PYTHONPATH cannot, then runs the sitecustomize that it hid.

It runs in the job's interpreter, so it keeps to the standard library and to Python 3.8.
"""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder  # noqa: F401

_HERE = os.path.dirname(os.path.abspath(__file__))
_FIRST = list(filter(None, os.environ.get("TRACEDIFF_IMPORT_FIRST", "").split(os.pathsep)))
_MOVED = list(filter(None, os.environ.get("TRACEDIFF_IMPORT_MOVED", "").split(os.pathsep)))
_LOG = os.environ.get("TRACEDIFF_IMPORT_LOG", "")
_logged = set()  # type: set[str]
_twins = {}  # type: dict[str, str]


def _moved(path):  # type: (str) -> str
    """Where a path of the working tree is in the commit's checkout. One that the checkout only links to stays."""
    path = os.path.abspath(path)
    if path not in _twins:
        real = os.path.realpath(path)
        twin = _MOVED[1] + real[len(_MOVED[0]) :]
        is_inside = (real + os.sep).startswith(_MOVED[0] + os.sep)
        _twins[path] = twin if is_inside and os.path.realpath(twin) != real else path
    return _twins[path]


def _moved_spec(name):  # type: (str) -> ModuleSpec | None
    """An editable install is a line on the path, or else a finder of its own that comes after this one."""
    spec = PathFinder.find_spec(name, [_moved(entry) for entry in sys.path])
    for finder in () if spec and spec.origin else sys.meta_path[sys.meta_path.index(_Finder) + 2 :]:
        own = finder.find_spec(name, None) if hasattr(finder, "find_spec") else None
        if own and own.origin and own.has_location and _moved(own.origin) != os.path.abspath(own.origin):
            from importlib.util import spec_from_file_location

            return spec_from_file_location(name, _moved(own.origin))
    return spec


class _Finder:
    """Looks in a commit's folders before the script's own, and notes where each top-level module came from."""

    @staticmethod
    def find_spec(name, path=None, target=None):  # type: ignore[no-untyped-def]
        # An import that fails is tried again each time, perhaps in the timed loop, and must not cost more for us.
        if path is not None or (name in _logged and not (_FIRST or _MOVED)):
            return None
        spec = _moved_spec(name) if _MOVED else PathFinder.find_spec(name, _FIRST + sys.path)
        folders = list(dict.fromkeys(spec.submodule_search_locations or ())) if spec else []
        if spec and folders and (_MOVED or (len(folders) > 1 and os.path.dirname(folders[0]) in _FIRST)):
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
