"""Native frames under the aligned Python stacks. A path's time is divided as the native samples of its callers are."""

import dataclasses
import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from tracediff.compare.align import Alignment
from tracediff.model.frames import Frame
from tracediff.model.results import CallPath, Status
from tracediff.model.run import NativeStacks

_Callers = tuple[tuple[str, str], ...]
_Tails = Counter[tuple[str, ...]]
"""Samples by the native functions under a Python stack. Those in the interpreter itself have none."""


class Native:
    """It changes nothing unless both sides have native stacks."""

    def __init__(self, alignment: Alignment) -> None:
        self.frames = dict(zip(alignment.nodes, alignment.frames, strict=True))
        """The alignment's, and the native ones. So has `status`."""
        self.status: dict[str, Status] = dict(alignment.status)
        before, after = (side.run.native for side in alignment.recorded)
        self._tables = [self._table(before, "removed"), self._table(after, "inserted")] if before and after else []
        self._tails = functools.cache(self._looked_up)

    def __bool__(self) -> bool:
        return bool(self._tables)

    def extended(self, paths: Iterable[CallPath]) -> tuple[CallPath, ...]:
        """The same time, with each path going on into native code."""
        return tuple(part for path in paths for part in self._divided(path)) if self else tuple(paths)

    def ticks(self, paths: Iterable[CallPath]) -> tuple[float, float]:
        """The time in these paths that one native sample stands for, on each side. With none, that is all of it."""
        seconds, samples = [0.0, 0.0], (dict[int, int](), dict[int, int]())
        for path in paths:
            for side, tails in enumerate(self._tails(path.nodes)):
                seconds[side] += (path.baseline, path.candidate)[side]
                samples[side][id(tails)] = tails.total()
        before, after = (time / max(1, sum(counts.values())) for time, counts in zip(seconds, samples, strict=True))
        return before, after

    def _divided(self, path: CallPath) -> Iterator[CallPath]:
        shares = [
            {tail: seconds * count / tails.total() for tail, count in tails.items()} or {(): seconds}
            for tails, seconds in zip(self._tails(path.nodes), (path.baseline, path.candidate), strict=True)
        ]
        for tail in shares[0] | shares[1]:
            before, after = (share.get(tail, 0.0) for share in shares)
            if before or after:
                yield dataclasses.replace(path, nodes=(*path.nodes, *tail), baseline=before, candidate=after)

    def _looked_up(self, nodes: tuple[str, ...]) -> list[_Tails]:
        """Each side's samples under as many of the innermost callers as have any."""
        frames = [self.frames[node] for node in nodes]
        callers = () if frames and frames[-1].name == "<garbage collection>" else _callers(frames)
        endings = [callers[start:] for start in range(len(callers))]
        return [next((table[end] for end in endings if end in table), Counter()) for table in self._tables]

    def _table(self, native: NativeStacks, alone: Status) -> dict[_Callers, _Tails]:
        nodes = {index: f"{own.file}:{own.name}" for index, own in enumerate(native.frames) if own.origin == "native"}
        for index, node in nodes.items():
            self.frames[node] = native.frames[index]
            self.status[node] = alone if self.status.get(node, alone) == alone else "matched"
        table: defaultdict[_Callers, _Tails] = defaultdict(Counter)
        for stack, count in zip(native.stacks, native.counts, strict=True):
            callers = _callers(native.frames[index] for index in stack if index not in nodes)
            for start in range(len(callers)):
                table[callers[start:]][tuple(nodes[index] for index in stack if index in nodes)] += count
        return table


def _callers(frames: Iterable[Frame]) -> _Callers:
    """As both samplers have them. Only tracediff's own knows a file's import root and a method's class."""
    return tuple((frame.file.rpartition("/")[2], frame.function) for frame in frames if frame.file)
