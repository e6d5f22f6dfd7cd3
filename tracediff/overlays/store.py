"""Overlays: one folder in the cache for each release of each package, shared by all the runs that need it."""

import atexit
import dataclasses
import functools
import json
import secrets
import shutil
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tracediff.overlays import cache
from tracediff.overlays.environment import Environment, Inventory, Package
from tracediff.overlays.installers import Installer, NotInstallableError, installer_for
from tracediff.overlays.sources import Origin, content_key

HELD = "torch"
"""It is gigabytes, and built for the machine. So the installed one serves, unless another is asked for by name."""
_PACKAGES = "site-packages"
"""By a folder of this name in its path, a stack frame is known to be a library's."""
_THIS_RUN = secrets.token_hex(8)
"""In the key of what may change at any time, such as a folder or a branch."""


class Store:
    """Makes environments from `base`, which stays as it is. `say` is told of each installation beforehand."""

    def __init__(
        self,
        base: Environment,
        say: Callable[[str], None],
        options: Sequence[str] = (),
        origins: Mapping[str, Origin] | None = None,
    ) -> None:
        self.base = base
        self._say = say
        self._options = tuple(options)
        self._origins = origins or {}

    @functools.cached_property
    def installer(self) -> Installer:
        """The one that suits the environment."""
        return installer_for(self.base, self._options)

    def providing(self, requirements: Sequence[Requirement], *, locked: bool = False) -> Environment:
        """An environment with `requirements`, and with those of their dependencies that the base cannot satisfy.

        An exact version is given even if another of the packages objects to it. `locked` requirements are all
        there is, so nothing is looked for by name, and some of them may be for other systems only.
        """
        own = self.base.inventory
        wanted = [requirement for requirement in requirements if own.applies(requirement)]
        exact = {_name(requirement): requirement for requirement in wanted if _release(requirement)}
        added = {name: one for name, one in exact.items() if not own.has(one) or own.packages[name].editable}
        environment = self.base.under(self._installed([_release(one) for one in added.values()], locked))
        if locked:
            return environment
        inventory = environment.inventory if added else own
        needs = [one for one in wanted if not _release(one)]
        held = {HELD} & inventory.packages.keys() - set(map(_name, needs))
        for name, one in exact.items():
            if name in inventory.packages and (name in added or one.extras):
                needs += inventory.needs(name, sorted(one.extras))
        settled = exact.keys() | held
        needs = [need for need in needs if _name(need) not in settled]
        if all(_satisfied(inventory, need) for need in needs):
            return environment
        missing = self._missing(environment, needs, held)
        return environment.under(self._installed([one for one in missing if _name(Requirement(one)) not in settled]))

    def swapping(self, other: Inventory, names: Collection[str]) -> Environment:
        """The base, with the packages `names` as `other` has them. Its files are linked to, where they will load."""
        own, overlays = self.base.inventory, []
        for package in (other.packages[name] for name in names if name in other.packages):
            if other.abi == own.abi and package.distribution.read_text("RECORD"):
                overlays.append(_linked(package))
            elif package.distribution.read_text("direct_url.json"):
                raise NotInstallableError(f"{package.name} is not from an index, so it cannot be installed again.")
            else:
                overlays += self._installed([f"{package.name}=={package.version}"])
        hidden = {module for name in names if name not in other.packages for module in own.packages[name].modules}
        if hidden:  # A namespace such as `google` is shared, and a renamed package keeps its modules.
            staying = [one for name, one in own.packages.items() if name not in names]
            staying += [other.packages[name] for name in names if name in other.packages]
            hidden -= {module for package in staying for module in package.modules}
        return dataclasses.replace(self.base.under(overlays), hidden=tuple(sorted(hidden)))

    def built(self, project: Path, name: str) -> Path:
        """An overlay of the project in a folder of the cache's, without its dependencies."""
        place = cache.place("overlays", "built", project, self.base.inventory.abi)
        if not place.is_dir():
            self._say(f"Building into the cache: {name}.")
        return cache.built(place, functools.partial(self._install, str(project), None)) / _PACKAGES

    def _installed(self, releases: Sequence[str], where_possible: bool = False) -> list[Path]:
        places = {release: self._place(release) for release in releases}
        if new := [release for release, place in places.items() if not place.is_dir()]:
            self._say(f"Installing into the cache: {', '.join(new)}.")
        folders = []
        for release, place in places.items():
            install = functools.partial(self._install, release, self._origins.get(_canonical(release)))
            try:
                folders.append(cache.built(place, install) / _PACKAGES)
            except NotInstallableError as error:
                # If the environment has another version, the job would silently run that.
                if not where_possible or _name(Requirement(release)) in self.base.inventory.packages:
                    raise
                self._say(f"Going on without {release}. {error}")
        return folders

    def _place(self, release: str) -> Path:
        requirement, origin = Requirement(release), self._origins.get(_canonical(release), Origin())
        content = origin.hashes or content_key(requirement, [origin.index] if origin.index else self.installer.settings)
        identity = _canonical(release), self.base.inventory.abi, content or _THIS_RUN
        place = cache.place("overlays", _name(requirement), *identity)
        if content is None:
            atexit.register(shutil.rmtree, place, ignore_errors=True)
        return place

    def _install(self, release: str, origin: Origin | None, folder: Path) -> None:
        self.installer.install(release, folder / _PACKAGES, origin)

    def _missing(self, environment: Environment, needs: Sequence[Requirement], held: Collection[str]) -> list[str]:
        """Remembered, so that a search that is resumed has the dependencies that it began with."""
        packages, wanted = environment.inventory.packages, sorted(set(map(str, needs)))

        def resolve(folder: Path) -> None:
            constraints = folder / "constraints.txt"
            constraints.write_text("".join(f"{name}=={packages[name].version}\n" for name in held))
            (folder / "missing.json").write_text(json.dumps(self.installer.missing(environment, wanted, constraints)))

        identity = wanted, versions(packages), environment.inventory.abi, self.installer.settings
        place = cache.place("resolved", "needs", *identity)
        return list(json.loads((cache.built(place, resolve) / "missing.json").read_text()))


def versions(packages: Mapping[str, Package]) -> dict[str, str]:
    """By name, in order."""
    return {name: packages[name].version for name in sorted(packages)}


def _linked(package: Package) -> Path:
    def link(folder: Path) -> None:
        for file in set(package.distribution.files or ()):
            if not file.is_absolute() and ".." not in file.parts:
                (folder / _PACKAGES / file).parent.mkdir(parents=True, exist_ok=True)
                (folder / _PACKAGES / file).symlink_to(package.folder.absolute() / file)

    place = cache.place("overlays", package.name, package.folder, package.distribution.read_text("RECORD"))
    return cache.built(place, link) / _PACKAGES


def _satisfied(inventory: Inventory, need: Requirement) -> bool:
    """An installed package is taken to have what it needs, except for its extras."""
    if not inventory.has(need):
        return False
    return not need.extras or all(map(inventory.has, inventory.needs(_name(need), sorted(need.extras))))


def _release(requirement: Requirement) -> str:
    """The one release that it names; empty if it allows several."""
    if requirement.url:
        return f"{requirement.name} @ {requirement.url}"
    pins = [str(one) for one in requirement.specifier if one.operator in ("==", "===") and "*" not in one.version]
    return requirement.name + pins[0] if pins else ""


def _canonical(release: str) -> str:
    requirement = Requirement(release)
    return f"{_name(requirement)}{requirement.url or requirement.specifier}"


def _name(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name)
