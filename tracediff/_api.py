"""The public API. It can grow and never shrink, so results give plain values and keep the engine's classes private.

The engine and the reports are imported when first used: `import tracediff` happens inside the job being measured.
"""

from __future__ import annotations

import importlib
import os
from collections.abc import Iterable
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from tracediff.model.errors import TracediffError

if TYPE_CHECKING:
    from tracediff.model import results
    from tracediff.profile.sides import Side

StrPath = str | os.PathLike[str]
_Value = TypeVar("_Value")
Records = list[dict[str, Any]]

_FORMATS = {".html": "html", ".md": "markdown", ".json": "json", ".svg": "svg"}


class _Result:
    """What one run and a comparison have in common."""

    _keep_private: bool

    @property
    def _result(self) -> results.Comparison | results.Overview:
        raise NotImplementedError

    def _shown(self, result: _Value) -> _Value:
        from tracediff.model.redact import redact

        return result if self._keep_private else redact(result)

    @property
    def unit(self) -> results.Unit:
        """What the times are per."""
        return self._result.unit

    def warnings(self) -> Records:
        """The caveats: `id` and `message`."""
        from tracediff.report.wording import caveats

        return _records(caveats(self._result))

    def findings(self) -> Records:
        """Costs with their evidence and advice, costliest first."""
        from tracediff.report.json import findings

        return _records(findings(self._result.findings))

    def phases(self) -> Records:
        """The parts of the job, with their seconds in all and their counts. One run stands as the candidate."""
        return _records(self._result.phases)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` writes."""
        from tracediff.report.json import document

        return document(self._result)

    def to_markdown(self) -> str:
        """A body for a GitHub issue."""
        return self._render("markdown")

    def save(self, path: StrPath) -> None:
        """Write a report. The name's ending chooses the format: `.html`, `.md`, `.json` or `.svg`."""
        from tracediff.model.files import write_atomically

        target = Path(path)
        if target.suffix.lower() not in _FORMATS:
            raise TracediffError(f"Cannot write {target}: end the name in one of {', '.join(_FORMATS)}.")
        write_atomically(target, self._render(_FORMATS[target.suffix.lower()]).encode())

    def __repr__(self) -> str:
        from tracediff.report import terminal

        return terminal.render(self._result, width=100, colour=False).rstrip()

    def _repr_html_(self) -> str:
        return self._render("notebook")

    def _render(self, output: str) -> str:
        return str(importlib.import_module(f"tracediff.report.{output}").render(self._result))


class Run(_Result):
    """One run, or several repeats or ranks of it. `load` makes these."""

    def __init__(self, side: Side, keep_private: bool = False) -> None:
        self._side, self._keep_private = side, keep_private

    @cached_property
    def _result(self) -> results.Overview:
        from tracediff.engine import overview

        return self._shown(overview(self._side))

    @property
    def seconds_per_unit(self) -> float:
        """The loop's time for each `unit`."""
        return self._result.run.seconds_per_unit

    def layers(self) -> Records:
        """`id` and `seconds`, largest first. They add up to `seconds_per_unit`."""
        from tracediff.report.waterfall import changes

        return [{"id": layer.id, "seconds": layer.candidate} for layer in changes(self._result)]

    def functions(self) -> Records:
        """`name`, `file`, `line`, `layer`, inclusive `seconds` and `self_seconds`."""
        columns = {"candidate": "seconds", "candidate_self": "self_seconds"}
        return _picked(self._result.graph.nodes, ("name", "file", "line", "layer"), columns)

    def operators(self) -> Records:
        """`name`, `shapes`, `dtypes`, `count`, `self_seconds` on the host and `device_seconds`."""
        columns = {"candidate_count": "count", "candidate": "self_seconds", "candidate_device": "device_seconds"}
        return _picked(self._result.operators, ("name", "shapes", "dtypes"), columns)

    def kernels(self) -> Records:
        """`name`, the `operators` that launched it, `count` and `seconds` on the device."""
        return _picked(
            self._result.kernels, ("name", "operators"), {"candidate_count": "count", "candidate": "seconds"}
        )


class Comparison(_Result):
    """Two runs, compared. `compare` makes these. Records have the fields of the JSON output."""

    def __init__(self, comparison: results.Comparison, keep_private: bool = False) -> None:
        self._keep_private = keep_private
        self._comparison = self._shown(comparison)

    @property
    def _result(self) -> results.Comparison:
        return self._comparison

    @property
    def verdict(self) -> Literal["slower", "faster", "no_difference", "undecided"]:
        """How the candidate stands to the baseline."""
        return self._result.verdict

    @property
    def gap(self) -> float:
        """Candidate minus baseline, in seconds for each `unit`."""
        return self._result.gap.delta

    @property
    def interval(self) -> tuple[float, float] | None:
        """The gap's 95% interval, or None when the input allows no estimate."""
        gap = self._result.gap
        return None if gap.low is None or gap.high is None else (gap.low, gap.high)

    def layers(self) -> Records:
        """Each layer's time on both sides, largest change first. The changes add up to `gap`."""
        return _records(self._result.layers)

    def functions(self) -> Records:
        """Each function's inclusive and self time on both sides."""
        return _records(self._result.graph.nodes)

    def operators(self) -> Records:
        """Calls and time on both sides, for each operator and set of inputs."""
        return _records(self._result.operators)

    def kernels(self) -> Records:
        """Launches and device time on both sides, for each kernel."""
        return _records(self._result.kernels)

    def differences(self) -> Records:
        """Versions and settings that differ."""
        return _records(self._result.differences)


def capture(path: StrPath, *, operators: bool = True) -> AbstractContextManager[object]:
    """Record the `with` block in this process, and write a capture to `path` when it ends.

    `operators=False` leaves out the short torch.profiler window.
    """
    from tracediff.capture.block import record_block

    return record_block(Path(path), operators=operators)


def load(path: StrPath, *, rules: Iterable[StrPath] = (), keep_private: bool = False) -> Run:
    """Read a capture, another tool's trace, or a folder of ranks or repeats.

    `rules` are files of further layer rules. `keep_private` leaves paths, names and secrets in.
    """
    from tracediff.profile.sides import load_side

    files = [rules] if isinstance(rules, str | os.PathLike) else rules
    return Run(load_side(Path(path), rules=[Path(file) for file in files], keep_private=keep_private), keep_private)


def compare(baseline: Run | StrPath, candidate: Run | StrPath, *, per: results.Unit | None = None) -> Comparison:
    """Explain the gap between two runs, each given as a path or as what `load` returned.

    `per` is `run`, `step`, `sample` or `token`, and overrules the choice of the unit.
    """
    from tracediff import engine
    from tracediff.profile.sides import check_current

    if per not in (None, "run", "step", "sample", "token"):
        raise TracediffError(f"Times can be per run, step, sample or token, and not per {per!r}.")
    first, second = (run if isinstance(run, Run) else load(run) for run in (baseline, candidate))
    check_current(first._side, second._side)
    return Comparison(engine.compare(first._side, second._side, per=per), first._keep_private or second._keep_private)


def _records(items: Iterable[object]) -> Records:
    from tracediff.report.json import plain

    return list(plain(list(items)))


def _picked(items: Iterable[object], kept: tuple[str, ...], renamed: dict[str, str]) -> Records:
    columns = {**{name: name for name in kept}, **renamed}
    return [{new: record[old] for old, new in columns.items()} for record in _records(items)]
