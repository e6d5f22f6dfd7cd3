"""What a run says of itself beside its samples, and the rule by which each such fact is merged.

No rule depends on the order of the runs, so renaming files changes nothing.
"""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from tracediff.model.builder import StackTable
from tracediff.model.code import CallCounts, Code, joined
from tracediff.model.run import Device, Memory, Module, NativeStacks, Notice, Operator, Padding, Run, Workers
from tracediff.profile.modules import added, larger

_Value = TypeVar("_Value", bound=Hashable)

ROUND_COUNTER = "round"
"""In the counters of runs that were interleaved. Runs of one round hold the same value."""

REDUCED = ("samples", "steps", "passes", "periods", "threads")
"""These become a profile's samples, and are not kept as facts."""
BY_VOTE = ("source", "sampler", "clock", "world_size")
BY_MEAN = ("wall_ns", "tick_ns")
BY_OWN_RULE = (
    *("frames", "stacks", "operators", "operator_steps", "device", "padding", "workers", "rank", "command"),
    *("exit_status", "complete", "profile_weight", "settings", "counters", "notices", "code", "calls"),
    *("modules", "memory", "device_memory", "compiler", "waits", "native"),
)


@dataclass(frozen=True)
class Counters:
    """The clocks and counts that the engine goes by. Zero stands for unknown."""

    span_ns: int = 0
    """The time over which the other clocks ran."""
    span_steps: int = 0
    cpu_ns: int = 0
    system_ns: int = 0
    """The part of `cpu_ns` in the kernel."""
    page_faults: int = 0
    loop_cpu_ns: int = 0
    waiting_for_core_ns: int = 0
    sampler_ns: int = 0
    forwards: int = 0
    backwards: int = 0
    evaluations: int = 0
    updates: int = 0
    tokens: int = 0
    graph_nodes: int = 0
    """Operators that were recorded for a backward pass."""
    round: int = 0
    started: int = 0
    """The date on which the command began, in Unix seconds."""
    young_collections: int = 0
    full_collections: int = 0
    thread_ns: dict[str, int] = dataclasses.field(default_factory=dict)
    """The CPU time of each other Python thread, by the function that it runs."""
    compilations: dict[str, int] = dataclasses.field(default_factory=dict)
    """How often each function was compiled."""

    def share(self, ns: float) -> float:
        """A clock over the time that it ran."""
        return ns / self.span_ns if self.span_ns else 0.0

    @property
    def background(self) -> float:
        """Cores that the job's other Python threads kept busy."""
        return self.share(sum(self.thread_ns.values()))


def counters(run: Run) -> Counters:
    """`Run.counters`, by name."""
    own = run.counters
    plain: dict[str, Any] = {field.name: own[field.name] for field in dataclasses.fields(Counters) if field.name in own}
    plain["young_collections"], plain["full_collections"] = (own.get(f"gc.collections.{age}", 0) for age in (0, 2))
    for name, prefix in (("thread_ns", "thread."), ("compilations", "compilations.")):
        plain[name] = {key.removeprefix(prefix): value for key, value in own.items() if key.startswith(prefix)}
    return Counters(**plain)


def facts_of(run: Run) -> Run:
    """The run without the tables that grow with its length."""
    empty = Run(run.source, run.wall_ns)
    dropped = (*REDUCED, *(() if run.device and run.device.syncs else ("frames", "stacks")))
    workers = run.workers and Workers(run.workers.starts, run.workers.launches, run.workers.start_method)
    return dataclasses.replace(run, workers=workers, **{name: getattr(empty, name) for name in dropped})


class Facts:
    """The facts of ranks or repeats that arrive one at a time, in memory that does not grow with their number.

    Names and settings go by vote, and clocks and counts are averaged. Operators and device work are added up, with
    the steps that they cover, so that a call that only one rank makes is not rounded away. Any run's caveat is kept.
    """

    def __init__(self) -> None:
        self._count = 0
        self._votes: defaultdict[Hashable, Counter[Any]] = defaultdict(Counter)
        self._sums: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._tables: defaultdict[str, defaultdict[Any, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
        self._notices: dict[str, Notice] = {}
        self._weight: float | None = None
        self._code: Code | None = None
        self._calls: CallCounts | None = None
        self._native: NativeStacks | None = None
        self._modules: tuple[Module, ...] = ()
        self._memory: Memory | None = None
        self._device_memory: Memory | None = None

    def add(self, run: Run) -> None:
        """Take one more in."""
        self._count += 1
        for name in (*BY_VOTE, "exit_status", "complete"):
            self._votes[name][getattr(run, name)] += 1
        self._votes["command"][run.rank, run.command] += 1
        self._votes["round"][run.counters.get(ROUND_COUNTER)] += 1
        for key, value in run.settings.items():
            self._votes["settings", key][value] += 1
        self._sums["run"].update({name: getattr(run, name) for name in (*BY_MEAN, "operator_steps")})
        self._sums["counters"].update(run.counters)
        if run.profile_weight is not None:
            self._weight = (self._weight or 0) + run.profile_weight
        for notice in run.notices:
            self._notices[notice.id] = min(notice, self._notices.get(notice.id, notice), key=lambda one: one.message)
        self._modules = added(self._modules, run.modules)
        self._memory = larger(self._memory, run.memory)
        self._device_memory = larger(self._device_memory, run.device_memory)
        self._code = joined(self._code, run.code)
        self._calls = max(filter(None, (self._calls, run.calls)), key=lambda own: own.coverage, default=None)
        self._native = max(filter(None, (self._native, run.native)), key=lambda own: sum(own.counts), default=None)
        for name in ("operators", "compiler", "waits"):
            self._add_rows(name, getattr(run, name), run)
        for name in ("padding", "workers", "device"):
            if part := getattr(run, name):
                self._add_part(name, part, run)

    def result(self) -> Run:
        """The merged facts."""
        votes, table = self._votes, StackTable()
        lowest = min(rank for rank, _ in votes["command"])
        commands = Counter({command: count for (rank, command), count in votes["command"].items() if rank == lowest})
        means = {key: round(value / self._count) for key, value in sorted(self._sums["counters"].items())}
        if len(votes["round"]) > 1:
            means.pop(ROUND_COUNTER, None)
        device = self._part("device", Device, table, pooled=True)
        return Run(
            **{name: _winner(votes[name]) for name in BY_VOTE},
            **{name: self._sums["run"][name] // self._count for name in BY_MEAN},  # type: ignore[arg-type]
            operators=self._rows("operators", table),
            operator_steps=self._sums["run"]["operator_steps"],
            device=device,
            frames=table.frames,
            stacks=table.stacks,
            padding=self._part("padding", Padding, table, pooled=True),
            workers=self._part("workers", Workers, table, pooled=False),
            rank=lowest,
            command=_winner(commands),
            exit_status=max(votes["exit_status"], key=lambda status: (bool(status), status is not None, status)),
            complete=all(votes["complete"]),
            profile_weight=self._weight and self._weight / self._count,
            settings={key[1]: _winner(own) for key, own in votes.items() if isinstance(key, tuple)},
            counters=means,
            code=self._code,
            calls=self._calls,
            compiler=self._rows("compiler", table),
            waits=self._rows("waits", table),
            native=self._native,
            modules=self._modules,
            memory=self._memory,
            device_memory=self._device_memory,
            notices=tuple(notice for _, notice in sorted(self._notices.items())),
        )

    def _add_part(self, name: str, part: Any, run: Run) -> None:
        self._sums["parts"][name] += 1
        for field, value in _fields(part):
            if isinstance(value, int):
                self._sums[name][field] += value
            elif isinstance(value, str):
                self._votes[f"{name}.{field}"][value] += 1
            elif isinstance(value, tuple) and field not in ("launches", "exposures"):  # The samples now hold those.
                self._add_rows(f"{name}.{field}", value, run)

    def _part(self, name: str, kind: Any, table: StackTable, pooled: bool) -> Any:
        if not (count := self._sums["parts"][name]):
            return None
        values: dict[str, Any] = {key: n if pooled else round(n / count) for key, n in self._sums[name].items()}
        for field in dataclasses.fields(kind):
            if (key := f"{name}.{field.name}") in self._votes:
                values[field.name] = _winner(self._votes[key])
            elif key in self._tables:
                values[field.name] = self._rows(key, table)
        return kind(**values)

    def _add_rows(self, name: str, rows: Iterable[Operator | Any], run: Run) -> None:
        """Rows with the same names and the same stack are one."""
        for row in rows:
            fields = dict(_fields(row))
            if "stack" in fields:
                fields["stack"] = tuple(run.frames[index] for index in run.stacks[fields["stack"]])
            numbers = {field: value for field, value in fields.items() if isinstance(value, int)}
            key = tuple(item for item in fields.items() if item[0] not in numbers)
            self._tables[name][type(row), key].update(numbers)

    def _rows(self, name: str, table: StackTable) -> tuple[Any, ...]:
        rows = []
        for (kind, key), numbers in sorted(self._tables[name].items(), key=lambda item: repr(item[0])):
            fields = dict(key)
            if "stack" in fields:
                fields["stack"] = table.stack(map(table.frame, fields["stack"]))
            rows.append(kind(**fields, **numbers))
        return tuple(rows)


def _fields(part: Any) -> list[tuple[str, Any]]:
    return [(field.name, getattr(part, field.name)) for field in dataclasses.fields(part)]


def _winner(votes: Counter[_Value]) -> _Value:
    return min(votes, key=lambda value: (-votes[value], repr(value)))
