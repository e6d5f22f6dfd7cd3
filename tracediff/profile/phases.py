"""Finding the parts of a job: what is being done with the model, and the functions that the job stays in.

A function that runs in every step takes turns with its neighbours from one sample to the next. A phase does not: once
entered, it holds sample after sample.
"""

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tracediff.frameworks.rules import Table
from tracediff.model.frames import Frame
from tracediff.model.run import Column, Run, Stack, column
from tracediff.profile.classify import within
from tracediff.profile.form import Floats, Mask, Mode, Site

Function = tuple[str, str]
"""Its file and its name."""

MODEL_MODES = (Mode.STEPS, Mode.VALIDATION, Mode.INFERENCE)
LEAST_SHARE = 0.02
"""Of the working time, or of a mode's calls. Less is not worth a row of its own."""
_MOST_SHARE_OF_CALLER = 0.9
"""A function with more is its caller's whole work, and no part of it."""
_LEAST_TICKS = 3
_FEWER_THAN_CHANCE = 3
"""A phase is entered at most a third as often as samples in a random order would enter it."""
_LEAST_PASSES_FOR_A_VISIT = 4
"""A function that is entered more often belongs to the step."""
_MOST_DEPTH = 12


def outliner(frames: Sequence[Frame], rules: Table, has_steps: bool) -> Callable[[Stack], list[Function]]:
    """Gives the functions of a stack that may name a phase: the script's own, and each call of its into a library."""
    matching = rules.matcher()

    @functools.cache
    def is_part_of_a_step(index: int) -> bool:
        layer = next((rule.layer for rule in matching(frames[index]) if not rule.inside), "")
        return has_steps and layer != "data.datasets" and within(layer, "compute", "data", "communication", "compile")

    @functools.cache
    def has_a_name(index: int) -> bool:
        return not frames[index].function.startswith("<") and not rules.is_plumbing(frames[index])

    def outline(stack: Stack) -> list[Function]:
        found, from_script = list[Function](), True
        for index in stack:
            frame = frames[index]
            if is_part_of_a_step(index) or len(found) == _MOST_DEPTH:
                break
            if frame.origin == "script" or (from_script and frame.origin == "library"):
                if has_a_name(index) and (frame.file, frame.name) not in found:
                    found.append((frame.file, frame.name))
                from_script = frame.origin == "script" or not has_a_name(index)
        return found

    return outline


def modes_of(run: Run) -> Column:
    """Each sample's `Mode`."""
    time_ns, steps, passes = run.samples.time_ns, run.steps, run.passes
    if not len(steps):
        return np.full(len(time_ns), Mode.NO_MODEL)
    mode = np.where(time_ns < steps.start_ns[0], Mode.SET_UP, Mode.STEPS)
    mode[time_ns >= steps.end_ns[-1]] = Mode.FINISH
    if len(passes):
        row = row_at(passes.start_ns, passes.end_ns, time_ns)
        mode[row >= 0] = _modes_of_passes(run)[row[row >= 0]]
    return mode


def row_at(start_ns: Column, end_ns: Column, time_ns: Column) -> Column:
    """The row that holds each time, or -1."""
    row = np.searchsorted(start_ns, time_ns, side="right") - 1
    return np.where(time_ns < end_ns[row], row, -1) if len(start_ns) else row


def share_out_passes(run: Run, mode: Column, usable: Mask, layers: Sequence[str]) -> Floats:
    """Each sample's share of the calls of the model, so that any set of samples has a count.

    Samples inside the model carry them where there are any, since those are sure to lie under the calling function.
    Those of the backward pass come first for steps: a function that only runs the model forward does not train it.
    `layers` are those of the run's stacks.
    """
    backward, computing = (
        np.array([within(layer, kind) for layer in layers], dtype=bool)[run.samples.stack]
        for kind in ("compute.backward", "compute")
    )
    # A sample's time is known only to a kernel tick, so one from a step may fall into the passes beside it.
    callers = dict[tuple[int, ...], int]()
    caller = column([callers.setdefault(_in_the_script(run, stack), len(callers)) for stack in run.stacks])
    caller = caller[run.samples.stack]
    strayed = (2 * np.bincount(caller, mode == Mode.STEPS) > np.bincount(caller))[caller]
    shares = np.zeros(len(mode))
    for own in MODEL_MODES:
        table = run.steps if own == Mode.STEPS else run.passes
        rows = np.arange(len(table)) if own == Mode.STEPS else np.flatnonzero(_modes_of_passes(run) == own)
        candidates = usable & (mode == own)
        choices = (candidates & (backward if own == Mode.STEPS else computing & ~strayed), candidates & computing)
        carriers = np.flatnonzero(next((choice for choice in choices if choice.any()), candidates))
        if not len(rows) or not len(carriers):
            continue
        time_ns, start_ns, count = run.samples.time_ns[carriers], table.start_ns[rows], table.count[rows]
        row = row_at(start_ns, table.end_ns[rows], time_ns)
        held = np.bincount(row[row >= 0], minlength=len(rows))
        shares[carriers[row >= 0]] = (count / held.clip(1))[row[row >= 0]]
        place, wanted = time_ns.astype(float), start_ns[held == 0].astype(float)
        if own != Mode.STEPS and (row >= 0).any():
            # A stretch with no sample goes with the one whose passes take most nearly as long.
            each = np.log((table.end_ns[rows] - start_ns).clip(1) / count.clip(1))
            order = np.flatnonzero(row >= 0)[np.argsort(each[row[row >= 0]], kind="stable")]
            carriers, place, wanted = carriers[order], each[row[order]], each[held == 0]
        nearest = np.searchsorted((place[1:] + place[:-1]) / 2, wanted)
        np.add.at(shares, carriers[nearest], count[held == 0])
    return shares


def find_sites(
    run: Run, outlines: Sequence[Sequence[Function]], mode: Column, passes: Floats, usable: Mask
) -> dict[Site, tuple[int, Mask]]:
    """The functions that make phases, each with how often it was entered and with the stacks that lie in it."""
    samples, numbers = run.samples, dict[Function, int]()
    chains = np.full((len(outlines), _MOST_DEPTH), -1)
    for row, functions in enumerate(outlines):
        chains[row, : len(functions)] = [numbers.setdefault(function, len(numbers)) for function in functions]
    functions_by_number = list(numbers)
    least_ns = max(_LEAST_TICKS * run.tick_ns, LEAST_SHARE * samples.weight_ns[usable].sum())

    def search(own: Mode, chosen: Column, depth: int) -> Iterator[tuple[Site, int, int]]:
        """Among these samples of one caller, each callee that the job stays in, with its number and its visits."""
        callee, weight_ns = chains[samples.stack[chosen], depth], samples.weight_ns[chosen]
        by_callee = np.bincount(callee + 1, weight_ns)[1:]
        entries = np.bincount(callee[np.append(True, callee[1:] != callee[:-1])] + 1)[1:]
        for number in np.flatnonzero(by_callee >= least_ns).tolist():
            inside = chosen[callee == number]
            share, calls = by_callee[number] / weight_ns.sum(), passes[chosen].sum()
            divides = share < _MOST_SHARE_OF_CALLER or passes[inside].sum() < calls / 2
            by_chance = by_callee[number] / run.tick_ns * (1 - share)
            stays = entries[number] <= max(1, by_chance / _FEWER_THAN_CHANCE)
            if divides and not (stays and (not calls or entries[number] * _LEAST_PASSES_FOR_A_VISIT <= calls)):
                continue
            absences = np.diff(inside)[np.diff(inside) > 1] - 1
            # Where the job is away for less than a few samples, it may also have been away between two of them.
            visits = 1 + len(absences) if not len(absences) or np.median(absences) >= _LEAST_TICKS else 0
            yield Site(*functions_by_number[number], own, bool(divides)), number, visits
            if depth + 1 < _MOST_DEPTH:
                yield from search(own, inside, depth + 1)

    sites = {}
    for own in map(Mode, np.unique(mode[usable]).tolist()):
        for site, number, visits in search(own, np.flatnonzero(usable & (mode == own)), 0):
            sites[site] = visits, (chains == number).any(axis=1)
    return sites


def _in_the_script(run: Run, stack: Stack) -> tuple[int, ...]:
    return tuple(index for index in stack if run.frames[index].origin == "script")


def _modes_of_passes(run: Run) -> Column:
    return column(np.where(run.passes.evaluating != 0, Mode.VALIDATION, Mode.INFERENCE))
