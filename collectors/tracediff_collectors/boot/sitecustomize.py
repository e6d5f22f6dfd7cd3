"""Starts the collectors in any interpreter that has this folder on PYTHONPATH, then runs the sitecustomize it hid.

The job may start any Python, so this file keeps to syntax that all of them know.
"""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))
_STANDARD = os.path.dirname(os.__file__)
_STANDARD_FOLDERS = [entry for entry in sys.path if entry in (_STANDARD, os.path.join(_STANDARD, "lib-dynload"))]


def _module_names(folders):  # type: (list[str]) -> set[str]
    names = set()
    for folder in folders:
        for entry in os.listdir(folder) if os.path.isdir(folder) and os.access(folder, os.R_OK) else ():
            if entry.endswith((".py", ".so")) or ("." not in entry and _is_package(folder, entry)):
                names.add(entry.partition(".")[0])
    return names


def _is_package(folder, name):  # type: (str, str) -> bool
    return name.isidentifier() and os.path.isfile(os.path.join(folder, name, "__init__.py"))


def _shadowed_names():  # type: () -> set[str]
    """The standard modules that the job has its own version of, such as a `json.py` beside its script."""
    import _imp

    folders = sys.path[: sys.path.index(_STANDARD)] if _STANDARD in sys.path else []
    script = sys.argv[0] if sys.argv else ""
    if not getattr(sys.flags, "safe_path", False):
        # Python puts this folder first on the path after we have run.
        real = os.path.realpath(script) if script not in ("-c", "-m", "-", "") else os.curdir
        folders.append(real if os.path.isdir(real) else os.path.dirname(real))
    names = _module_names(folders).difference(sys.modules, sys.builtin_module_names)
    return {name for name in names & _module_names(_STANDARD_FOLDERS) if not _imp.is_frozen(name)}


def _start_beside_the_jobs_modules():  # type: () -> None
    """The collectors get the standard modules, and the job gets its own in their place."""
    shadowed = _shadowed_names()
    if not shadowed:
        _start_collectors(None)
        return
    import builtins

    aside = {}  # type: dict[str, object]
    started = False

    def import_standard(name, *rest):  # type: ignore[no-untyped-def]
        if not started or name.partition(".")[0] not in shadowed:
            return __import__(name, *rest)
        if name not in aside:
            raise ImportError("the job has a module of its own called " + name)
        return aside[name]

    sys.path[:0] = _STANDARD_FOLDERS
    try:
        _start_collectors(dict(vars(builtins), __import__=import_standard))
    finally:
        del sys.path[: len(_STANDARD_FOLDERS)]
        aside.update((name, sys.modules.pop(name)) for name in list(sys.modules) if name.partition(".")[0] in shadowed)
        started = True


def _start_collectors(private_builtins):  # type: (dict[str, object] | None) -> None
    import _imp
    import importlib.util
    from importlib import machinery

    class Loader(machinery.SourceFileLoader):
        """Gives our code a file name that coverage and debuggers pass over. `patching.FILE_NAME` repeats it."""

        def get_code(self, name):  # type: ignore[no-untyped-def]
            code = machinery.SourceFileLoader.get_code(self, name)
            _imp._fix_co_filename(code, "<tracediff>")  # type: ignore[attr-defined]
            return code

        def exec_module(self, module):  # type: ignore[no-untyped-def]
            if private_builtins:
                vars(module)["__builtins__"] = private_builtins
            machinery.SourceFileLoader.exec_module(self, module)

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
        _start_beside_the_jobs_modules()
except Exception as error:
    sys.stderr.write("tracediff: the collectors did not start, and the job runs on: " + repr(error) + "\n")
_run_hidden_sitecustomize()
