"""From a Kineto trace's spans to a run."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tracediff.model.run import Column, Device, Notice, Run, Setting, StepFlag, Steps, column
from tracediff.model.units import duration
from tracediff.readers.events import Spans
from tracediff.readers.kineto import names, stalls, syncs
from tracediff.readers.kineto.device import (
    DeviceWork,
    kernels,
    launched_blocks,
    queued_before,
    read_device,
    step_bounds,
    wait_for_backlog,
)
from tracediff.readers.kineto.host import Host, read_host
from tracediff.readers.kineto.passes import find_passes, input_shape
from tracediff.readers.names import printable
from tracediff.readers.operators import operator_totals
from tracediff.readers.threads import NO_DEVICE, NO_STEPS, per_call_notice
from tracediff.readers.timeline import Timeline

_STUB_SHARE = 0.1
_NOTABLE_SHARE = 0.05
_LONG_TAIL_SHARE = 0.25
_EXPORTED = Notice(
    "exported",
    "This is an export for viewing. It holds one rank's stacks and steps, and has lost the operators, settings, "
    "sampling error and caveats. Compare the original instead.",
)
_INFERRED = Notice(
    "inferred_steps",
    "The trace marks no steps, so each repeat of the model's operators is taken as one, and the last is not timed. "
    "In a window shorter than a pass, that is one layer.",
)
_WAITS_UNSEEN = Notice(
    NO_DEVICE.id,
    "The trace does not show the device, but reading values back takes so long that there must be one. Those waits "
    "are counted as the model's work. Work that nothing waits for is missing, so times may be launch times.",
)
_VERSIONS = {
    "version.cuda": "cuda_runtime_version",
    "version.cuda_driver": "cuda_driver_version",
    "version.hip": "hip_runtime_version",
    "version.nccl": "nccl_version",
}


@dataclass(frozen=True, eq=False)
class Trace:
    """Host and device together."""

    host: Host
    work: DeviceWork
    start_ns: Column
    """With `end_ns`, the bounds of the steps on the critical path, or of the whole recording when it has none."""
    end_ns: Column
    stubs: int
    inferred: bool = False
    """Whether the steps are repeats of the model's operators, for lack of marks."""

    @property
    def steps(self) -> int:
        """The number of steps, less the stubs."""
        return len(self.start_ns) if len(self.host.step_start_ns) else 0

    def waits(self) -> list[syncs.Wait]:
        """The loop's waits for the device."""
        if not len(self.work.rows):
            return []
        first_ns = self.host.step_start_ns[0] if self.steps else self.start_ns[0]
        return syncs.waits(self.host, self.work, int(first_ns), int(self.end_ns[-1]))

    def device(self) -> Device | None:
        """The device's totals, if there was one."""
        spans, work = self.host.spans, self.work
        if not len(work.rows) and not _counted_kernels_only(spans):
            return None
        early = queued_before(self.host, work)
        rows = work.rows[early]
        return Device(
            name=_device_name(spans, work),
            busy_ns=work.holder.busy_ns,
            step_busy_ns=int(work.holder.busy_within(self.start_ns, self.end_ns).sum()),
            unlaunched_ns=Timeline.of(spans.start_ns[rows], spans.end_ns[rows], np.ones_like(rows)).busy_ns,
            kernels=kernels(self.host, work, ~early),
            queued_kernels=kernels(self.host, work, early),
            syncs=syncs.by_site(self.waits(), lambda wait: wait.stack),
        )


def recognises(spans: Spans) -> bool:
    """Whether the trace has Kineto's categories. Its header tells nothing, and is often trimmed."""
    return any(names.meaning(kind) != "other" for kind in spans.kinds)


def analyse(spans: Spans) -> Trace:
    """Work out the steps, the host's stacks and the device's work."""
    host = read_host(spans)
    work = read_device(host)
    if not len(host.step_start_ns):
        real = host.spans_of("operator", "annotation", "python", "runtime", "device", "step")
        return Trace(host, work, column([spans.start_ns[real].min()]), column([spans.end_ns[real].max()]), 0)
    start_ns, end_ns = step_bounds(host, work)
    kept = _whole_steps(host, end_ns - start_ns)
    return Trace(host, work, start_ns[kept], end_ns[kept], len(start_ns) - len(kept))


def _with_passes(trace: Trace) -> Trace:
    """A trace that marks no steps, with the model's passes as its steps if it has any."""
    passes = find_passes(trace.host, began_mid_work=bool(queued_before(trace.host, trace.work).any()))
    if passes is None:
        return trace
    host = replace(trace.host, step_start_ns=passes[0], step_end_ns=passes[1])
    start_ns, end_ns = step_bounds(host, trace.work)
    # A device that is not shown may do the passes' work only after the last of them has been launched.
    if not len(trace.work.rows) and trace.end_ns[0] - end_ns[-1] > _LONG_TAIL_SHARE * (end_ns[-1] - start_ns[0]):
        return trace
    return Trace(host, trace.work, start_ns, end_ns, 0, inferred=True)


def read(spans: Spans) -> Run:
    """Follow the critical path: the device's work while it is busy, and the host's while it is idle."""
    _end_at_the_stop(spans)
    trace = analyse(spans)
    trace = trace if trace.steps else _with_passes(trace)
    waiting = None if len(trace.work.rows) else stalls.with_unseen_device(trace.host)
    host, steps = stalls.with_module_loading(waiting or trace.host), trace.steps
    timeline = trace.work.timeline.over(host.loop)
    backlog = Timeline(column(), column()) if steps else wait_for_backlog(host, trace.work, int(trace.start_ns[0]))
    samples = (backlog.over(timeline) if backlog.busy_ns else timeline).samples(trace.start_ns, trace.end_ns)
    device = trace.device()
    operators = operator_totals(
        spans, host.spans_of("operator"), host.self_ns, lambda kind: (kind.name, *names.inputs(kind))
    )
    job = spans.header.get("distributedInfo")
    rank, world_size = (_count(job.get(key)) if isinstance(job, dict) else 0 for key in ("rank", "world_size"))
    origin_ns = 0 if steps else trace.start_ns[0]
    zeros = np.zeros(steps, dtype=np.int64)
    flags = zeros.copy()
    flags[-1:] = StepFlag.UNTIMED * trace.inferred
    frames, stacks = names.with_class_names(host.stacks)
    return Run(
        source="kineto",
        wall_ns=int(spans.end_ns.max() if steps else trace.end_ns[0] - origin_ns),
        frames=frames,
        stacks=stacks,
        samples=replace(samples, time_ns=samples.time_ns - origin_ns),
        steps=Steps(trace.start_ns, trace.end_ns, zeros + 1, zeros, flags) if steps else Steps(),
        operators=operators,
        operator_steps=steps,
        device=device,
        rank=rank,
        world_size=max(world_size, 1),
        complete=not spans.cut_off,
        settings=_settings(spans, device)
        | names.loader_settings(kind.name for kind in spans.kinds)
        | input_shape(host),
        counters={} if any("[[" in operator.shapes for operator in operators) else launched_blocks(host, trace.work),
        notices=(*spans.notices, *_notices(trace, device, waiting is not None, backlog.busy_ns)),
    )


def _end_at_the_stop(spans: Spans) -> None:
    """A span that is open when the profiler stops is closed after its long processing, which is not the job's time."""
    recording = spans.where(lambda kind: kind.category == "Trace")
    open_ended = spans.where(lambda kind: names.meaning(kind) in ("annotation", "python"))
    if recording.any():
        stop_ns = max(spans.end_ns.max(where=~open_ended, initial=0), spans.start_ns.max())
        np.minimum(spans.end_ns, stop_ns, out=spans.end_ns)  # In place, since a large trace's columns fill the memory.


def _whole_steps(host: Host, length_ns: Column) -> Column:
    """All steps but a stub at either end, and those whose events a cut-off file has lost."""
    kept = np.arange(len(length_ns))
    begun_ns = np.sort(host.spans.start_ns[host.spans_of("operator")], kind="stable")
    calls = np.searchsorted(begun_ns, host.step_end_ns) - np.searchsorted(begun_ns, host.step_start_ns)
    if host.spans.cut_off and calls.any():
        kept = kept[: max(np.flatnonzero(calls)[-1], 1)]
    for end in (-1, 0):
        others = np.delete(kept, end)
        if len(others) and all(
            sizes[kept[end]] <= _STUB_SHARE * np.median(sizes[others]) for sizes in (length_ns, calls)
        ):
            kept = others
    # A last step that opened only because `step()` was called once more can be as long as the code after the loop.
    if len(kept) > 1 and not calls[kept[-1]] and np.median(calls[kept[:-1]]) >= 1 / _STUB_SHARE:
        kept = kept[:-1]
    return kept


def _counted_kernels_only(spans: Spans) -> bool:
    return any(kind.category == "cuda_profiler_range" for kind in spans.kinds)


def _count(value: object) -> int:
    return value if type(value) is int and 0 <= value < 1 << 31 else 0


def _device_name(spans: Spans, work: DeviceWork) -> str:
    listed = spans.header.get("deviceProperties")
    entries = [entry for entry in listed if isinstance(entry, dict)] if isinstance(listed, list) else []
    named = {str(entry.get("id")): entry["name"] for entry in entries if isinstance(entry.get("name"), str)}
    used = spans.kinds[spans.kind[work.rows[0]]].thread[0] if len(work.rows) else ""
    return printable(named.get(used) or next(iter(named.values()), "")) or "GPU"


def _settings(spans: Spans, device: Device | None) -> dict[str, Setting]:
    """Only these facts leave the header, which can also hold host names, paths and the user's own notes."""
    settings: dict[str, Setting] = {"hardware.gpu": device.name} if device and device.name != "GPU" else {}
    job = spans.header.get("distributedInfo")
    fields = spans.header | job if isinstance(job, dict) else spans.header
    for key, field in _VERSIONS.items():
        value = fields.get(field)
        if type(value) is int and field.startswith("cuda"):
            value = f"{value // 1000}.{value % 1000 // 10}"
        if isinstance(value, str | int):
            settings[key] = printable(str(value))[:40]
    return settings


def _notices(trace: Trace, device: Device | None, waits_unseen: bool, backlog_ns: int) -> Iterator[Notice]:
    host = trace.host
    with_python = "python" in host.meanings
    if {"loop", "steps"} <= set(host.spans.row_names.values()):
        yield _EXPORTED
    else:
        yield per_call_notice("torch.profiler with `with_stack=True`" if with_python else "torch.profiler")
    if not with_python:
        yield Notice(
            "no_python_stacks",
            "The trace has no Python stacks, so the time between operators, where frameworks, hooks and loggers run, "
            "is unattributed. `tracediff capture` divides it.",
        )
    if not trace.steps:
        yield NO_STEPS
    if trace.inferred:
        yield _INFERRED
    if trace.stubs:
        yield Notice("partial_steps", f"Steps that were only partly recorded are left out: {trace.stubs}.")
    if host.spans.cut_off and "runtime" in host.meanings:
        yield Notice("truncated_device", "Device work is written last, so this cut-off file may lack much of it.")
    if not device:
        if waits_unseen:
            yield _WAITS_UNSEEN
        elif host.spans.header.get("deviceProperties") or "runtime" in host.meanings:
            yield replace(NO_DEVICE, message=f"{NO_DEVICE.message} Record with `ProfilerActivity.CUDA` to see it.")
        return
    if not len(trace.work.rows):
        yield Notice(NO_DEVICE.id, "The CUPTI range profiler times no kernels, so all time is shown as the host's.")
    if backlog_ns:
        yield Notice(
            "queued_before_recording",
            f"The first {duration(backlog_ns / 1e9)} are left out: the device was busy with earlier work.",
        )
    if trace.steps and device.unlaunched_ns:
        yield Notice(
            "queued_before_recording",
            f"{duration(device.unlaunched_ns / 1e9)} of device work was queued before the recording began. "
            "It counts as busy time, makes no step longer, and is charged to no layer of the model.",
        )
    if trace.steps:
        host_ns = (host.step_end_ns - host.step_start_ns).sum() / trace.steps
        real_ns = (trace.end_ns - trace.start_ns).mean()
        if abs(real_ns - host_ns) > _NOTABLE_SHARE * real_ns and not trace.stubs:
            yield Notice(
                "host_ahead",
                f"The host ran ahead of the device. It spends {duration(host_ns / 1e9)} on a step, but a step is "
                f"timed to the end of its device work, which gives {duration(real_ns / 1e9)}.",
            )
