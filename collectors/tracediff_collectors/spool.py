"""One process's files in the spool folder, written as the job goes so that a crash loses under a second."""

from __future__ import annotations

import errno
import json
import os
import sys
from typing import Any

from tracediff_collectors import descriptors, faults
from tracediff_collectors.clock import now_ns


class Spool:
    """`NAME.jsonl` takes records that are appended; `NAME.state` holds what keeps changing, and is replaced."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        # Process ids are reused in a long job.
        self._stem = os.path.join(folder, f"{os.getpid()}-{now_ns():x}")
        self.broken = False

    def path(self, suffix: str) -> str:
        """A file of this process."""
        return f"{self._stem}.{suffix}"

    def append(self, record: dict[str, Any]) -> bool:
        """Add one line, and return whether that worked."""
        return self._write(self.path("jsonl"), os.O_APPEND, record)

    def replace_state(self, state: dict[str, Any]) -> None:
        """Replace the state file."""
        if self._write(self.path("next"), os.O_TRUNC, state):
            try:
                os.replace(self.path("next"), self.path("state"))
            except OSError as error:
                self._give_up(error)

    def _write(self, path: str, mode: int, record: dict[str, Any]) -> bool:
        if self.broken:
            return False
        data = json.dumps(record, separators=(",", ":"), default=str, check_circular=False).encode() + b"\n"
        try:
            descriptors.write(path, mode, data)
        except OSError as error:
            self._give_up(error)
            return False
        return True

    def _give_up(self, error: OSError) -> None:
        if faults.belongs_to_job(error):  # Such as a TimeoutError from its alarm handler.
            raise error
        if error.errno in (errno.EMFILE, errno.ENFILE):
            return  # The job has taken every descriptor, and may give some back.
        self.broken = True
        # A missing folder only means that the capture has ended and this process outlived it.
        if error.errno != errno.ENOENT and sys.__stderr__:
            try:  # noqa: SIM105
                os.write(2, f"tracediff: recording stopped, and the job runs on: {error.strerror}\n".encode())
            except OSError:
                pass
