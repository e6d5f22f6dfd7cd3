"""Explains why one run is slower than another."""

import importlib
from typing import Any

# A sub-package binds its name here when it is first imported, which must not happen after the function has taken it.
importlib.import_module("tracediff.capture")
importlib.import_module("tracediff.compare")

from tracediff._api import Comparison, Run, capture, compare, load  # noqa: E402
from tracediff.model.errors import TracediffError  # noqa: E402
from tracediff_collectors import step  # noqa: E402

__all__ = ["Comparison", "Run", "TracediffError", "capture", "compare", "load", "step"]


def load_ipython_extension(shell: Any) -> None:
    """Called by `%load_ext tracediff`."""
    from tracediff._magic import CellMagic

    shell.register_magic_function(CellMagic(shell), "cell", "tracediff")
