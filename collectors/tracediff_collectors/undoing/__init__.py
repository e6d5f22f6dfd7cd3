"""Undoing a change inside the job, without editing its files. Nothing here runs outside an experiment.

Each undoing that acts leaves `undone.NAME` among the settings, so that one which never took effect is not mistaken for
one that did not help.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tracediff_collectors.undoing import parts, settings, source
from tracediff_collectors.undoing.undoing import Undoing

if TYPE_CHECKING:
    from tracediff_collectors.patching import Patches
    from tracediff_collectors.probes.job import Job


def attach(job: Job, patches: Patches, orders: dict[str, Any]) -> None:
    """Arrange for `Options.undo`. It has patches of its own, since they outlast the recording."""
    if orders.get("files"):
        source.replace(Undoing(job, patches, "source"), orders["files"])
    for key, (current, wanted) in orders.get("settings", {}).items():
        settings.force(Undoing(job, patches, key), current, wanted)
    for name, kind in orders.get("parts", {}).items():
        parts.leave_out(Undoing(job, patches, name), kind)
