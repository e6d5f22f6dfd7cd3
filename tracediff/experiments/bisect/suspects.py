"""In which order to swap the packages that differ, from a comparison of the two environments."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from tracediff.model.results import Comparison

_UNIMPORTED = 0.05
"""The weight of a package that the job did not import, where one that it did has 1. It may bring a native library."""


@dataclass(frozen=True)
class Suspect:
    """A package that differs."""

    modules: Collection[str]
    """Its top-level import names."""
    companions: Collection[str] = ()
    """The changed packages whose good versions its bad one refuses."""


def rank(suspects: Mapping[str, Suspect], ends: Comparison, imported: Collection[str]) -> dict[str, float]:
    """Weights, in the order to swap. A package that holds the whole gap outweighs all the others together."""
    named = {node.id: node.file for node in ends.graph.nodes}
    own = {package.name: package.delta for package in ends.packages}
    beneath: dict[str, float] = {}
    for path in ends.paths:
        for module in {_module(named.get(node, "")) for node in path.nodes}:
            beneath[module] = beneath.get(module, 0.0) + path.candidate - path.baseline
    culprit = {_module(named.get(finding.node or "", "")) for finding in ends.findings[:1]}

    def weight(suspect: Suspect) -> float:
        # Time may grow in a package, or in what it calls. A finding that names it has seen its code change.
        shares = [sum(growth.get(module, 0.0) for module in suspect.modules) for growth in (own, beneath)]
        evidence = sum(min(1.0, max(0.0, share / ends.gap.delta)) for share in shares if ends.gap.delta)
        evidence += not culprit.isdisjoint(suspect.modules)
        return (1.0 if any(module in imported for module in suspect.modules) else _UNIMPORTED) + evidence * len(
            suspects
        )

    return in_order({name: weight(suspect) for name, suspect in suspects.items()}, suspects)


def in_order(weights: Mapping[str, float], suspects: Mapping[str, Suspect]) -> dict[str, float]:
    """Heaviest first, with its companions next after each, so that few of the mixtures fail to run."""
    order: dict[str, float] = {}

    def add(name: str) -> None:
        if name not in order:
            order[name] = weights[name]
            for companion in sorted(suspects[name].companions):
                add(companion)

    for name in sorted(weights, key=lambda name: (-weights[name], name)):
        add(name)
    return order


def _module(file: str) -> str:
    return file.partition("/")[0].removesuffix(".py")
