"""The operator window: torch's profiler for a few warm steps, which stay out of the timings."""

from __future__ import annotations

import os
import sys
import time
from typing import Any

from tracediff_collectors import gloo_safety

WARM_STEPS = 4
STEPS = 3
_SLOW_NS = 500_000_000
"""Steps as long as this get a shorter warm-up and a shorter window, since such runs have few of them."""
_PATIENCE_NS = 5_000_000_000


class Window:
    """Opens and closes at step boundaries, on the main thread."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.step_starts_ns: list[int] = []
        self.saved = False
        self.declined = False
        self.on_device = False
        self._profiler: Any = None
        self._span: Any = None
        self._make_span: Any = None
        self._needs_quiet_step = self._quiet = False
        """See `gloo_safety`."""
        self._steps_seen = 0
        self._last_step_ns = 0
        self._longest_step_ns = 0

    @property
    def is_open(self) -> bool:
        """Whether the profiler is running."""
        return self._profiler is not None

    def overdue(self, now: int) -> bool:
        """Whether the steps have stopped coming while the profiler, which keeps all that it sees, is still running."""
        return self.is_open and now - self._last_step_ns > _PATIENCE_NS + 4 * self._longest_step_ns

    def on_step(self) -> None:
        """A step has just ended."""
        if self.saved or self.declined or "torch" not in sys.modules:
            return
        now = time.perf_counter_ns()
        step_ns = now - self._last_step_ns if self._steps_seen else 0
        self._longest_step_ns = max(self._longest_step_ns, step_ns)
        slow = step_ns > _SLOW_NS
        self._steps_seen += 1
        self._last_step_ns = now
        if not self.is_open:
            if slow or self._steps_seen >= WARM_STEPS:
                self._open()
        elif not (self._quiet or slow or len(self.step_starts_ns) == STEPS):
            self._begin_step()
        elif self._needs_quiet_step and not self._quiet:
            self._end_step()
            self._set_quiet(True)
        else:
            self.close()

    def start_over(self) -> None:
        """The steps so far were not the loop's, but evaluation ahead of training."""
        self.close()
        self.saved = False
        self._steps_seen = 0

    def close(self) -> None:
        """Stop the profiler and write its trace."""
        profiler, self._profiler = self._profiler, None
        if profiler is not None:
            self._end_step()
            if self._quiet:
                self._set_quiet(False)
            profiler.__exit__(None, None, None)
            profiler.export_chrome_trace(self.path)
            self.saved = True

    def _open(self) -> None:
        import inspect  # torch has imported it by now. At start-up it would slow every process of the job.

        torch = sys.modules["torch"]
        if torch.autograd._profiler_enabled():
            self.declined = True
            return
        # torch.profiler.profile would import some 800 modules here.
        profile = torch.autograd.profiler.profile
        accepted = inspect.signature(profile.__init__).parameters
        arguments: dict[str, Any] = {"record_shapes": True, "use_kineto": True}
        self.on_device = torch.cuda.is_initialized()
        if self.on_device:
            arguments.update({"use_device": "cuda"} if "use_device" in accepted else {"use_cuda": True})
        # Kineto reads this when first used, and otherwise writes its log into the job's output.
        quieted = "KINETO_LOG_LEVEL" not in os.environ
        os.environ.setdefault("KINETO_LOG_LEVEL", "6")
        self._make_span = torch.autograd.profiler.record_function
        try:
            profiler = profile(**arguments)
            if gloo_safety.at_risk(torch):
                gloo_safety.start_without_annotations(torch, profiler)
                # This marks a step as an operator. Only a device's work needs the marks.
                self._make_span = getattr(torch._C._profiler, "_RecordFunctionFast", self._make_span)
                self._needs_quiet_step = not self.on_device  # A device's work would still be recorded.
            else:
                profiler.__enter__()
        finally:
            if quieted:
                del os.environ["KINETO_LOG_LEVEL"]
        self._profiler = profiler
        self.declined = False  # The probe that notices the job's own profiler has just noticed ours.
        self.step_starts_ns = []
        self._begin_step()
        self._last_step_ns = time.perf_counter_ns()

    def _set_quiet(self, quiet: bool) -> None:
        sys.modules["torch"].autograd._enable_record_function(not quiet)
        self._quiet = quiet

    def _begin_step(self) -> None:
        self._end_step()
        span = self._make_span(f"ProfilerStep#{len(self.step_starts_ns)}")
        span.__enter__()
        self._span = span
        self.step_starts_ns.append(time.perf_counter_ns())

    def _end_step(self) -> None:
        span, self._span = self._span, None
        if span is not None:
            span.__exit__(None, None, None)
