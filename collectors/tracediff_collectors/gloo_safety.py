"""Keeping torch's profiler from corrupting the heap of a job that uses gloo.

gloo ends a collective's span on a thread of its own, after the loop has been told that it is done. If the profiler has
stopped by then, the end time is written into freed memory. Such spans share a scope with the script's annotations, so
that scope is not recorded. Operators, `c10d::allreduce_` among them, are in others.

That thread also runs operators, for a gather say, and records them if the loop was recording when it asked. So what
Python asks of a group is asked with recording off. What torch asks for in C++, as DDP and the functional collectives
do, is out of reach, and so the window ends with steps in which nothing is recorded and that work can finish.
"""

from __future__ import annotations

import contextlib
import functools
from typing import Any, Callable, Iterator

from tracediff_collectors.patching import Patch


def at_risk(torch: Any) -> bool:
    """Whether there is a process group that works on its own threads, as all but NCCL's do."""
    return bool(_threaded_groups(torch))


def has_unawaited_work(torch: Any) -> bool:
    """Whether the job has yet to use the result of some functional collective."""
    return at_risk(torch) and bool(getattr(torch._C._distributed_c10d, "_get_work_registry_size", int)())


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


def divert_collectives(torch: Any, call: Callable[..., Any]) -> list[Patch]:
    """While these patches stay on, each collective goes through `call(operator's name, method, its arguments...)`."""
    owner, patches = torch.distributed.ProcessGroup, []
    for name in list(vars(owner)):
        # A collective is whatever returns `Work`. Their names differ from release to release.
        if "-> c10d::Work" in str(getattr(owner, name).__doc__):
            operator = f"c10d::{name}_" if hasattr(torch.ops.c10d, f"{name}_") else f"c10d::{name}"
            patches.append(Patch(owner, name, _Diverted(torch, vars(owner)[name], functools.partial(call, operator))))
    return patches


class _Diverted:
    """Stands for one method of `ProcessGroup`."""

    def __init__(self, torch: Any, method: Any, call: Callable[..., Any]) -> None:
        self._torch, self._method, self._call = torch, method, call

    def __get__(self, group: Any, owner: Any = None) -> Any:
        method = self._method.__get__(group, owner)
        # For a group written in Python, torch would take ours for the group's own method, and call it without end.
        if type(group) is self._torch.distributed.ProcessGroup and group in _threaded_groups(self._torch):
            return functools.partial(self._call, method)
        return method


def _threaded_groups(torch: Any) -> list[Any]:
    groups = getattr(getattr(getattr(torch, "distributed", None), "distributed_c10d", None), "_pg_map", {})
    return [group for group, (backend, _) in list(groups.items()) if str(backend) not in ("nccl", "cuda:nccl")]
