"""Following the work across threads.

While the loop's thread waits for a future or a queue, the thread that is at work explains the wait. A server that
waits for a request, with no thread at work, is idle.
"""

import dataclasses
import enum
import re

import numpy as np

from tracediff.frameworks.rules import Table, listed
from tracediff.model.builder import StackTable
from tracediff.model.frames import Frame, marker
from tracediff.model.run import Column, Run, Samples, Stack, column
from tracediff.profile.classify import THREAD_MARK, classify, within
from tracediff.profile.facts import counters


class _State(enum.IntEnum):
    """What a thread is doing. The last that any other thread is in says what the loop waits for."""

    WAITING = 0
    """For another thread; also a thread that is not there."""
    STALLED = 1
    """In the job's own code, and not running: it sleeps, or reads."""
    LISTENING = 2
    """To another process, whose work is not seen here."""
    RUNNING = 3


def follow_waits(run: Run, table: Table) -> Run:
    """Each waiting stack goes on into that of the thread that it waits for, or ends in `<idle>`."""
    kinds = {
        name: {index for index, frame in enumerate(run.frames) if listed(frame, getattr(table, name))}
        for name in ("waits", "listens", "servers")
    }
    if not kinds["waits"] and not kinds["listens"]:
        return run
    listens = np.array([bool(stack) and stack[-1] in kinds["listens"] for stack in run.stacks], dtype=bool)
    # An event loop waits in a selector, for its executor's threads as well as for connections.
    waits = np.array(
        [
            not kinds["waits"].isdisjoint(stack[-1 - own :])
            for stack, own in zip(run.stacks, listens.tolist(), strict=True)
        ],
        dtype=bool,
    )
    serves = (waits | listens) & np.array(
        [_in_a_server(run, stack, kinds["servers"]) for stack in run.stacks], dtype=bool
    )
    samples = run.samples
    chosen = np.flatnonzero((waits | serves)[samples.stack])
    if not len(chosen):
        return run
    scripted = np.array([any(run.frames[index].origin == "script" for index in stack) for stack in run.stacks])
    stopped = np.where(waits | serves, _State.WAITING, np.where(listens, _State.LISTENING, scripted * _State.STALLED))
    states, stacks = np.zeros((2, len(chosen), len(run.threads) + 1), dtype=np.int64)
    for number, thread in enumerate(run.threads):
        row = _holding(thread.samples, samples.time_ns[chosen])
        stacks[row >= 0, number] = held = thread.samples.stack[row[row >= 0]]
        blocked = thread.samples.blocked[row[row >= 0]] != 0 if len(thread.samples.blocked) else False
        states[row >= 0, number] = np.where(blocked | (waits | listens)[held], stopped[held], _State.RUNNING)

    built, own = StackTable(run.frames, run.stacks), samples.stack.copy()
    blocked = samples.blocked.copy()
    may_answer = bool(run.threads) and counters(run).backwards <= 1
    fetching = [within(placed.layer, "data") for placed in classify(run.frames, run.stacks, table)] * may_answer
    for at, sample in enumerate(chosen.tolist()):
        stack, state = run.stacks[own[sample]], states[at].max()
        # A model that runs on a thread of its own, and is not being trained, is there to answer the others,
        # unless it waits for a loader of its own.
        answers = may_answer and run.frames[stack[0]].function == "_bootstrap" and not fetching[own[sample]]
        if state != _State.RUNNING and (serves[own[sample]] or answers):
            own[sample] = built.extended(own[sample], marker("idle"))
        elif state in (_State.RUNNING, _State.STALLED):
            # Several threads at work take the samples in turns.
            working = np.flatnonzero(states[at] == state)
            number = working[at % len(working)]
            joint = built.frame(_joint(run.threads[number].name))
            own[sample] = built.stack((*stack, joint, *_own_part(run, run.stacks[stacks[at, number]])))
            blocked[sample : sample + 1] = state == _State.STALLED
    samples = dataclasses.replace(samples, stack=own, blocked=blocked)
    return dataclasses.replace(run, frames=built.frames, stacks=built.stacks, samples=samples)


def _in_a_server(run: Run, stack: Stack, servers: set[int]) -> bool:
    """Whether the stack is a server's own loop, and not a handler that it has called."""
    meaningful = (index for index in reversed(stack) if index in servers or run.frames[index].origin != "stdlib")
    return next(meaningful, -1) in servers


def _holding(samples: Samples, time_ns: Column) -> Column:
    """The sample whose weight covers each time, or -1."""
    row = np.searchsorted(samples.time_ns, time_ns)
    start_ns = np.append(samples.time_ns - samples.weight_ns, np.iinfo(np.int64).max)
    return column(np.where(start_ns[row] < time_ns, row, -1))


def _joint(thread: str) -> Frame:
    """Threads are numbered anew in each run, so the numbers are left out."""
    return Frame(f"{THREAD_MARK}{re.sub(r'[-_][0-9]+', '', thread) or 'unnamed'}>", origin="marker")


def _own_part(run: Run, stack: Stack) -> Stack:
    """Without the frames that start every thread."""
    return next((stack[depth:] for depth, index in enumerate(stack) if run.frames[index].file != "threading.py"), ())
