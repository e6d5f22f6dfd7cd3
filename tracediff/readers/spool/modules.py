"""The time of each named module in a capture's operator window."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from tracediff.model.run import Column, Module, column
from tracediff.readers.events import NO_CORRELATION, Mask, Spans, Thread
from tracediff.readers.kineto import names
from tracediff.readers.timeline import IDLE, Timeline, innermost
from tracediff_collectors.modules import ALLOCATES, SPAN

_OUTSIDE = 1
"""The owner of a backward node whose operator was called from no module. A module's number is its place plus 2."""


def ours(spans: Spans) -> Mask:
    """The modules' spans, and in an older torch the allocation that each of them begins with."""
    own = spans.where(lambda kind: kind.name.startswith(SPAN))
    if not any(kind.name.startswith(SPAN) and kind.name.endswith(ALLOCATES) for kind in spans.kinds):
        return own
    allocations = spans.where(lambda kind: kind.name == "aten::empty")
    for rows in spans.by_thread(own | spans.where(lambda kind: names.meaning(kind) == "operator")).values():
        rows = rows[np.lexsort((-spans.end_ns[rows], spans.start_ns[rows]))]
        following = rows[1:][own[rows[:-1]]]
        own[following[allocations[following]]] = True
    return own


def read_modules(spans: Spans, table: list[list[Any]], step_ends_ns: Column, on_device: bool) -> tuple[Module, ...]:
    """The modules that were called, and those that hold them. `table` is `ModuleSpans.table`."""
    numbers = {f"{SPAN}{place}": place + 2 for place in range(len(table))}
    number = column([numbers.get(kind.name.removesuffix(ALLOCATES), 0) for kind in spans.kinds])[spans.kind]
    on_host = spans.where(lambda kind: names.meaning(kind) in ("operator", "annotation"))
    calls = on_host & (number > 0)
    nodes = on_host & spans.where(lambda kind: names.BACKWARD.match(kind.name))
    operators = on_host & ~nodes & ~ours(spans) & spans.where(lambda kind: names.meaning(kind) == "operator")
    caller = _at(spans, _timelines(spans, calls, number), operators)
    number[nodes] = _makers(spans, nodes, operators, caller)
    in_backward = _timelines(spans, nodes, np.ones_like(number))
    # Even owners are forward passes, and odd ones backward passes, which include what checkpointing computes again.
    backward = nodes | (_at(spans, in_backward, calls) != IDLE)
    owners = _timelines(spans, calls | nodes, 2 * number + backward)
    time_ns, owner, length_ns = _device_pieces(spans, owners) if on_device else _host_pieces(owners)
    spent_ns = np.zeros((2 * len(table) + 4, len(step_ends_ns) + 1), dtype=np.int64)
    np.add.at(spent_ns, (owner, np.searchsorted(step_ends_ns, time_ns, side="right")), length_ns)
    usual_ns = [_without_hiccups(row) for row in spent_ns[:, :-1].tolist()]
    whole = spans.start_ns < step_ends_ns[-1]
    call_counts, operator_counts = (
        np.bincount(own, minlength=len(table) + 2).tolist() for own in (number[calls & whole], caller[whole])
    )
    found: dict[tuple[str, ...], Module] = {}
    for own, (path, kind, traits) in enumerate(table, 2):
        # A module that is made anew at each step has several rows.
        old = found.get(tuple(path)) or Module(tuple(path), kind, traits=traits)
        found[old.path] = replace(
            old,
            calls=old.calls + call_counts[own],
            operators=old.operators + operator_counts[own],
            forward_ns=old.forward_ns + usual_ns[2 * own],
            backward_ns=old.backward_ns + usual_ns[2 * own + 1],
        )
    used = {path[:depth] for path, module in found.items() if module.calls for depth in range(1, len(path) + 1)}
    outside = Module((), "", backward_ns=usual_ns[2 * _OUTSIDE + 1])
    return (*(module for path, module in found.items() if path in used), outside) if used else ()


def _timelines(spans: Spans, chosen: Mask, value: Column) -> dict[Thread, Timeline]:
    return {
        thread: innermost(spans.start_ns[rows], spans.end_ns[rows], value[rows])
        for thread, rows in spans.by_thread(chosen).items()
    }


def _at(spans: Spans, timelines: dict[Thread, Timeline], chosen: Mask) -> Column:
    """For each span, its thread's value in its middle; `IDLE` for those not chosen."""
    found = np.full(len(spans.kind), IDLE)
    for thread, rows in spans.by_thread(chosen).items():
        if thread in timelines:
            found[rows] = timelines[thread].at(spans.middle_ns(rows))
    return found


def _makers(spans: Spans, nodes: Mask, operators: Mask, caller: Column) -> Column:
    """The module that made each backward node: that of the last operator before it with its sequence number.

    A node with none accumulates a gradient, right after the node that computed it.
    """
    rows = np.flatnonzero(nodes | (operators & (spans.correlation != NO_CORRELATION)))
    rows = rows[np.argsort(spans.start_ns[rows], kind="stable")]
    made: defaultdict[int, int] = defaultdict(lambda: _OUTSIDE)
    found, latest = np.zeros(len(spans.kind), dtype=np.int64), _OUTSIDE
    for row, is_node, sequence, module in column([rows, nodes[rows], spans.correlation[rows], caller[rows]]).T.tolist():
        if is_node:
            found[row] = latest = latest if sequence == NO_CORRELATION else made[sequence]
        else:
            made[sequence] = module or _OUTSIDE
    return found[nodes]


def _host_pieces(owners: dict[Thread, Timeline]) -> Column:
    """Rows of when each piece of time began, whose it is, and its length."""
    pieces = [column([own.edge_ns[:-1], own.value[:-1], np.diff(own.edge_ns)]) for own in owners.values()]
    return np.hstack([column([[], [], []]), *pieces])


def _device_pieces(spans: Spans, owners: dict[Thread, Timeline]) -> Column:
    """The same for the device's work, by when and where it was launched. Collectives are not a module's own work."""
    linked = spans.correlation != NO_CORRELATION
    launches = linked & spans.where(lambda kind: names.meaning(kind) == "runtime")
    work = linked & spans.where(lambda kind: names.meaning(kind) == "device" and not names.is_collective(kind.name))
    places = zip(spans.start_ns[launches].tolist(), _at(spans, owners, launches)[launches].tolist(), strict=True)
    launched = dict(zip(spans.correlation[launches].tolist(), places, strict=True))
    lengths = zip(spans.correlation[work].tolist(), (spans.end_ns - spans.start_ns)[work].tolist(), strict=True)
    return column([(*launched[link], length_ns) for link, length_ns in lengths if link in launched]).reshape(-1, 3).T


def _without_hiccups(each_step_ns: list[int]) -> int:
    """The total if every step that has any time took the usual time. A pause of the machine hits one step."""
    spent = sorted(filter(None, each_step_ns))
    return spent[(len(spent) - 1) // 2] * len(spent) if spent else 0
