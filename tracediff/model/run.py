"""One process's recording, whichever tool made it.

These classes are also the capture file's schema: a field may be added with a default, and never renamed or removed.
A file whose numbers lie outside their types' limits is refused, and so are columns with other than amounts.
All times are integer nanoseconds from the start of the recording.
"""

import enum
from dataclasses import dataclass, field
from typing import Annotated, Literal

import msgspec
import numpy as np
import numpy.typing as npt

from tracediff.model.code import CallCounts, Code
from tracediff.model.frames import Frame

Column = npt.NDArray[np.int64]
Amount = Annotated[int, msgspec.Meta(ge=0, le=2**56)]
"""A time, a count or an index. The limit is over two years in nanoseconds, and leaves room to add them in 64 bits."""
Positive = Annotated[int, msgspec.Meta(ge=1, le=2**56)]
Signed = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
Setting = str | int | float | bool | None
Stack = tuple[Amount, ...]
"""Indices into `Run.frames`, outermost first."""


def column(values: npt.ArrayLike = ()) -> Column:
    """An integer column."""
    return np.asarray(values, dtype=np.int64)


@dataclass(frozen=True, slots=True)
class Notice:
    """A caveat that travels with the numbers."""

    id: str
    message: str


SET_DURATION = "set_duration"
"""The id of the notice on a recording that has no steps and was ended by the clock."""
LOOPS_AT_ONCE = "job.loops_at_once"
"""The setting that says how many of the job's processes ran a loop side by side, if several did and were not ranks."""
STARTED_COUNTER = "started"
"""The counter that holds the date on which a capture's command began, in Unix seconds."""
ENDED_EARLY = "ended_early"
"""The id of the notice on a comparison that is undecided, since a run with no steps did not finish."""


class StepFlag(enum.IntFlag):
    """What is special about a row of `Steps`."""

    EPOCH_START = 1
    UNTIMED = 2
    """Slowed by the operator window, or cut short. Counted as a step and left out of the timings."""


@dataclass(frozen=True, eq=False)
class Steps:
    """Steps in time order. In a long run, one row stands for `count` consecutive steps."""

    start_ns: Column = field(default_factory=column)
    end_ns: Column = field(default_factory=column)
    count: Column = field(default_factory=column)
    rows: Column = field(default_factory=column)
    """Samples in these steps together; 0 when unknown."""
    flags: Column = field(default_factory=column)

    def __len__(self) -> int:
        return len(self.start_ns)


@dataclass(frozen=True, eq=False)
class Passes:
    """Calls of the model that are not steps, such as validation in a training run. A row is a stretch of like ones."""

    start_ns: Column = field(default_factory=column)
    end_ns: Column = field(default_factory=column)
    count: Column = field(default_factory=column)
    evaluating: Column = field(default_factory=column)
    """1 where the model was in evaluation mode and was fed by a loader."""

    def __len__(self) -> int:
        return len(self.start_ns)


@dataclass(frozen=True, eq=False)
class Samples:
    """Where the loop's thread was. Each weight belongs to the step that holds its time.

    A reader of spans gives one row per step and stack, holding self time along the critical path.
    """

    time_ns: Column = field(default_factory=column)
    stack: Column = field(default_factory=column)
    weight_ns: Column = field(default_factory=column)
    blocked: Column = field(default_factory=column)
    """1 where the thread had hardly run since the sample before. Empty when unknown."""

    def __len__(self) -> int:
        return len(self.time_ns)


@dataclass(frozen=True, eq=False)
class Thread:
    """What a Python thread did while `Run.samples` followed another. It adds no wall time of its own."""

    name: str
    """Empty for a thread that Python did not start, such as autograd's for a device."""
    samples: Samples
    """Each covers the time from `time_ns - weight_ns` to `time_ns`, which is long where the thread stood still."""


@dataclass(frozen=True, slots=True)
class Operator:
    """Calls of one host operator with one set of inputs."""

    name: str
    shapes: str
    """As compact JSON, such as `[[32,784],[128,784],[128]]`; empty when not recorded."""
    dtypes: str
    """Of the tensor inputs, joined by commas, such as `float,float`; empty when not recorded."""
    count: Amount
    total_ns: Amount
    self_ns: Amount
    strides: str = ""


@dataclass(frozen=True, slots=True)
class Kernel:
    """Device work, keyed by the operator that launched it, since kernel names differ between vendors."""

    operator: str
    shapes: str
    name: str
    count: Amount
    total_ns: Amount


@dataclass(frozen=True, slots=True)
class Sync:
    """Host waits for the device at one call site."""

    stack: Amount
    count: Amount
    wait_ns: Amount
    idle_ns: Amount
    """How long the device then stood idle: the part of a wait that really costs."""


@dataclass(frozen=True, slots=True)
class Launch:
    """Device time on the critical path, under the stack that the operator trace gives it."""

    stack: Amount
    busy_ns: Amount
    caller: Amount
    """The Python stack that the samples on both sides of the launch share; an empty one when they cannot tell."""


@dataclass(frozen=True, slots=True)
class Exposure:
    """How much of the host's time in one sampled stack was not hidden behind device work."""

    stack: Amount
    host_ns: Amount
    exposed_ns: Amount


@dataclass(frozen=True)
class Device:
    """What the accelerator did during the steps that `Run.operators` covers."""

    name: str
    busy_ns: Amount
    """Union of kernel, copy and fill intervals in the whole recording."""
    step_busy_ns: Amount = 0
    """The part of it that lies on the steps."""
    unlaunched_ns: Amount = 0
    """Work that was queued before the recording began."""
    kernels: tuple[Kernel, ...] = ()
    syncs: tuple[Sync, ...] = ()
    launches: tuple[Launch, ...] = ()
    """With `exposures`, what a capture's window showed. Empty when the samples already follow the critical path."""
    exposures: tuple[Exposure, ...] = ()
    queued_kernels: tuple[Kernel, ...] = ()
    """The work behind `unlaunched_ns`. It is not among `kernels`, since no recorded step launched it."""
    split_error_ns: int = 0
    """The standard error of a layer's part of `step_busy_ns`, where a few traced steps stand for all."""


@dataclass(frozen=True, slots=True)
class Padding:
    """Token positions in the batches that were counted."""

    batches: Amount
    rows: Amount
    positions: Amount
    real: Amount
    longest: Amount
    """The positions there would be if each batch were padded only to its longest row."""


@dataclass(frozen=True, eq=False)
class Workers:
    """The worker processes of DataLoaders, or else of pools. They explain waiting and add no wall time of their own."""

    starts: Amount
    """Processes started."""
    launches: Amount
    """Times that a loader started a set of workers. It is 0 for a pool's."""
    start_method: str
    stack: Column = field(default_factory=column)
    weight_ns: Column = field(default_factory=column)
    """Time that the sampled workers spent at work in each stack."""


@dataclass(frozen=True, slots=True)
class Module:
    """A named part of a model during the steps that `Run.operators` covers, without the modules that it calls.

    With a device, the times are the device's, and 0 if its kernels were not recorded.
    """

    path: tuple[str, ...]
    """From the name of the whole model. Empty for the backward pass of what no module computed."""
    type: str
    """Its package and class, such as `torch.Linear`."""
    calls: Amount = 0
    operators: Amount = 0
    """The operator calls of its forward passes."""
    forward_ns: Amount = 0
    backward_ns: Amount = 0
    traits: dict[str, Setting] = field(default_factory=dict)
    """The numbers and flags that it was built with, and the shapes of its weights and of its first input."""


@dataclass(frozen=True, eq=False)
class Memory:
    """Readings along the run, of what is resident on the host or of what torch has allocated on a device."""

    peak_bytes: Amount
    time_ns: Column = field(default_factory=column)
    used_bytes: Column = field(default_factory=column)


@dataclass(frozen=True, slots=True)
class CompilerNote:
    """Why a function was compiled again, in torch's `guard` or another library's `input`; or a limit, or a break."""

    kind: Literal["guard", "input", "limit", "break"]
    frame: Frame
    text: str


@dataclass(frozen=True, slots=True)
class Wait:
    """A line at which a thread was blocked."""

    frame: Frame
    call: str
    """The lock or the native call, as the line names it, such as `self.lock` or `sock.recv`."""
    weight_ns: Amount
    holder: str = ""
    """The thread that most often held a lock of that name meanwhile."""
    held_in: Frame | None = None
    """What that thread was running."""


@dataclass(frozen=True, eq=False)
class NativeStacks:
    """How the time of each Python stack divides among the native functions under it. Only the shares count."""

    frames: tuple[Frame, ...]
    stacks: tuple[Stack, ...]
    """The innermost Python frames, and then native ones unless the sample was in the interpreter."""
    counts: tuple[Positive, ...]
    """The samples of each stack."""


@dataclass(frozen=True, eq=False)
class Run:
    """One rank of one run."""

    source: str
    """`capture`, or the other tool's format, such as `kineto` or `py-spy`."""
    wall_ns: Amount
    frames: tuple[Frame, ...] = ()
    stacks: tuple[Stack, ...] = ()
    samples: Samples = field(default_factory=Samples)
    steps: Steps = field(default_factory=Steps)
    sampler: str | None = None
    tick_ns: Amount = 0
    """The weight of one independent sample, which sets the sampling error; 0 when weights were timed exactly."""
    clock: Literal["time", "count"] = "time"
    """`count` when the file has no time unit. One count is then stored as `tick_ns`, and a notice says so."""
    profile_weight: Annotated[float, msgspec.Meta(ge=0)] | None = None
    operators: tuple[Operator, ...] = ()
    operator_steps: Amount = 0
    """The number of steps that `operators` and `device` cover."""
    device: Device | None = None
    padding: Padding | None = None
    workers: Workers | None = None
    rank: Amount = 0
    world_size: Positive = 1
    command: tuple[str, ...] = ()
    exit_status: Signed | None = None
    complete: bool = True
    settings: dict[str, Setting] = field(default_factory=dict)
    """Versions, hardware, environment and library settings, under dotted keys such as `version.torch`."""
    counters: dict[str, Signed] = field(default_factory=dict)
    """Exact clocks and counts over the loop, such as `cpu_ns` and `gc.collections.2`."""
    notices: tuple[Notice, ...] = ()
    periods: tuple[tuple[Amount, Positive], ...] = ()
    """(from when, period) for each rate of tracediff's own timer. Empty for other samplers."""
    passes: Passes = field(default_factory=Passes)
    threads: tuple[Thread, ...] = ()
    code: Code | None = None
    calls: CallCounts | None = None
    modules: tuple[Module, ...] = ()
    memory: Memory | None = None
    device_memory: Memory | None = None
    compiler: tuple[CompilerNote, ...] = ()
    waits: tuple[Wait, ...] = ()
    native: NativeStacks | None = None

    @property
    def loader_workers(self) -> Workers | None:
        """`workers`, unless they are a pool's."""
        return self.workers if self.workers and self.workers.launches else None
