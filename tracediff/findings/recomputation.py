"""Activation checkpointing, which saves memory by running parts of the forward pass again."""

import itertools
from collections.abc import Iterator

from tracediff.findings.case import Case, Claim
from tracediff.model.results import CallPath

_CHECKPOINTING = ("torch/utils/checkpoint.py", "deepspeed/runtime/activation_checkpointing/checkpointing.py")


def recomputation(case: Case) -> Iterator[Claim]:
    """Checkpointing's code under a backward pass, where the baseline has none."""
    frames = case.frames

    def not_backward(node: str) -> bool:
        return (frames[node].file, frames[node].function) != ("torch/autograd/__init__.py", "backward")

    def again(path: CallPath) -> list[str]:
        within = itertools.dropwhile(not_backward, path.nodes)
        return list(itertools.dropwhile(lambda node: frames[node].file not in _CHECKPOINTING, within))

    def repeated(path: CallPath) -> str | None:
        return next((node for node in again(path) if frames[node].function == "forward"), None)

    group = case.group(row for row in case.layers("compute", "padding").rows if again(case.paths[row]))
    if group.is_new and case.grew(group):
        yield case.claim(
            "more_work",
            group,
            case.leader(group, repeated),
            title="Activation checkpointing runs the forward pass again",
            evidence=f"Computing it again during the backward pass takes {case.times(group)}.",
            advice="Turn gradient checkpointing off if memory allows, or use it for fewer blocks.",
        )
