"""The system calls for namespaces and mounts that Python 3.11 lacks."""

import ctypes
import errno
import os
import struct

NEW_MOUNTS, NEW_IPC, NEW_USERS, NEW_PIDS, NEW_NETWORK = 0x20000, 0x8000000, 0x10000000, 0x20000000, 0x40000000
BIND, RECURSIVE, PRIVATE = 0x1000, 0x4000, 0x40000
_PIVOT_ROOT = {"x86_64": 155, "aarch64": 41}
_MOUNT_SETATTR, _CURRENT_FOLDER, _AT_RECURSIVE, _READ_ONLY = 442, -100, 0x8000, 1
_DETACH = 2


def unshare(flags: int) -> None:
    """Move this process, or for process ids its children, into new namespaces."""
    _call("unshare", "unshare", flags)


def mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    """As mount(2)."""
    _call(f"mounting {source}", "mount", *map(os.fsencode, (source, target, kind)), flags, os.fsencode(options))


def bind_read_only(source: str, target: str) -> None:
    """Show `source` and every mount under it at `target`, with no way to write."""
    mount(source, target, flags=BIND | RECURSIVE)
    attributes = struct.pack("4Q", _READ_ONLY, 0, 0, 0)
    arguments = _CURRENT_FOLDER, os.fsencode(target), _AT_RECURSIVE, attributes, len(attributes)
    try:
        _call(f"making {source} read-only", "syscall", _MOUNT_SETATTR, *arguments)
    except OSError as error:
        # Not a PermissionError, which a caller may pass over: `source` is writable now.
        raise OSError(errno.EROFS, error.strerror) from error


def change_root(folder: str) -> None:
    """Make the mount at `folder` the root, and let go of the old one."""
    os.chdir(folder)
    _call("pivot_root", "syscall", _PIVOT_ROOT[os.uname().machine], b".", b".")
    _call("unmounting the old root", "umount2", b".", _DETACH)
    os.chdir("/")


def _call(what: str, function: str, *arguments: int | bytes) -> None:
    words = [ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments]
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*words) < 0:
        raise OSError(ctypes.get_errno(), f"{what}: {os.strerror(ctypes.get_errno())}")
