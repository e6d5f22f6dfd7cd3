"""Listing what the job writes, renames and removes, so that two jobs which would meet in a file never run together."""

from __future__ import annotations

import os
import sys
from typing import Any

from tracediff_collectors import faults

_PATHS_BY_EVENT = {
    "open": (0,),
    "os.rename": (0, 1),
    "os.remove": (0,),
    "os.truncate": (0,),
    "os.link": (1,),
    "os.symlink": (1,),
    "shutil.rmtree": (0,),
    "sqlite3.connect": (0,),
}
_WRITING = os.O_WRONLY | os.O_RDWR


def list_writes(listing: str, spool: str) -> None:
    """Append each such path to the file `listing`, ended by a zero byte. An audit hook stays for the process's life."""
    seen = {os.fsencode(listing)}
    ours = os.fsencode(spool)

    def hook(event: str, args: tuple[Any, ...]) -> None:
        if event not in _PATHS_BY_EVENT:
            return
        try:
            # A name that is relative to an open folder cannot be placed. It is how `rmtree` works, whose root counts.
            if (event == "open" and not args[2] & _WRITING) or (event == "os.remove" and args[1] not in (None, -1)):
                return
            if sys._getframe(1).f_code.co_name == "_get_default_tempdir":  # It tries a file of a random name.
                return
            for position in _PATHS_BY_EVENT[event]:
                if isinstance(args[position], int) or args[position] in ("", ":memory:"):
                    continue
                path = os.path.abspath(os.fsencode(args[position]))
                if event == "open" and os.path.isdir(path):  # This is how `tempfile` makes a file of its own in it.
                    continue
                if path not in seen and not path.startswith(ours):
                    seen.add(path)
                    with open(listing, "ab", buffering=0) as file:
                        file.write(path + b"\0")
        except Exception as error:
            if faults.belongs_to_job(error):
                raise

    sys.addaudithook(hook)
