"""Dividing both runs into the same phases. A function that makes a phase in either run makes one in both."""

import dataclasses
from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tracediff.compare.align import Alignment
from tracediff.model.results import Phase
from tracediff.profile.facts import counters
from tracediff.profile.form import Floats, Label, Mode, Profile, Site, Stage
from tracediff.profile.phases import LEAST_SHARE, MODEL_MODES, Function, outliner

_Key = tuple[Function | None, Mode | None]
"""The function, if the phase has one, and the mode, unless that function makes no calls of the model."""

_MODES = {
    Mode.STEPS: "main loop",
    Mode.VALIDATION: "validation",
    Mode.INFERENCE: "inference",
    Mode.SET_UP: "set-up",
    Mode.FINISH: "finish",
    Mode.NO_MODEL: "script",
}
_PASS_MODES = (Mode.VALIDATION, Mode.INFERENCE)
_STRAY_PASSES = 2
_NAMING_SHARE = 0.8
"""A function names a phase if it holds this much of the phase, and the phase this much of it."""
_RECURRING_SHARE = 0.25
"""With this much of its time inside the loop, a phase's first and last visits are not one-time costs."""


@dataclass(frozen=True, eq=False)
class Phases:
    """The alignment with a phase in every label, and each phase's counts on both sides."""

    alignment: Alignment
    counts: dict[str, tuple[Literal["steps", "passes", "visits"], int | None, int | None]]

    def describe(self, in_gap: Container[str], alone: bool = False) -> tuple[Phase, ...]:
        """The phases that took any time. A run by itself stands as the candidate."""
        before, after = (seconds_by_phase(side.mean) for side in (self.alignment.baseline, self.alignment.candidate))
        return tuple(
            Phase(name, 0.0 if alone else before[name], after[name], None if alone else old, new, noun, name in in_gap)
            for name, (noun, old, new) in self.counts.items()
            if before[name] or after[name]
        )


def seconds_by_phase(profile: Profile) -> defaultdict[str, float]:
    """The working time, in all."""
    found = defaultdict[str, float](float)
    for label, seconds in zip(profile.labels, _working(profile).tolist(), strict=True):
        found[label.phase] += seconds
    return found


def match_phases(alignment: Alignment) -> Phases:
    """Label the time with its phases, and count them."""
    if any(_lacks_passes(side.mean) for side in (alignment.baseline, alignment.candidate)):
        alignment = _without_passes(alignment)
    sides = (alignment.baseline.mean, alignment.candidate.mean)
    labels, frames = sides[1].labels, alignment.frames
    outline = outliner(frames, sides[1].rules, any(side.totals.steps for side in sides))
    seconds = np.array([_working(side) for side in sides])
    passes = np.array([side.by_label(value="passes") * side.own for side in sides])
    outlines = [outline(label.stack) if label.stage <= Stage.AFTER else [] for label in labels]
    keys = _keys(labels, outlines, {site for side in sides for site in side.sites if site.divides}, passes)
    rows: defaultdict[_Key, list[int]] = defaultdict(list)
    for row, key in enumerate(keys):
        rows[key].append(row)
    names: dict[_Key, str] = {}
    counts, recurring, calls = {}, set(), _calls(labels, rows, passes)
    steady = sides[1].stage == Stage.STEADY
    for key in sorted(rows, key=lambda key: _place_in_the_job(labels, rows[key], seconds)):
        function = key[0] or _naming_function(rows[key], outlines, seconds)
        if (
            not key[0]
            and key[1] in MODEL_MODES
            and not any(passes[:, row].any() for row in rows[key] if function in outlines[row])
        ):
            function = None  # It takes most of a step, but the steps do not run in it.
        # A function that runs only before the loop, or only after it, says so.
        modes = {labels[row].mode for row in rows[key]}
        mode = modes.pop() if key[1] is None and modes in ({Mode.SET_UP}, {Mode.FINISH}) else key[1]
        name = _name(function, mode, training=any(counters(side.run).backwards > 1 for side in sides))
        names[key] = name = f"{name} in {function[0]}" if name in counts and function else name
        counts[name] = _count(key, sides, calls[key], seconds[:, rows[key]].sum(axis=1))
        own = seconds[:, rows[key]]
        if key[1] != Mode.STEPS and (own[:, steady[rows[key]]].sum(axis=1) > _RECURRING_SHARE * own.sum(axis=1)).any():
            recurring.add(name)
    phase_of = {label: names[key] for label, key in zip(labels, keys, strict=True)}

    def change(label: Label) -> Label:
        again = phase_of[label] in recurring and label.stage in (Stage.BEFORE, Stage.AFTER)
        return label._replace(phase=phase_of[label], stage=Stage.STEADY if again else label.stage)

    return Phases(alignment.relabelled(change), counts)


def _lacks_passes(profile: Profile) -> bool:
    """Older captures, which hold no code, do not say when a training run made passes that belong to no step."""
    own = counters(profile.run)
    placed = profile.by_label(value="passes")[[label.mode in _PASS_MODES for label in profile.labels]].any()
    return bool(own.forwards) and own.backwards > 1 and not placed and profile.run.code is None


def _without_passes(alignment: Alignment) -> Alignment:
    """Neither run tells its passes from its steps, so that both are divided by their functions alone."""

    def uncounted(profile: Profile) -> Profile:
        samples = profile.samples.copy()
        samples["passes"][np.isin([label.mode for label in profile.labels], _PASS_MODES)[samples["label"]]] = 0
        return dataclasses.replace(profile, samples=samples)

    def change(label: Label) -> Label:
        mode = {Stage.BEFORE: Mode.SET_UP, Stage.AFTER: Mode.FINISH}.get(label.stage, Mode.STEPS)
        return label._replace(mode=mode) if label.mode in _PASS_MODES else label

    return alignment.each(uncounted).relabelled(change)


def _working(profile: Profile) -> Floats:
    return profile.by_label() * profile.own * (profile.stage <= Stage.AFTER)


def _keys(labels: Sequence[Label], outlines: list[list[Function]], sites: set[Site], passes: Floats) -> list[_Key]:
    """A site holds in the mode where it was found. Outside the loop all hold, so that a last visit joins the others."""
    anywhere = {(site.file, site.name) for site in sites}
    functions = [
        next(
            (
                function
                for function in reversed(own)
                if (Site(*function, label.mode) in sites if label.mode in MODEL_MODES else function in anywhere)
            ),
            None,
        )
        for label, own in zip(labels, outlines, strict=True)
    ]
    held = defaultdict[_Key, float](float)
    in_mode = defaultdict[Mode | None, float](float)
    for label, function, count in zip(labels, functions, passes.sum(axis=0).tolist(), strict=True):
        held[function, label.mode] += count
        in_mode[label.mode] += count
    # A phase that merely holds a sample of some module, as a metric does, is given a stray call or two.
    calling = {key for key, count in held.items() if count > max(_STRAY_PASSES, LEAST_SHARE * in_mode[key[1]])}
    usual = {key[0]: key for key in sorted(calling, key=held.__getitem__)}
    keys = [
        (function, label.mode)
        if function is None or (function, label.mode) in calling
        else usual.get(function, (function, None))
        for label, function in zip(labels, functions, strict=True)
    ]
    return _with_one_loop(keys, passes)


def _with_one_loop(keys: list[_Key], passes: Floats) -> list[_Key]:
    """As many steps that lie in other functions are one loop, which the samples happened to see in different places."""
    steps = defaultdict[_Key, Floats](lambda: np.zeros(2))
    for row, key in enumerate(keys):
        if key[1] == Mode.STEPS:
            steps[key] += passes[:, row]
    before, after = sum(steps.values(), np.zeros(2)).tolist()
    moved = max((abs(own[1] - own[0]) for own in steps.values()), default=0)
    if abs(after - before) > LEAST_SHARE * before or moved < before / 2:
        return keys
    return [(None, Mode.STEPS) if key[1] == Mode.STEPS else key for key in keys]


def _calls(labels: Sequence[Label], rows: dict[_Key, list[int]], passes: Floats) -> defaultdict[_Key, Floats]:
    """Both sides' calls of the model in each phase. Strays go to the phase that makes the most calls of their mode."""
    calls: defaultdict[_Key, Floats] = defaultdict(lambda: np.zeros(2))
    for mode in MODEL_MODES:
        own = {key: passes[:, members].sum(axis=1) for key, members in rows.items() if key[1] == mode}
        if own:
            strays = passes[:, [label.mode == mode for label in labels]].sum(axis=1) - sum(own.values())
            own[max(own, key=lambda key: own[key].sum())] += strays
            calls |= own
    return calls


def _place_in_the_job(labels: Sequence[Label], rows: list[int], seconds: Floats) -> tuple[int, float]:
    """Set-up comes first and the finish last. Between them, longer phases lead."""
    weights = seconds[:, rows].sum(axis=0)
    mode = labels[rows[int(weights.argmax())]].mode
    return {Mode.SET_UP: 0, Mode.STEPS: 1, Mode.FINISH: 3}.get(mode, 2), -float(weights.sum())


def _naming_function(rows: list[int], outlines: list[list[Function]], seconds: Floats) -> Function | None:
    """The outermost function that is much the same thing as the phase, in the run where that is longer."""
    own = seconds[int(seconds[:, rows].sum(axis=1).argmax())]
    inside = defaultdict[Function, float](float)
    for row in rows:
        for function in outlines[row]:
            inside[function] += own[row]
    for function, spent in inside.items():
        if spent > _NAMING_SHARE * own[rows].sum() and function[1] != "main":
            anywhere = sum(own[row] for row, functions in enumerate(outlines) if function in functions)
            if spent > _NAMING_SHARE * anywhere:
                return function
    return None


def _name(function: Function | None, mode: Mode | None, training: bool) -> str:
    if function and mode in (None, Mode.NO_MODEL):
        return function[1]
    kind = "training" if mode == Mode.STEPS and training else _MODES[Mode.NO_MODEL if mode is None else mode]
    return f"{kind} ({function[1]})" if function else kind


def _count(
    key: _Key, sides: Sequence[Profile], passes: Floats, seconds: Floats
) -> tuple[Literal["steps", "passes", "visits"], int | None, int | None]:
    function, mode = key
    if mode in MODEL_MODES:
        before, after = (round(count) for count in passes.tolist())
        return "steps" if mode == Mode.STEPS else "passes", before, after
    # Samples count the visits only in a run where each visit lasted for several of them.
    visits = (
        round(sum(count for site, count in side.sites.items() if (site.file, site.name) == function)) or None
        if function
        else int(spent > 0)
        for side, spent in zip(sides, seconds.tolist(), strict=True)
    )
    return "visits", next(visits), next(visits)
