"""Requirements that were typed, or that a requirements or lock file holds."""

import json
import re
import shlex
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from tracediff.model.errors import TracediffError

_INDEX_OPTION = re.compile(r"-i|-f|--(index-url|extra-index-url|find-links|no-index|trusted-host)")
_INCLUDE = re.compile(r"(?:-r|--requirement)[ =]*(.+)")
_OWN_PROJECT = re.compile(r"-e|--editable|\.(\[.*\])?$")
_NOT_FROM_AN_INDEX = {"editable", "virtual", "directory", "path", "git", "vcs", "archive"}


@dataclass
class Listing:
    """What a file asks for."""

    requirements: list[Requirement] = field(default_factory=list)
    options: list[str] = field(default_factory=list)
    """For the installer: where to look."""
    left_out: list[str] = field(default_factory=list)
    """Lines and packages that are not acted on, such as the project itself."""
    any_platform: bool = False
    """Whether it also has packages that only other systems need."""


def parse_requirements(texts: Iterable[str]) -> list[Requirement]:
    """Each text is one requirement."""
    requirements = []
    for text in texts:
        try:
            requirements.append(Requirement(text))
        except InvalidRequirement as error:
            raise TracediffError(f"`{text}` is not a requirement such as `datasets==3.2.0`.") from error
    return requirements


def split_requirements(text: str) -> list[str]:
    """Those that one argument holds, as in `datasets==3.2.0 pyarrow<21`."""
    return re.sub(r"\s*(@|[<>=!~]=|[<>,])\s*", r"\1", text).split()


def read_listing(path: Path) -> Listing:
    """A requirements file, or the lock file of uv, Poetry, PDM, Pipenv or pylock.toml."""
    listing = Listing()
    try:
        data = path.read_bytes()
        text = data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
        if re.search(r"^\[\[packages?\]\]", text, re.MULTILINE):
            _read_lock(text, listing)
        elif text.lstrip().startswith("{"):
            pins = json.loads(text)["default"].items()
            listing.requirements = parse_requirements(name + pin["version"] for name, pin in pins if "version" in pin)
            listing.left_out = [name for name, pin in pins if "version" not in pin]
            listing.any_platform = True
        else:
            _read_lines(text, path, listing)
    except OSError as error:
        raise TracediffError(f"Cannot read {path}: {error.strerror}.") from error
    except TracediffError as error:
        raise TracediffError(f"In {path}: {error}") from error
    except RecursionError as error:
        raise TracediffError(f"{path} includes itself.") from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise TracediffError(f"{path} is neither a requirements file nor a lock file.") from error
    return listing


def _read_lines(text: str, path: Path, listing: Listing) -> None:
    for line in re.sub(r"\\\r?\n", " ", text).splitlines():
        line = re.sub(r"(^|\s)#.*|\s--hash[ =]\S+", "", line).strip()
        if found := _INCLUDE.fullmatch(line):
            included = path.parent / found[1]
            _read_lines(included.read_text("utf-8-sig"), included, listing)
        elif _INDEX_OPTION.match(line):
            listing.options += shlex.split(line)
        elif line.startswith("-") or _OWN_PROJECT.match(line):
            listing.left_out.append(line)
        elif line:
            listing.requirements += parse_requirements([line])


def _read_lock(text: str, listing: Listing) -> None:
    lock = tomllib.loads(text)
    listing.any_platform = True
    for package in lock.get("package") or lock["packages"]:
        source = package.get("source", {})
        if "version" not in package or _NOT_FROM_AN_INDEX & {*package, *source, source.get("type")}:
            listing.left_out.append(package["name"])
            continue
        # One package may be locked at several versions, each for other Pythons.
        markers = package.get("resolution-markers") or [package.get("marker") or package.get("markers")]
        marker = " or ".join(
            f"({one})" for one in markers if isinstance(one, str) and not re.search("extra|group", one)
        )
        pin = f"{package['name']}=={package['version']}"
        listing.requirements += parse_requirements([f"{pin}; {marker}" if marker else pin])
