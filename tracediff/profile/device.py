"""Moving a capture's samples onto the critical path, by what its operator window showed of the device."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import numpy.typing as npt

from tracediff.model.builder import StackTable
from tracediff.model.run import Column, Device, Notice, Run, Samples, StepFlag, column

_OVERRULED_CALLERS = ("compute", "user", "framework", "unattributed")
"""The operator trace tells these layers' launches apart better than samples a millisecond apart can."""
_HIDDEN = 1e-6
"""The least exposure, so that a step whose every sample was hidden still has stacks to give its idle time to."""
_ESTIMATED = Notice(
    "device_estimate",
    "Step times are measured, but their division between the device and the host is estimated from the few steps of "
    "the operator window, and assumes that every step gives the device as much work as those did.",
)


def on_critical_path(run: Run, layer_of_stack: Sequence[str]) -> Run:
    """`run` with each timed step's busy time under the stacks that launched it, and the rest under the host's.

    Stacks may be added after the existing ones. A run that has no window of device work is returned as it is.
    """
    device, steps = run.device, run.steps
    timed = np.flatnonzero(steps.flags & StepFlag.UNTIMED == 0)
    if not device or not run.operator_steps or not len(timed) or not any(item.busy_ns > 0 for item in device.launches):
        return run
    table = StackTable(run.frames, run.stacks)
    launched = _launched(run, device, layer_of_stack, table)
    start_ns, length_ns = steps.start_ns[timed], (steps.end_ns - steps.start_ns)[timed]
    busy_ns = _busy_in_steps(length_ns, np.cumsum(steps.count[timed]) * sum(launched.values()) // run.operator_steps)

    samples = run.samples
    step = np.searchsorted(start_ns, samples.time_ns, side="right") - 1
    inside = (step >= 0) & (samples.time_ns < (start_ns + length_ns)[step])
    # The host's share is divided over the whole run, as samples do: a short step may hold none of its own.
    claims = samples.weight_ns[inside] * _exposure(device, layer_of_stack)[samples.stack[inside]]
    idle_ns = int((length_ns - busy_ns).sum())
    host = Samples(samples.time_ns[inside], samples.stack[inside], _apportioned(idle_ns, claims))
    if not claims.any():
        host = Samples(start_ns + length_ns // 2, np.full(len(timed), table.stack(())), length_ns - busy_ns)

    parts = [Samples(samples.time_ns[~inside], samples.stack[~inside], samples.weight_ns[~inside]), host]
    parts.append(_device_samples(start_ns + length_ns // 2, busy_ns, launched))
    time_ns, stack, weight_ns = (
        np.concatenate([getattr(part, name) for part in parts]) for name in ("time_ns", "stack", "weight_ns")
    )
    order = np.flatnonzero(weight_ns)
    order = order[np.argsort(time_ns[order], kind="stable")]
    return replace(
        run,
        frames=table.frames,
        stacks=table.stacks,
        samples=Samples(time_ns[order], stack[order], weight_ns[order]),
        device=replace(device, launches=(), exposures=()),
        notices=(*run.notices, _ESTIMATED),
    )


def _launched(run: Run, device: Device, layer_of_stack: Sequence[str], table: StackTable) -> dict[int, int]:
    """The window's busy time by stack. A hook or a metric that launches work keeps it."""
    busy_ns: dict[int, int] = defaultdict(int)
    for launch in device.launches:
        overruled = layer_of_stack[launch.caller].partition(".")[0] in _OVERRULED_CALLERS
        callers = () if overruled else run.stacks[launch.caller]
        busy_ns[table.stack(callers + run.stacks[launch.stack])] += max(launch.busy_ns, 0)
    return busy_ns


def _busy_in_steps(length_ns: Column, launched_ns: Column) -> Column:
    """The device's time in each step, given all that was launched by its end. What does not fit waits for the next."""
    elapsed_ns = np.cumsum(length_ns)
    done_ns = elapsed_ns + np.minimum.accumulate(np.minimum(launched_ns - elapsed_ns, 0))
    return column(np.diff(done_ns, prepend=0))


def _exposure(device: Device, layer_of_stack: Sequence[str]) -> npt.NDArray[np.float64]:
    """For each stack, the share of its layer's time that nothing hid. A layer that the window missed counts whole."""
    host_ns: dict[str, int] = defaultdict(int)
    exposed_ns: dict[str, int] = defaultdict(int)
    for exposure in device.exposures:
        host_ns[layer_of_stack[exposure.stack]] += exposure.host_ns
        exposed_ns[layer_of_stack[exposure.stack]] += exposure.exposed_ns
    shares = [exposed_ns[layer] / host_ns[layer] if host_ns[layer] > 0 else 1.0 for layer in layer_of_stack]
    return np.clip(shares, _HIDDEN, 1.0)


def _apportioned(total_ns: int, claims: npt.NDArray[np.float64]) -> Column:
    """Whole shares in proportion to the claims, which sum to the total exactly."""
    if not claims.any():
        return np.zeros(len(claims), dtype=np.int64)
    running = np.cumsum(claims)
    return column(np.diff(np.rint(running / running[-1] * total_ns).astype(np.int64), prepend=0))


def _device_samples(time_ns: Column, busy_ns: Column, launched: dict[int, int]) -> Samples:
    running = np.cumsum(list(launched.values()))
    weight_ns = np.diff(np.rint(np.outer(busy_ns, running / running[-1])).astype(np.int64), axis=1, prepend=0)
    return Samples(np.repeat(time_ns, len(launched)), np.tile(column(list(launched)), len(time_ns)), weight_ns.ravel())
