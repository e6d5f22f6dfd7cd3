"""How much of the two commands the verdict is about, and the estimator that judges it.

The verdict is about the working time, since imports that both runs pay would dilute the gap and add their noise. But it
must not contradict a stopwatch. So what it leaves out is compared too, and counts when that is where the runs differ.
"""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from tracediff.compare import outside
from tracediff.compare.align import Alignment
from tracediff.compare.ledger import open_ledgers, same_model_work
from tracediff.compare.summary import affects_operators, differences
from tracediff.compare.work import Basis, is_whole_job
from tracediff.model.errors import TracediffError
from tracediff.model.results import Unit, WholeCommand, Work
from tracediff.profile.form import Mask, Profile, Stage
from tracediff.stats.choice import choose_estimator, moves_the_total, rests_on_single_runs
from tracediff.stats.drift import estimate_drift, waiting_share
from tracediff.stats.estimator import Estimator
from tracediff.stats.single import BesideSameWork
from tracediff.stats.thresholds import (
    BUSY_SHARE,
    MOST_DRIFT,
    NO_DIFFERENCE_WITHIN,
    ONCE_RATIO,
    ONCE_SLACK_SECONDS,
    VERDICT_WITHOUT_INTERVAL,
)

_LEAST_SECONDS = 0.02
"""Starting a process varies by about this much. Less is no work to compare, and no difference."""
_LEAST_SHARE = 0.02
"""Of the command. A smaller difference moves no verdict."""
_NOTABLE_PROGRAMS = 0.1
"""Of the working time. With less, the other programs are a shell or a launcher that only starts Python."""
_SAME_AMOUNT = 0.02


@dataclass(frozen=True, eq=False)
class Scope:
    """The unit, and both sides scaled to it."""

    basis: Basis
    alignment: Alignment
    whole_command: WholeCommand | None = None


def choose_scope(alignment: Alignment, basis: Basis, counted: Mask, asked: Unit | None) -> Scope:
    """`counted` are the labels of the one-time costs that belong in a time per step."""
    sides = (alignment.baseline.mean, alignment.candidate.mean)
    if asked not in (None, "run") or not all(map(is_whole_job, sides)):
        return Scope(basis, open_ledgers(alignment, basis, counted))
    imports, rest = (sides[1].own & (sides[1].stage == stage) for stage in (Stage.IMPORTING, Stage.OUTSIDE))
    programs, working = outside.rows_of(sides[1], "program"), sides[1].own & (sides[1].stage <= Stage.AFTER)
    same_amount = math.isclose(*map(basis.units, sides), rel_tol=_SAME_AMOUNT)

    def scope(rows: Mask, reason: str = "") -> Scope:
        chosen = _per_run(basis, reason) if reason and same_amount else basis
        return Scope(chosen, open_ledgers(alignment, chosen, rows))

    if basis.unit == "run":
        counted = working
        if any(_seconds(side, programs) > _NOTABLE_PROGRAMS * side.working_seconds + _LEAST_SECONDS for side in sides):
            counted = working | rest
    if max(_seconds(side, counted | (side.stage == Stage.STEADY)) for side in sides) < _LEAST_SECONDS or not all(
        _seconds(side, working | counted) for side in sides
    ):
        return scope(working | imports | rest)
    usual = scope(counted)
    # A set-up may grow with the run, as making its data does, so it says nothing when one run is longer.
    set_up = working & (sides[1].stage != Stage.STEADY) & same_amount
    parts = [rows & ~counted for rows in (imports, rest, set_up)]
    estimator = estimator_for(usual.basis, usual.alignment)
    growth = [_plain_growth(alignment, rows, estimator.verdict() == "no_difference") for rows in parts]
    if not any(growth):
        return usual
    whole = scope(working | imports | rest, "Imports, exit or other programs differ, so whole commands are compared.")
    chosen = usual
    if not _shows_a_gap(estimator, sum(growth)):
        only_set_up = scope(working | counted, "The work outside the loop differs, so whole runs are compared.")
        chosen = whole if growth[0] or growth[1] else only_set_up
    elif growth[1] and (_seconds(sides[1], programs) - _seconds(sides[0], programs)) / growth[1] > 1 / 2:
        chosen = scope(working | rest, "The programs that are not Python differ, so whole runs are compared.")
    return dataclasses.replace(chosen, whole_command=_whole_command(whole))


def estimator_for(basis: Basis, alignment: Alignment) -> Estimator:
    """The estimator for two sides that have been scaled to their unit."""
    for side in (alignment.baseline, alignment.candidate):
        if side.mean.total <= 0:
            status = side.mean.run.exit_status
            why = f" Its command ended with status {status} before it did any work." if status else ""
            raise TracediffError(f"{side.name} covers no time, so there is nothing to compare.{why}")
    candidate = alignment.candidate.mean
    has_imports = candidate.rate[candidate.stage == Stage.IMPORTING].any()
    if not (has_imports and rests_on_single_runs(alignment.baseline, alignment.candidate)):
        return _with_drift(basis, alignment)
    unchanged = outside.unchanged_imports(alignment)
    changed = alignment.each(lambda profile: profile.without(unchanged))
    if min(changed.baseline.mean.total, changed.candidate.mean.total) <= 0:
        return _with_drift(basis, alignment)
    rest = _with_drift(basis, changed)
    return BesideSameWork(alignment.baseline, alignment.candidate, rest.drift, rest)


def _with_drift(basis: Basis, alignment: Alignment) -> Estimator:
    before, after = alignment.baseline.mean, alignment.candidate.mean
    changed = differences(before.run, after.run)
    comparable = before.totals.steps and after.totals.steps and not any(map(affects_operators, changed))
    if abs(waiting_share(after) - waiting_share(before)) >= BUSY_SHARE:
        # The job's own workers may be what takes its cores.
        comparable = comparable and all(row.key != "dataloader.num_workers" for row in changed)
    # Another release of a library may run the same operators through slower Python, which is not the machine.
    released = {row.key for row in changed}
    matched = {
        index
        for index, (node, frame) in enumerate(zip(alignment.nodes, alignment.frames, strict=True))
        if alignment.status[node] == "matched" and f"version.{frame.package}" not in released
    }
    drift = estimate_drift(before, after, matched, same_model_work(before, after, basis) if comparable else False)
    return choose_estimator(alignment.baseline, alignment.candidate, drift)


def _plain_growth(alignment: Alignment, rows: Mask, looks_equal: bool) -> float:
    """The candidate's extra seconds under these labels, or 0 if that may be noise.

    When the work `looks_equal`, a large change counts even so, since `no_difference` would contradict a stopwatch.
    """
    baseline, candidate = alignment.baseline, alignment.candidate
    if not rows.any():
        return 0.0
    machine = 1.0
    if single := rests_on_single_runs(baseline, candidate):
        unchanged = outside.unchanged_imports(alignment)
        rows, control = rows & ~unchanged, [_seconds(side.mean, unchanged) for side in (baseline, candidate)]
        if min(control) > ONCE_SLACK_SECONDS:
            machine = min(max(control[1] / control[0], 1 / MOST_DRIFT), MOST_DRIFT)
    before, after = (_seconds(side.mean, rows) for side in (baseline, candidate))
    command = min(_seconds(side.mean, side.mean.stage != Stage.IDLE) for side in (baseline, candidate))
    if abs(after - before) < max(_LEAST_SHARE * command, _LEAST_SECONDS):
        return 0.0
    if single:
        less, more = (before * max(1, machine), after) if after > before else (after / min(1, machine), before)
        plain = more > ONCE_RATIO * less + ONCE_SLACK_SECONDS
        large = more - less > max(NO_DIFFERENCE_WITHIN * command, ONCE_SLACK_SECONDS)
    else:
        plain = moves_the_total(baseline, candidate, lambda profile: _seconds(profile, rows), command)
        large = abs(after - before) > NO_DIFFERENCE_WITHIN * command
    return after - before if plain or (large and looks_equal) else 0.0


def _shows_a_gap(estimator: Estimator, growth_elsewhere: float) -> bool:
    """Whether the working time has an answer of its own.

    A layer that plainly grew in an undecided total is one, as when compiling was added with its imports. A slight gap
    is none if the rest of the command moved the other way, and by more.
    """
    baseline, candidate = estimator.baseline.mean, estimator.candidate.mean
    delta = candidate.total - baseline.total
    if estimator.verdict() == "undecided":
        return abs(estimator.plain_change_in_layers()) > VERDICT_WITHOUT_INTERVAL * baseline.total
    slight = abs(delta) < VERDICT_WITHOUT_INTERVAL * min(baseline.total, candidate.total)
    outweighed = delta * (delta * candidate.units + growth_elsewhere) < 0
    return estimator.shows_a_gap() and not (slight and outweighed)


def _per_run(basis: Basis, reason: str) -> Basis:
    work = Work(basis.work.same, f"{basis.work.message} {reason}")
    return basis if basis.unit == "run" else dataclasses.replace(basis, unit="run", all_ranks=False, work=work)


def _whole_command(scope: Scope) -> WholeCommand:
    baseline, candidate = scope.alignment.baseline.mean, scope.alignment.candidate.mean
    gap = estimator_for(scope.basis, scope.alignment).total_gap()
    low, high = (None if bound is None else bound * candidate.units for bound in (gap.low, gap.high))
    return WholeCommand(baseline.total * candidate.units, candidate.total * candidate.units, low, high)


def _seconds(profile: Profile, rows: Mask) -> float:
    return float(np.sum(profile.by_label()[rows & profile.own]))
