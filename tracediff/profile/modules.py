"""Merging what ranks or repeats say of their modules and their memory."""

from dataclasses import replace

from tracediff.model.run import Memory, Module


def added(first: tuple[Module, ...], second: tuple[Module, ...]) -> tuple[Module, ...]:
    """Both windows' modules together, whichever comes first."""
    found: dict[tuple[str, ...], Module] = {}
    for modules in sorted((first, second), key=lambda own: (-len(own), [(one.path, repr(one.traits)) for one in own])):
        for one in modules:
            if old := found.get(one.path):
                numbers = ("calls", "operators", "forward_ns", "backward_ns")
                one = replace(old, **{name: getattr(old, name) + getattr(one, name) for name in numbers})
            found[one.path] = one
    return tuple(found.values())


def larger(first: Memory | None, second: Memory | None) -> Memory | None:
    """That of the process which needed more, since that is the one to run out."""
    return max(filter(None, (first, second)), key=lambda one: (one.peak_bytes, one.used_bytes.tolist()), default=None)
