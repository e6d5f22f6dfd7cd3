"""The parts of the model that were inserted, removed or built otherwise, and the share of the growth in each."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from tracediff.compare.modules import CALLS, INPUT, OPERATORS
from tracediff.explain.changes.part import metrics_of
from tracediff.explain.claims import Claim, Grounds, on_path
from tracediff.explain.growth import MOSTLY, NOTABLE, Growth, Time
from tracediff.explain.locate import Place, locate
from tracediff.model.causes import Fact
from tracediff.model.changes import Change
from tracediff.model.parts import ModuleChange, Trait

_OTHER_INPUT = 1.3
"""Times as many numbers. Batches of rows that vary in length differ by less."""
_SYMPTOMS = (CALLS, INPUT, OPERATORS)
"""These traits follow from some other change, which gets the time if it is known."""


@dataclass
class _Group:
    """Modules that changed alike, and those that work on what they put out."""

    changed: list[ModuleChange] = field(default_factory=list)
    downstream: list[ModuleChange] = field(default_factory=list)


def claims(growth: Growth) -> Iterator[Claim]:
    """One claim on the model's time, for the changed modules that hold its growth.

    A slower machine could account for a third more in the whole model, but not for a changed module that takes several
    times as long. So unless the whole has grown plainly, and mostly in changed modules, each change must have.
    """
    groups = {kind: (group, *_own_time(group.changed + group.downstream)) for kind, group in _groups(growth).items()}
    yield from (on_path(change) for kind, (group, *_) in groups.items() for change in _changes(growth, kind, group))
    model, is_timed = growth.model, bool(groups) and growth.modules[0].delta is not None
    if not is_timed or model.is_mostly(model.layers("compute.optimizer")):
        # Where a device hides the modules' times, they are suspects for all of the model's.
        changes = (change for kind, (group, *_) in groups.items() for change in _changes(growth, kind, group)[:1])
        yield from (on_path(change, model) for change in changes if not is_timed)
        return
    before, after = _own_time(_of_the_model(growth))
    whole = max(after - before, _passes(model).delta)
    added = sum(new - old for _, old, new in groups.values())
    if min(whole, model.delta) <= 0 or whole < model.delta / 2:
        return
    is_plain = growth.agrees(model) and added >= whole / 2
    if added < whole / 2 and growth.rose(
        before - sum(old for _, old, _ in groups.values()), after - sum(new for *_, new in groups.values())
    ):
        return
    ranked = sorted(groups.items(), key=lambda item: item[1][1] - item[1][2])
    blamed = [(kind, group, old, new) for kind, (group, old, new) in ranked if new - old >= NOTABLE * whole]
    if not (blamed := [item for item in blamed if is_plain or growth.rose(*item[2:])]):
        return
    kind, group, *_ = blamed[0]
    changes_of = [_changes(growth, kind, group) for kind, group, *_ in blamed]
    lead = max(group.changed, key=lambda row: (_named(growth, kind, group).count(row), row.delta or 0))
    facts = [Fact("module_time", *item[2:], changes[0].name) for item, changes in zip(blamed, changes_of, strict=True)]
    if (later := _own_time(group.downstream))[1] - later[0] > NOTABLE * whole:
        facts.append(Fact("downstream", *later))
    explained = min(1.0, sum(new - old for *_, old, new in blamed) / whole)
    yield Claim(
        "module",
        model,
        Grounds.LAYER if kind[0] in _SYMPTOMS else Grounds.CHANGE,
        "more_work",
        tuple(itertools.chain(*changes_of)),
        facts=tuple(facts),
        factor=1 + explained * model.delta / model.baseline if model.baseline else None,
        seconds=None if explained > MOSTLY else explained * model.delta,
        holds=lambda time: time.delta > model.delta / 2,
        place=_place(growth, lead, kind[0] == OPERATORS),
        fields={"module": lead.name},
        values={"adapters": kind[0] == "inserted" and any(".lora_A" in row.name for row in group.changed)},
    )


def holding(growth: Growth, time: Time) -> ModuleChange | None:
    """The innermost module that holds most of the model's growth, with its like, if these rows hold most of it too."""
    before, after = _own_time(_of_the_model(growth))
    whole = max(_passes(growth.gap).delta, after - before)
    alike = defaultdict(list)
    for row in (row for row in _of_the_model(growth) if row.depth and row.delta is not None):
        alike[row.depth, _pattern(row.name)].append(row)
    found = [key for key, rows in alike.items() if sum(row.delta or 0 for row in rows) > MOSTLY * whole > 0]
    if found and _passes(time).delta > MOSTLY * max(_passes(growth.gap).delta, time.delta):
        return max(alike[max(found)], key=lambda row: row.delta or 0)
    return None


def _of_the_model(growth: Growth) -> list[ModuleChange]:
    """A metric is a module too, but its time is in the layer `logging`."""
    metrics = {name for run in growth.runs for name in metrics_of(run)}
    return [
        row for row in growth.modules if not any(side.type in metrics for side in (row.baseline, row.candidate) if side)
    ]


def _passes(time: Time) -> Time:
    return time.layers("compute.forward", "compute.backward", "padding")


def _own_time(rows: Sequence[ModuleChange]) -> tuple[float, float]:
    """Each side's time, without the modules inside them."""
    before = sum(row.baseline.own or 0.0 for row in rows if row.baseline)
    return before, sum(row.candidate.own or 0.0 for row in rows if row.candidate)


def _groups(growth: Growth) -> dict[tuple[str, ...], _Group]:
    """A module whose input alone is larger is put down to the latest change before it."""
    groups: defaultdict[tuple[str, ...], _Group] = defaultdict(_Group)
    kind: tuple[str, ...]
    latest: tuple[str, ...] | None = None
    retyped = bool(growth.changed("model.dtype"))  # That is one change to the model, and none to each of its weights.
    for row in _of_the_model(growth):
        names = tuple(trait.name for trait in _built_with(row) if not (retyped and _is_only_retyped(trait)))
        if row.status != "matched" or not row.candidate:
            kind = latest = (row.status,)
        elif names:
            # One width that changes is the output of some modules and the input of others.
            reshaped = any(trait.name.endswith(".shape") for trait in row.differs)
            kind = latest = (row.candidate.type, *(() if reshaped else names))
        elif _has_more(row, CALLS):
            kind = (CALLS,)
        elif _has_other_input(row) and latest:
            groups[latest].downstream.append(row)
            continue
        elif _has_other_input(row):
            kind = latest = (INPUT,)
        # Each release of torch builds its operators out of others in its own way.
        elif _has_more(row, OPERATORS) and all(change.key != "version.torch" for change in growth.differences):
            kind = (OPERATORS, row.candidate.type)
        else:
            continue
        groups[kind].changed.append(row)
    return groups


def _has_more(row: ModuleChange, name: str) -> bool:
    return any(trait.name == name and float(trait.candidate or 0) > float(trait.baseline or 0) for trait in row.differs)


def _built_with(row: ModuleChange) -> list[Trait]:
    """What differs in the module itself. Its mode counts only where that changes what it runs."""
    ignored = _SYMPTOMS if any(trait.name == OPERATORS for trait in row.differs) else (*_SYMPTOMS, "training")
    traits = [trait for trait in row.differs if trait.name not in ignored]
    # A weight's shape follows from the sizes that the module was given.
    return [trait for trait in traits if not trait.name.endswith(".shape")] or traits


def _is_only_retyped(trait: Trait) -> bool:
    old, new = (str(value).partition("[")[2] for value in (trait.baseline, trait.candidate))
    return trait.name.endswith(".shape") and old == new


def _has_other_input(row: ModuleChange) -> bool:
    shapes = (str(value) for trait in row.differs if trait.name == INPUT for value in (trait.baseline, trait.candidate))
    sizes = [math.prod(map(int, re.findall(r"\d{1,12}", shape.partition("[")[2])[:16])) for shape in shapes]
    return bool(sizes) and max(sizes) > _OTHER_INPUT * min(sizes)


def _pattern(name: str) -> str:
    return re.sub(r"(?<![^.])\d+(?![^.])", "*", name)


def _inside(growth: Growth, row: ModuleChange) -> list[ModuleChange]:
    after = growth.modules[growth.modules.index(row) + 1 :]
    return list(itertools.takewhile(lambda other: other.depth > row.depth, after))


def _named(growth: Growth, kind: tuple[str, ...], group: _Group) -> list[ModuleChange]:
    """The modules to name. A wrapper around an old module, or a list that is never called, says little."""
    rows = group.changed
    if kind[0] in ("inserted", "removed"):
        called = (row for row in rows if any(side.calls for side in (row.baseline, row.candidate) if side))
        rows = [row for row in called if all(inner.status == row.status for inner in _inside(growth, row))]
    if kind[0] in ("inserted", "removed", CALLS):
        inner = {id(inner) for row in rows for inner in _inside(growth, row)}
        rows = [row for row in rows if id(row) not in inner]
    return rows or group.changed


def _changes(growth: Growth, kind: tuple[str, ...], group: _Group) -> list[Change]:
    """One change for the modules of which the same can be said, the largest growth first."""
    alike: defaultdict[tuple[str, str, Trait], list[ModuleChange]] = defaultdict(list)
    for row in _named(growth, kind, group):
        side = row.candidate or row.baseline
        traits: Iterable[Trait] = _built_with(row) or [trait for trait in row.differs if trait.name == kind[0]]
        for trait in traits or [Trait("", bool(row.baseline) or None, bool(row.candidate) or None)]:
            alike[_pattern(row.name), side.type if side else "", trait].append(row)
    ranked = sorted(alike.items(), key=lambda item: -sum(row.delta or 0 for row in item[1]))
    named = ((name if rows[1:] else rows[0].name, type_, trait) for (name, type_, trait), rows in ranked)
    return [Change("module", name, t.baseline, t.candidate, trait=t.name, type=type_) for name, type_, t in named]


def _place(growth: Growth, row: ModuleChange, runs_other_code: bool) -> Place:
    """The module's `forward`. For one of torch's own, which says little, that of the nearest holder that is not."""
    holders = [row]
    for other in reversed(growth.modules[: growth.modules.index(row)]):
        if other.depth < holders[-1].depth:
            holders.append(other)
    sampled = {growth.name(node): node for stack in growth.model if stack.candidate for node in stack.nodes}
    nodes = [
        node for holder in holders if holder.candidate and (node := sampled.get(f"{holder.candidate.type}.forward"))
    ]
    node = next((node for node in nodes if growth.frames[node].package != "torch"), nodes[0] if nodes else None)
    if runs_other_code and node and (place := locate(growth, growth.model.through(node))).clue:
        return place
    return Place(node, growth.model)
