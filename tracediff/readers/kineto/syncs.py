"""Where the host waited for the device, and what that cost."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from tracediff.model.run import Column, Sync
from tracediff.readers.kineto import names
from tracediff.readers.kineto.device import DeviceWork, without_runtime_calls
from tracediff.readers.kineto.host import Host

_COPY = re.compile(r"\w*Memcpy")


@dataclass(frozen=True, slots=True)
class Wait:
    """One wait of the loop for the device."""

    stack: int
    start_ns: int
    end_ns: int
    wait_ns: int
    idle_ns: int
    followed: bool
    """Whether the trace shows device work after it, without which its cost is unknown."""


def waits(host: Host, work: DeviceWork, from_ns: int, until_ns: int) -> list[Wait]:
    """The loop's waits between two times.

    Without a wait, the host would have been that much ahead, and could have hidden that much of the idle time that
    follows and no more. A much shorter wait soon after it only found the queue already empty, and is not blamed.
    """
    spans, stacks, busy = host.spans, host.stacks, work.holder
    calls = _blocking_calls(host, work)
    calls = calls[(spans.start_ns[calls] >= from_ns) & (spans.start_ns[calls] < until_ns)]
    start_ns, end_ns = spans.start_ns[calls], spans.end_ns[calls]
    # After the last launch, there is nothing that the host could have queued sooner.
    last_ns = min(until_ns, int(spans.start_ns[work.rows].max(initial=0)))
    next_ns = np.maximum(np.minimum(np.append(start_ns[1:], last_ns)[: len(calls)], last_ns), end_ns)
    waited_ns = busy.busy_within(start_ns, end_ns).tolist()
    idle_ns = (next_ns - end_ns - busy.busy_within(end_ns, next_ns)).tolist()

    costs_ns = [0] * len(calls)
    owner = 0
    for index, wait_ns in enumerate(waited_ns):
        if 2 * wait_ns >= waited_ns[owner] - costs_ns[owner]:
            owner = index
        costs_ns[owner] = min(costs_ns[owner] + idle_ns[index], waited_ns[owner])

    at = host.stack_at(calls).tolist()
    sites = {stack: stacks.of(without_runtime_calls(stacks.frames_of(stack))) for stack in set(at)}
    launched = np.searchsorted(np.sort(spans.start_ns[work.launch[work.launch >= 0]]), start_ns, side="right").tolist()
    found: list[Wait] = []
    for index, stack in enumerate(at):
        times_ns = int(start_ns[index]), int(end_ns[index]), waited_ns[index], costs_ns[index]
        wait = Wait(sites[stack], *times_ns, followed=bool(end_ns[index] < last_ns))
        # Reading a value is a copy and then a synchronize, which are one wait.
        if found and found[-1].stack == wait.stack and launched[index] == launched[index - 1]:
            first = found.pop()
            wait = replace(
                wait,
                start_ns=first.start_ns,
                wait_ns=first.wait_ns + wait.wait_ns,
                idle_ns=first.idle_ns + wait.idle_ns,
            )
        found.append(wait)
    return found


def by_site(found: Iterable[Wait], site: Callable[[Wait], int]) -> tuple[Sync, ...]:
    """Add up the waits at each call site, costliest first."""
    groups: dict[int, list[Wait]] = defaultdict(list)
    for wait in found:
        groups[site(wait)].append(wait)
    syncs = []
    for stack, group in groups.items():
        wait_ns, idle_ns = sum(wait.wait_ns for wait in group), sum(wait.idle_ns for wait in group)
        # The last step's wait costs what the others do. In a window of a few steps, that is a large part.
        idle_ns = idle_ns * len(group) // max(1, sum(wait.followed for wait in group))
        syncs.append(Sync(stack, len(group), wait_ns, min(idle_ns, wait_ns)))
    return tuple(sorted(syncs, key=lambda sync: (sync.idle_ns, sync.wait_ns), reverse=True))


def _blocking_calls(host: Host, work: DeviceWork) -> Column:
    """In time order: synchronize calls, and copies that were done before their call returned."""
    spans = host.spans
    blocking = spans.where(lambda kind: names.SYNCHRONIZE.match(kind.name))
    linked = work.launch >= 0
    launch, rows = work.launch[linked], work.rows[linked]
    copies = spans.where(lambda kind: _COPY.match(kind.name))[launch] & ~spans.where(lambda k: "DtoD" in k.name)[rows]
    blocking[launch[copies & (spans.end_ns[rows] <= spans.end_ns[launch])]] = True
    calls = np.flatnonzero(blocking & host.spans_of("runtime") & spans.where(lambda k: k.thread in host.loop_threads))
    return calls[np.argsort(spans.start_ns[calls], kind="stable")]
