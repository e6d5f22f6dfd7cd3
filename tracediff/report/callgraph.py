"""The aligned call graph, cut down to what a person can read.

The engine's graph has a node for each function, and so has cycles. For drawing, calls stay in their context, as in a
tree, and the two runs' branches meet again at the anchors that they share. That gives a graph without cycles.
"""

import heapq
import itertools
import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from tracediff.model.results import CallPath, Node
from tracediff.report.calltree import Branch, once_each
from tracediff.report.wording import function_name


@dataclass(frozen=True)
class Call:
    """A function with its inclusive time in one context."""

    node: Node
    baseline: float
    candidate: float


@dataclass(frozen=True)
class Stop:
    """One function, or a fold of several that only pass the call on."""

    calls: tuple[Call, ...]
    callers: tuple[int, ...]
    """Indices of earlier stops."""

    @property
    def status(self) -> str:
        """`matched`, unless one run alone goes through here."""
        statuses = Counter(call.node.status for call in self.calls if call.node.status != "matched")
        return statuses.most_common(1)[0][0] if statuses else "matched"

    @property
    def label(self) -> str:
        """The function's name, or what the fold holds."""
        if len(self.calls) == 1:
            return function_name(self.calls[0].node)
        if self.status == "matched":
            return f"{len(self.calls)} nested calls"
        one_sided = sum(call.node.status == self.status for call in self.calls)
        if one_sided == len(self.calls):
            return f"{one_sided} {self.status} wrappers"
        return f"{len(self.calls)} wrappers, {one_sided} {self.status}"


class AlignedCalls:
    """Both runs' paths, joined at their shared anchors."""

    def __init__(self, paths: Sequence[CallPath], nodes: Mapping[str, Node], named: Collection[str] = ()) -> None:
        """`named` are nodes that are always shown, such as those that findings point at."""
        self._nodes = nodes
        self._root = Branch("")
        self._shared = {key: Branch(key) for key in _meeting_points(paths, nodes)}
        self._routes: dict[Branch, dict[Branch, Branch]] = defaultdict(dict)
        """For each shared anchor, its callers with the time that comes through each."""
        for path in paths:
            self._add(path, self._outer_anchor(path))
        self._named = self._heaviest_of(set(named))

    def stops(self, limit: int) -> list[Stop]:
        """About as many stops as fit `limit`, callers first. What is left out stays in its caller's time."""
        share = 0.01
        while len(found := self._stops_above(share * self._root.weight)) > limit and share < 1:
            share *= 1.3
        return found

    def _outer_anchor(self, path: CallPath) -> int:
        """Collating has an anchor of its own inside fetching. Where the runs have met already, they stay together."""
        anchor = path.anchor
        for depth in reversed(range(min(path.anchor, len(path.nodes)))):
            node = self._nodes[path.nodes[depth]]
            if node.status != "matched":
                break
            if node.id in self._shared and node.layer.partition(".")[0] == path.layer.partition(".")[0]:
                anchor = depth
        return anchor

    def _add(self, path: CallPath, depth: int) -> None:
        if depth >= len(path.nodes) or path.nodes[depth] not in self._shared:
            self._root.end_in((*once_each(path.nodes[:depth]), *once_each(path.nodes[depth:])), path)
            return
        caller = self._root.add(once_each(path.nodes[:depth]), path)
        anchor = self._shared[path.nodes[depth]]
        self._routes[anchor].setdefault(caller, Branch(anchor.key)).add((), path)
        anchor.end_in(once_each(path.nodes[depth:])[1:], path)

    def _heaviest_of(self, keys: set[str]) -> list[Branch]:
        """Each function's heaviest call. No call outweighs its caller, so the first that is met is the one."""
        best, order = list[Branch](), itertools.count()
        waiting = sorted((-branch.weight, next(order), branch) for branch in (self._root, *self._shared.values()))
        while waiting and keys:
            branch = heapq.heappop(waiting)[2]
            if branch.key in keys and branch.weight:
                best.append(branch)
                keys.remove(branch.key)
            for child in branch.children.values() if branch.may_call(keys) else ():
                heapq.heappush(waiting, (-child.weight, next(order), child))
        return best

    def _callers_above(self, threshold: float) -> dict[Branch, list[Branch]]:
        """The branches worth showing, and those that lead to them, each with its callers."""

        def matters(branch: Branch) -> bool:
            # A change counts for more than time that both runs spend alike.
            return branch.weight + 2 * abs(branch.candidate - branch.baseline) > 2 * threshold

        wanted, waiting = list(self._named), [*self._root.children.values(), *self._shared.values()]
        while waiting:
            if matters(branch := waiting.pop()):
                wanted.append(branch)
                waiting += branch.children.values()
        callers: dict[Branch, list[Branch]] = {}
        while wanted:
            branch = wanted.pop()
            if branch is self._root or branch in callers:
                continue
            routes = self._routes.get(branch, {})
            found = [branch.parent] if branch.parent else [one for one, route in routes.items() if matters(route)]
            callers[branch] = list(dict.fromkeys([*found, *_main_routes(routes)]))
            wanted += callers[branch]
        return callers

    def _stops_above(self, threshold: float) -> list[Stop]:
        callers = self._callers_above(threshold)
        callees: dict[Branch, list[Branch]] = defaultdict(list)
        for branch in sorted(callers, key=self._rank):
            for caller in callers[branch]:
                callees[caller].append(branch)

        def passes_on(branch: Branch) -> bool:
            stands_out = branch in self._named or branch in self._routes or _in_script(self._nodes[branch.key])
            return not stands_out and bool(callees[branch]) and branch.own <= threshold

        found: list[Stop] = []
        placed = {self._root: -1}
        waiting = callees[self._root][::-1]
        while waiting:
            chain = [waiting.pop()]
            if chain[0] in placed or any(caller not in placed for caller in callers[chain[0]]):
                continue
            while passes_on(chain[-1]) and len(callees[chain[-1]]) == 1 and passes_on(callees[chain[-1]][0]):
                chain += callees[chain[-1]]
            calls = tuple(Call(self._nodes[one.key], one.baseline, one.candidate) for one in chain)
            placed.update(dict.fromkeys(chain, len(found)))
            found.append(Stop(calls, tuple(placed[one] for one in callers[chain[0]] if one is not self._root)))
            waiting += callees[chain[-1]][::-1]
        return found

    def _rank(self, branch: Branch) -> tuple[bool, float, str]:
        """The baseline's own branch comes first, so that it can meet the candidate's further down."""
        return self._nodes[branch.key].status != "removed", -abs(branch.candidate - branch.baseline), branch.key


def _meeting_points(paths: Iterable[CallPath], nodes: Mapping[str, Node]) -> list[str]:
    """Anchors that both runs have, and that one of them reaches through frames of its own."""
    one_sided = {key for key, node in nodes.items() if node.status != "matched"}
    wrapped = {
        path.nodes[path.anchor]
        for path in paths
        if path.anchor < len(path.nodes) and not one_sided.isdisjoint(path.nodes[: path.anchor])
    }
    return sorted(wrapped - one_sided)


def _main_routes(routes: Mapping[Branch, Branch]) -> list[Branch]:
    """The caller that each run mostly comes through."""
    before = {caller: route.baseline for caller, route in routes.items() if route.baseline}
    after = {caller: route.candidate for caller, route in routes.items() if route.candidate}
    return [max(times, key=times.__getitem__) for times in (before, after) if times]


def _in_script(node: Node) -> bool:
    """Libraries are packages, so a bare file name is as a rule the user's, who will want to see it."""
    return bool(node.file) and "/" not in node.file and node.file.removesuffix(".py") not in sys.stdlib_module_names
