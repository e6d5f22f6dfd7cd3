"""The launcher's side of the numbers that it shares with a job."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tracediff_collectors.turns import board as slots


@contextlib.contextmanager
def new_board() -> Iterator[tuple[Path, memoryview]]:
    """A folder for `Options.turns`, and its board. Until that is written to, the job is never asked to pause."""
    with tempfile.TemporaryDirectory(prefix="tracediff-turns-", ignore_cleanup_errors=True) as folder:
        Path(folder, slots.BOARD_FILE).write_bytes(bytes(slots.BYTES))
        board = slots.open_board(folder)
        board[slots.CEILING] = board[slots.DUE] = slots.NEVER
        yield Path(folder), board
