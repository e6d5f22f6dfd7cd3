"""Fewer stacks for a page. The lightest functions are taken out of all of them, so each other one keeps its total."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from tracediff.model.results import CallPath


class Thinning:
    """One set of stacks, which may be asked for at several sizes."""

    def __init__(self, paths: Sequence[CallPath]) -> None:
        self._paths = _merged(paths, None)

    def at_most(self, limit: int, kept: Collection[str] = ()) -> list[CallPath]:
        """About `limit` stacks or fewer. The functions in `kept` stay, however light they are."""
        if len(self._paths) <= limit:
            return self._paths
        heaviest, rank, row = self._ranked
        is_kept = np.array([node in kept for node in heaviest], dtype=bool)[rank]
        count = min(2 * limit, len(heaviest)) // 2
        while count and self._distinct(rank[chosen := is_kept | (rank < count)], row[chosen]) > limit:
            count //= 2
        return _merged(self._paths, {*heaviest[:count], *kept})

    @functools.cached_property
    def _ranked(self) -> tuple[list[str], np.ndarray, np.ndarray]:
        """The functions, heaviest first; and for each frame of each stack, its place in that list and its stack."""
        numbers: defaultdict[str, int] = defaultdict(itertools.count().__next__)
        frames = itertools.chain.from_iterable(path.nodes for path in self._paths)
        node = np.fromiter(map(numbers.__getitem__, frames), np.int64)
        row = np.repeat(np.arange(len(self._paths)), [len(path.nodes) for path in self._paths])
        seconds = np.array([path.baseline + path.candidate for path in self._paths])
        # A recursive function counts once in a stack.
        pairs = np.sort(row * len(numbers) + node)
        rows, nodes = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], max(1, len(numbers)))
        order = np.argsort(-np.bincount(nodes, seconds[rows]), kind="stable")
        names = list(numbers)
        return [names[number] for number in order.tolist()], np.argsort(order)[node], row

    def _distinct(self, rank: np.ndarray, row: np.ndarray) -> int:
        """About how many different stacks these frames make, by a sum of hashes of each frame with its depth."""
        ends = np.cumsum(lengths := np.bincount(row, minlength=len(self._paths)))
        depth = np.arange(len(row)) - (ends - lengths)[row]
        mixed = ((rank + 1 << 16) + depth).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        sums = np.append(np.uint64(0), np.cumsum((mixed ^ mixed >> np.uint64(29)) * mixed))
        hashes = (sums[ends] - sums[ends - lengths]).tolist()
        return len({(key, path.layer, path.thread) for key, path in zip(hashes, self._paths, strict=True)})


def _merged(paths: Sequence[CallPath], kept: set[str] | None) -> list[CallPath]:
    times: defaultdict[tuple[tuple[str, ...], int, str, str], list[float]] = defaultdict(lambda: [0.0, 0.0])
    for path in paths:
        nodes, anchor = path.nodes, path.anchor
        if kept is not None:
            nodes, anchor = tuple(filter(kept.__contains__, nodes)), sum(map(kept.__contains__, nodes[:anchor]))
        both = times[nodes, anchor, path.layer, path.thread]
        both[0] += path.baseline
        both[1] += path.candidate
    return [
        CallPath(nodes, anchor, layer, baseline, candidate, thread=thread)
        for (nodes, anchor, layer, thread), (baseline, candidate) in times.items()
    ]
