"""Stack frames, and how a source path becomes one that is the same on every machine."""

import re
import sys
from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec

Origin = Literal["script", "library", "stdlib", "native", "builtin", "operator", "annotation", "kernel", "marker"]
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
        is_installed = self.origin == "library" or (self.origin == "native" and "/" in self.file)
        return self.file.partition("/")[0].removesuffix(".py") if is_installed else ""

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
BACKLOG = marker("earlier work on the device")
"""The start of a trace that was cut from a running job, while the device was still busy with what came before."""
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


NATIVE_FILE = re.compile(
    r"(?:\.(?:so(?:\.[\d.]+)?|dylib|dll|pyd|exe|c|cc|cpp|cxx|cu|h|hh|hpp|inl|tcc|src|rs|f|f90|S|pyx|pxd|pxi)"
    r"|(?:^|/)python[\d.]*t?|\[\w[\w.]*\])$"
)
"""Shared libraries, the sources that they are built from, the interpreter, and perf's names such as `[vdso]`."""
_OF_THE_BUILD = re.compile(
    r"\.(?:cpython-[\w-]+|cp\d+-\w+|abi3)(?=\.)|-[0-9a-f]{8}\b|(?<=\.so)[.\d]+$|(?<=python)[\d.]*\d"
)
_INNERMOST_BRACKETS = re.compile(r"<[^<>]*>|\([^()]*\)|\[[^][]*\]")
_OF_THE_COMPILER = re.compile(r"[.@].*|::h[0-9a-f]{16}$|^__pyx_[a-z]+_\d*|\s+const$")


def native_frame(name: str, path: str) -> Frame:
    """Build a frame that is the same in every build: no address, template argument, clone suffix or ABI tag.

    `void np::sort<float>(float*).isra.0` in `.../site-packages/numpy/_simd.cpython-311-x86_64-linux-gnu.so` becomes
    `np::sort` in `numpy/_simd.so`. A function whose name was stripped goes by its library.
    """
    path = path.replace("\\", "/")
    installed = _INSTALLED.fullmatch(path)
    file = _OF_THE_BUILD.sub("", installed[1].replace(".libs/", "/", 1) if installed else path.rpartition("/")[2])
    name, count = name.replace("(anonymous namespace)::", ""), 1
    while count:
        name, count = _INNERMOST_BRACKETS.subn("", name)
    name = _OF_THE_COMPILER.sub("", name.strip()).rpartition(" ")[2] if "operator " not in name else name.strip()
    is_named = name and not name.startswith("0x")
    return Frame(
        name if is_named else f"<unnamed in {file.rpartition('/')[2] or 'native code'}>", file, origin="native"
    )
