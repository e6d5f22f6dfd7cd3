"""pip and uv, through their own commands, so that the user's indexes, credentials and constraints apply."""

import json
import re
import shutil
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from packaging.version import InvalidVersion, Version

from tracediff.model.errors import TracediffError
from tracediff.overlays.environment import Environment

_PIP_WITH_REPORTS = Version("22.2")
_LONGEST_REASON = 400


class NotInstallableError(TracediffError):
    """The installer refused, or failed."""


class Installer(ABC):
    """None of its methods writes to the environment. `options` say where to look, as `--index-url` does."""

    def __init__(self, environment: Environment, program: Sequence[str], options: Sequence[str]) -> None:
        self._environment = environment
        self._program = program
        self._options = options

    @abstractmethod
    def releases(self, name: str, oldest: Version, newest: Version) -> list[Version]:
        """Those strictly between the two, oldest first, without yanked ones and pre-releases."""

    @abstractmethod
    def missing(self, environment: Environment, requirements: Sequence[str], constraints: Path) -> list[str]:
        """What `environment` lacks to satisfy `requirements`, each as `name==version` or `name @ url`."""

    @abstractmethod
    def install(self, release: str, folder: Path) -> None:
        """One release, without its dependencies."""

    def _run(self, purpose: str, *words: str, environment: Environment | None = None) -> tuple[str, str]:
        done = (environment or self._environment).run([*self._program, *words, *self._options])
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

    def install(self, release: str, folder: Path) -> None:
        self._run(f"install {release}", "install", "--no-deps", "--no-user", "--target", str(folder), release)


class Uv(Installer):
    """See `Installer`."""

    def releases(self, name: str, oldest: Version, newest: Version) -> list[Version]:
        # uv lists no releases, but it will say which is the newest below a bound.
        found = [newest]
        while True:
            wanted = f"{name}>{oldest.public},<{found[-1].public}"
            try:
                (release,) = self._would_install(self._environment, "--no-deps", "--reinstall", wanted)
            except NotInstallableError as error:
                if "No solution found" not in error.args[0] and "unsatisfiable" not in error.args[0]:
                    raise
                return [version for version in found[:0:-1] if not version.is_prerelease]
            found.append(Version(release.partition("==")[2]))

    def missing(self, environment: Environment, requirements: Sequence[str], constraints: Path) -> list[str]:
        return self._would_install(environment, "-c", str(constraints), *requirements)

    def install(self, release: str, folder: Path) -> None:
        self._run(f"install {release}", "--no-deps", "--compile-bytecode", "--target", str(folder), release)

    def _would_install(self, environment: Environment, *words: str) -> list[str]:
        _, plan = self._run(f"resolve {words[-1]}", "--dry-run", *words, environment=environment)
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


def _version(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None
