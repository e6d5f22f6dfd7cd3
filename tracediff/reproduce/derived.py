"""Deciding which of the data that logged calls gave is computed again, and which is made up from its description."""

from typing import Literal

from msgspec.structs import replace

from tracediff.reproduce.recording import Log, Node

Recomputed = Literal["nothing", "gradients", "all"]


def resolved(log: Log, recomputed: Recomputed) -> Log:
    """The log without `derived` nodes. Data is made up wherever it goes back to a file or an unknown object."""
    is_computable: dict[int, bool] = {}

    def can_compute(tree: Node) -> bool:
        return all(
            is_computable.get(node.facts["call"], True) if node.kind == "ref" else node.kind != "unknown"
            for node in tree.walk()
        ) and not any(node.facts.get("name") == "path" for node in tree.walk())

    def resolve(node: Node) -> Node:
        if node.kind != "derived":
            return replace(node, parts=list(map(resolve, node.parts))) if node.parts else node
        described, origin = node.parts
        is_wanted = recomputed == "all" or (recomputed == "gradients" and described.facts.get("grad"))
        return resolve(origin if is_wanted and can_compute(origin) else described)

    calls = []
    for call in log.calls:
        calls.append(replace(call, node=resolve(call.node)))
        is_computable[call.id] = can_compute(calls[-1].node)
    functions = {key: replace(found, results=list(map(resolve, found.results))) for key, found in log.functions.items()}
    return replace(log, calls=calls, functions=functions)
