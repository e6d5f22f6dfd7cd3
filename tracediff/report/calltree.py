"""Call paths merged into a tree."""

from collections.abc import Iterable, Sequence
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
    children: dict[str, "Branch"] = field(default_factory=dict)

    @property
    def weight(self) -> float:
        """Time in both runs together, so that code which vanished weighs as much as code which appeared."""
        return self.baseline + self.candidate

    def add(self, keys: Iterable[str], path: CallPath) -> "Branch":
        """Add `path`'s time here and to each of `keys` below, and return the innermost."""
        branch, baseline, candidate = self, path.baseline, path.candidate
        self.baseline += baseline
        self.candidate += candidate
        for key in keys:
            child = branch.children.get(key)
            if child is None:
                child = branch.children[key] = Branch(key, branch)
            child.baseline += baseline
            child.candidate += candidate
            branch = child
        return branch


def once_each(keys: Sequence[str]) -> list[str]:
    """A stack without its recursion, still ending in the function that ran.

    Every module call passes through the same few frames. Without them, a model lines up however deeply it is nested.
    """
    kept = list(dict.fromkeys(keys))
    return kept if not keys or kept[-1] == keys[-1] else [*kept, keys[-1]]
