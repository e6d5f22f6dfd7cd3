"""pip and uv, through their own commands, so that the user's indexes, credentials and constraints apply."""

import contextlib
import csv
import functools
import importlib.metadata
import json
import os
import re
import shutil
import sys
import tomllib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from tracediff.model.errors import TracediffError
from tracediff.overlays.environment import Environment
from tracediff.overlays.sources import Origin, local_path

_PIP_WITH_REPORTS = Version("22.2")
_LONGEST_REASON = 400
_WHERE_TO_LOOK = re.compile(r"index|find.links|no.binary|only.binary", re.IGNORECASE)
_FOR_PIP = {"PIP_QUIET": "0", "PIP_REQUIRE_VIRTUALENV": "0"}
"""We read what it prints, and it never writes to the environment."""
_UV_MAIN_INDEX = ("UV_DEFAULT_INDEX", "UV_INDEX_URL")
_UV_OTHER_INDEXES = ("UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS")


class NotInstallableError(TracediffError):
    """The installer refused, or failed."""


class Installer(ABC):
    """None of its methods writes to the environment. `options` say where to look, as `--index-url` does."""

    def __init__(self, environment: Environment, program: Sequence[str], options: Sequence[str]) -> None:
        self._environment = environment
        self._program = program
        self._options = options
        self._mirrored: set[str] = set()

    @functools.cached_property
    def settings(self) -> tuple[str, ...]:
        """All that tells it where to look. They may hold credentials."""
        return (*self._options, *self._configuration())

    def install(self, release: str, folder: Path, origin: Origin | None = None) -> None:
        """One release or one project's folder, without its dependencies. It is checked to be that, and whole.

        If a lock file's index fails, the user's own indexes may stand in for it, but only with the very same files.
        """
        index, hashes = (origin.index, origin.hashes) if origin else ("", ())
        words = [release]
        if hashes:
            pinned = folder.with_name("pinned.txt")
            pinned.write_text(" ".join([release, *(f"--hash={digest}" for digest in hashes)]))
            words = ["--require-hashes", "-r", str(pinned)]
        indexes = [index, ""] if index and hashes else [index]
        failures = []
        for tried in reversed(indexes) if index in self._mirrored else indexes:
            try:
                self._install(release, words, folder, tried)
            except NotInstallableError as error:
                failures.append(error)
                continue
            if tried != index:
                self._mirrored.add(index)
            return _check(release, folder)
        raise failures[0]

    @abstractmethod
    def releases(self, name: str, oldest: Version, newest: Version) -> list[Version]:
        """Those strictly between the two, oldest first, without yanked ones and pre-releases."""

    @abstractmethod
    def missing(self, environment: Environment, requirements: Sequence[str], constraints: Path) -> list[str]:
        """What `environment` lacks to satisfy `requirements`, each as `name==version` or `name @ url`."""

    @abstractmethod
    def _install(self, release: str, words: Sequence[str], folder: Path, index: str) -> None:
        """With an `index`, from there and from nowhere else."""

    @abstractmethod
    def _configuration(self) -> list[str]:
        """What its variables and files say about where to look."""

    @abstractmethod
    def _variables(self) -> dict[str, str]:
        """Those to set, or with an empty value to unset, whenever it is run."""

    def _run(
        self,
        purpose: str,
        *words: str,
        environment: Environment | None = None,
        changes: Mapping[str, str] | None = None,
    ) -> tuple[str, str]:
        command = [*self._program, *words, *self._options]
        done = (environment or self._environment).run(command, {**self._variables(), **(changes or {})})
        if done.returncode < 0:
            raise TracediffError(f"The installer was ended by signal {-done.returncode}.")
        if done.returncode:
            lines = [
                line.strip() for line in done.stderr.splitlines() if line.strip() and not line.startswith("Using ")
            ]
            errors = [line for line in lines if line.startswith("ERROR") and "(from versions:" not in line]
            raise NotInstallableError(f"Cannot {purpose}. {' '.join(errors or lines)[-_LONGEST_REASON:]}")
        return done.stdout, done.stderr


class Pip(Installer):
    """See `Installer`."""

    def releases(self, name: str, oldest: Version, newest: Version) -> list[Version]:
        listing, _ = self._run(f"list the releases of {name}", "index", "versions", name)
        if "Available versions:" not in listing:
            raise TracediffError(f"pip did not list the releases of {name}. It printed: {listing[-_LONGEST_REASON:]}")
        found = listing.partition("Available versions:")[2].partition("\n")[0].split(",")
        versions = filter(None, map(_version, found))
        return sorted({version for version in versions if oldest < version < newest and not version.is_prerelease})

    def missing(self, environment: Environment, requirements: Sequence[str], constraints: Path) -> list[str]:
        report = constraints.with_name("report.json")
        words = ("install", "--dry-run", "--report", str(report), "-c", str(constraints), *requirements)
        self._run("find the dependencies", *words, environment=environment)
        found = []
        for item in json.loads(report.read_bytes())["install"]:
            source, name = item["download_info"], item["metadata"]["name"]
            vcs = source.get("vcs_info")
            url = f"{vcs['vcs']}+{source['url']}@{vcs['commit_id']}" if vcs else source["url"]
            found.append(f"{name} @ {url}" if item["is_direct"] else f"{name}=={item['metadata']['version']}")
        return found

    def _install(self, release: str, words: Sequence[str], folder: Path, index: str) -> None:
        changes = {}
        if index:
            # A variable overrules the configuration files, but only if it is not empty.
            links = index if local_path(index) else folder.parent.as_uri()
            changes = {
                "PIP_INDEX_URL": index,
                "PIP_EXTRA_INDEX_URL": index,
                "PIP_FIND_LINKS": links,
                "PIP_NO_INDEX": "0",
            }
        target = ("--no-deps", "--no-user", "--target", str(folder))
        self._run(f"install {release}", "install", *target, *words, changes=changes)

    def _configuration(self) -> list[str]:
        listing = self._environment.run([*self._program, "config", "list"], self._variables()).stdout
        return [line for line in listing.splitlines() if _WHERE_TO_LOOK.search(line.partition("=")[0])]

    def _variables(self) -> dict[str, str]:
        return _FOR_PIP


class Uv(Installer):
    """See `Installer`."""

    def releases(self, name: str, oldest: Version, newest: Version) -> list[Version]:
        # uv lists no releases, but it will say which is the newest below a bound.
        found = [newest]
        while True:
            wanted = f"{name}>{oldest.public},<{found[-1].public}"
            try:
                releases = self._would_install(self._environment, "--no-deps", "--reinstall", wanted)
            except NotInstallableError as error:
                if "No solution found" not in error.args[0] and "unsatisfiable" not in error.args[0]:
                    raise
                return [version for version in found[:0:-1] if not version.is_prerelease]
            version = _version("".join(releases).partition("==")[2])
            if version is None or not oldest < version < found[-1]:
                raise _overruled(wanted, ", ".join(releases))
            found.append(version)

    def missing(self, environment: Environment, requirements: Sequence[str], constraints: Path) -> list[str]:
        return self._would_install(environment, "-c", str(constraints), *requirements)

    def _install(self, release: str, words: Sequence[str], folder: Path, index: str) -> None:
        changes, flags = {}, ["--no-deps", "--compile-bytecode", "--target", str(folder)]
        if index:
            changes = dict.fromkeys((*_UV_MAIN_INDEX, *_UV_OTHER_INDEXES), "")
            flags += ["--no-config", "--default-index", index, *(["--find-links", index] if local_path(index) else [])]
        if not os.path.isdir(release):  # uv has a cache of its own, which may hold an earlier build.
            flags += ["--reinstall-package", Requirement(release).name]
        self._run(f"install {release}", *flags, *words, changes=changes)

    def _configuration(self) -> list[str]:
        variables = {**os.environ, **dict(self._environment.given)}
        found = [f"{name}={value}" for name, value in variables.items() if re.match("UV_.*(INDEX|LINKS|CONFIG)", name)]
        home = Path(variables.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))
        files = [
            folder / name for folder in (Path.cwd(), *Path.cwd().parents) for name in ("uv.toml", "pyproject.toml")
        ]
        for file in (*files, home / "uv/uv.toml", Path("/etc/uv/uv.toml"), Path(variables.get("UV_CONFIG_FILE", ""))):
            with contextlib.suppress(OSError, ValueError):
                table = tomllib.loads(file.read_text("utf-8"))
                table = table.get("tool", {}).get("uv") if file.name == "pyproject.toml" else table
                found += [f"{file} {table}"] if table else []
        return found

    def _variables(self) -> dict[str, str]:
        names_an_index = any(option.startswith(("-i", "--index-url")) for option in self._options)
        return dict.fromkeys(("UV_QUIET", *(_UV_MAIN_INDEX if names_an_index else ())), "")

    def _would_install(self, environment: Environment, *words: str) -> list[str]:
        # It refuses even a dry run in a Python that the system manages.
        _, plan = self._run(
            f"resolve {words[-1]}", "--dry-run", "--break-system-packages", *words, environment=environment
        )
        return re.findall(r"^ \+ (\S+(?: @ \S+)?)", plan, re.MULTILINE)


def installer_for(environment: Environment, options: Sequence[str] = ()) -> Installer:
    """uv where it made the environment. Otherwise the environment's pip, or failing that, any that there is."""
    inventory, uv = environment.inventory, shutil.which("uv")
    settings = inventory.prefix / "pyvenv.cfg"
    made_by_uv = settings.is_file() and re.search(rb"^uv *=", settings.read_bytes(), re.MULTILINE)
    own = inventory.packages.get("pip")
    has_pip = own and (_version(own.version) or Version("0")) >= _PIP_WITH_REPORTS
    if uv and (made_by_uv or not has_pip):
        return Uv(environment, [uv, "pip", "install", "--python", environment.python], options)
    program = [environment.python, "-m", "pip"] if has_pip else [sys.executable, "-m", "pip"]
    program += [] if has_pip else ["--python", environment.python]
    return Pip(environment, [*program, "--no-input", "--disable-pip-version-check"], options)


def _check(release: str, folder: Path) -> None:
    """The installer's own settings may have made it install another version, or somewhere else, or nothing."""
    found = list(importlib.metadata.distributions(path=[str(folder)]))
    got = ", ".join(f"{one.name}=={one.version}" for one in found)
    wanted = None if os.path.isdir(release) else Requirement(release)
    if wanted:
        named = (one for one in found if canonicalize_name(one.name) == canonicalize_name(wanted.name))
        found = [one for one in named if wanted.specifier.contains(one.version, prereleases=True)]
    if not found:
        raise _overruled(release, got)
    # Scripts are recorded as lying outside the folder, and bytecode may not have compiled.
    files = (row[0] for row in csv.reader((found[0].read_text("RECORD") or "").splitlines()) if row)
    for file in files:
        if not file.startswith("..") and not file.endswith(".pyc") and not os.path.lexists(folder / file):
            raise NotInstallableError(f"{release} was installed without its file {file}.")


def _overruled(wanted: str, got: str) -> TracediffError:
    return TracediffError(
        f"The installer was asked for {wanted}, and gave {got or 'nothing'}. Take away the setting that overrules it, "
        "such as `override-dependencies` under [tool.uv], or UV_OVERRIDE."
    )


def _version(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None
