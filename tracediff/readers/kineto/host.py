"""The host's side of a Kineto trace: its steps, and the loop's stack at each instant."""

from dataclasses import dataclass, replace

import numpy as np

from tracediff.model.frames import Frame, marker
from tracediff.model.run import Column, column
from tracediff.readers.events import Mask, Spans, Thread
from tracediff.readers.kineto import names
from tracediff.readers.kineto.names import Meaning
from tracediff.readers.timeline import IDLE, Stacks, Timeline, nest

# Without Python stacks, only the order of operators shows which phase the time between them belongs to.
_BACKWARD = replace(marker("backward"), role="compute.backward")
_CLOSURE = replace(marker("closure"), role="compute.forward")
_CLOSURE_PYTHON = replace(marker("closure"), role="unattributed")

_GRADIENTS = replace(marker("unscaling and clipping"), role="compute.optimizer")


@dataclass(frozen=True, eq=False)
class Host:
    """What the process's threads did."""

    spans: Spans
    meanings: tuple[Meaning, ...]
    """Of each kind of span."""
    stacks: Stacks
    loop: Timeline
    """The loop's thread, with the work that autograd's threads did for it on top."""
    threads: dict[Thread, Timeline]
    loop_threads: frozenset[Thread]
    self_ns: Column
    step_start_ns: Column
    step_end_ns: Column

    def spans_of(self, *meanings: Meaning) -> Mask:
        """Which spans have one of these meanings."""
        return _spans_of(self.spans, self.meanings, *meanings)

    def stack_at(self, calls: Column) -> Column:
        """The stack in the middle of each of these spans."""
        stack = np.zeros(len(self.spans.kind), dtype=np.int64)
        for thread, rows in self.spans.by_thread(calls).items():
            stack[rows] = self.threads[thread].at(self.spans.middle_ns(rows))
        return stack[calls]


def read_host(spans: Spans) -> Host:
    """Nest each thread's spans. Steps stay out of the stacks: they can open and close in the middle of any call."""
    stacks = Stacks()
    meanings = tuple(map(names.meaning, spans.kinds))
    frames = column(
        [
            0 if what in ("step", "device", "other") else stacks.frame(names.host_frame(kind.name, what))
            for kind, what in zip(spans.kinds, meanings, strict=True)
        ]
    )
    rows_of = spans.by_thread(_spans_of(spans, meanings, "operator", "annotation", "python", "runtime"))
    operators = _spans_of(spans, meanings, "operator", "annotation")
    backward = operators & spans.where(lambda kind: names.BACKWARD.match(kind.name))
    steps_of = spans.by_thread(_spans_of(spans, meanings, "step"))
    stepping = max(steps_of, key=lambda thread: len(steps_of[thread]), default=("", ""))
    main = stepping if steps_of and stepping in rows_of else _loop_thread(spans, rows_of, operators, backward)
    main_rows = rows_of.setdefault(main, column())
    # With no operators recorded, autograd's threads show only as others that launch work.
    sign = backward if "operator" in meanings else spans.where(lambda kind: "LaunchKernel" in kind.name)
    autograd = [other for other, rows in rows_of.items() if other != main and other[0] == main[0] and sign[rows].any()]
    has_python = _spans_of(spans, meanings, "python")[main_rows].any()

    self_ns = np.zeros(len(spans.kind), dtype=np.int64)
    threads = {}
    for thread, rows in rows_of.items():
        columns = [spans.start_ns[rows], spans.end_ns[rows], frames[spans.kind[rows]]]
        skipped = 0
        if thread == main and not has_python:
            passes = _backward_passes(spans, np.flatnonzero(backward), rows[operators[rows] & ~backward[rows]])
            outer = _marked(*passes, stacks.frame(_BACKWARD))
            checks = _marked(*_gradient_checks(spans, rows, passes[1]), stacks.frame(_GRADIENTS))
            inner = _marked(*_closures(spans, rows, passes[1]), stacks.frame(_CLOSURE))
            columns = [np.concatenate(parts) for parts in zip(outer, checks, columns, inner, strict=True)]
            skipped = len(outer[0]) + len(checks[0])
        threads[thread], own_ns = nest(columns[0], columns[1], columns[2], stacks)
        self_ns[rows] = own_ns[skipped : skipped + len(rows)]

    loop = threads[main]
    for thread in autograd:
        threads[thread] = threads[thread].combined(
            threads[main], lambda inner, outer: np.where(inner != IDLE, stacks.joined(outer, inner), IDLE)
        )
        loop = threads[thread].over(loop)
    loop = Timeline(loop.edge_ns, _with_closure_python(stacks)[loop.value])
    steps = _in_sequence(spans, steps_of.get(stepping, column()))
    return Host(spans, meanings, stacks, loop, threads, frozenset((main, *autograd)), self_ns, *steps)


def _spans_of(spans: Spans, meanings: tuple[Meaning, ...], *wanted: Meaning) -> Mask:
    return np.array([meaning in wanted for meaning in meanings])[spans.kind]


def _loop_thread(spans: Spans, rows_of: dict[Thread, Column], operators: Mask, backward: Mask) -> Thread:
    """The thread with the most operators outside backward, for when no thread both marks steps and does work."""

    def forward_work(thread: Thread) -> tuple[int, int]:
        rows = rows_of[thread]
        nodes = rows[backward[rows]]
        in_backward = Timeline.of(spans.start_ns[nodes], spans.end_ns[nodes], np.ones_like(nodes))
        return int((in_backward.at(spans.start_ns[rows[operators[rows]]]) == IDLE).sum()), len(rows)

    return max(rows_of, key=forward_work, default=("", ""))


def _in_sequence(spans: Spans, steps: Column) -> tuple[Column, Column]:
    """The steps' starts and ends, in order and with no overlap."""
    timeline = Timeline.of(spans.start_ns[steps], spans.end_ns[steps], np.ones_like(steps))
    opens = np.flatnonzero(timeline.value)
    return timeline.edge_ns[opens], timeline.edge_ns[opens + 1]


def _backward_passes(spans: Spans, nodes: Column, others: Column) -> tuple[Column, Column]:
    """The starts and ends of runs of backward nodes between which the loop's thread began nothing else."""
    start_ns, end_ns = _in_sequence(spans, nodes)
    begun_ns = np.sort(spans.start_ns[others], kind="stable")
    breaks = np.searchsorted(begun_ns, start_ns[1:]) > np.searchsorted(begun_ns, end_ns[:-1])
    return start_ns[np.append(True, breaks)[: len(start_ns)]], end_ns[np.append(breaks, True)[: len(end_ns)]]


def _closures(spans: Spans, rows: Column, pass_end_ns: Column) -> tuple[Column, Column]:
    """Lightning and L-BFGS run forward and backward inside `Optimizer.step`, whose own work only starts after them."""
    updates = rows[spans.where(lambda kind: kind.name.startswith(names.OPTIMIZER_STEP))[rows]]
    start_ns = spans.start_ns[updates]
    end_ns = np.append(0, pass_end_ns)[np.searchsorted(pass_end_ns, spans.end_ns[updates], side="right")]
    return start_ns[end_ns > start_ns], end_ns[end_ns > start_ns]


def _gradient_checks(spans: Spans, rows: Column, pass_end_ns: Column) -> tuple[Column, Column]:
    """`unscale_` and `clip_grad_norm_` have no annotation. They last from the first check to the update."""
    updates_ns, checks_ns = (
        np.sort(spans.start_ns[rows[spans.where(wanted)[rows]]])
        for wanted in (lambda k: k.name.startswith(names.OPTIMIZER_STEP), lambda k: names.GRADIENT_CHECK.match(k.name))
    )
    backward_ns = np.append(0, pass_end_ns)[np.searchsorted(pass_end_ns, updates_ns, side="right")]
    start_ns = np.append(checks_ns, spans.end_ns.max())[np.searchsorted(checks_ns, backward_ns)]
    # With several optimizers or a closure, there may be no backward pass since the update before.
    found = (start_ns < updates_ns) & (backward_ns > np.append(0, updates_ns)[:-1])
    return start_ns[found], updates_ns[found]


def _marked(start_ns: Column, end_ns: Column, frame: int) -> list[Column]:
    return [start_ns, end_ns, np.full(len(start_ns), frame)]


def _with_closure_python(stacks: Stacks) -> Column:
    """Map each stack to itself, except that a closure's time outside any operator is nobody's that we know."""

    def relabelled(frames: list[Frame]) -> list[Frame]:
        if any(frame.origin == "operator" for frame in frames):
            return frames
        return [_CLOSURE_PYTHON if frame == _CLOSURE else frame for frame in frames]

    closure = stacks.frame(_CLOSURE)
    return column(
        [
            stacks.of(relabelled(stacks.frames_of(index))) if closure in stack else index
            for index, stack in enumerate(stacks.stacks)
        ]
    )
