"""Which part of the model grew, and what differs in it."""

import dataclasses
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from tracediff.compare.modules import CALLS, INPUT, OPERATORS, own_change
from tracediff.findings.case import MOSTLY, Case, Claim, Group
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
_MOST_TRAITS = 4
_INSERTED, _MORE_CALLS, _MODEL_INPUT = ("inserted",), (CALLS,), (INPUT,)


@dataclasses.dataclass
class _Cause:
    """Modules that changed alike, and those that work on what they put out."""

    changed: list[ModuleChange] = dataclasses.field(default_factory=list)
    downstream: list[ModuleChange] = dataclasses.field(default_factory=list)

    @property
    def delta(self) -> float:
        return _own_delta((*self.changed, *self.downstream))


def changed_modules(case: Case, group: Group) -> Iterator[Claim]:
    """The changes to the model's structure that explain `group`, which is the model's time and has grown."""
    causes = sorted(_causes(case.modules).items(), key=lambda item: -item[1].delta)
    if not causes or case.modules[0].delta is None:
        return
    whole = max(_own_delta(case.modules), _passes(case, group).delta)
    explained = sum(cause.delta for _, cause in causes)
    if whole < _EXPLAINED * group.delta or explained < _EXPLAINED * whole:
        return
    for kind, cause in causes:
        share = cause.delta / max(whole, sum(max(0.0, other.delta) for _, other in causes))
        if share < _NOTABLE:
            break
        lead = max(cause.changed, key=lambda row: _own_delta([row]))
        title, evidence = _described(case, kind, cause, lead)
        yield case.claim(
            "more_work",
            group,
            _forward_of(case, group, lead),
            seconds=share * group.delta,
            title=title,
            evidence=evidence,
            advice=_advice(case, cause) if kind == _INSERTED else "",
            module=lead.name,
        )


def untimed_changes(case: Case) -> str:
    """Where a device hides the modules' times, sentences on what differs in them."""
    if not case.modules or case.modules[0].delta is not None or not (causes := _causes(case.modules)):
        return ""
    titles = [_what_changed(kind, cause, cause.changed[0]) for kind, cause in list(causes.items())[:_MOST_TRAITS]]
    return f" In the model, {'; '.join(titles)}. To time each module on the device, capture with `--kernels`."


def name_modules(case: Case, claims: Iterable[Claim]) -> Iterator[Claim]:
    """The claims, and on one that holds most of the model's growth, the modules that hold most of it too."""
    growth = _passes(case, case.group(range(len(case.paths)))).delta
    by_pattern = defaultdict(list)
    for row in case.modules:
        if row.depth and row.delta is not None:
            by_pattern[row.depth, _pattern(row.name)].append(row)
    whole = max(growth, _own_delta(case.modules))
    holding = [key for key, rows in by_pattern.items() if sum(row.delta or 0 for row in rows) > MOSTLY * whole > 0]
    rows = by_pattern[max(holding)] if holding else []
    for claim in claims:
        finding = claim.finding
        if rows and finding.id in ("more_work", "hotspot") and not finding.module and finding.paid != "once":
            own = _passes(case, case.group(claim.rows)).delta
            if own > MOSTLY * max(growth, finding.seconds):
                lead = max(rows, key=lambda row: row.delta or 0)
                named = [lead] if (lead.delta or 0) > MOSTLY * whole else rows
                sentence = f" In the model, most of the growth is in {_subject(named, lead)}."
                finding = dataclasses.replace(finding, evidence=finding.evidence + sentence, module=lead.name)
        yield claim._replace(finding=finding)


def _passes(case: Case, group: Group) -> Group:
    layers = ("compute.forward", "compute.backward", "padding")
    return case.group(row for row in group.rows if within(case.paths[row].layer, *layers))


def _own_delta(rows: Iterable[ModuleChange]) -> float:
    return sum(own_change(row.baseline, row.candidate) for row in rows)


def _causes(rows: Sequence[ModuleChange]) -> dict[tuple[str, ...], _Cause]:
    """A module whose input alone is larger is put down to the latest change before it."""
    causes: defaultdict[tuple[str, ...], _Cause] = defaultdict(_Cause)
    latest: tuple[str, ...] | None = None
    for row in rows:
        names = tuple(trait.name for trait in _built_with(row))
        if row.status == "inserted":
            causes[_INSERTED].changed.append(row)
        elif row.candidate and names:
            latest = (row.candidate.type, *(() if any(name.endswith(".shape") for name in names) else names))
            causes[latest].changed.append(row)
        elif any(
            trait.name == CALLS and float(trait.candidate or 0) > float(trait.baseline or 0) for trait in row.differs
        ):
            causes[_MORE_CALLS].changed.append(row)
        elif _has_other_input(row):
            latest = latest or _MODEL_INPUT
            (causes[latest].downstream if causes[latest].changed else causes[latest].changed).append(row)
    return dict(causes)


def _built_with(row: ModuleChange) -> list[Trait]:
    """What differs in the module itself. Its mode counts only where that changes what it runs."""
    ignored = {CALLS, OPERATORS, INPUT}
    if not any(trait.name == OPERATORS for trait in row.differs):
        ignored.add("training")
    return [trait for trait in row.differs if trait.name not in ignored]


def _has_other_input(row: ModuleChange) -> bool:
    for trait in row.differs:
        if trait.name == INPUT:
            before, after = (str(own).partition("[")[2] for own in (trait.baseline, trait.candidate))
            sizes = [math.prod(map(int, re.findall(r"\d{1,12}", own)[:16])) for own in (before, after)]
            return max(sizes) > _OTHER_INPUT * min(sizes)
    return False


def _pattern(name: str) -> str:
    return re.sub(r"(?<![^.])\d+(?![^.])", "*", name)


def _subject(rows: Sequence[ModuleChange], lead: ModuleChange) -> str:
    """Such as `` `neck` (Conv2d) `` or `` 12 Linear modules (`layer.*.dense`) ``."""
    types = Counter(side.type for row in rows if (side := row.candidate or row.baseline))
    if len(rows) == 1:
        return f"`{lead.name}` ({next(iter(types))})"
    kind = f"{next(iter(types))} modules" if len(types) == 1 else "modules"
    alike = len({_pattern(row.name) for row in rows}) == 1 and _pattern(lead.name) != "*"
    return f"{len(rows)} {kind} ({f'`{_pattern(lead.name)}`' if alike else f'such as `{lead.name}`'})"


def _outermost(rows: Sequence[ModuleChange]) -> list[ModuleChange]:
    kept: list[ModuleChange] = []
    for row in rows:
        if not kept or not row.name.startswith(f"{kept[-1].name}."):
            kept.append(row)
    return kept


def _spelt(traits: Sequence[Trait]) -> str:
    def value(own: object) -> str:
        return "none" if own is None else str(own)

    def name(trait: Trait) -> str:
        return f"its {trait.name}" if trait.name in (CALLS, OPERATORS, INPUT, "class") else f"`{trait.name}`"

    return ", and ".join(f"{name(one)} went from {value(one.baseline)} to {value(one.candidate)}" for one in traits)


def _what_changed(kind: tuple[str, ...], cause: _Cause, lead: ModuleChange) -> str:
    if kind == _INSERTED:
        # What only holds others, as an adapter library's wrappers do, says less than what it holds.
        holders = {row.name.rpartition(".")[0] for row in cause.changed}
        working = [row for row in cause.changed if row.name not in holders and row.depth] or cause.changed
        lead = max(working, key=lambda row: _own_delta([row]))
        return f"{_subject(working, lead)} {'was' if len(working) == 1 else 'were'} inserted"
    rows = _outermost(cause.changed) if kind == _MORE_CALLS else cause.changed
    lead = lead if lead in rows else max(rows, key=lambda row: row.delta or 0)
    traits = _built_with(lead) or [trait for trait in lead.differs if trait.name in kind]
    return f"in {_subject(rows, lead)}, {_spelt(traits[:1])}"


def _described(case: Case, kind: tuple[str, ...], cause: _Cause, lead: ModuleChange) -> tuple[str, str]:
    title = _what_changed(kind, cause, lead)
    before, after = (
        sum(side.own or 0 for row in cause.changed if (side := getattr(row, name)))
        for name in ("baseline", "candidate")
    )
    subject = "It takes" if len(cause.changed) == 1 else "They take"
    sentences = [f"{subject} about {case.times(Group((), before, after))}."]
    if len(cause.changed) == 1 and lead.baseline and lead.candidate and lead.candidate.backward:
        forward, backward = (
            duration((getattr(lead.candidate, part) or 0) - (getattr(lead.baseline, part) or 0), signed=True)
            for part in ("forward", "backward")
        )
        sentences.append(f"That is {forward} forward and {backward} backward.")
    if len(traits := _built_with(lead)) > 1:
        sentences.append(f"In `{lead.name}`, also {_spelt(traits[1:_MOST_TRAITS])}.")
    if (later := _own_delta(cause.downstream)) > _NOTABLE * cause.delta:
        sentences.append(f"Modules after it get larger inputs, which adds {case.per_unit(later)}.")
    return title[0].upper() + title[1:], " ".join(sentences)


def _forward_of(case: Case, group: Group, row: ModuleChange) -> str | None:
    wanted = f"{row.candidate.type}.forward" if row.candidate else ""
    return case.leader(group, lambda path: next((one for one in path.nodes if case.frames[one].name == wanted), None))


def _advice(case: Case, cause: _Cause) -> str:
    adapters = case.setting("version.peft") and any(".lora_A" in row.name for row in cause.changed)
    if adapters and not counters(case.candidate.run).backwards:
        return "This run does not train, so the adapters can be folded into the weights with `merge_and_unload()`."
    return ""


def what_differs(row: ModuleChange) -> str:
    """A sentence on one module, or nothing if it is the same in both runs."""
    if row.status != "matched":
        return f"`{row.name}` was {row.status}."
    traits = _built_with(row) or row.differs
    return f"In `{row.name}`, {_spelt(traits[:_MOST_TRAITS])}." if traits else ""
