"""All that a probe may use. A new library needs a module with `attach(job)`, and its name in `probes.attach`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from types import FrameType

    from tracediff_collectors.device.dispatched import Dispatched
    from tracediff_collectors.loop import Threads
    from tracediff_collectors.modules import ModuleSpans
    from tracediff_collectors.notes import Notes
    from tracediff_collectors.patching import Patches


class Job(Protocol):
    """The process that is being recorded. After a fork its members are new, so a probe keeps only the job."""

    patches: Patches
    """Puts probes on, once the job has imported a library. `calls` has the usual ones."""
    threads: Threads
    """`threads.loop` takes the calling thread's events."""
    notes: Notes
    """Takes settings, caveats and our own failures."""
    dispatched: Dispatched
    """Takes the calls whose work goes on after they have returned."""
    module_spans: ModuleSpans
    """Takes the calls of modules while the operator window is open. It is the same after a fork."""

    def mark_stack(self, thread: int, marker: str) -> None:
        """Name what a thread does from now on, where its stack cannot show it. An empty marker ends that."""

    def name_native_call(self, caller: FrameType, marker: str) -> None:
        """Name what `caller` is calling, which has no frame of its own, for whenever it is at that place."""

    def leave_profiler(self) -> None:
        """The job is about to use torch's profiler itself."""

    def leave_device(self, left: bool) -> None:
        """Say whether nothing of ours may touch the device, as while the job captures a graph."""

    def begin_worker(self) -> None:
        """This process is a loader's worker: sample it, and count no steps in it."""

    def begin_in_pool(self) -> None:
        """This process is a pool's worker: sample it. It may yet turn out to run the loop."""
