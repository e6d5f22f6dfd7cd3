"""Where a release comes from, for its key in the cache. A name and a version alone do not say what the code is."""

import hashlib
import os
import re
import urllib.parse
import urllib.request
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

_FIXED_ADDRESS = re.compile(r"[#&]sha\d+=|@[0-9a-f]{40}\b")


@dataclass(frozen=True)
class Origin:
    """Where a lock file says that a package came from."""

    index: str = ""
    """A URL; empty if the file does not say."""
    hashes: tuple[str, ...] = ()
    """Of the release's files, each as `sha256:...`."""


def content_key(release: Requirement, settings: Iterable[str]) -> object | None:
    """What changes when `release` may have become other code. None if only installing it again would tell.

    `settings` are the installer's, in whatever syntax. An index on a server is taken never to replace a file.
    """
    if release.url:
        if _FIXED_ADDRESS.search(release.url):
            return release.url
        path = local_path(release.url)
        return hashlib.sha256(path.read_bytes()).hexdigest() if path and path.is_file() else None
    name, found = canonicalize_name(release.name), []
    words = sorted({word for setting in settings for word in re.split(r"""[\s'"=,\[\]]+|\\n""", setting) if word})
    for folder in filter(None, map(local_path, words)):
        for file in (*folder.glob("*.*"), *folder.glob(f"{name}/*.*")):
            if canonicalize_name(file.name).startswith(f"{name}-") and file.is_file():
                found.append((str(file.absolute()), file.stat().st_size, file.stat().st_mtime_ns))
    return words, sorted(found)


def local_path(address: str) -> Path | None:
    """The file or folder that a path or a `file:` URL names, if there is one."""
    if address.startswith("file:"):
        address = urllib.request.url2pathname(urllib.parse.urlsplit(address).path)
    return Path(address) if os.path.exists(address) else None
