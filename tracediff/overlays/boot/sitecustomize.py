"""Does for an overlay what PYTHONPATH cannot, then runs the sitecustomize that it hid.

It runs in the job's interpreter, so it keeps to the standard library and to Python 3.8.
"""

import os
import sys
from importlib.machinery import PathFinder

_HERE = os.path.dirname(os.path.abspath(__file__))
_FIRST = os.environ.get("TRACEDIFF_IMPORT_FIRST", "")
_LOG = os.environ.get("TRACEDIFF_IMPORT_LOG", "")


class _Finder:
    """Looks in a commit's folders before the script's own, and notes where each top-level module came from."""

    @staticmethod
    def find_spec(name, path=None, target=None):  # type: ignore[no-untyped-def]
        if path is not None:
            return None
        spec = PathFinder.find_spec(name, _FIRST.split(os.pathsep)) if _FIRST else None
        if spec is None or spec.origin is None:  # Any folder passes for a namespace package, which has no origin.
            spec = PathFinder.find_spec(name)
        if _LOG:
            try:
                with open(_LOG, "ab") as log:
                    log.write(os.fsencode(name + "\t" + ((spec and spec.origin) or "") + "\n"))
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
