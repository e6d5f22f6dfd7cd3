"""An interpreter, the folders that are laid over its packages, and what it then has installed."""

import contextlib
import dataclasses
import functools
import importlib.metadata
import json
import os
import re
import shutil
import subprocess
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from tracediff.model.errors import TracediffError

_BOOT = Path(__file__).resolve().parent / "boot"
_PYTHON = re.compile(r"(python|pypy)[\d.]*t?(\.exe)?")
_CODE_IN_RECORD = re.compile(r"^(\w+)(?=[/.])[^,\n]*\.(?:py|so|pyd),", re.MULTILINE)
_PROBE = """
import sys
sys.path[:] = filter(None, sys.path)
import json, sysconfig
abi = [sys.implementation.cache_tag, getattr(sys, "abiflags", ""), sysconfig.get_platform()]
print("\\n" + json.dumps([sys.path, sys.prefix, "%d.%d.%d" % sys.version_info[:3], "-".join(abi)]))
"""


@dataclass(frozen=True)
class Package:
    """One installed distribution."""

    name: str
    """In its canonical form."""
    version: str
    distribution: importlib.metadata.Distribution = dataclasses.field(compare=False, repr=False)

    @property
    def folder(self) -> Path:
        """The entry of `sys.path` that it is in."""
        return Path(str(self.distribution.locate_file("")))

    @property
    def editable(self) -> bool:
        """If so, its code is elsewhere, and may not be what its version says."""
        return bool(re.search(r'"editable":\s*true', self.distribution.read_text("direct_url.json") or ""))

    @functools.cached_property
    def modules(self) -> frozenset[str]:
        """Its top-level import names."""
        names = set(_CODE_IN_RECORD.findall(self.distribution.read_text("RECORD") or ""))
        names.update((self.distribution.read_text("top_level.txt") or "").split())
        return frozenset(filter(str.isidentifier, names))


@dataclass(frozen=True)
class Inventory:
    """What an environment has."""

    prefix: Path
    python_version: str
    abi: str
    """Interpreters for which this is the same can load each other's compiled modules."""
    packages: Mapping[str, Package]

    def unused(self, names: Collection[str], imports: Mapping[str, set[Path]]) -> str | None:
        """Why a job with this import log did not run the packages `names` as they are here, if it did not."""
        used = False
        for package in (self.packages[name] for name in names if name in self.packages):
            files = sorted(file for module in package.modules for file in imports.get(module, ()))
            # An editable package lies elsewhere, and one of native libraries has no module to look for.
            ours = any(file.is_relative_to(package.folder.absolute()) for file in files)
            if ours or package.editable or not package.modules:
                used = True
            elif files:
                return (
                    f"The job imports {files[0]}, and not {package.name} {package.version}. Move that out of its way."
                )
        return None if used else f"The job never imports {' or '.join(names)}."

    def applies(self, requirement: Requirement, extra: str = "") -> bool:
        """Whether its marker holds here."""
        short = self.python_version.rpartition(".")[0]
        facts = {"python_full_version": self.python_version, "python_version": short, "extra": extra}
        return requirement.marker is None or requirement.marker.evaluate(facts)

    def needs(self, name: str, extras: Sequence[str] = ()) -> list[Requirement]:
        """What the installed package `name` requires here, with the markers taken off."""
        needs = []
        for line in self.packages[name].distribution.requires or ():
            try:
                need = Requirement(line)
            except InvalidRequirement:  # Old releases have such lines as `torch>=1.8.*`.
                need = Requirement(re.split(r"[^\w.-]", line)[0] + "".join(line.partition(";")[1:]))
            if any(self.applies(need, extra) for extra in ("", *extras)):
                need.marker = None
                needs.append(need)
        return needs

    def with_needs(self, names: Collection[str], other: "Inventory") -> list[str]:
        """The packages `names`, and those that they need here, directly or not, and that `other` lacks."""
        found = list(names)
        for name in found:
            needs = {canonicalize_name(need.name) for need in self.needs(name)} if name in self.packages else set()
            found += sorted(needs & self.packages.keys() - other.packages.keys() - set(found))
        return found

    def has(self, requirement: Requirement) -> bool:
        """Whether a version that it allows is installed. Its extras are not looked at."""
        package = self.packages.get(canonicalize_name(requirement.name))
        return bool(package and not requirement.url and requirement.specifier.contains(package.version, True))


@dataclass(frozen=True)
class Environment:
    """With no overlays, it is the user's own."""

    python: str
    given: tuple[tuple[str, str], ...] = ()
    """The variables that the command sets."""
    overlays: tuple[Path, ...] = ()
    """Folders of packages. The first to have one wins."""
    hidden: tuple[str, ...] = ()
    """Modules that cannot be imported, as if their packages had been removed."""
    first: tuple[Path, ...] = ()
    """Folders that win even over the script's own."""
    moved: tuple[Path, ...] = ()
    """A folder, and then a twin from which all is imported that would come from the folder."""

    def under(self, overlays: Sequence[Path]) -> "Environment":
        """With more overlays on top."""
        return dataclasses.replace(self, overlays=(*overlays, *self.overlays))

    def variables(self, import_log: Path | None = None) -> dict[str, str]:
        """Those to set for a job. It appends to `import_log` where it finds each top-level module."""
        ours = {
            "TRACEDIFF_IMPORT_FIRST": os.pathsep.join(map(str, self.first)),
            "TRACEDIFF_IMPORT_MOVED": os.pathsep.join(map(str, self.moved)),
            "TRACEDIFF_IMPORT_NEVER": " ".join(self.hidden),
            "TRACEDIFF_IMPORT_LOG": str(import_log or ""),
        }
        ours = {name: value for name, value in ours.items() if value}
        return dict(self.given) | ours | self._path(*([_BOOT] if ours else []), *self.first)

    def run(self, words: Sequence[str], changes: Mapping[str, str] | None = None) -> subprocess.CompletedProcess[str]:
        """Run a tool that is to see these packages. `changes` sets variables, or with an empty value unsets them."""
        changes = {**self._path(), "PYTHONDONTWRITEBYTECODE": "1", "NO_COLOR": "1", **(changes or {})}
        variables = {**os.environ, **dict(self.given), **changes}
        variables = {name: value for name, value in variables.items() if value or name not in changes}
        try:
            return subprocess.run(
                words, env=variables, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
            )
        except OSError as error:
            raise TracediffError(f"Cannot run `{words[0]}`: {error.strerror}.") from error

    @functools.cached_property
    def inventory(self) -> Inventory:
        """Read from the packages' metadata, so none of them is imported."""
        done = self.run([self.python, "-c", _PROBE])
        try:
            path, prefix, version, abi = json.loads(done.stdout.rstrip().rpartition("\n")[2])
        except (ValueError, TypeError) as error:
            raise TracediffError(f"{self.python} is not a Python 3 that starts. {done.stderr[-300:]}") from error
        packages: dict[str, Package] = {}
        for found in importlib.metadata.distributions(path=path):
            metadata = found.metadata
            if metadata and "Name" in metadata and "Version" in metadata:
                name = canonicalize_name(metadata["Name"])
                packages.setdefault(name, Package(name, metadata["Version"], found))
        return Inventory(Path(prefix), version, abi, packages)

    def _path(self, *front: Path) -> dict[str, str]:
        own = dict(self.given).get("PYTHONPATH", os.environ.get("PYTHONPATH"))
        path = os.pathsep.join(map(str, filter(None, (*front, *self.overlays, own))))
        return {"PYTHONPATH": path} if path else {}


def is_python(word: str) -> bool:
    """Whether a word of a command is named like an interpreter."""
    return bool(_PYTHON.fullmatch(os.path.basename(word)))


def interpreter_of(words: Sequence[str], variables: Mapping[str, str]) -> str:
    """The Python that a command names, or that its program was installed for, or else the one on the path."""
    path = variables.get("PATH")
    parts = [part for word in words for part in (word, *word.split())]  # A word may be a line for `sh -c`.
    if named := next((found for part in parts if is_python(part) and (found := shutil.which(part, path=path))), None):
        return os.path.abspath(named)
    program = shutil.which(words[0], path=path)
    if not program:
        raise TracediffError(f"The command `{words[0]}` was not found.")
    # An entry point such as torchrun lies beside its Python. So does `sh` in /usr/bin, but that is no script.
    beside = None
    with contextlib.suppress(OSError), open(program, "rb") as file:
        beside = os.path.dirname(program) if b"python" in file.readline(500) else None
    for folder in (beside, path) if beside else (path,):
        if found := shutil.which("python", path=folder) or shutil.which("python3", path=folder):
            return os.path.abspath(found)
    raise TracediffError(f"Cannot tell which Python `{words[0]}` uses. Activate the job's environment.")


def read_import_log(path: Path) -> dict[str, set[Path]]:
    """For each top-level module that the job found, its file, or the folders of a namespace package."""
    found: dict[str, set[Path]] = {}
    for line in os.fsdecode(path.read_bytes()).splitlines() if path.exists() else ():
        name, _, place = line.partition("\t")
        found.setdefault(name, set()).add(Path(place))
    return found
