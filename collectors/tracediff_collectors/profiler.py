"""One use of torch's profiler, made safe for the job."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from typing import Any, Iterator

from tracediff_collectors import gloo_safety
from tracediff_collectors.clock import now_ns
from tracediff_collectors.patching import Function, Patch, uncounted

_STOP_NS_PER_EVENT = 12_000


class Profiler:
    """Records operators, and with a `device` (its kind and index) the kernels too. It is ready once it is made."""

    def __init__(self, device: tuple[str, int] | None) -> None:
        import inspect  # torch has imported it by now. At start-up it would slow every process of the job.

        self._torch = torch = sys.modules["torch"]
        self._device = device
        # torch.profiler.profile would import some 800 modules here.
        profile = torch.autograd.profiler.profile
        accepted = inspect.signature(profile.__init__).parameters
        arguments: dict[str, Any] = {"record_shapes": True, "use_kineto": True}
        if device:
            arguments.update({"use_device": device[0]} if "use_device" in accepted else {"use_cuda": True})
        self._profile = profile(**arguments)
        self._at_risk = gloo_safety.at_risk(torch)
        self.needs_quiet_step = self._at_risk and not device  # A device's work would still be recorded.
        # The first kind of span is no operator call, and so no dispatch mode hears of it.
        fast = getattr(getattr(torch._C, "_profiler", None), "_RecordFunctionFast", None)
        self._make_span = fast or torch.autograd.profiler.record_function
        self._span: Any = None
        self._patches: list[Patch] = []
        self._started = self._paused = False
        self._prepared = bool(device) and hasattr(self._profile, "_prepare_trace")
        if self._prepared:
            with _quietly():
                self._profile._prepare_trace()

    @staticmethod
    def in_use() -> bool:
        """Whether the job is running it."""
        return bool(sys.modules["torch"].autograd._profiler_enabled())

    def start(self) -> None:
        """Begin to record."""
        scopes = gloo_safety.without_annotations(self._torch) if self._at_risk else contextlib.nullcontext()
        with _quietly(), scopes:
            self._profile._start_trace() if self._prepared else self._profile.__enter__()
        self._started = True
        if self._at_risk:
            self._patches = gloo_safety.divert_collectives(self._torch, self._as_one_span)

    def may_be_recording_elsewhere(self) -> bool:
        """Whether work that was handed to a process group's threads may not be done yet."""
        return self.needs_quiet_step and gloo_safety.has_unawaited_work(self._torch)

    def begin_step(self, number: int) -> int:
        """Mark the start of a step, and return its time."""
        self._end_step()
        span = self._make_span(f"ProfilerStep#{number}")
        span.__enter__()
        self._span = span
        return now_ns()

    def pause(self) -> None:
        """Record no more operators of this thread. Unlike `stop`, this is safe in the middle of a backward pass."""
        self._end_step()
        self._unpatch()
        self._paused = True
        self._torch.autograd._enable_record_function(False)

    def stop(self, path: str | None) -> int:
        """Write the trace if there is a `path`. Returns roughly how many events it held, by the cost of stopping."""
        self._end_step()
        if self._paused:
            self._paused = False
            self._torch.autograd._enable_record_function(True)
        if not self._started:
            if not self._prepared:
                return 0
            self.start()
        self._unpatch()
        if self._device:
            # torch would wait for the current device, and open a context on it if the model is on another.
            getattr(self._torch, self._device[0]).synchronize(self._device[1])
            self._profile.use_device = self._profile.use_cuda = None
        began_ns = time.thread_time_ns()
        self._profile.__exit__(None, None, None)
        events = (time.thread_time_ns() - began_ns) // _STOP_NS_PER_EVENT
        if path:
            self._profile.export_chrome_trace(path)
        return events

    @uncounted
    def _as_one_span(self, name: str, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        """Record the call, and nothing that it does or hands to another thread."""
        autograd = self._torch.autograd
        if not self.in_use():
            return function(*args, **kwargs)
        with self._make_span(name):
            autograd._enable_record_function(False)
            try:
                return function(*args, **kwargs)
            finally:
                autograd._enable_record_function(not self._paused)

    def _unpatch(self) -> None:
        while self._patches:
            self._patches.pop().remove()

    def _end_step(self) -> None:
        span, self._span = self._span, None
        if span is not None:
            span.__exit__(None, None, None)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Kineto reads this variable when it is first used, and otherwise writes its log into the job's output."""
    unset = "KINETO_LOG_LEVEL" not in os.environ
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    try:
        yield
    finally:
        if unset:
            del os.environ["KINETO_LOG_LEVEL"]
