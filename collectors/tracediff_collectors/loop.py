"""One thread's loop: what the probes report to."""

from __future__ import annotations

from _thread import _local, get_ident
from typing import Any, Callable, Protocol

from tracediff_collectors.clock import now_ns
from tracediff_collectors.inputs import count_rows, is_placeholder, measure
from tracediff_collectors.segments import Segments

_MOST_MODELS = 256


class Observer(Protocol):
    """Is told of a loop's events, as often as it asks through `due_step`, `due_ns` and `look_ns`."""

    def on_step(self, loop: Loop) -> None:
        """A step has ended."""

    def on_model(self, loop: Loop, root: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """The first model call of a segment begins."""

    def on_later_model(self, root: Any) -> None:
        """Another model call of that segment begins."""


class Compiled:
    """Stands as the model for a function that a library compiles whole. It holds nothing of the job's."""

    def __init__(self, trains: bool = False) -> None:
        self.trains = trains
        """Whether it takes gradients."""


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
        self.prompts = 0
        """The rows that the running `generate` was given, if any."""
        self.generated = 0
        """One token for each prompt in each pass of `generate`, so far."""
        self.undecided: tuple[int, int, int] | None = None
        """In a model's first pass: its address and its input's first two sizes, either of which may be the batch."""
        self._batch_axes: dict[int, int] = {}
        self._without_tokens = 0
        """The address of a model whose input need not be looked at when the loader knows its rows."""
        self.look_ns = 0
        self.wants_later_models = False
        self._observer = observer

    def call_model(self, root: Any, args: tuple[Any, ...], kwargs: dict[str, Any], detached: bool = False) -> None:
        """`root` is called from outside any other model. `detached` if nothing is recorded for a backward pass."""
        state, address = getattr(root, "__dict__", {}), id(root)
        if self._roots and self.joins_pass(address, bool(state.get("_modules", True) or state.get("_parameters"))):
            if self.undecided:
                self.see_part(root, args)
            if self.wants_later_models and self._observer:
                self._observer.on_later_model(root)
            return
        rows, tokens, self.undecided = self.exact_rows, 0, None
        if self.generating:
            # Beams and a missing cache multiply what a pass takes in, and not what it gives.
            rows = tokens = self.prompts or count_rows(args) or count_rows(kwargs)
            self.generated += tokens
        elif not rows or address != self._without_tokens:
            shape, tokens = measure(args)
            if not shape and kwargs:
                shape, tokens = measure(kwargs)
            if not shape and is_placeholder(args or kwargs):
                return
            self._without_tokens = 0 if tokens else address
            if shape and not rows:
                axis = self._batch_axes.get(address)
                rows = shape[1] if axis and len(shape) > 1 else shape[0]
                if axis is None and len(shape) > 1 and shape[1] != rows and len(self._batch_axes) < _MOST_MODELS:
                    self._batch_axes[address], self.undecided = 0, (address, rows, shape[1])
        self.begin_forward(address, rows, tokens, state.get("training") is False, detached)
        if self.undecided:
            self.see_part(root, args)
        if self.began_ns >= self.look_ns and self._observer and not self.stopped:
            self._observer.on_model(self, root, args, kwargs)

    def call_compiled(self, model: Compiled, batch: tuple[Any, ...]) -> None:
        """A function is called that was compiled whole. One that trains begins a pass, whatever came before it."""
        if model.trains and self._roots and not self._had_backward:
            self._roots[0] = id(model)
        self.call_model(model, batch, {}, not model.trains)

    def see_part(self, module: Any, args: tuple[Any, ...]) -> None:
        """A module is called in a pass that is `undecided`.

        Recurrent and attention layers say which dimension of their own input is time. A model may transpose before it
        calls them, so it is their sizes that tell whether time came first in the model's.
        """
        batch_first = getattr(module, "__dict__", {}).get("batch_first")
        if self.undecided and isinstance(batch_first, bool) and len(shape := measure(args)[0]) == 3:
            (address, first, second), self.undecided = self.undecided, None
            if (shape[0], shape[1]) == ((second, first) if batch_first else (first, second)):
                self._batch_axes[address] = 1
                self.correct_rows(second)

    def stop(self) -> None:
        """Have the probes pass every call through."""
        self.stopped = self.busy = True
        self.undecided = None


class Threads(_local):
    """`loop` is the calling thread's, made when it is first asked for."""

    def __init__(self, make: Callable[[], Loop]) -> None:
        self.loop = make()
