"""Setting a run's native frames aside, so that its Python stacks are those that any other sampler would have seen."""

import dataclasses
import itertools
import re
from collections import Counter

import numpy as np

from tracediff.model.builder import StackTable
from tracediff.model.run import NativeStacks, Run

_PLUMBING = re.compile(
    r"c10::(?:impl|Dispatcher|function_ref)|at::(?:_ops|redispatch|internal)::|torch::autograd::VariableType|GOMP_parallel"
    r"|at::(?:TensorIteratorBase::\w*for_each|parallel_for|native::DispatchStub)|std::_Function|.*::wrapper_"
)
"""The frames through which torch passes every operator call and every loop. Their time is their caller's."""
_CALLERS, _OUTER_FRAMES, _INNER_FRAMES = 12, 8, 8


def with_native_aside(run: Run) -> Run:
    """Those under a stack's last Python frame go to `native`. A stack with no Python in it stays as it is."""
    native = {index for index, frame in enumerate(run.frames) if frame.origin == "native"}
    if not native:
        return run
    python = {index for index, frame in enumerate(run.frames) if frame.file} - native
    table, counts = StackTable(), Counter[int]()
    sums_ns, stacks = np.zeros(len(run.stacks)), []
    for samples in (run.samples, *(thread.samples for thread in run.threads)):
        sums_ns += np.bincount(samples.stack, samples.weight_ns, len(run.stacks))
    for stack, weight_ns in zip(run.stacks, sums_ns.tolist(), strict=True):
        callers = stack if python.isdisjoint(stack) else tuple(index for index in stack if index not in native)
        stacks.append(callers)
        if weight_ns and not python.isdisjoint(stack):
            tail = list(itertools.takewhile(native.__contains__, reversed(stack)))[::-1]
            tail = [index for index in tail if not _PLUMBING.match(run.frames[index].name)] or tail[-1:]
            below = list(dict.fromkeys(dataclasses.replace(run.frames[index], line=0) for index in tail))
            del below[_OUTER_FRAMES:-_INNER_FRAMES]
            frames = (*(run.frames[index] for index in callers[-_CALLERS:]), *below)
            counts[table.stack(map(table.frame, frames))] += max(1, round(weight_ns / (run.tick_ns or 1000)))
    aside = NativeStacks(table.frames, table.stacks, tuple(counts.values()))
    return dataclasses.replace(run, stacks=tuple(stacks), native=aside if counts else run.native)
