"""What torch.compile says of its own work. It keeps these records anyway, so nothing is logged or probed."""

from __future__ import annotations

import re
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tracediff_collectors.notes import Notes

_MOST_BREAKS, _MOST_CHARACTERS = 256, 160
_AROUND_A_GUARD = re.compile(r"^[\d/!]+: |\s+#.*")
_COMPARED_TEXT = re.compile(r"""(==|!=| in) .*['"].*""")
_LIMIT = re.compile(r"(\w+_limit)(?: cache size limit \(currently set to (\d+))?")


class Compiler:
    """Adds rows of [kind, file, line, text] to the table `compiler`, for each record that is new."""

    def __init__(self) -> None:
        self._read: dict[int, Any] = {}
        """The records that torch still holds, which are the last 64, by address."""
        self._places: dict[str, tuple[str, int]] = {}
        """By torch's number of a function. The record of hitting a limit has only that."""
        self._breaks: set[tuple[str, int]] = set()

    def note_new(self, notes: Notes) -> None:
        """For any thread."""
        utils, rows = sys.modules.get("torch._dynamo.utils"), []
        read, self._read = self._read, {id(one): one for one in getattr(utils, "get_compilation_metrics", list)()}
        for record in (vars(record) for address, record in self._read.items() if address not in read):
            number = str(record.get("compile_id")).rpartition("/")[0]
            if record.get("co_filename"):
                self._places[number] = record["co_filename"], record["co_firstlineno"]
            if number not in self._places or record.get("is_forward") is False or record.get("is_runtime"):
                continue
            place, failure = self._places[number], str(record.get("fail_reason"))
            if limit := _LIMIT.search(failure):
                rows.append(["limit", *place, " = ".join(filter(None, limit.groups()))])
            else:
                rows.append(["compiled", *place, ""])
            if guard := record.get("recompile_reason"):
                rows.append(["guard", *place, _without_values(guard)])
        for found in getattr(utils, "graph_break_reasons", [])[-_MOST_BREAKS:]:
            for frame in found.user_stack[-1:]:
                if (place := (frame.filename, frame.lineno)) not in self._breaks:
                    self._breaks.add(place)
                    rows.append(["break", *place, found.reason.strip().partition("\n")[0][:_MOST_CHARACTERS]])
        if rows:
            notes.rows["compiler"] += rows


def _without_values(reason: str) -> str:
    """A failed guard without the source that follows it, and without the text in `prompt == 'Dear Bob'`."""
    guard = _AROUND_A_GUARD.sub("", reason.strip().partition("\n")[0])
    return _COMPARED_TEXT.sub(r"\1 '…'", guard)[:_MOST_CHARACTERS]
