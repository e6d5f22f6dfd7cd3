"""Keeping what the collectors do with tensors out of sight of whatever the job has watching torch."""

from __future__ import annotations

import contextlib
import sys
from typing import Any, Callable, Iterator


@contextlib.contextmanager
def unseen() -> Iterator[None]:
    """Inside, neither modes nor tensor subclasses hear of a call, be it an operator or only reading a shape."""
    core = getattr(sys.modules.get("torch"), "_C", None)
    with contextlib.ExitStack() as stack:
        for name in ("DisableTorchFunction", "_DisableTorchDispatch"):
            # In torch 1.x the second is no context manager, and lasts for as long as it is held.
            guard: Any = getattr(core, name, contextlib.nullcontext)()
            if hasattr(guard, "__enter__"):
                stack.enter_context(guard)
        yield


def tracing_test(torch: Any) -> Callable[[], bool]:
    """Returns what tells that a call is no step: it is being traced or exported, or is made by autograd's engine."""
    core = torch._C
    jit_traces = core._get_tracing_state
    graph_task = getattr(core, "_current_graph_task_id", lambda: -1)
    modes = getattr(core, "_len_torch_dispatch_stack", int)
    keys = getattr(core, "_TorchDispatchModeKey", None)
    tracers = [getattr(keys, name) for name in ("FAKE", "PROXY") if hasattr(keys, name)]

    def is_traced() -> bool:
        return bool(jit_traces() or graph_task() != -1 or (modes() and any(map(core._get_dispatch_mode, tracers))))

    return is_traced
