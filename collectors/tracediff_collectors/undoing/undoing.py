"""What every way of undoing a change needs: to stand in for a library's function, and to say that it acted."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tracediff_collectors.patching import Function, Patches
    from tracediff_collectors.probes.job import Job

PREFIX = "undone."
LIGHTNING_TRAINERS = [f"{root}.trainer.trainer:Trainer.__init__" for root in ("pytorch_lightning", "lightning.pytorch")]


class Undoing:
    """One change that is being undone. `name` is a setting's key or a part's name."""

    def __init__(self, job: Job, patches: Patches, name: str) -> None:
        self.job, self.patches, self.name = job, patches, name

    def acted(self) -> None:
        """Note that the job was really changed."""
        self.job.notes.settings[PREFIX + self.name] = True

    def intercept(self, target: str, call: Function) -> None:
        """Have `call(original, ...)` stand in for `module:Class.method`, once the job has imported the module."""
        module, _, path = target.partition(":")
        *owners, function = path.split(".")

        def make(original: Function) -> Function:
            return lambda *args, **kwargs: call(original, *args, **kwargs)

        def attach(found: Any) -> None:
            self.patches.wrap(functools.reduce(getattr, owners, found), function, make)

        self.patches.after_import(module, attach)
