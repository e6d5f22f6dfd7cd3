"""Which files a job writes, and whether two jobs would meet in one."""

import contextlib
import os
import re
import tempfile
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import PurePath

_NO_ONES = re.compile(r"/(proc|sys)/|/dev/(?!shm/)|/dev/shm/(torch_|sem\.|psm_|pym-|nccl-|__KMP)|.*\.pyc(\.\d+)?$")
_RANDOM_NAME = re.compile(r"(tmp|pymp-)[a-z0-9_]{8}")
_NUMBER = re.compile(r"\d+")
_MOST_ENTRIES = 20_000
"""Of a job's folder, which may hold a whole data set."""
_NOT_OUTPUT = ("__pycache__", "site-packages", "node_modules")


def pattern(path: str) -> str:
    """The path without its numbers. Jobs that start together pick the same `version_3`, or the same time of day."""
    return _NUMBER.sub("0", path)


def is_private(path: str, older: Collection[str] = ()) -> bool:
    """Whether no other job can know the path. `older` are the temporary folder's entries from before the job began."""
    root = os.path.realpath(tempfile.gettempdir()) + os.sep
    top = path.removeprefix(root).partition(os.sep)[0]
    return bool(_NO_ONES.match(path) or (path.startswith(root) and top not in older and _RANDOM_NAME.match(top)))


@dataclass(frozen=True)
class Footprint:
    """What one whole run of a job wrote, renamed or removed."""

    paths: frozenset[str] = frozenset()

    def meets(self, other: "Footprint") -> str | None:
        """A path of this job's that the other would write too, or a folder in which it would."""
        for one, another in ((self, other), (other, self)):
            places = {pattern(str(place)) for path in another.paths for place in (path, *PurePath(path).parents)}
            if shared := [path for path in one.paths if pattern(path) in places]:
                return min(shared)
        return None

    @property
    def patterns(self) -> set[str]:
        """Of all its paths."""
        return set(map(pattern, self.paths))


def footprint(paths: Iterable[str], older: Collection[str]) -> Footprint:
    """Of a job that has ended. A file that it left empty is a lock or a marker, and holds nothing to damage."""
    real = {os.path.realpath(path) for path in paths}
    return Footprint(frozenset(path for path in real if not is_private(path, older) and not _is_empty(path)))


def changed_since(start_ns: int, places: Iterable[str]) -> Iterator[str]:
    """The files among `places` or under them that were written since that date. Python sees no native code write."""
    waiting, seen = deque(dict.fromkeys(map(os.path.realpath, places))), 0
    while waiting and seen < _MOST_ENTRIES:
        path = waiting.popleft()
        with contextlib.suppress(OSError):
            if os.path.isfile(path) and os.stat(path).st_ctime_ns >= start_ns:
                yield path
            with os.scandir(path) as entries:
                for _, entry in zip(range(_MOST_ENTRIES // 10), entries, strict=False):
                    seen += 1
                    if entry.is_dir(follow_symlinks=False):
                        if not entry.name.startswith(".") and entry.name not in _NOT_OUTPUT:
                            waiting.append(entry.path)
                    elif entry.stat(follow_symlinks=False).st_ctime_ns >= start_ns:
                        yield entry.path


def _is_empty(path: str) -> bool:
    with contextlib.suppress(OSError):
        return os.path.isfile(path) and not os.path.getsize(path)
    return False
