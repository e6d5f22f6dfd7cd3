"""Folding the ranks of one run into one profile."""

import dataclasses

from tracediff.model.results import RankSummary
from tracediff.model.run import Notice
from tracediff.profile.classify import within
from tracediff.profile.form import Mean, Part, Profile


class Ranks:
    """The mean over ranks, a line about each, and the whole profile of the rank that the others wait for."""

    def __init__(self, world_size: int) -> None:
        self._world_size = world_size
        self._mean = Mean()
        self._summaries: dict[int, RankSummary] = {}
        self._last: Profile | None = None

    def has_room_for(self, profile: Profile) -> bool:
        """Whether it could be another rank of this run. If not, it is a repeat."""
        return profile.run.world_size == self._world_size and profile.run.rank not in self._summaries

    def add(self, profile: Profile) -> None:
        """Take in one rank."""
        layers = profile.by_layer(Part.LOOP if profile.totals.steps else Part.WHOLE)
        families = [
            sum(seconds for layer, seconds in layers.items() if within(layer, family))
            for family in ("communication", "data", "compute")
        ]
        summary = RankSummary(profile.run.rank, sum(layers.values()), *families)
        if self._last is None or summary.communication < self._summaries[self._last.run.rank].communication:
            self._last = profile
        self._summaries[summary.rank] = summary
        self._mean.add(profile)

    def result(self) -> Profile:
        """The run as one profile."""
        mean, found = self._mean.result(), len(self._summaries)
        if found < self._world_size:
            message = f"Only {found} of {self._world_size} ranks are here, so a slow rank may be among the missing."
            run = dataclasses.replace(mean.run, notices=(*mean.run.notices, Notice("missing_ranks", message)))
            mean = dataclasses.replace(mean, run=run)
        if found == 1:
            return mean
        per_rank = tuple(summary for _, summary in sorted(self._summaries.items()))
        return dataclasses.replace(mean, per_rank=per_rank, last_rank=self._last)
