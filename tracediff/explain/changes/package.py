"""Packages that the runs have in different releases. A package acts on the stacks that pass through it."""

from collections.abc import Iterator

from tracediff.explain.claims import Claim, on_path
from tracediff.explain.growth import Growth
from tracediff.model.changes import Change, SwapPackage


def claims(growth: Growth) -> Iterator[Claim]:
    """A package that only one run imports is no cause by itself: something began to call it."""
    distributions = growth.sources.stored[0].code.distributions
    for row in growth.changed("version."):
        name = row.key.removeprefix("version.")
        if row.baseline is None or row.candidate is None:
            continue
        if name in ("python", "cuda"):
            yield on_path(Change("package", name, row.baseline, row.candidate), growth.job)
            continue
        undo = SwapPackage(name, distributions.get(name), str(row.baseline))
        nodes = (node for node in growth.frames if growth.sources.package(node) == name)
        yield on_path(Change("package", name, row.baseline, row.candidate, undo), growth.job.through(*nodes))
