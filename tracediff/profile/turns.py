"""A side that `run` measured: its timed runs had no sampler, and its sampled runs say how their time divides."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from tracediff.model.run import Run
from tracediff.profile.facts import ROUND_COUNTER
from tracediff.profile.form import SAMPLE, Actor, Label, Mode, Profile, Stage
from tracediff.profile.merge import Mean

TIMED_TURNS = "turns.timed"
"""In the counters of a run with no sampler: the number of even turns that would share the machine's luck as well.

It is 0 for a whole run, made before or after its partner.
"""
SAMPLED_TURNS = "turns.sampled"
"""The same, for a run that is there for its stacks. It is 1 for one that ran by itself."""
STALLED_PER_MILLE = "turns.stalled_per_mille"
"""The most of a timed run's work that its pauses can have hidden."""
_OF_THE_TIMED_RUN = (ROUND_COUNTER, TIMED_TURNS, STALLED_PER_MILLE)


def is_timed(run: Run) -> bool:
    """Whether it is there for its clocks."""
    return TIMED_TURNS in run.counters


def divided_like(timed: Profile, sampled: Profile) -> Profile:
    """`sampled`, with each stage stretched to the time that it took in `timed`."""
    stages = len(Stage)
    wanted, found = (np.bincount(one.stage, one.by_label() * one.own, stages) for one in (timed, sampled))
    factors = np.divide(wanted, found, out=np.ones(stages), where=found > 0)
    samples = sampled.samples.copy()
    samples["seconds"] *= factors[sampled.stage[samples["label"]]]
    samples["longest"] *= np.minimum(1, factors[sampled.stage[samples["label"]]])
    # Every repeat gets the same labels, whether or not it has time under them.
    unseen = np.zeros(stages, SAMPLE)
    unseen["label"], unseen["seconds"] = len(sampled.labels) + np.arange(stages), wanted * (found == 0)
    unseen["block"] = unseen["third"] = -1
    modes = {Stage.BEFORE: Mode.SET_UP, Stage.AFTER: Mode.FINISH}
    labels = (
        Label(
            (),
            "unattributed",
            0,
            stage,
            modes.get(stage, Mode.STEPS) if timed.totals.steps else Mode.NO_MODEL,
            Actor.JOB,
        )
        for stage in Stage
    )
    counters = {key: value for key, value in sampled.run.counters.items() if key not in _OF_THE_TIMED_RUN}
    counters |= {key: value for key, value in timed.run.counters.items() if key in _OF_THE_TIMED_RUN}
    return dataclasses.replace(
        sampled,
        run=dataclasses.replace(sampled.run, wall_ns=timed.run.wall_ns, counters=counters),
        totals=timed.totals,
        labels=(*sampled.labels, *labels),
        samples=np.concatenate((samples, unseen[unseen["seconds"] > 0])),
        blocks=timed.blocks,
        timeline=timed.timeline,
    )


def mean_of(profiles: Sequence[Profile]) -> Profile:
    """Their mean."""
    mean = Mean()
    for profile in profiles:
        mean.add(profile)
    return mean.result()


def divided(profiles: Sequence[Profile]) -> tuple[tuple[Profile, ...], Profile] | None:
    """The timed runs and their mean, each divided as the other runs are. None unless there are both kinds."""
    timed = [profile for profile in profiles if is_timed(profile.run)]
    sampled = [profile for profile in profiles if not is_timed(profile.run)]
    if not (timed and sampled):
        return None
    stacks = mean_of(sampled)
    return tuple(divided_like(one, stacks) for one in timed), divided_like(mean_of(timed), stacks)
