"""Looking at the job now and then from inside a forward pass, where its settings are the ones in force."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, Any, Callable

from tracediff_collectors.inspection import environment, roles, settings
from tracediff_collectors.inspection.padding import PaddingCount
from tracediff_collectors.unseen import unseen

if TYPE_CHECKING:
    from tracediff_collectors.loop import Loop
    from tracediff_collectors.notes import Notes

_EARLY_LOOKS = (1, 5)
"""The first pass is a warm-up and the fifth is in the operator window, so these looks cost the timings nothing."""
_FIRST_PAUSE_NS = 1_000_000_000


class Inspection:
    """Reads settings, hooks, padding and rank into the notes."""

    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        self._roles: dict[str, str] = {}
        self._padding = PaddingCount()
        self._forwards = 0
        self._look_ns, self._pause_ns = 0, _FIRST_PAUSE_NS

    def on_model(self, loop: Loop, root: Any, args: tuple[Any, ...], kwargs: dict[str, Any], done_ns: int) -> None:
        """The first model call of a segment. The device has done what was launched before `done_ns`."""
        loop.wants_later_models = False
        with unseen():
            if not loop.untimed:  # Our operators must not appear among the job's.
                self._notes.attempt("Counting padding", self._padding.on_forward, root, args, kwargs, done_ns)
            loop.look_ns = min(self._padding.due_ns, self._look_ns) if self._forwards >= _EARLY_LOOKS[-1] else 0
            if loop.training and "torch" in sys.modules and not sys.modules["torch"].is_grad_enabled():
                return  # Validation's settings are not the loop's.
            self._forwards += 1
            if self._forwards in _EARLY_LOOKS or loop.began_ns >= self._look_ns:
                self._pause_ns *= 1 if self._forwards in _EARLY_LOOKS else 8
                self._look_ns = loop.began_ns + self._pause_ns
                loop.wants_later_models, loop.look_ns = True, 0
                self.read_process()
                self._read("torch's settings", settings.of_torch)
                self._read("the model's settings", settings.of_model, root, args, kwargs)
                self._read("the trainer's settings", settings.of_callers, self._roles)
                self._notes.settings.update(loop.loaders.get(loop.iterator, {}))
                self.on_later_model(root)

    def on_later_model(self, root: Any) -> None:
        """Another model call of a segment that is being looked at."""
        with unseen():
            self._notes.attempt("Finding hooks", roles.of_model, root, self._roles)

    def start_over(self) -> None:
        """Training has begun. What came before may have been evaluation."""
        self._forwards = min(self._forwards, 1) if self._notes.settings.get("torch.grad_enabled", True) else 0
        if "torch.grad_enabled" in self._notes.settings:
            # A model that runs only inside an autograd.Function is never seen with gradients on.
            self._notes.settings.update({"torch.grad_enabled": True, "torch.inference_mode": False})

    def follow_another_thread(self) -> None:
        """What was seen so far was not the loop."""
        self._forwards, self._pause_ns = 0, _FIRST_PAUSE_NS

    def finish(self, done_ns: int) -> None:
        """The recording is ending."""
        with unseen():
            self._notes.attempt("Counting padding", self._padding.add_arrived, done_ns)
        if not self._forwards:
            self.read_process()

    def state(self) -> dict[str, Any]:
        """What is not in the notes, for the spool."""
        return {"roles": dict(self._roles), "padding": dict(self._padding.totals)}

    def read_process(self) -> None:
        """Read what needs no model: versions, variables and the rank."""
        self._read("the environment", environment.read)
        self._notes.attempt("Reading the rank", self._read_rank)

    def _read_rank(self) -> None:
        facts, distributed = self._notes.facts, sys.modules.get("torch.distributed")
        if distributed and distributed.is_available() and distributed.is_initialized():
            facts.update(rank=distributed.get_rank(), world_size=distributed.get_world_size())
            self._notes.settings["distributed.backend"] = str(distributed.get_backend())
        elif "rank" not in facts and all(os.environ.get(name, "").isdigit() for name in ("RANK", "WORLD_SIZE")):
            facts.update(rank=int(os.environ["RANK"]), world_size=int(os.environ["WORLD_SIZE"]))

    def _read(self, what: str, read: Callable[..., dict[str, Any]], *args: Any) -> None:
        self._notes.settings.update(self._notes.attempt(f"Reading {what}", read, *args) or {})
