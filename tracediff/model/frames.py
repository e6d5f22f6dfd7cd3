"""Stack frames, and how a source path becomes one that is the same on every machine."""

import re
import sys
from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec

Origin = Literal["script", "library", "stdlib", "builtin", "operator", "annotation", "kernel", "marker"]
Line = Annotated[int, msgspec.Meta(ge=-1, le=2**31)]
"""Python gives -1 for an instruction that has no line."""
POOL_FILES = ("multiprocessing/", "multiprocess/", "concurrent/futures/", "joblib/")
"""How the files of the libraries that run tasks in other processes begin."""


@dataclass(frozen=True, slots=True)
class Frame:
    """A function, an operator or a named span. The line is for display and plays no part in matching."""

    name: str
    file: str = ""
    line: Line = 0
    origin: Origin = "script"
    role: str = ""
    """The layer that the live objects showed this function to have, such as `hooks.module` for a forward hook."""
    first_line: int = 0
    """Where the function begins. With it, `line` is the line that was running; without, it may be either."""

    @property
    def function(self) -> str:
        """The name without its class."""
        return self.name.rpartition(".")[2] if self.file else self.name

    @property
    def package(self) -> str:
        """The top-level import name of library code, and empty for anything else."""
        return self.file.partition("/")[0].removesuffix(".py") if self.origin == "library" else ""

    @property
    def where(self) -> str:
        """`function (file:line)`, or as much of it as is known."""
        if not self.file:
            return self.name
        return f"{self.name} ({self.file}:{self.line})" if self.line else f"{self.name} ({self.file})"


def marker(name: str) -> Frame:
    """A frame for something that has no function of its own, such as garbage collection."""
    return Frame(f"<{name}>", origin="marker")


EXIT_HANDLERS = marker("exit handlers")
INTERPRETER = marker("Python starting or ending")
BEFORE_EXEC = marker("Python before an exec")
"""The last moments of a process that `exec` replaced before it could write their samples."""
PROGRAM_MARK = "<program "


def program(name: str) -> Frame:
    """The frame of a program that the collectors did not enter, such as `<program awk>`."""
    return Frame(f"{PROGRAM_MARK}{name}>", origin="marker")


_INSTALLED = re.compile(r".*/(?:site|dist)-packages/(?:[^/]+\.egg/)?(.+)")
_STANDARD = re.compile(r".*/(?:lib(?:64)?/python\d\.\d+t?|Lib)/(.+)")
_FROZEN = re.compile(r"<frozen ([\w.]+)>")


def python_frame(name: str, path: str, line: int = 0, module: str = "") -> Frame:
    """Build a frame whose file is relative to its import root. `module` is the dotted name, where it is known."""
    name = name.rpartition("<locals>.")[2] if name.count(".") > 1 and not name.endswith(">") else name
    path = path.replace("\\", "/")
    if found := _INSTALLED.fullmatch(path):
        return Frame(name, found[1], line, "library")
    if found := _FROZEN.fullmatch(path):
        return Frame(name, found[1].replace(".", "/") + ".py", line, "stdlib")
    if found := _STANDARD.fullmatch(path):
        return Frame(name, found[1], line, "stdlib")
    if path.startswith("<") and module not in ("", "__main__"):
        return Frame(name, module.replace(".", "/") + ".py", 0, "builtin")  # Generated code, with no file of its own.
    if module:
        return Frame(name, _from_import_root(path, module), line, "script")
    # py-spy and Kineto have already cut the import root off.
    if path.partition("/")[0].removesuffix(".py") in sys.stdlib_module_names:
        return Frame(name, path, line, "stdlib")
    return Frame(name, path, line, "script")


def _from_import_root(path: str, module: str) -> str:
    parts = path.split("/")
    depth = module.count(".") + 1 + (parts[-1] == "__init__.py")
    return "/".join(parts[-depth:])
