"""What the engine concludes. Every output is drawn from these classes, and their field names are the JSON's.

Times are seconds per `unit` unless a name says otherwise.
"""

from dataclasses import dataclass, field
from typing import Literal

from tracediff.model.bisection import Bisection
from tracediff.model.causes import Cause
from tracediff.model.changes import Change
from tracediff.model.parts import MemorySummary, ModuleChange
from tracediff.model.proof import Proof
from tracediff.model.run import Notice, Setting

Unit = Literal["step", "sample", "token", "run"]
Verdict = Literal["slower", "faster", "no_difference", "undecided"]
Paid = Literal["once", "per_epoch", "per_step", "growing"]
Status = Literal["matched", "inserted", "removed"]


@dataclass(frozen=True, slots=True)
class Gap:
    """Candidate minus baseline, with a 95% interval where the input allows one."""

    delta: float
    low: float | None
    high: float | None


@dataclass(frozen=True, slots=True)
class LayerChange:
    """One row of the ledger."""

    id: str
    baseline: float
    candidate: float
    delta: float
    low: float | None
    high: float | None


@dataclass(frozen=True, slots=True)
class Verification:
    """A finding's cost, beside the saving that was measured with its change undone."""

    predicted: float
    measured: float
    low: float | None
    high: float | None
    share: float
    """The part of the gap that was won back."""


@dataclass(frozen=True, slots=True)
class CallPath:
    """Self time of one whole stack. Each side's paths sum to its time per unit."""

    nodes: tuple[str, ...]
    anchor: int
    """Where in `nodes` the layer begins. Paths line up across the runs from there, whatever wraps them."""
    layer: str
    baseline: float
    candidate: float
    phase: str = ""
    thread: str = ""
    """The other thread that the loop was waiting for, whose frames end the stack."""


@dataclass(frozen=True, slots=True)
class SourceLine:
    """One line of a function, or with the kind `skipped`, a stretch of lines that is left out."""

    kind: Literal["same", "added", "removed", "skipped"]
    """`added` lines are only in the candidate, and `removed` ones only in the baseline."""
    text: str
    """As the file has it, less the function's own indentation. Show it as text, never as markup."""
    baseline_line: int | None = None
    candidate_line: int | None = None
    baseline: float = 0.0
    candidate: float = 0.0
    """The time at this line, with all that it calls, in the same terms as the finding's `seconds`."""
    costly: bool = False
    """Whether it holds a notable part of the finding's growth."""


@dataclass(frozen=True)
class SourceDiff:
    """A function's source in both runs."""

    function: str
    file: str
    status: Literal["changed", "same", "added", "removed"]
    """Comments, docstrings, annotations and layout are no change."""
    lines: tuple[SourceLine, ...] = ()
    """The changed and the costly lines, with a few around them. Empty when the captures hold only fingerprints."""


@dataclass(frozen=True, slots=True)
class Calls:
    """How often a function is called. It is counted outside the timed work."""

    function: str
    baseline: float
    candidate: float
    per: Unit


@dataclass(frozen=True, slots=True)
class PackageChange:
    """An installed package, by its import name. A version is None where the package is absent or has none."""

    name: str
    baseline_version: str | None
    candidate_version: str | None
    baseline: float
    candidate: float
    delta: float
    """Time belongs to the innermost package on the stack, unless one in another release called it. The standard
    library's time is its caller's."""


@dataclass(frozen=True)
class Finding:
    """A measured cost, its cause, and something to try."""

    id: str
    layer: str
    seconds: float
    """Per unit, or in all when `paid` is `once`."""
    paid: Paid
    where: str | None
    title: str
    evidence: str
    advice: str
    """Empty when the evidence supports none."""
    node: str | None = None
    """The id of the function that `where` names. The graph lacks one that ran only in workers or before the loop."""
    override: dict[str, Setting] = field(default_factory=dict)
    """The one setting that would test the advice; empty when there is none."""
    saving: float | None = None
    """What `override` should save, in the same terms as `seconds`."""
    status: Literal["untested", "verified", "refuted"] = "untested"
    verified: Verification | None = None
    experiment: str | None = None
    """What was tried and how it went, also when the experiment failed."""
    patch: str | None = None
    """For a proved change to source that may be shown: a unified diff, for `patch -p1` where it is imported from."""
    in_gap: bool = True
    """False for a cost that the times per unit leave out, such as imports."""
    paths: tuple[CallPath, ...] = ()
    """The stacks that it claims, in the same terms as `seconds`. Two findings share some only if both say so."""
    behind: tuple[CallPath, ...] = ()
    """The cause, if it lies elsewhere: in workers or a late rank, as `thread` says, or in a call that slows others."""
    functions: tuple["Node", ...] = ()
    """Those in `paths` and `behind`."""
    module: str | None = None
    """The `name` of the row of `modules` that it is about."""
    bytes: int | None = None
    """For `memory`: how much more is used. Its `seconds` may be 0."""
    settings: tuple[str, ...] = ()
    """The keys of the `differences` that are its cause."""
    source: SourceDiff | None = None
    """The code of the function that `where` names, or of the one whose change led to it."""
    calls: Calls | None = None
    """None when they were not counted. `evidence` says the same in words."""
    package: PackageChange | None = None
    """The package of that code."""
    changes: tuple[str, ...] = ()
    """The keys of the comparison's `changes` that may be its cause, likeliest first."""
    cause: Cause | None = None
    """What `title`, `evidence` and `advice` are worded from."""


@dataclass(frozen=True, slots=True)
class Node:
    """A function in the aligned call graph. `baseline` and `candidate` are inclusive."""

    id: str
    name: str
    status: Status
    baseline: float
    candidate: float
    baseline_self: float
    candidate_self: float
    layer: str
    """The layer that most of its time belongs to."""
    file: str
    line: int
    low: float | None = None
    high: float | None = None
    """The 95% interval of the change in its inclusive time. None for a function with under 2% of the time."""


@dataclass(frozen=True, slots=True)
class Edge:
    """Time spent in `target` when called directly from `source`."""

    source: str
    target: str
    baseline: float
    candidate: float


@dataclass(frozen=True)
class Graph:
    """Both runs' calls in one graph. It can have cycles, since one function may appear at many depths."""

    nodes: tuple[Node, ...]
    edges: tuple[Edge, ...]


@dataclass(frozen=True, slots=True)
class Difference:
    """A version, setting or variable that is not the same. None stands for absent."""

    key: str
    baseline: Setting
    candidate: Setting


@dataclass(frozen=True, slots=True)
class OperatorTotal:
    """Inclusive time in all, with nested calls counted."""

    count: int
    seconds: float


@dataclass(frozen=True, slots=True)
class OperatorChange:
    """One operator with one set of inputs. Counts, host self time and the device time it launched, per unit."""

    name: str
    shapes: str
    dtypes: str
    baseline_count: float
    candidate_count: float
    baseline: float
    candidate: float
    baseline_device: float
    candidate_device: float
    within_noise: bool = False
    """Whether its change in time may be chance."""


@dataclass(frozen=True, slots=True)
class KernelChange:
    """One kernel, copy or fill by its name. Counts and device time, per unit."""

    name: str
    operators: tuple[str, ...]
    """Those that launched it."""
    baseline_count: float
    candidate_count: float
    baseline: float
    candidate: float


@dataclass(frozen=True)
class Timeline:
    """Step time along a run. In a long run each point stands for several steps."""

    step: tuple[int, ...] = ()
    """The first step of each point, from 0."""
    mean_seconds: tuple[float, ...] = ()
    max_seconds: tuple[float, ...] = ()
    epoch_starts: tuple[int, ...] = ()
    untimed: tuple[tuple[int, int], ...] = ()
    """Half-open ranges of steps that were not timed, such as the operator window's."""
    warmup_steps: int = 0


@dataclass(frozen=True)
class WorkerSummary:
    """DataLoader workers."""

    starts: int
    launches: int
    start_method: str
    functions: dict[str, float]
    """The share of the workers' busy time that each function took, largest first."""


@dataclass(frozen=True, slots=True)
class PaddingSummary:
    """Mean token positions in a row."""

    width: float
    real: float
    longest: float
    batches: int
    """How many batches were counted."""


@dataclass(frozen=True, slots=True)
class RankSummary:
    """One rank's seconds per step, and how they divide."""

    rank: int
    seconds: float
    communication: float
    data: float
    compute: float


@dataclass(frozen=True)
class RunSummary:
    """One side. With repeats, times are means over them."""

    name: str
    """The file or folder that it was read from."""
    source: str
    command: tuple[str, ...]
    wall_seconds: float
    startup_seconds: float
    loop_seconds: float
    teardown_seconds: float
    warmup_seconds: float
    """The one-time excess of the first steps. It is in `loop_seconds`."""
    steps: int | None
    samples: int | None
    epochs: int | None
    seconds_per_unit: float
    profile_weight: float | None
    sampler: str | None
    stack_samples: int
    """Independent stack samples behind the ledger; 0 when spans were timed exactly."""
    ranks: int
    repeats: int
    complete: bool
    cores_in_use: float | None
    device_busy_seconds: float | None
    device: str | None
    bound: Literal["host", "device", "data", "communication"] | None
    operators: dict[str, OperatorTotal]
    workers: WorkerSummary | None
    padding: PaddingSummary | None
    per_rank: tuple[RankSummary, ...]
    timeline: Timeline
    settings: dict[str, Setting]
    warnings: tuple[Notice, ...]
    working_seconds: float = 0.0
    """All that the job did except starting the interpreter, importing, idling, the operator window and exiting."""
    uncounted_seconds: float = 0.0
    """The one-time part of that which `seconds_per_unit` leaves out."""
    import_seconds: float = 0.0
    idle_seconds: float = 0.0
    """What a server spent waiting for requests."""
    tokens: int | None = None
    kernel_count: int | None = None
    """With `kernel_seconds`, over the recording and all ranks together. Copies and fills are not kernels."""
    kernel_seconds: float | None = None
    memory: MemorySummary | None = None
    device_memory: MemorySummary | None = None
    exit_status: int | None = None
    operator_steps: int = 0
    """The steps that torch.profiler saw, from which operators, kernels and modules are scaled to all steps."""
    outside_seconds: float = 0.0
    """Starting and ending the interpreter, exit handlers, and programs that are not Python."""
    counts_imports: bool = False
    counts_outside: bool = False
    """Whether `seconds_per_unit` holds `import_seconds`, and whether it holds `outside_seconds`."""


@dataclass(frozen=True, slots=True)
class WholeCommand:
    """Seconds in all from start to end, less idling and the operator window, for as much work as the candidate did."""

    baseline: float
    candidate: float
    low: float | None
    high: float | None
    """The 95% interval of the candidate's minus the baseline's."""


@dataclass(frozen=True, slots=True)
class Phase:
    """One part of the job, in seconds in all."""

    name: str
    baseline: float
    candidate: float
    baseline_count: int | None
    candidate_count: int | None
    """None when it is unknown."""
    counts: Literal["steps", "passes", "visits"]
    """What is counted: the loop's steps, other calls of the model, or the times that the job entered the phase."""
    in_gap: bool
    """False for a one-time phase that takes as long in both runs, which the times per unit leave out."""


@dataclass(frozen=True, slots=True)
class Work:
    """Whether the runs did the same work; `same` is None when that is unknown."""

    same: bool | None
    message: str
    """Also says why the times are per this unit, and gives the other reading where one is in doubt."""


@dataclass(frozen=True, slots=True)
class Precision:
    """How the intervals were made, and what they could have shown."""

    method: str
    detectable: float | None = None
    """The smallest slowdown that this much data would usually show, as a share of the baseline."""
    more_rounds: int | None = None
    """Further rounds that would settle an open verdict, if the gap is what it seems."""


@dataclass(frozen=True)
class Reproducer:
    """A script that stands alone and shows the gap. It has been run on both sides."""

    name: str
    script: str
    function: str
    """The library's function in which both the job and the script are slower."""
    baseline_seconds: float
    candidate_seconds: float
    """What it printed."""
    reproduce: tuple[str, ...]
    """The commands that run it as the baseline and as the candidate."""


@dataclass(frozen=True)
class Comparison:
    """Two runs, compared."""

    unit: Unit
    baseline: RunSummary
    candidate: RunSummary
    work: Work
    gap: Gap
    verdict: Verdict
    precision: Precision
    layers: tuple[LayerChange, ...]
    """Largest change first."""
    findings: tuple[Finding, ...]
    graph: Graph
    paths: tuple[CallPath, ...]
    operators: tuple[OperatorChange, ...]
    differences: tuple[Difference, ...]
    warnings: tuple[Notice, ...]
    """The comparison's own and both runs'."""
    phases: tuple[Phase, ...] = ()
    kernels: tuple[KernelChange, ...] = ()
    modules: tuple[ModuleChange, ...] = ()
    savings: tuple[Finding, ...] = ()
    """What the candidate spends less on, largest first. `seconds` is what is saved, and there is no advice."""
    bisect: Bisection | None = None
    """The search that chose these two runs, if one did."""
    packages: tuple[PackageChange, ...] = ()
    """Largest change first. Each side sums to its time per unit, with `(script)` for the job's own code and `(other)`
    for time under no package."""
    changes: tuple[Change, ...] = ()
    """Every difference between the runs, blamed or not, likeliest cause first."""
    whole_command: WholeCommand | None = None
    """None unless the runs differ in time that the verdict usually leaves out, such as imports."""
    proof: Proof | None = None
    """The experiments that were made, if any were asked for."""
    reproducer: Reproducer | None = None
    """From `tracediff reproduce`."""


@dataclass(frozen=True)
class Overview:
    """One run by itself. It stands as the candidate in the tables, whose baseline columns are zero."""

    unit: Unit
    run: RunSummary
    layers: dict[str, float]
    graph: Graph
    paths: tuple[CallPath, ...]
    operators: tuple[OperatorChange, ...]
    phases: tuple[Phase, ...] = ()
    kernels: tuple[KernelChange, ...] = ()
    modules: tuple[ModuleChange, ...] = ()
    findings: tuple[Finding, ...] = ()
    """What this run could do without, costliest first."""
    packages: tuple[PackageChange, ...] = ()
