"""Callbacks, module hooks and tensor hooks, each by itself."""

from collections.abc import Iterator

from tracediff.findings.case import Case, Claim

_KINDS = {
    "hooks.callback": ("callback", "Do its work every Nth step or once an epoch, or remove the callback."),
    "hooks.module": (
        "module hook",
        "Remove the hook with its handle's `remove()`, or register it for a few steps only.",
    ),
    "hooks.tensor": (
        "tensor hook",
        "Remove the hook with its handle's `remove()`, or register it for a few steps only.",
    ),
}


def hooks(case: Case) -> Iterator[Claim]:
    """What each hook does, apart from the cost of calling it."""
    for layer, (kind, advice) in _KINDS.items():
        for node, group in case.split(case.layers(layer), case.entry).items():
            if case.grew(group):
                inner = case.leader(group, lambda path: case.innermost(path, "script"))
                inside = f" The largest part is in {case.name(inner)}." if inner != node else ""
                yield case.claim(
                    "hook",
                    group,
                    node,
                    title=f"The {kind} {case.name(node)}",
                    evidence=f"It takes {case.times(group)}, not counting dispatch.{inside}{case.blocked(group)}",
                    advice=advice,
                )
