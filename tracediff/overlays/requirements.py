"""Requirements that were typed, or that a requirements or lock file holds."""

import json
import os
import re
import shlex
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from tracediff.model.errors import TracediffError
from tracediff.overlays.sources import Origin

_INDEX_OPTION = re.compile(r"-i|-f|--(index-url|extra-index-url|find-links|no-index|trusted-host)")
_INCLUDE = re.compile(r"(?:-r|--requirement)[ =]*(.+)")
_OWN_PROJECT = re.compile(r"-e|--editable|\.(\[.*\])?$")
_NOT_FROM_AN_INDEX = {"editable", "virtual", "directory", "path", "git", "vcs", "archive", "url", "file"}
_VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")


@dataclass
class Listing:
    """What a file asks for."""

    requirements: list[Requirement] = field(default_factory=list)
    options: list[str] = field(default_factory=list)
    """For the installer: where to look."""
    left_out: list[str] = field(default_factory=list)
    """Lines and packages that are not acted on, such as the project itself."""
    locked: bool = False
    """A lock file lists every dependency, and also packages that only other systems need."""
    origins: dict[str, Origin] = field(default_factory=dict)
    """By `name==version`, with the name in its canonical form."""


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
            _read_lock(text, path, listing)
        elif text.lstrip().startswith("{"):
            _read_pipenv(text, path, listing)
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
        line = _expanded(line)
        if found := _INCLUDE.fullmatch(line):
            included = path.parent / found[1]
            _read_lines(included.read_text("utf-8-sig"), included, listing)
        elif _INDEX_OPTION.match(line):
            option, *values = shlex.split(line.replace("=", " ", 1) if re.match(r"--[\w-]+=", line) else line)
            # As for pip, a folder of wheels is looked for beside the file first.
            listing.options += [
                option,
                *(str(path.parent / v) if os.path.exists(path.parent / v) else v for v in values),
            ]
        elif line.startswith("-") or _OWN_PROJECT.match(line):
            listing.left_out.append(line)
        elif line:
            listing.requirements += parse_requirements([line])


def _read_lock(text: str, path: Path, listing: Listing) -> None:
    lock = tomllib.loads(text)
    listing.locked = True
    for package in lock.get("package") or lock["packages"]:
        source = package.get("source", {})
        kinds = [source["type"]] if "type" in source else source  # Poetry has a `url` for an index too.
        if "version" not in package or _NOT_FROM_AN_INDEX & {*package, *kinds}:
            listing.left_out.append(package["name"])
            continue
        # One package may be locked at several versions, each for other Pythons.
        markers = package.get("resolution-markers") or [package.get("marker") or package.get("markers")]
        marker = " or ".join(
            f"({one})" for one in markers if isinstance(one, str) and not re.search("extra|group", one)
        )
        pin = f"{package['name']}=={package['version']}"
        listing.requirements += parse_requirements([f"{pin}; {marker}" if marker else pin])
        index = source.get("registry") or source.get("url") or package.get("index") or ""
        files = [*package.get("wheels", ()), *package.get("files", ()), package.get("sdist", {})]
        _note_origin(listing, package["name"], package["version"], index, list(map(_hash, files)), path)


def _read_pipenv(text: str, path: Path, listing: Listing) -> None:
    lock = json.loads(text)
    listing.locked = True
    indexes = {source["name"]: source["url"] for source in lock.get("_meta", {}).get("sources", ())}
    for name, pin in lock["default"].items():
        if "version" not in pin or _NOT_FROM_AN_INDEX & pin.keys():
            listing.left_out.append(name)
            continue
        listing.requirements += parse_requirements([name + pin["version"]])
        index = indexes.get(pin.get("index")) or next(iter(indexes.values()), "")
        _note_origin(listing, name, pin["version"].lstrip("="), _expanded(index), pin.get("hashes", ()), path)


def _note_origin(listing: Listing, name: str, version: str, index: str, hashes: Iterable[str], path: Path) -> None:
    if index and "://" not in index:
        index = (path.parent / index).resolve().as_uri()
    listing.origins[f"{canonicalize_name(name)}=={version}"] = Origin(index, tuple(sorted(filter(None, hashes))))


def _hash(file: dict[str, Any]) -> str:
    digest = file.get("hashes", {}).get("sha256")
    return str(f"sha256:{digest}" if digest else file.get("hash", ""))


def _expanded(text: str) -> str:
    """With `${NAME}` replaced where the environment has it, as pip does."""
    return _VARIABLE.sub(lambda found: os.environ.get(found[1]) or found[0], text)
