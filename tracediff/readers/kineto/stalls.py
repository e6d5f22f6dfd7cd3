"""Time that the host's stacks give to an operator, and that is really the device's."""

from dataclasses import replace

import numpy as np

from tracediff.model.frames import marker
from tracediff.readers.kineto import names
from tracediff.readers.kineto.host import Host
from tracediff.readers.timeline import Timeline

_READS_A_VALUE = "aten::_local_scalar_dense"
_LONG_READ_NS = 100_000
"""Reading a value from the host's own memory takes about a microsecond."""
_LEAST_WAITING_SHARE = 0.05


def with_module_loading(host: Host) -> Host:
    """Mark where CUDA loaded a kernel's code at its first use. The profiler does not say on which thread."""
    spans = host.spans
    rows = np.flatnonzero(spans.where(lambda kind: kind.category == "overhead" and kind.name in names.LOADING))
    if not len(rows):
        return host
    loading = Timeline.of(
        spans.start_ns[rows], spans.end_ns[rows], np.full(len(rows), host.stacks.of([names.LOADING_FRAME]))
    )
    return replace(host, loop=host.loop.combined(loading, host.stacks.joined))


def with_unseen_device(host: Host) -> Host | None:
    """Give long reads of a value to the device that they wait for, in a trace that shows none, as on Apple's MPS.

    None if the reads are as quick as they are without a device.
    """
    spans, stacks = host.spans, host.stacks
    reads = np.flatnonzero(spans.where(lambda kind: kind.name == _READS_A_VALUE and kind.thread in host.loop_threads))
    reads = reads[spans.end_ns[reads] - spans.start_ns[reads] > _LONG_READ_NS]
    waited_ns = (spans.end_ns[reads] - spans.start_ns[reads]).sum()
    # One long read can be the machine pausing the job.
    if len(reads) < 2 or waited_ns < _LEAST_WAITING_SHARE * spans.end_ns.max():
        return None
    training = any(names.BACKWARD.match(kind.name) for kind in spans.kinds)
    waiting = stacks.of(
        [replace(marker("work on an unseen device"), role="compute" if training else "compute.forward")]
    )
    waits = Timeline.of(spans.start_ns[reads], spans.end_ns[reads], np.full(len(reads), waiting))
    return replace(host, loop=host.loop.combined(waits, stacks.joined))
