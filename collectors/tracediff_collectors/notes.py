"""What the collectors have learnt about a process, apart from times."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, Callable, TypeVar

from tracediff_collectors import faults

_MOST_NOTICES_OF_A_KIND = 8
_Result = TypeVar("_Result")


class Notes:
    """Any thread may add to these."""

    def __init__(self) -> None:
        self.facts: dict[str, Any] = {"role": "main"}
        """For the reader of the spool."""
        self.settings: dict[str, Any] = {}
        """For the user: they are shown, and compared between runs."""
        self.rows: defaultdict[str, list[Any]] = defaultdict(list)
        """Tables that grow, by name. Each flush appends what they hold to the spool, and empties them."""
        self._notices: dict[str, list[str]] = {}
        self._broken: set[str] = set()

    def notice(self, kind: str, message: str) -> None:
        """Leave a caveat with the capture."""
        messages = self._notices.setdefault(kind, [])
        if message not in messages and len(messages) < _MOST_NOTICES_OF_A_KIND:
            messages.append(message)

    def retract(self, kind: str) -> None:
        """Take back the caveats of a kind."""
        self._notices.pop(kind, None)

    def fault(self, what: str, error: Exception) -> None:
        """Turn our failure into a caveat. Call it from an `except` block."""
        if faults.belongs_to_job(error):
            raise error
        self.notice("probe_off", f"{what} failed and was left out ({type(error).__name__}: {str(error)[:200]}).")

    def attempt(self, what: str, action: Callable[..., _Result], *args: Any) -> _Result | None:
        """Call `action`, unless it has failed before."""
        if what not in self._broken:
            try:
                return action(*args)
            except Exception as error:
                self.fault(what, error)
                self._broken.add(what)
        return None

    def state(self) -> dict[str, Any]:
        """Everything but the rows, for the spool."""
        return {**self.facts, "settings": dict(self.settings), "notices": dict(self._notices)}
