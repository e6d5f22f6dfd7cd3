"""Both runs' stacks as plain data, and as one call graph."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

from tracediff.compare.align import Alignment
from tracediff.compare.native import Native
from tracediff.model.results import CallPath, Edge, Graph, Node


def call_paths(alignment: Alignment) -> tuple[CallPath, ...]:
    """A path for each label, also for those with no time in the ledger, such as imports."""
    baseline, candidate, node = alignment.baseline.mean, alignment.candidate.mean, alignment.nodes.__getitem__
    rows = zip(candidate.labels, baseline.ledger.tolist(), candidate.ledger.tolist(), strict=True)
    return tuple(
        CallPath(tuple(map(node, own.stack)), own.anchor, own.layer, before, after, own.phase, own.thread)
        for own, before, after in rows
    )


def call_graph(paths: Iterable[CallPath], alignment: Alignment, native: Native | None = None) -> Graph:
    """The functions and calls of these paths. `native` knows the functions of paths that it has extended."""
    inclusive: defaultdict[str | tuple[str, str], list[float]] = defaultdict(lambda: [0.0, 0.0])
    own: defaultdict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
    layers: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for path in paths:
        if path.nodes and (path.baseline or path.candidate):
            # A recursive function counts once.
            calls = dict.fromkeys(zip(path.nodes, path.nodes[1:], strict=False))
            keys: list[str | tuple[str, str]] = [*dict.fromkeys(path.nodes), *calls]
            for times in (own[path.nodes[-1]], *map(inclusive.__getitem__, keys)):
                times[0] += path.baseline
                times[1] += path.candidate
            for node in path.nodes[path.anchor :]:
                layers[node][path.layer] += path.baseline + path.candidate  # type: ignore[assignment]
    edges = tuple(Edge(*key, *times) for key, times in inclusive.items() if not isinstance(key, str))
    callers = defaultdict(list)
    for edge in edges:
        callers[edge.target].append(edge.source)
    nodes, status = [], (native or alignment).status
    frames = native.frames if native else dict(zip(alignment.nodes, alignment.frames, strict=True))
    for key, (before, after) in inclusive.items():
        if isinstance(key, str):
            # A wrapper that was never sampled by itself takes the layer of its nearest caller that was.
            layer = next((layers[up].most_common(1)[0][0] for up in _upwards(key, callers) if up in layers), "user")
            frame, (own_before, own_after) = frames[key], own[key]
            seconds = (before, after, own_before, own_after)
            nodes.append(Node(key, frame.name, status[key], *seconds, layer, frame.file, frame.line))
    return Graph(tuple(nodes), edges)


def _upwards(node: str, callers: Mapping[str, list[str]]) -> Iterator[str]:
    """The function, and then all that lead to it, the nearest first."""
    queue, seen = [node], {node}
    for reached in queue:
        yield reached
        queue += (caller for caller in callers.get(reached, ()) if caller not in seen)
        seen.update(callers.get(reached, ()))
