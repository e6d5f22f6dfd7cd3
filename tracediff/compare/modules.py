"""The models' named modules, matched across the runs, with the time of each and what differs in it.

The operator window says how the time of the forward and backward passes divides, and the samples say how much it is.
"""

import difflib
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from tracediff.compare.align import Alignment
from tracediff.model.parts import ModuleChange, ModuleTime, Trait
from tracediff.model.run import Module
from tracediff.profile.classify import within
from tracediff.profile.form import Actor, Mode, Profile, Stage

CALLS, OPERATORS, INPUT, TYPE = "calls per step", "operators per call", "input", "class"
"""The traits that are not a module's own attributes."""
_DEEPEST_WRAPPING = 3
"""An adapter library puts a model two levels down, and a data-parallel wrapper adds one."""
_SAME_COUNT = 0.1
"""A smaller change in a count comes from where the window fell."""


@dataclass(eq=False)
class _Node:
    module: Module
    steps: int
    children: list["_Node"] = field(default_factory=list)
    time: ModuleTime | None = None

    @property
    def key(self) -> str:
        return self.module.path[-1]


_Pair = tuple[_Node | None, _Node | None]


def module_changes(alignment: Alignment, *, alone: bool = False) -> tuple[ModuleChange, ...]:
    """Empty unless both runs name their modules. `alone` is for one run, which stands as the candidate."""
    sides = (alignment.baseline.mean, alignment.candidate.mean)
    before, after = (_trees(scaled, recorded) for scaled, recorded in zip(sides, alignment.recorded, strict=True))
    if not before or not after:
        return ()
    pairs = [(None, model) for model in after] if alone else _paired_models(before, after)
    moved = _moved(before, after, [row for pair in pairs for row in _rows(pair, 0, None, alone, {})])
    return tuple(row for pair in pairs for row in _rows(pair, 0, None, alone, moved))


def _moved(before: list[_Node], after: list[_Node], rows: list[ModuleChange]) -> dict[_Node, _Node]:
    """Innermost modules that seem removed in one place and inserted in another, each with its partner, both ways."""
    alone = {id(row.baseline or row.candidate) for row in rows if row.status != "matched"}

    def unmatched(nodes: list[_Node]) -> Iterator[_Node]:
        for node in nodes:
            if not node.children and id(node.time) in alone:
                yield node
            yield from unmatched(node.children)

    waiting: defaultdict[Hashable, list[_Node]] = defaultdict(list)
    for node in unmatched(before):
        waiting[_likeness(node)].append(node)
    partners = {node: alike.pop(0) for node in unmatched(after) if (alike := waiting[_likeness(node)])}
    return partners | {old: new for new, old in partners.items()}


def _trees(profile: Profile, recorded: Profile) -> list[_Node]:
    modules = profile.run.modules
    nodes = {one.path: _Node(one, max(1, profile.run.operator_steps)) for one in modules if one.path}
    models: list[_Node] = []
    for path, node in nodes.items():
        (nodes[path[:-1]].children if path[:-1] in nodes else models).append(node)
    rates = _rates(profile, recorded) if any(one.forward_ns for one in modules) else None
    unprefixed = sum(bool(model.children) for model in models) == 1

    def fill(node: _Node) -> ModuleTime:
        one, inside = node.module, [fill(child) for child in node.children]
        name = ".".join(one.path[unprefixed:]) or one.path[0]
        times: Sequence[float | None] = (None, None, None)
        if rates:
            forward, backward = one.forward_ns * rates[0], one.backward_ns * rates[1]
            times = (
                forward + sum(child.forward or 0 for child in inside),
                backward + sum(child.backward or 0 for child in inside),
                forward + backward,
            )
        node.time = ModuleTime(name, one.type.rpartition(".")[2], one.calls / profile.window_units, *times)
        return node.time

    for model in models:
        fill(model)
    return models


def _rates(profile: Profile, recorded: Profile) -> tuple[float, float]:
    """The seconds per unit that a nanosecond of the window stands for, forward and backward.

    The profiler slows the host, so its times are scaled to the sampled steps'. A device's are taken as they are.
    """
    unscaled = 1 / 1e9 / profile.window_units
    if profile.run.device:
        return unscaled, unscaled
    calls = {index for index, frame in enumerate(recorded.frames) if frame.file == "torch/nn/modules/module.py"}
    forward = backward = 0.0
    for label, seconds in zip(recorded.labels, recorded.by_label().tolist(), strict=True):
        if (label.stage, label.mode, label.actor) == (Stage.STEADY, Mode.STEPS, Actor.JOB):
            if within(label.layer, "compute.backward"):
                backward += seconds
            elif calls.intersection(label.stack) and not within(label.layer, "data", "communication"):
                forward += seconds
    forward_ns, backward_ns = map(
        sum, zip(*((one.forward_ns, one.backward_ns) for one in profile.run.modules), strict=True)
    )
    return (
        forward / profile.units / forward_ns if forward else unscaled,
        backward / profile.units / backward_ns if backward and backward_ns else unscaled,
    )


def _rows(
    pair: _Pair, depth: int, wrapped: tuple[_Node, _Pair] | None, alone: bool, moved: dict[_Node, _Node]
) -> list[ModuleChange]:
    """The pair's row and those inside it. `wrapped` is a node further down this one side, with its own pair."""
    before, after = pair
    if before in moved:
        return []  # Its row is at its new place.
    if after and after in moved:
        before = moved[after]
    elif wrapped and wrapped[0] in pair:
        (before, after), wrapped = wrapped[1], None
    elif before and after and (inner := _wrapped_in(after, before)):
        before, wrapped = None, (inner, (before, inner))
    elif before and after and (inner := _wrapped_in(before, after)):
        after, wrapped = None, (inner, (inner, after))
    old, new = (node.time if node else None for node in (before, after))
    children = _paired(before.children if before else [], after.children if after else [])
    inside = [row for child in children for row in _rows(child, depth + 1, wrapped, alone, moved)]
    delta = None
    if all(side.own is not None for side in (old, new) if side):
        delta = _own_change(old, new) + sum(row.delta or 0 for row in inside if row.depth == depth + 1)
    named = new or old
    assert named
    row = ModuleChange(
        name=named.name,
        depth=depth,
        status="matched" if alone or (old and new) else "inserted" if new else "removed",
        baseline=old,
        candidate=new,
        delta=delta,
        differs=tuple(_differences(before, after)) if before and after else (),
    )
    return [row, *inside]


def _own_change(before: ModuleTime | None, after: ModuleTime | None) -> float:
    """The change in a module's time, without the modules inside it."""
    return ((after and after.own) or 0.0) - ((before and before.own) or 0.0)


def _wrapped_in(outer: _Node, other: _Node) -> _Node | None:
    """The module inside `outer` that is `other`, if `outer` only wraps that, as an adapter does a layer."""
    level = [outer] if outer.module.type != other.module.type else []
    for _ in range(_DEEPEST_WRAPPING):
        level = [child for node in level for child in node.children]
        for node in level:
            shared = {child.key for child in node.children} & {child.key for child in other.children}
            if _likeness(node) == _likeness(other) and (shared or not other.children):
                return node
    return None


def _likeness(node: _Node) -> tuple[str, object]:
    return node.module.type, node.module.traits.get("weight.shape")


def _paired_models(before: list[_Node], after: list[_Node]) -> list[_Pair]:
    """A script may call its model something else, or wrap it."""
    partners: dict[_Node, _Node] = {}
    for test in (
        lambda old, new: old.key == new.key and old.module.type == new.module.type,
        lambda old, new: old.module.type == new.module.type,
        lambda old, new: _wrapped_in(old, new) or _wrapped_in(new, old),
        lambda old, new: old.key == new.key or (old.children and new.children),
    ):
        for new in after:
            left = (old for old in before if old not in partners.values())
            if new not in partners and (old := next((old for old in left if test(old, new)), None)):
                partners[new] = old
    return _in_order(before, after, partners)


def _paired(before: list[_Node], after: list[_Node]) -> list[_Pair]:
    """By name. Numbered modules go by their order, since putting one in renumbers all that follow."""
    named = {node.key: node for node in before if not node.key.isdigit()}
    partners = {node: named[node.key] for node in after if node.key in named}
    old, new = ([node for node in side if node.key.isdigit()] for side in (before, after))
    if len(old) == len(new):
        partners.update(zip(new, old, strict=True))
    else:
        partners.update(_aligned(old, new, (_likeness, lambda node: node.module.type)))
    return _in_order(before, after, partners)


def _aligned(old: list[_Node], new: list[_Node], keys: Sequence[Callable[[_Node], Hashable]]) -> dict[_Node, _Node]:
    """The old partners of new modules, by the first key, and in the stretches between those by the next."""
    partners: dict[_Node, _Node] = {}
    if keys:
        matcher = difflib.SequenceMatcher(None, list(map(keys[0], old)), list(map(keys[0], new)), autojunk=False)
        for tag, old_from, old_to, new_from, new_to in matcher.get_opcodes():
            olds, news = old[old_from:old_to], new[new_from:new_to]
            partners |= dict(zip(news, olds, strict=True)) if tag == "equal" else _aligned(olds, news, keys[1:])
    return partners


def _in_order(before: list[_Node], after: list[_Node], partners: dict[_Node, _Node]) -> list[_Pair]:
    """The candidate's order, with each module that was removed after the one that it followed."""
    pairs: list[_Pair] = [(partners.get(node), node) for node in after]
    place = 0
    for node in before:
        olds = [old for old, _ in pairs]
        if node in olds:
            place = olds.index(node)
        else:
            pairs.insert(place, (node, None))
        place += 1
    return pairs


def _differences(before: _Node, after: _Node) -> Iterator[Trait]:
    old, new = before.module, after.module
    if old.type != new.type:
        yield Trait(TYPE, old.type, new.type)
    for name in {**new.traits, **old.traits}:
        # An attribute that one side lacks shows another release, and no other choice. A weight that it lacks is one.
        comparable = (name in old.traits and name in new.traits) or name.endswith(".shape")
        if comparable and old.traits.get(name) != new.traits.get(name):
            yield Trait(name, old.traits.get(name), new.traits.get(name))
    if old.calls and new.calls:
        counts = {
            CALLS: (old.calls / before.steps, new.calls / after.steps),
            OPERATORS: (old.operators / old.calls, new.operators / new.calls),
        }
        for name, values in counts.items():
            if not math.isclose(*values, rel_tol=_SAME_COUNT):
                yield Trait(name, *(round(value) if value.is_integer() else round(value, 1) for value in values))
