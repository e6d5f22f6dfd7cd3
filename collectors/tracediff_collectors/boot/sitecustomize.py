"""Starts the collectors in any interpreter that has this folder on PYTHONPATH, then runs the sitecustomize it hid.

The job may start any Python, so this file keeps to syntax that all of them know.
"""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _start_collectors():  # type: () -> None
    import _imp
    import importlib.util
    from importlib import machinery

    class Loader(machinery.SourceFileLoader):
        """Gives our code a file name that coverage and debuggers pass over. `patching.FILE_NAME` repeats it."""

        def get_code(self, name):  # type: ignore[no-untyped-def]
            code = machinery.SourceFileLoader.get_code(self, name)
            _imp._fix_co_filename(code, "<tracediff>")  # type: ignore[attr-defined]
            return code

    root = os.path.dirname(_HERE)
    for folder in [root] + [os.path.join(root, name) for name in os.listdir(root) if name.isalpha()]:
        sys.path_importer_cache[folder] = machinery.FileFinder(folder, (Loader, [".py"]))
    # Loaded by location: putting its parent on the path would show the job a whole foreign site-packages.
    path = os.path.join(root, "__init__.py")
    spec = importlib.util.spec_from_file_location(
        "tracediff_collectors", path, loader=Loader("tracediff_collectors", path)
    )
    if spec and spec.loader:
        sys.modules[spec.name] = package = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(package)
        importlib.import_module("tracediff_collectors.startup").start()


def _run_hidden_sitecustomize():  # type: () -> None
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)


try:
    # In a capture within a capture, by another installation, the inner one has come first.
    if sys.version_info[:2] >= (3, 8) and "tracediff_collectors.startup" not in sys.modules:
        _start_collectors()
except Exception as error:
    sys.stderr.write("tracediff: the collectors did not start, and the job runs on: " + repr(error) + "\n")
_run_hidden_sitecustomize()
