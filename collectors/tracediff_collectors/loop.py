"""One thread's loop: what the probes report to."""

from __future__ import annotations

from _thread import _local, get_ident
from typing import Any, Callable, Protocol

from tracediff_collectors.clock import now_ns
from tracediff_collectors.inputs import count_rows
from tracediff_collectors.segments import Segments


class Observer(Protocol):
    """Is told of a loop's events, as often as it asks through `due_step`, `due_ns` and `look_ns`."""

    def on_step(self, loop: Loop) -> None:
        """A step has ended."""

    def on_model(self, loop: Loop, root: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """The first model call of a segment begins."""

    def on_later_model(self, root: Any) -> None:
        """Another model call of that segment begins."""


class Loop(Segments):
    """Each thread has its own, so that a prefetcher that calls a module adds nothing to the steps of another."""

    def __init__(self, observer: Observer | None = None) -> None:
        super().__init__(now_ns, (lambda: observer.on_step(self)) if observer else lambda: None)
        self.thread = get_ident()
        self.busy = False
        """Whether the thread is inside a probed call. Calls nested in one are not events of the loop."""
        self.stopped = False
        """Once recording has ended, `busy` stays set, and so every call passes through."""
        self.calls = 0
        """Nested model calls so far."""
        self.model = 0
        """The address of the latest model with weights that was looked at."""
        self.model_type: type | None = None
        self.iterator = 0
        """The address of the iterator that gave the latest batch."""
        self.batch_sizes = (0, 0)
        """Its rows in a batch and in all, or zeros."""
        self.loaders: dict[int, dict[str, Any]] = {}
        """The settings of the latest loaders, by the address of their iterators."""
        self.look_ns = 0
        self.wants_later_models = False
        self._observer = observer

    def call_model(self, root: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """`root` is called from outside any other model."""
        state = getattr(root, "__dict__", {})
        rows, holds_state = self.exact_rows, True
        if not rows or self.generating:  # Else this is the first call since a fetch, which needs neither.
            rows = count_rows(args) or count_rows(kwargs)
            holds_state = bool(state.get("_modules", True) or state.get("_parameters"))
        if self.begin_forward(id(root), rows, holds_state, state.get("training") is False):
            if self.began_ns >= self.look_ns and self._observer and not self.stopped:
                self._observer.on_model(self, root, args, kwargs)
        elif self.wants_later_models and self._observer:
            self._observer.on_later_model(root)

    def stop(self) -> None:
        """Have the probes pass every call through."""
        self.stopped = self.busy = True


class Threads(_local):
    """`loop` is the calling thread's, made when it is first asked for."""

    def __init__(self, make: Callable[[], Loop]) -> None:
        self.loop = make()
