"""Which installed distribution each imported package came from, by its metadata."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib.metadata import PathDistribution
from pathlib import Path
from typing import NamedTuple

from tracediff.model.frames import python_frame
from tracediff.readers.spool.licences import is_open_source
from tracediff.readers.spool.process import Process

_NOT_THE_JOBS = re.compile("tracediff_collectors$|sitecustomize$|_+editable")
"""Installers write a module for each editable install, whose text holds the paths of its owner's folders."""


class Module(NamedTuple):
    """A row of the collectors' table."""

    name: str
    path: str
    seen_ns: int
    """The date by which it had been imported."""
    stated_version: str | None

    @property
    def package(self) -> str:
        """Its top-level import name."""
        return self.name.partition(".")[0]


@dataclass(frozen=True)
class Distribution:
    """One `.dist-info` or `.egg-info` folder."""

    name: str
    version: str
    is_public: bool
    """It declares an open-source licence, and came from an index. Only then may its source be shown unasked."""


def imported(processes: Iterable[Process]) -> dict[str, Module]:
    """By `Frame.file`, without the standard library and the collectors. A later process overrules an earlier one."""
    found = {}
    for module in (Module(*row) for process in processes for row in process.tables.get("imported", [])):
        frame = python_frame("", module.path, module=module.name)
        if frame.origin in ("library", "script") and not _NOT_THE_JOBS.match(module.package):
            found[frame.file] = module
    return found


def distributions(processes: Iterable[Process], modules: dict[str, Module]) -> dict[str, list[Distribution]]:
    """By import name. A namespace, such as `google`, may have several."""
    by_root: defaultdict[Path, dict[str, str]] = defaultdict(dict)
    for file, module in modules.items():
        by_root[Path(module.path.replace("\\", "/").removesuffix(file))][file] = module.package
    found = defaultdict(list)
    for folder in sorted({Path(path) for process in processes for (path,) in process.tables.get("metadata", [])}):
        if files := by_root.get(folder.parent):
            for package, distribution in _provided(folder, files):
                found[package].append(distribution)
    return found


def versions(modules: dict[str, Module], installed: dict[str, list[Distribution]]) -> dict[str, str]:
    """By import name, or in a shared namespace by the distribution's. A checkout has only what it states itself."""
    found = {module.name: module.stated_version for module in modules.values() if module.stated_version}
    for package, own in installed.items():
        found |= {one.name if len(own) > 1 else package: one.version for one in own if one.version}
    return {name: version for name, version in found.items() if not name.startswith("_")}


def _provided(folder: Path, files: dict[str, str]) -> Iterator[tuple[str, Distribution]]:
    """Those of the imported packages that it installed. The folder's name serves even if the folder is gone."""
    name, _, version = folder.stem.partition("-")
    metadata = PathDistribution(folder)

    def text(file: str) -> str:
        with contextlib.suppress(OSError, ValueError):
            return metadata.read_text(file) or ""
        return ""

    if record := text("RECORD"):
        packages = {files[file] for file in files.keys() & re.findall(r"^[^,\n]+", record, re.MULTILINE)}
    else:
        packages = set(files.values()) & set(text("top_level.txt").split() or [name.lower()])
    # An `.egg-info` with no version in its name lies in a checkout, and tells what that was when it was installed.
    if packages and version:
        # A conda package carries the path at which its maker built it.
        from_index = not text("direct_url.json") or text("INSTALLER").strip() == "conda"
        public = from_index and is_open_source(text("METADATA") or text("PKG-INFO"))
        distribution = Distribution(name.replace("_", "-"), version.partition("-")[0], public)
        yield from ((package, distribution) for package in packages)
