"""Folding the ranks of one run into one profile."""

import dataclasses

import numpy as np

from tracediff.model.builder import StackTable
from tracediff.model.results import RankSummary
from tracediff.model.run import Notice
from tracediff.profile.classify import within
from tracediff.profile.form import Actor, Profile, Stage
from tracediff.profile.merge import Mean


class Ranks:
    """The mean over ranks, a line about each, and all the time of the rank that the others wait for."""

    def __init__(self, world_size: int) -> None:
        self._world_size = world_size
        self._mean = Mean()
        self._summaries: dict[int, RankSummary] = {}
        self._late: Profile | None = None

    def has_room_for(self, profile: Profile) -> bool:
        """Whether it could be another rank of this run. If not, it is a repeat."""
        return profile.run.world_size == self._world_size and profile.run.rank not in self._summaries

    def add(self, profile: Profile) -> None:
        """Take in one rank."""
        steps = profile.totals.steps
        seconds = profile.ledger * (profile.stage == Stage.STEADY) / steps if steps else profile.ledger
        families = [
            float(seconds[[within(label.layer, family) for label in profile.labels]].sum())
            for family in ("communication", "data", "compute")
        ]
        self._summaries[profile.run.rank] = RankSummary(profile.run.rank, float(seconds.sum()), *families)
        self._late = min(self._late or profile, profile, key=lambda one: lateness(self._summaries[one.run.rank]))
        self._mean.add(profile)

    def result(self) -> Profile:
        """The run as one profile."""
        mean, found = self._mean.result(), len(self._summaries)
        if found < self._world_size:
            message = f"Only {found} of {self._world_size} ranks are here, so a slow rank may be among the missing."
            run = dataclasses.replace(mean.run, notices=(*mean.run.notices, Notice("missing_ranks", message)))
            mean = dataclasses.replace(mean, run=run)
        if found == 1 or self._late is None:
            return mean
        per_rank = tuple(summary for _, summary in sorted(self._summaries.items()))
        return dataclasses.replace(_with_late_rank(mean, self._late), per_rank=per_rank)


def lateness(rank: RankSummary) -> tuple[float, int]:
    """Least for the rank that arrives last, since it waits least for the others."""
    return rank.communication, rank.rank


def _with_late_rank(mean: Profile, late: Profile) -> Profile:
    indices = list(map(StackTable(mean.frames).frame, late.frames))
    labels = [
        label._replace(stack=tuple(map(indices.__getitem__, label.stack)), actor=Actor.LATE_RANK)
        for label in late.labels
    ]
    samples = late.samples[late.own[late.samples["label"]]]
    samples["label"] += len(mean.labels)
    return dataclasses.replace(mean, labels=(*mean.labels, *labels), samples=np.concatenate((mean.samples, samples)))
