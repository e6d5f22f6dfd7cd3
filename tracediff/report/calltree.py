"""Call paths merged into a tree."""

from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, field

from tracediff.model.results import CallPath


@dataclass(eq=False, slots=True)
class Branch:
    """One function in one calling context, with both runs' inclusive time."""

    key: str
    parent: "Branch | None" = None
    baseline: float = 0.0
    candidate: float = 0.0
    own: float = 0.0
    """Self time, both runs together."""
    _children: dict[str, "Branch"] = field(default_factory=dict)
    _unsorted: list[tuple[Sequence[str], CallPath]] = field(default_factory=list)
    """The rest of each stack that no child has yet. Most of a large tree is never looked at."""

    @property
    def children(self) -> dict[str, "Branch"]:
        """What it calls."""
        unsorted, self._unsorted = self._unsorted, []
        for keys, path in unsorted:
            self.child(keys[0]).end_in(keys[1:], path)
        return self._children

    @property
    def weight(self) -> float:
        """Time in both runs together, so that code which vanished weighs as much as code which appeared."""
        return self.baseline + self.candidate

    def child(self, key: str) -> "Branch":
        """Its call of this function, which may be new."""
        return self._children.get(key) or self._children.setdefault(key, Branch(key, self))

    def add(self, keys: Iterable[str], path: CallPath) -> "Branch":
        """Add `path`'s time here and to each of `keys` below, and return the innermost."""
        branch = self
        for key in keys:
            branch.baseline += path.baseline
            branch.candidate += path.candidate
            branch = branch.child(key)
        branch.baseline += path.baseline
        branch.candidate += path.candidate
        return branch

    def end_in(self, keys: Sequence[str], path: CallPath) -> None:
        """The same for a stack that ends with `keys`, whose innermost function has the time as its own."""
        self.baseline += path.baseline
        self.candidate += path.candidate
        if keys:
            self._unsorted.append((keys, path))
        else:
            self.own += path.baseline + path.candidate

    def may_call(self, keys: Set[str]) -> bool:
        """False if none of these functions is anywhere below it."""
        return bool(self._children) or any(not keys.isdisjoint(rest) for rest, _ in self._unsorted)


def once_each(keys: Sequence[str]) -> list[str]:
    """A stack without its recursion, still ending in the function that ran.

    Every module call passes through the same few frames. Without them, a model lines up however deeply it is nested.
    """
    kept = list(dict.fromkeys(keys))
    return kept if not keys or kept[-1] == keys[-1] else [*kept, keys[-1]]
