"""Looking at the job now and then from inside a forward pass, where its settings are the ones in force."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, Any, Callable

from tracediff_collectors import environment
from tracediff_collectors.probes import roles, settings
from tracediff_collectors.probes.padding import PaddingCount

if TYPE_CHECKING:
    from tracediff_collectors.segments import Segments

_EARLY_LOOKS = (1, 5)
"""The first pass is a warm-up and the fifth is in the operator window, so these looks cost the timings nothing."""
_FIRST_PAUSE_NS = 1_000_000_000


class Inspection:
    """Settings, hooks, padding and rank, as last seen."""

    def __init__(self, on_fault: Callable[[str, Exception], None]) -> None:
        self.settings: dict[str, Any] = {}
        self.root_type: type | None = None
        self.wants_roots = False
        self.iterator = 0
        """The address of the iterator that gave the latest batch."""
        self.world_size = 1
        self._rank: int | None = None
        self._on_fault = on_fault
        self._broken: set[str] = set()
        self._roles: dict[str, str] = {}
        self._loaders: dict[int, dict[str, Any]] = {}
        self._padding = PaddingCount()
        self._forwards = 0
        self._look_ns, self._pause_ns = 0, _FIRST_PAUSE_NS
        self.due_ns = 0
        """From when `on_forward` wants to be called."""

    def on_loader(self, loader: Any, iterator: Any) -> None:
        """An epoch begins."""
        self.iterator = 0  # A new iterator may have an old one's address.
        if len(self._loaders) > 16:
            self._loaders.clear()
        self._loaders[id(iterator)] = settings.of_loader(loader)

    def on_forward(self, root: Any, args: tuple[Any, ...], kwargs: dict[str, Any], segments: Segments) -> None:
        """The first model call of a segment."""
        self.wants_roots = False
        if hasattr(root, "forward"):
            self.root_type = type(root)
        if not segments.untimed:  # Our operators must not appear among the job's.
            self._attempt("Counting padding", self._padding.on_forward, root, args, kwargs)
        if self._forwards >= _EARLY_LOOKS[-1]:
            self.due_ns = min(self._padding.due_ns, self._look_ns)
        if segments.training and "torch" in sys.modules and not sys.modules["torch"].is_grad_enabled():
            return  # Validation's settings are not the loop's.
        self._forwards += 1
        if self._forwards in _EARLY_LOOKS or segments.began_ns >= self._look_ns:
            self._pause_ns *= 1 if self._forwards in _EARLY_LOOKS else 8
            self._look_ns = segments.began_ns + self._pause_ns
            self.wants_roots, self.due_ns = True, 0
            self.read_process()
            self._read("torch's settings", settings.of_torch)
            self._read("the model's settings", settings.of_model, root, args, kwargs)
            self._read("the trainer's settings", settings.of_callers, self._roles)
            self.settings.update(self._loaders.get(self.iterator, {}))
            self.on_later_root(root)

    def on_later_root(self, root: Any) -> None:
        """Another model call of a segment that is being looked at."""
        self._attempt("Finding hooks", roles.of_model, root, self._roles)

    def start_over(self) -> None:
        """Training has begun. What came before may have been evaluation."""
        self.due_ns = 0
        self._forwards = min(self._forwards, 1) if self.settings.get("torch.grad_enabled", True) else 0

    def count_held_masks(self) -> None:
        """Do the counting that would have stalled a timed step."""
        self._attempt("Counting padding", self._padding.count_held)

    def finish(self) -> None:
        """The process is ending."""
        self.count_held_masks()
        if not self._forwards:
            self.read_process()

    def state(self) -> dict[str, Any]:
        """Everything, for the spool."""
        return {
            "settings": dict(self.settings),
            "roles": dict(self._roles),
            "padding": dict(self._padding.totals),
            "rank": self._rank,
            "world_size": self.world_size,
        }

    def read_process(self) -> None:
        """Read what needs no model: versions, variables and the rank."""
        self._read("the environment", environment.read)
        self._attempt("Reading the rank", self._read_rank)

    def _read_rank(self) -> None:
        distributed = sys.modules.get("torch.distributed")
        if distributed and distributed.is_available() and distributed.is_initialized():
            self._rank, self.world_size = distributed.get_rank(), distributed.get_world_size()
            self.settings["distributed.backend"] = str(distributed.get_backend())
        elif self._rank is None and os.environ.get("RANK", "").isdigit() and os.environ.get("WORLD_SIZE", "").isdigit():
            self._rank, self.world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])

    def _read(self, what: str, read: Callable[..., dict[str, Any]], *args: Any) -> None:
        self.settings.update(self._attempt(f"Reading {what}", read, *args) or {})

    def _attempt(self, what: str, action: Callable[..., Any], *args: Any) -> Any:
        if what not in self._broken:
            try:
                return action(*args)
            except Exception as error:
                self._on_fault(what, error)
                self._broken.add(what)
        return None
