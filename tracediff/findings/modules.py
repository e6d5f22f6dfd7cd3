"""Which part of the model grew, and what differs in it."""

import dataclasses
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tracediff.compare.modules import CALLS, INPUT, OPERATORS, TYPE
from tracediff.findings import culprit as search
from tracediff.findings.case import MOSTLY, Case, Claim, Group
from tracediff.findings.explain import headline, with_culprit
from tracediff.model.parts import ModuleChange, Trait
from tracediff.model.units import duration
from tracediff.profile.classify import within
from tracediff.profile.facts import counters

_EXPLAINED = 0.5
"""Of the growth. Modules that differ and account for less are not the cause."""
_NOTABLE = 0.15
"""Of the growth. A change with less gets no finding of its own."""
_OTHER_INPUT = 1.3
"""Times as many numbers. Batches of rows that vary in length differ by less."""
_MOST_TOLD = 3
"""Changes, or traits of one module."""
_INSERTED, _REMOVED, _MORE_CALLS, _MODEL_INPUT = ("inserted",), ("removed",), (CALLS,), (INPUT,)


@dataclasses.dataclass
class _Cause:
    """Modules that changed alike, and those that work on what they put out."""

    kind: tuple[str, ...]
    changed: list[ModuleChange] = dataclasses.field(default_factory=list)
    downstream: list[ModuleChange] = dataclasses.field(default_factory=list)

    @property
    def time(self) -> Group:
        return _own_time((*self.changed, *self.downstream))


class _Change(NamedTuple):
    """Modules of which the same can be said, the one that grew most first. No trait means that they came or went."""

    rows: list[ModuleChange]
    trait: Trait | None


def changed_modules(case: Case, group: Group, has_grown: bool) -> Iterator[Claim]:
    """The changes to the model's structure that explain the growth of `group`, which is the model's time.

    A slower machine could account for a third more in the whole model, but not for a changed module that takes several
    times as long. So unless the whole `has_grown` plainly, and mostly in changed modules, each change must have.
    """
    causes = sorted(_causes(case), key=lambda cause: -cause.time.delta)
    if not causes or case.modules[0].delta is None or group.delta <= 0:
        return
    whole = max(_own_time(case.modules).delta, _passes(case, group).delta)
    if whole < _EXPLAINED * group.delta:
        return
    if sum(cause.time.delta for cause in causes) < _EXPLAINED * whole:
        changed = {id(row) for cause in causes for row in (*cause.changed, *cause.downstream)}
        if case.grew(_own_time([row for row in case.modules if id(row) not in changed])):
            return
        has_grown = False
    whole = max(whole, sum(max(0.0, cause.time.delta) for cause in causes))
    for cause in causes:
        share = cause.time.delta / whole
        if share < _NOTABLE or not (has_grown or case.grew(cause.time)):
            continue
        changes = _changes(case, cause)
        lead, title = changes[0].rows[0], _told(changes[0])
        claim = case.claim(
            "more_work",
            group,
            _forward_of(case, group, lead),
            seconds=share * group.delta,
            title=_sentence(title),
            evidence=_evidence(case, cause, changes) + (_recomputing(case, group) if cause.kind == _MORE_CALLS else ""),
            advice=_advice(case, cause),
            module=lead.name,
        )
        yield _with_edit(case, claim, group) if cause.kind[0] == OPERATORS else claim


def _with_edit(case: Case, claim: Claim, group: Group) -> Claim:
    """With the diff, if the job's own code in the module's `forward` changed."""
    paths = search.through(search.paths_of(case, group), claim.finding.node or "")
    if not (culprit := search.changed(case, paths, case.grew, ("script",))):
        return claim
    finding = dataclasses.replace(claim.finding, evidence=f"{claim.finding.evidence} {headline(case, culprit)}.")
    return with_culprit(case, claim._replace(finding=finding), culprit)


def untimed_changes(case: Case) -> str:
    """Where a device hides the modules' times, sentences on what differs in them."""
    if not case.modules or case.modules[0].delta is not None or not (causes := _causes(case)):
        return ""
    told = "; ".join(_told(_changes(case, cause)[0]) for cause in causes[:_MOST_TOLD])
    return f" The model differs: {told}. To time each module on the device, capture with `--kernels`."


def undone(case: Case, module: str) -> str:
    """The change to this module, told from the candidate to the baseline. Empty if it is the same in both."""
    changes = (change for cause in _causes(case) for change in _changes(case, cause))
    return next((_sentence(_told(one, backwards=True)) for one in changes if one.rows[0].name == module), "")


def name_modules(case: Case, claims: Iterable[Claim]) -> Iterator[Claim]:
    """The claims, and on one that holds most of the model's growth, the modules that hold most of it too."""
    growth = _passes(case, case.group(range(len(case.paths)))).delta
    by_pattern = defaultdict(list)
    for row in case.modules:
        if row.depth and row.delta is not None:
            by_pattern[row.depth, _pattern(row.name)].append(row)
    whole = max(growth, _own_time(case.modules).delta)
    holding = [key for key, rows in by_pattern.items() if sum(row.delta or 0 for row in rows) > MOSTLY * whole > 0]
    rows = by_pattern[max(holding)] if holding else []
    for claim in claims:
        finding = claim.finding
        if rows and finding.id in ("more_work", "hotspot") and not finding.module and finding.paid != "once":
            own = _passes(case, case.group(claim.rows)).delta
            if own > MOSTLY * max(growth, finding.seconds):
                lead = max(rows, key=lambda row: row.delta or 0)
                named = [lead] if (lead.delta or 0) > MOSTLY * whole else rows
                sentence = f" In the model, most of the growth is in {_subject(_by_growth(named))}."
                finding = dataclasses.replace(finding, evidence=finding.evidence + sentence, module=lead.name)
        yield claim._replace(finding=finding)


def _passes(case: Case, group: Group) -> Group:
    layers = ("compute.forward", "compute.backward", "padding")
    return case.group(row for row in group.rows if within(case.paths[row].layer, *layers))


def _own_time(rows: Sequence[ModuleChange]) -> Group:
    """Without the modules inside them."""
    before = sum(row.baseline.own or 0.0 for row in rows if row.baseline)
    return Group((), before, sum(row.candidate.own or 0.0 for row in rows if row.candidate))


def _by_growth(rows: Iterable[ModuleChange]) -> list[ModuleChange]:
    return sorted(rows, key=lambda row: -(row.delta or 0))


def _causes(case: Case) -> list[_Cause]:
    """A module whose input alone is larger is put down to the latest change before it."""
    causes: dict[tuple[str, ...], _Cause] = {}
    kind: tuple[str, ...]
    latest: tuple[str, ...] | None = None
    # Each release of torch builds its operators out of others in its own way.
    other_torch = any(change.key == "version.torch" for change in case.differences)
    for row in case.modules:
        names = tuple(trait.name for trait in _built_with(row))
        if row.status != "matched" or not row.candidate:
            kind = latest = _INSERTED if row.status == "inserted" else _REMOVED
        elif names:
            # One width that changes is the output of some modules and the input of others.
            reshaped = any(trait.name.endswith(".shape") for trait in row.differs)
            kind = latest = (row.candidate.type, *(() if reshaped else names))
        elif _has_more(row, CALLS):
            kind = _MORE_CALLS
        elif _has_other_input(row) and latest:
            causes[latest].downstream.append(row)
            continue
        elif _has_other_input(row):
            kind = latest = _MODEL_INPUT
        elif _has_more(row, OPERATORS) and not other_torch:
            kind = (OPERATORS, row.candidate.type)
        else:
            continue
        causes.setdefault(kind, _Cause(kind)).changed.append(row)
    return list(causes.values())


def _has_more(row: ModuleChange, name: str) -> bool:
    return any(one.name == name and float(one.candidate or 0) > float(one.baseline or 0) for one in row.differs)


def _built_with(row: ModuleChange) -> list[Trait]:
    """What differs in the module itself. Its mode counts only where that changes what it runs."""
    ignored = {CALLS, OPERATORS, INPUT}
    if not any(trait.name == OPERATORS for trait in row.differs):
        ignored.add("training")
    traits = [trait for trait in row.differs if trait.name not in ignored]
    # A weight's shape follows from the sizes that the module was given.
    return [trait for trait in traits if not trait.name.endswith(".shape")] or traits


def _has_other_input(row: ModuleChange) -> bool:
    for trait in row.differs:
        if trait.name == INPUT:
            before, after = (str(own).partition("[")[2] for own in (trait.baseline, trait.candidate))
            sizes = [math.prod(map(int, re.findall(r"\d{1,12}", own)[:16])) for own in (before, after)]
            return max(sizes) > _OTHER_INPUT * min(sizes)
    return False


def _pattern(name: str) -> str:
    return re.sub(r"(?<![^.])\d+(?![^.])", "*", name)


def _inside(case: Case, row: ModuleChange) -> list[ModuleChange]:
    after = case.modules[case.modules.index(row) + 1 :]
    return list(itertools.takewhile(lambda other: other.depth > row.depth, after))


def _changes(case: Case, cause: _Cause) -> list[_Change]:
    """What there is to say of a cause, the largest part first."""
    rows = cause.changed
    if cause.kind in (_INSERTED, _REMOVED):
        # A wrapper around an old module, or a list that is never called, says less than the new modules in it.
        rows = [row for row in rows if _is_called(row) and all(one.status == row.status for one in _inside(case, row))]
    if cause.kind in (_INSERTED, _REMOVED, _MORE_CALLS):
        within_others = {id(one) for row in rows for one in _inside(case, row)}
        rows = [row for row in rows if id(row) not in within_others] or cause.changed
    alike: defaultdict[Trait | None, list[ModuleChange]] = defaultdict(list)
    for row in _by_growth(rows):
        traits = _built_with(row) or [trait for trait in row.differs if trait.name == cause.kind[0]]
        alike[traits[0] if traits else None].append(row)
    changes = [_Change(own, trait) for trait, own in alike.items()]
    return sorted(changes, key=lambda change: -sum(row.delta or 0 for row in change.rows))


def _is_called(row: ModuleChange) -> bool:
    return any(side.calls for side in (row.baseline, row.candidate) if side)


def _subject(rows: Sequence[ModuleChange]) -> str:
    """Such as `` `neck` (Conv2d) `` or `` 12 Linear modules (`layer.*.dense`) ``."""
    types = {side.type for row in rows if (side := row.candidate or row.baseline)}
    name, pattern = rows[0].name, _pattern(rows[0].name)
    if len(rows) == 1:
        return f"`{name}`" if name in types else f"`{name}` ({types.pop()})"
    kind = f"{types.pop()} modules" if len(types) == 1 else "modules"
    alike = pattern != "*" and all(_pattern(row.name) == pattern for row in rows)
    return f"{len(rows)} {kind} ({f'`{pattern}`' if alike else f'such as `{name}`'})"


def _spelt(trait: Trait, backwards: bool = False) -> str:
    name = f"the {trait.name}" if trait.name in (CALLS, OPERATORS, INPUT, TYPE) else f"`{trait.name}`"
    values = ["none" if value is None else value for value in (trait.baseline, trait.candidate)]
    return f"{name} went from {values[backwards]} to {values[not backwards]}"


def _told(change: _Change, backwards: bool = False) -> str:
    rows, trait = change
    if trait:
        return f"in {_subject(rows)}, {_spelt(trait, backwards)}"
    verb = "inserted" if (rows[0].status == "inserted") != backwards else "removed"
    return f"{_subject(rows)} {'was' if len(rows) == 1 else 'were'} {verb}"


def _sentence(text: str) -> str:
    return text[0].upper() + text[1:]


def _evidence(case: Case, cause: _Cause, changes: Sequence[_Change]) -> str:
    lead = changes[0].rows[0]
    sentences = [f"Also, {_told(change)}." for change in changes[1:_MOST_TOLD]]
    if rest := sum(len(change.rows) for change in changes[_MOST_TOLD:]):
        sentences.append(f"{rest} more changed too.")
    if traits := _built_with(lead)[1:_MOST_TOLD]:
        sentences.append(f"In `{lead.name}`, also {', and '.join(map(_spelt, traits))}.")
    if cause.kind == _MODEL_INPUT:
        return " ".join([*sentences, f"The modules that work on it take about {case.times(cause.time)}."])
    alone = len(changes) == len(changes[0].rows) == 1
    if cause.kind != _REMOVED:
        sentences.append(f"{'It takes' if alone else 'They take'} about {case.times(_own_time(cause.changed))}.")
    if alone and lead.baseline and lead.candidate and lead.candidate.backward and not _inside(case, lead):
        forward, backward = (
            duration((getattr(lead.candidate, part) or 0) - (getattr(lead.baseline, part) or 0), signed=True)
            for part in ("forward", "backward")
        )
        sentences.append(f"That is {forward} forward and {backward} backward.")
    if (later := _own_time(cause.downstream).delta) > _NOTABLE * cause.time.delta:
        sentences.append(f"Later modules get larger inputs, which adds {case.per_unit(later)}.")
    return " ".join(sentences)


def _recomputing(case: Case, group: Group) -> str:
    inside = {node for node, frame in case.frames.items() if frame.file == "torch/utils/checkpoint.py"}
    under = case.group(row for row in group.rows if inside.intersection(case.paths[row].nodes))
    return " Activation checkpointing runs the forward pass again during backward." if under.is_new else ""


def _forward_of(case: Case, group: Group, row: ModuleChange) -> str | None:
    """The module's `forward`. For one of torch's own, which says little, that of the nearest holder that is not."""
    holders = [row]
    for other in reversed(case.modules[: case.modules.index(row)]):
        if other.depth < holders[-1].depth:
            holders.append(other)

    def forward(kind: str) -> str | None:
        name = f"{kind}.forward"
        return case.leader(group, lambda path: next((up for up in path.nodes if case.frames[up].name == name), None))

    nodes = [node for one in holders if one.candidate and (node := forward(one.candidate.type))]
    return next((node for node in nodes if case.frames[node].package != "torch"), nodes[0] if nodes else None)


def _advice(case: Case, cause: _Cause) -> str:
    adapters = cause.kind == _INSERTED and any(".lora_A" in row.name for row in cause.changed)
    if adapters and case.setting("version.peft") and not counters(case.candidate.run).backwards:
        return "This run does not train, so the adapters can be folded into the weights with `merge_and_unload()`."
    return ""
