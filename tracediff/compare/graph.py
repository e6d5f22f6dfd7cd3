"""Both runs' stacks as plain data, and as one call graph."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import networkx as nx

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


def call_graph(paths: Iterable[CallPath]) -> "nx.DiGraph[str]":
    """Nodes carry `inclusive` and `own` seconds per unit, and edges `inclusive`, each as [baseline, candidate]."""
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
    graph: nx.DiGraph[str] = nx.DiGraph()
    for key, times in inclusive.items():
        if isinstance(key, str):
            graph.add_node(key, inclusive=times, own=own[key])
        else:
            graph.add_edge(*key, inclusive=times)
    # A wrapper that was never sampled by itself takes the layer of its nearest caller that was.
    placed = {node: counts.most_common(1)[0][0] for node, counts in layers.items()}
    for node in graph:
        callers = (caller for _, caller in nx.bfs_edges(graph, node, reverse=True) if caller in placed)
        graph.nodes[node]["layer"] = placed.get(node) or placed.get(next(callers, ""), "user")
    return graph


def describe(graph: "nx.DiGraph[str]", alignment: Alignment, native: Native | None = None) -> Graph:
    """The graph as plain data. `native` knows the functions of paths that it has extended."""
    nodes, status = [], (native or alignment).status
    frames = native.frames if native else dict(zip(alignment.nodes, alignment.frames, strict=True))
    for node, data in graph.nodes(data=True):
        frame, (before, after), (own_before, own_after) = frames[node], data["inclusive"], data["own"]
        times = (before, after, own_before, own_after)
        nodes.append(Node(node, frame.name, status[node], *times, data["layer"], frame.file, frame.line))
    edges = (Edge(source, target, *data["inclusive"]) for source, target, data in graph.edges(data=True))
    return Graph(tuple(nodes), tuple(edges))
