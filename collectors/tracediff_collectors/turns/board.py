"""A few numbers in shared memory, which the launcher and every process of one job read and write."""

from __future__ import annotations

import mmap
import os
from typing import Callable

PAUSED = 0
"""The nanoseconds for which the job has been paused. Its clock leaves them out."""
CEILING = 1
"""The job's clock reads no later than this. It stands still from the offer of a turn until the job goes on."""
DUE = 2
"""When the job's turn is over, on its own clock."""
HOLDER = 3
"""The id of a process that keeps the turn, since it is in the operator window, which is not timed."""
THREAD = 4
"""The system's id of the thread that runs the loop, or else of the latest main thread."""
IN_LOOP = 5
ON_DEVICE = 6
"""Set once the job has work on a device, and so may be paused only where it has drained it."""
RECORDED = 7
"""Set once all that was asked for has been recorded."""
ASIDE = 8
"""The id of a process that is importing or exiting."""
BYTES = 8 * (ASIDE + 1)
NEVER = 2**62

BOARD_FILE, _SOCKET_FILE = "board", "referee"
"""In the folder that `Options.turns` names."""


def open_board(folder: str) -> memoryview:
    """Raises OSError if the launcher has gone."""
    with open(os.path.join(folder, BOARD_FILE), "r+b", buffering=0) as file:
        return memoryview(mmap.mmap(file.fileno(), BYTES)).cast("q")


def at_socket(folder: str, action: Callable[[str], None]) -> None:
    """Bind or connect to the folder's socket. The folder's own path may be too long for an address."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        action(f"/proc/self/fd/{descriptor}/{_SOCKET_FILE}")
    finally:
        os.close(descriptor)
