"""The view's file system. Every mount is either under an overlay, whose writes go to scratch, or read-only."""

import contextlib
import errno
import itertools
import os
import re
import shutil
import stat
from collections.abc import Iterable, Iterator

from . import kernel

_MOST_ENTRIES = 500
"""A folder that has to be rebuilt entry by entry, and has more than this, is read-only instead."""
_NEVER_COVERED = ("autofs", "proc", "sysfs", "devtmpfs")


class Tree:
    """Builds the new root under `scratch`."""

    def __init__(self, scratch: str, privileged: bool) -> None:
        self.root = f"{scratch}/root"
        self._scratch = scratch
        # Only with privilege can an overlay rename a folder that was there before.
        self._options = "redirect_dir=on" if privileged else "userxattr"
        self._kinds = dict(_mounts())
        self._numbers = itertools.count()
        self._layers: dict[str, str] = {}
        """For each covered folder, the one that takes its writes."""
        self._wanted: list[str] = []
        self._bytecode = ""

    def build(self, folders_in_use: Iterable[str], bytecode: str) -> None:
        """Cover everything. The `.pyc` files that an earlier view left in the folder `bytecode` are put in place."""
        self._wanted, self._bytecode = [os.path.realpath(folder) for folder in folders_in_use], bytecode
        kernel.mount("none", "/", flags=kernel.RECURSIVE | kernel.PRIVATE)
        for name in ("root", "memory"):
            os.mkdir(f"{self._scratch}/{name}")
        kernel.mount("tmpfs", f"{self._scratch}/memory", "tmpfs", options="size=90%")
        self._cover("/")
        if all(upper.startswith(f"{self._scratch}/memory/") for upper in self._layers.values()):
            raise OSError(errno.EINVAL, f"no overlay can write to {os.path.dirname(self._scratch)}")

    def share(self, path: str, source: str = "") -> None:
        """Put the real `path` in the view, or `source` in its place. Writes there are not thrown away."""
        kernel.mount(source or path, self.root + os.path.realpath(path), flags=kernel.BIND)

    def layers(self) -> dict[str, str]:
        """For each covered folder, the lasting path of the one that takes its writes."""
        return {folder: lasting_path(upper) for folder, upper in self._layers.items()}

    def _cover(self, path: str) -> None:
        target, below = self.root + path, self._mounts_below(path)
        if path == "/proc":
            kernel.mount("proc", target, "proc", flags=0xE)  # With no devices, programs or set-id files, as it must be.
        elif path in ("/sys", "/dev"):
            kernel.bind_read_only(path, target)  # A device can be written all the same.
            if path == "/dev" and os.path.isdir("/dev/shm") and not os.path.islink("/dev/shm"):
                self._cover("/dev/shm")
        elif not os.path.isdir(path) or self._kinds.get(path) in _NEVER_COVERED:
            kernel.bind_read_only(path, target)
        elif self._overlay(path):
            self._cover_all(below)
        elif below and len(os.listdir(path)) <= _MOST_ENTRIES:
            self._rebuild(path)
        else:
            kernel.bind_read_only(path, target)

    def _cover_all(self, paths: Iterable[str]) -> None:
        for path in paths:
            # The job could not look there either, or it has gone. What shows in its place is not the real one.
            with contextlib.suppress(PermissionError, FileNotFoundError):
                self._cover(path)

    def _overlay(self, path: str) -> bool:
        """Returns False if the kernel refuses, as it does without privilege for a folder that has mounts below it."""
        if os.statvfs(path).f_flag & os.ST_RDONLY and not self._mounts_below(path):
            return False
        upper = self._new_layer(path)
        os.mkdir(work := f"{upper}-work")
        self._prepare(path, upper)
        lower = os.open(path, os.O_PATH)  # Its own name may hold commas and colons.
        try:
            options = f"lowerdir=/proc/self/fd/{lower},upperdir={_escaped(upper)},workdir={_escaped(work)}"
            kernel.mount("overlay", self.root + path, "overlay", options=f"{options},{self._options}")
        except OSError:
            return False
        finally:
            os.close(lower)
        self._layers[path] = upper
        return True

    def _rebuild(self, path: str) -> None:
        """Make a scratch folder with the same entries, and cover each by itself."""
        folder, entries = self._new_layer(path), []
        for entry in os.scandir(path):
            copy = os.path.join(folder, entry.name)
            if entry.is_symlink():
                os.symlink(os.readlink(entry.path), copy)
                continue
            os.mkdir(copy) if entry.is_dir() else os.mknod(copy)
            entries.append(entry.path)
        kernel.mount(folder, self.root + path, flags=kernel.BIND)
        self._cover_all(entries)

    def _new_layer(self, path: str) -> str:
        """Writes to memory stay in memory, so that they take as long as they would."""
        holder = max((mount for mount in self._kinds if _is_within(path, mount)), key=len, default="/")
        place = f"{self._scratch}/memory" if self._kinds.get(holder) == "tmpfs" and holder != "/" else self._scratch
        _make_like(path, layer := f"{place}/{next(self._numbers)}")
        return layer

    def _prepare(self, path: str, upper: str) -> None:
        """Make ahead the folders that the job is likely to write in, and put the earlier bytecode there.

        Without privilege an overlay cannot copy a folder of another user's, such as /var/tmp, when it is first written.
        """
        files = [file.removeprefix(self._bytecode) for file in _bytecode_under(self._bytecode + path)]
        below = self._mounts_below(path)
        for folder in {*self._wanted, *map(os.path.dirname, files)}:
            if _is_within(folder, path) and not any(_is_within(folder, mount) for mount in below):
                with contextlib.suppress(OSError):
                    _mirror(path, upper, os.path.relpath(folder, path))
        for file in files:
            with contextlib.suppress(OSError):
                shutil.copy(self._bytecode + file, os.path.join(upper, os.path.relpath(file, path)))

    def _mounts_below(self, path: str) -> list[str]:
        """The nearest ones. Those below them are their own affair."""
        below = [mount for mount in self._kinds if mount != path and _is_within(mount, path)]
        return [mount for mount in below if not any(other != mount and _is_within(mount, other) for other in below)]


def lasting_path(folder: str) -> str:
    """A path to this folder that still holds after the root has changed."""
    return f"/proc/self/fd/{os.open(folder, os.O_PATH)}"


def keep_bytecode(layers: dict[str, str], destination: str) -> None:
    """Copy the `.pyc` files that the job wrote, so that later runs do not compile one side's code and not the other's.

    Python checks each against its source, so none can change what a run does.
    """
    for folder, upper in layers.items():
        for file in _bytecode_under(upper + "/"):
            copy = destination + os.path.join(folder, os.path.relpath(file, upper))
            with contextlib.suppress(OSError):
                os.makedirs(os.path.dirname(copy), exist_ok=True)
                shutil.copy(file, copy)


def _bytecode_under(top: str) -> Iterator[str]:
    for folder, _, names in os.walk(top):
        if os.path.basename(folder) == "__pycache__":
            yield from (os.path.normpath(os.path.join(folder, name)) for name in names if name.endswith(".pyc"))


def _mirror(lower: str, upper: str, relative: str) -> None:
    for name in relative.split("/"):
        parent, lower, upper = lower, os.path.join(lower, name), os.path.join(upper, name)
        if not os.path.isdir(upper):
            _make_like(parent if name == "__pycache__" else lower, upper)


def _make_like(original: str, copy: str) -> None:
    status = os.stat(original)
    if not stat.S_ISDIR(status.st_mode):
        raise NotADirectoryError(original)
    os.mkdir(copy)
    os.chmod(copy, stat.S_IMODE(status.st_mode) | stat.S_IRWXU)
    with contextlib.suppress(OSError):
        os.chown(copy, status.st_uid, status.st_gid)


def _mounts() -> Iterator[tuple[str, str]]:
    """Each mount point, with the type of its file system."""
    with open("/proc/self/mountinfo", "rb") as table:
        for line in table:
            point = re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), line.split()[4])
            yield os.fsdecode(point), line.partition(b" - ")[2].split()[0].decode()


def _is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def _escaped(path: str) -> str:
    return re.sub(r"([\\,:])", r"\\\1", path)
