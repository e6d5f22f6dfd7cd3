"""Averaging profiles."""

import dataclasses
from collections import defaultdict

import numpy as np

from tracediff.model.builder import StackTable
from tracediff.model.results import RankSummary
from tracediff.profile.facts import Facts
from tracediff.profile.form import SAMPLE, Floats, Label, Pooled, Profile, Site, Totals, summed


class Mean:
    """The mean of profiles that arrive one at a time, in memory that does not grow with their number."""

    def __init__(self) -> None:
        self._count = 0
        self._shown: Profile | None = None
        """Gives the timeline, which cannot be averaged: the quickest run of the lowest rank."""
        self._facts = Facts()
        self._table = StackTable()
        self._rows: dict[Label, int] = {}
        self._samples = np.zeros(0, SAMPLE)
        self._totals = np.zeros(len(dataclasses.fields(Totals)))
        self._pooled = Pooled()
        self._blocks: Floats | float = 0.0
        self._sites: defaultdict[Site, list[float]] = defaultdict(list)
        self._ranks: defaultdict[int, list[RankSummary]] = defaultdict(list)

    def add(self, profile: Profile) -> None:
        """Take one more in."""
        self._count += 1
        self._shown = min(self._shown or profile, profile, key=lambda one: (one.run.rank, one.totals.loop_seconds))
        self._facts.add(profile.run)
        indices = [self._table.frame(frame) for frame in profile.frames]
        labels = (label._replace(stack=tuple(map(indices.__getitem__, label.stack))) for label in profile.labels)
        rows = [self._rows.setdefault(label, len(self._rows)) for label in labels]
        self._samples = summed(np.concatenate((self._samples, profile.relabelled((), rows).samples)))
        self._totals += dataclasses.astuple(profile.totals)
        self._pooled = Pooled(*map(sum, zip(vars(self._pooled).values(), vars(profile.pooled).values(), strict=True)))
        self._blocks = self._blocks + profile.blocks
        for site, visits in profile.sites.items():
            self._sites[site].append(visits)
        for rank in profile.per_rank:
            self._ranks[rank.rank].append(rank)

    def result(self) -> Profile:
        """The mean so far."""
        if self._shown is None:
            raise ValueError("no profile was added")
        if self._count == 1:
            return self._shown
        samples = self._samples.copy()
        for name in ("seconds", "passes", "longest"):
            samples[name] /= self._count
        per_rank = (
            RankSummary(rank, *np.mean([dataclasses.astuple(one)[1:] for one in own], axis=0).tolist())
            for rank, own in sorted(self._ranks.items())
        )
        return dataclasses.replace(
            self._shown,
            run=self._facts.result(),
            totals=Totals(*(self._totals / self._count).tolist()),
            pooled=self._pooled,
            frames=self._table.frames,
            labels=tuple(self._rows),
            samples=samples,
            blocks=np.asarray(self._blocks) / self._count,
            sites={site: sum(visits) / len(visits) for site, visits in self._sites.items()},
            per_rank=tuple(per_rank),
        )
