"""Keeping torch's profiler from corrupting the heap of a job that uses gloo.

gloo ends a collective's span on a thread of its own, after the loop has been told that it is done. If the profiler has
stopped by then, the end time is written into freed memory. Such spans share a scope with the script's annotations, so
that scope is not recorded. Operators, `c10d::allreduce_` among them, are in others.

That thread also runs operators, for a gather say, and records them if the loop was recording when it asked. So the
window ends with a step in which nothing is recorded, and what was asked for earlier can finish.
"""

from __future__ import annotations

import contextlib
import functools
from typing import Any, Iterator


def at_risk(torch: Any) -> bool:
    """Whether there is a process group that works on its own threads, as all but NCCL's do."""
    groups = getattr(getattr(getattr(torch, "distributed", None), "distributed_c10d", None), "_pg_map", {})
    return any(str(backend) not in ("nccl", "cuda:nccl") for backend, _ in groups.values())


@contextlib.contextmanager
def without_annotations(torch: Any) -> Iterator[None]:
    """For starting the profiler, which has no argument for the scopes. A torch that cannot choose them raises first."""
    module, scope = torch.autograd.profiler, torch._C._profiler.RecordScope
    enable = module._enable_profiler
    module._enable_profiler = functools.partial(enable, scopes=set(scope.__members__.values()) - {scope.USER_SCOPE})
    try:
        yield
    finally:
        module._enable_profiler = enable
