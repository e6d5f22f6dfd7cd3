"""Callbacks, module hooks and tensor hooks, each by itself."""

from collections.abc import Iterator

from tracediff.findings import culprit
from tracediff.findings.advice import advise
from tracediff.findings.case import Case, Claim

_KINDS = {"hooks.callback": "callback", "hooks.module": "module hook", "hooks.tensor": "tensor hook"}


def hooks(case: Case) -> Iterator[Claim]:
    """What each hook does, apart from the cost of calling it."""
    for layer, kind in _KINDS.items():
        for hook, group in case.split(case.layers(layer), case.entry).items():
            if case.grew(group):
                node = culprit.locate(case, culprit.paths_of(case, group))
                yield case.claim(
                    "hook",
                    group,
                    node,
                    title=f"The {kind} {case.name(hook)}",
                    evidence=f"It takes {case.times(group)}, not counting dispatch.{case.blocked(group)}",
                    advice=advise(case, "hook", group).text,
                )
