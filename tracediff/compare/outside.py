"""The parts of a command that are no working time: imports, exit handlers, the interpreter and other programs."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np

from tracediff.compare.align import Alignment
from tracediff.compare.packages import version_of
from tracediff.model.frames import Frame
from tracediff.model.results import Phase
from tracediff.profile.classify import EXIT, PROGRAMS
from tracediff.profile.form import Actor, Floats, Label, Mask, Profile, Stage
from tracediff.stats.thresholds import MOST_DRIFT

Kind = Literal["import", "exit_handler", "program", "unseen"]
_Key = TypeVar("_Key", bound=Hashable)

_KINDS: dict[str, Kind] = {EXIT: "exit_handler", PROGRAMS: "program"}
_PHASES: dict[Kind, str] = {
    "import": "imports",
    "exit_handler": "exit handlers",
    "program": "other programs",
    "unseen": "start and end",
}
_LEAST_MODULE_SECONDS = 0.1
"""A module that executes for less has too few samples to show that it changed."""
_MOSTLY = 0.6
"""A module with this share of the growth speaks for the module that imports it."""


@dataclass(frozen=True)
class Cost:
    """One kind of time outside the work, in seconds over the whole run."""

    kind: Kind
    rows: tuple[int, ...]
    baseline: float
    candidate: float
    culprit: int | None
    """The index in `Alignment.frames` of the module, the handler or the program that grew most."""
    line: Frame | None = None
    """For an import: the statement that imports the culprit, as the candidate recorded it."""
    script_line: Frame | None = None
    """For an import: the script's statement that leads to that one."""


def kind_of(label: Label) -> Kind | None:
    """None for working time, and for a server's idling."""
    if label.stage == Stage.IMPORTING:
        return "import"
    return _KINDS.get(label.layer, "unseen") if label.stage == Stage.OUTSIDE else None


def rows_of(profile: Profile, kind: Kind) -> Mask:
    """The job's labels of this kind."""
    return np.array([label.actor == Actor.JOB and kind_of(label) == kind for label in profile.labels], dtype=bool)


def cost_of(alignment: Alignment, kind: Kind) -> Cost:
    """The time of this kind, and what grew in it. Imports that only a cold cache slowed are never the culprit."""
    before, after = (side.mean.by_label() for side in (alignment.baseline, alignment.candidate))
    labels, chosen = alignment.candidate.mean.labels, rows_of(alignment.candidate.mean, kind)
    rows = tuple(np.flatnonzero(chosen).tolist())
    totals = float(before[chosen].sum()), float(after[chosen].sum())
    if kind == "import":
        changed = (after - before) * ~unchanged_imports(alignment)
        growth = changed if changed[chosen].sum() > (1 - _MOSTLY) * (totals[1] - totals[0]) else after - before
        chain = _growing_imports(alignment, rows, growth)
        return Cost(kind, rows, *totals, chain[-1] if chain else None, *_import_lines(alignment, rows, chain))
    depth = int(kind == "exit_handler")  # Its stacks begin with a marker.
    leader = _leader(rows, after - before, lambda row: labels[row].stack[depth : depth + 1])
    return Cost(kind, rows, *totals, leader[0] if leader else None)


def counted_phases(alignment: Alignment) -> tuple[Phase, ...]:
    """A phase for each kind that is in the ledger."""
    sides = (alignment.baseline.mean, alignment.candidate.mean)
    phases = []
    for kind, name in _PHASES.items():
        rows = rows_of(sides[1], kind) & (sides[1].rate > 0)
        before, after = (float(side.by_label()[rows].sum()) for side in sides)
        if before or after:
            phases.append(Phase(name, before, after, None, None, "visits", in_gap=True))
    return tuple(phases)


def unchanged_imports(alignment: Alignment) -> Mask:
    """The labels of import work that is the same in both runs, and whose time therefore measures only the machine.

    That is finding and loading files, and executing a library of the same version. With a cold disk cache or no
    bytecode, `import torch` takes several times as long. A module that computes far longer has changed all the same.
    """
    sides, frames = (alignment.baseline.mean, alignment.candidate.mean), alignment.frames
    labels, unchanged = sides[1].labels, rows_of(sides[1], "import")
    rows = np.flatnonzero(unchanged).tolist()
    loading = {
        row for row in rows if any(frames[leaf].file.startswith("importlib/") for leaf in labels[row].stack[-1:])
    }
    on_cpu = np.array([side.by_label(~side.samples["blocked"]) for side in sides])
    executing = defaultdict[int, Floats](lambda: np.zeros(2))
    for row in set(rows) - loading:
        for module in set(_modules(labels[row], frames)):
            executing[module] += on_cpu[:, row]
    changed = {key for key, both in executing.items() if both.max() > MOST_DRIFT * both.min() + _LEAST_MODULE_SECONDS}

    def is_same_release(frame: Frame) -> bool:
        versions = {version_of(side.run, frame.package) for side in sides}
        return frame.origin == "stdlib" or (frame.origin == "library" and len(versions) == 1)

    for row in rows:
        modules = _modules(labels[row], frames)
        unchanged[row] = changed.isdisjoint(modules) and (
            row in loading or not modules or is_same_release(frames[modules[-1]])
        )
    return unchanged


def _modules(label: Label, frames: Sequence[Frame]) -> tuple[int, ...]:
    """The modules that are being imported, outermost first."""
    return tuple(index for index in label.stack[label.anchor :] if frames[index].name == "<module>")


def _leader(rows: Sequence[int], growth: Floats, key: Callable[[int], _Key], least: float = 0) -> _Key | None:
    """The value of `key` that grew most, if that is by more than `least`."""
    totals = defaultdict[_Key, float](float)
    for row in rows:
        if name := key(row):
            totals[name] += growth[row]
    return max((name for name in totals if totals[name] > least), key=totals.__getitem__, default=None)


def _growing_imports(alignment: Alignment, rows: Sequence[int], growth: Floats) -> tuple[int, ...]:
    """The chain of modules that holds the growth. It ends at the first that the baseline does not import."""
    labels, frames = alignment.candidate.mean.labels, alignment.frames
    chains = {row: _modules(labels[row], frames) for row in rows}
    chain: tuple[int, ...] = ()

    def one_deeper(row: int) -> tuple[int, ...]:
        return chains[row][: len(chain) + 1] if len(chains[row]) > len(chain) else ()

    while deeper := _leader(rows, growth, one_deeper, _MOSTLY * growth[list(rows)].sum() if chain else 0):
        chain, rows = deeper, [row for row in rows if one_deeper(row) == deeper]
        if alignment.status[alignment.nodes[chain[-1]]] != "matched":
            break
    return chain


def _import_lines(
    alignment: Alignment, rows: Sequence[int], chain: tuple[int, ...]
) -> tuple[Frame | None, Frame | None]:
    """The statement that imports the chain's last module, and the script's statement that leads there."""
    labels, recorded = alignment.candidate.mean.labels, alignment.recorded[1]
    under = {row for row in rows if chain and _modules(labels[row], alignment.frames)[: len(chain)] == chain}
    shared = alignment.rows[1].tolist()

    def lines(row: int) -> tuple[Frame | None, Frame | None]:
        stack = recorded.labels[row].stack[: labels[shared[row]].stack.index(chain[-1], labels[shared[row]].anchor)]
        callers = [frame for index in reversed(stack) if (frame := recorded.frames[index]).origin != "stdlib"]
        return next(iter(callers), None), next((frame for frame in callers if frame.origin == "script"), None)

    chosen = [row for row, index in enumerate(shared) if index in under]
    return _leader(chosen, recorded.by_label(), lines) or (None, None)
