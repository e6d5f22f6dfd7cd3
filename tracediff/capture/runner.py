"""What the runs of one command line share, so that each has the same start."""

import contextlib
import tempfile
from pathlib import Path

from tracediff.capture.stdin import Input


class Runner(contextlib.ExitStack):
    """Use it in a `with` block, around every measurement that it serves."""

    def __init__(self) -> None:
        super().__init__()
        folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="tracediff-", ignore_cleanup_errors=True)))
        self.input = Input(folder)
        self.bytecode = folder / "bytecode"
        """The `.pyc` files that runs in views have written."""
        self.bytecode.mkdir()
