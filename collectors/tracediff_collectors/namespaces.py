"""Letting a job enter a Linux user or mount namespace, which the kernel refuses to a process with a second thread."""

from __future__ import annotations

import os
import threading
from typing import TYPE_CHECKING, Any, Callable

from tracediff_collectors.patching import uncounted

if TYPE_CHECKING:
    from tracediff_collectors.patching import Function, Patches

_CALLS = ("unshare", "setns")


def make_way(patches: Patches, leave: Callable[[], object], come_back: Callable[[], object]) -> None:
    """Call `leave` before each such call, by `os` or by `ctypes`, and `come_back` after it."""

    def alone(original: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() != threading.main_thread().ident:
                return original(*args, **kwargs)  # The job has a second thread of its own.
            leave()
            try:
                return original(*args, **kwargs)
            finally:
                come_back()

        return uncounted(call)

    def watching(original: Function) -> Function:
        def find(library: Any, name: Any) -> Any:
            function = original(library, name)
            if name in _CALLS:
                # The job still sets `argtypes` and the like on it, so it has to stay a foreign function.
                kind = type(function)
                members = {"_flags_": kind._flags_, "_restype_": kind._restype_, "__call__": alone(kind.__call__)}
                function.__class__ = type(kind.__name__, (kind,), members)
            return function

        return find

    def on_ctypes(ctypes: Any) -> None:
        patches.wrap(ctypes.CDLL, "__getitem__", watching)

    patches.after_import("ctypes", on_ctypes)
    for name in _CALLS:
        if hasattr(os, name):  # From Python 3.12.
            patches.wrap(os, name, alone).probe.__module__ = "os"  # Where pickle will find it.
