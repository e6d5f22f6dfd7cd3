"""Two runs in one call graph. Functions are matched by what they are, and never by depth, line or install path."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass

import networkx as nx
import numpy as np

from tracediff.compare.ledger import Ledger
from tracediff.model.frames import Frame
from tracediff.model.results import CallPath, Edge, Graph, Node, Status
from tracediff.profile.form import Floats, Part

_Identity = tuple[str, str]
_ANCHORS = ("<module>", "forward", "backward", "step", "__getitem__", "__iter__", "__next__")
"""What these do is fixed by their callers, so they match even when a script has renamed their class."""


@dataclass(frozen=True, eq=False)
class Alignment:
    """Every stack of both runs, in shared names."""

    frames: dict[str, Frame]
    """Each node's frame: the candidate's where it has one, at the line where it spent the most."""
    status: dict[str, Status]
    paths: tuple[CallPath, ...]
    """Also those with no time in the ledger, such as imports."""
    baseline: Floats
    """For each path, the baseline's `Profile.seconds`."""
    candidate: Floats


def align(baseline: Ledger | None, candidate: Ledger) -> Alignment:
    """Match the functions, and put equal stacks in one row."""
    names = _names(baseline.profile.frames if baseline else (), candidate.profile.frames)
    rows: dict[tuple[tuple[str, ...], int, str], int] = {}
    tables, seen, frames = [], [], {}
    for ledger, named in zip((baseline, candidate), names, strict=True):
        places = ledger.profile.places if ledger else ()
        own_frames = ledger.profile.frames if ledger else ()
        seconds = ledger.profile.seconds if ledger else np.zeros((0, len(Part)))
        ids = [named[frame.file, frame.name] for frame in own_frames]
        keys = [(tuple(map(ids.__getitem__, place.stack)), place.anchor, place.layer) for place in places]
        tables.append(([rows.setdefault(key, len(rows)) for key in keys], seconds))
        self_seconds = dict.fromkeys({frame for place in places for frame in place.stack}, 0.0)
        # A line of the loop outranks any line of start-up.
        weights = seconds[:, [candidate.part, Part.WORKERS]].sum(axis=1) + 1e-12 * seconds[:, Part.WHOLE]
        for place, spent in zip(places, weights.tolist(), strict=True):
            if place.stack:
                self_seconds[place.stack[-1]] += spent
        for index in sorted(self_seconds, key=lambda index: (self_seconds[index], index)):
            frames[ids[index]] = own_frames[index]
        seen.append({ids[index] for index in self_seconds})
    merged = [np.zeros((len(rows), len(Part))) for _ in tables]
    for table, (indices, seconds) in zip(merged, tables, strict=True):
        np.add.at(table, np.asarray(indices, dtype=np.int64), seconds)
    before = merged[0][:, candidate.part] / (baseline.per_step if baseline else 1)
    after = merged[1][:, candidate.part] / candidate.per_step
    paths = tuple(CallPath(*key, *times) for key, *times in zip(rows, before.tolist(), after.tolist(), strict=True))
    status: dict[str, Status] = {
        node: "removed" if node not in seen[1] else "inserted" if baseline and node not in seen[0] else "matched"
        for node in frames
    }
    return Alignment(frames, status, paths, merged[0], merged[1])


def _names(baseline: Iterable[Frame], candidate: Iterable[Frame]) -> list[dict[_Identity, str]]:
    """A node id for each function of each side. Looser keys match only what is left over, and only one to one."""
    sides = [{(frame.file, frame.name): frame for frame in frames} for frames in (baseline, candidate)]
    names = [{key: f"{key[0]}:{key[1]}" if key[0] else key[1] for key in side} for side in sides]
    left = [{key: frame for key, frame in side.items() if key not in other} for side, other in (sides, sides[::-1])]
    looser: tuple[Callable[[Frame], Hashable], ...] = (
        lambda frame: (frame.origin, frame.package, frame.name),  # Moved to another file.
        lambda frame: (frame.file, frame.function),  # One sampler gives class names and the other does not.
        lambda frame: frame.function if frame.origin == "script" and frame.function in _ANCHORS else frame,
    )
    for loose in looser:
        groups: defaultdict[Hashable, tuple[list[_Identity], list[_Identity]]] = defaultdict(lambda: ([], []))
        for side in (0, 1):
            for key, frame in left[side].items():
                groups[loose(frame)][side].append(key)
        for before, after in groups.values():
            if len(before) == len(after) == 1 and not _are_different_classes(left[0][before[0]], left[1][after[0]]):
                names[0][before[0]] = names[1][after[0]]
                del left[0][before[0]], left[1][after[0]]
    return names


def _are_different_classes(before: Frame, after: Frame) -> bool:
    qualified = before.name != before.function and after.name != after.function
    return qualified and before.name != after.name and not (before.origin == "script" and before.function in _ANCHORS)


def call_graph(alignment: Alignment) -> "nx.DiGraph[str]":
    """Nodes carry `inclusive` and `own` seconds per unit, and edges `inclusive`, each as [baseline, candidate]."""
    inclusive: defaultdict[str | tuple[str, str], list[float]] = defaultdict(lambda: [0.0, 0.0])
    own: defaultdict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
    layers: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for path in alignment.paths:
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


def describe(graph: "nx.DiGraph[str]", alignment: Alignment) -> Graph:
    """The graph as plain data."""
    nodes = []
    for node, data in graph.nodes(data=True):
        frame, (before, after), (own_before, own_after) = alignment.frames[node], data["inclusive"], data["own"]
        times = (before, after, own_before, own_after)
        nodes.append(Node(node, frame.name, alignment.status[node], *times, data["layer"], frame.file, frame.line))
    edges = (Edge(source, target, *data["inclusive"]) for source, target, data in graph.edges(data=True))
    return Graph(tuple(nodes), tuple(edges))
