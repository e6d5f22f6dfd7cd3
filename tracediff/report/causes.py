"""A finding's title, evidence and advice, made from its typed cause. A sentence states only what the fields hold."""

import dataclasses
import json
import shlex
import string
from collections.abc import Iterator, Sequence
from typing import Any

from packaging.version import InvalidVersion, Version

from tracediff.model import changes as undos
from tracediff.model.causes import Cause
from tracediff.model.changes import Change
from tracediff.model.results import Calls, Comparison, Finding, Unit
from tracediff.model.run import Setting
from tracediff.model.units import byte_size, duration
from tracediff.report.phrases import COUNTS, FACTS, SAVINGS, TITLES
from tracediff.report.text import listed, percent, setting

_MOST_NAMED = 3


def reworded(finding: Finding, unit: Unit, **fields: Any) -> Finding:
    """The finding with its sentences. `fields` replace those of its cause, as in `certainty="proved"`."""
    if not finding.cause:
        return finding
    cause = dataclasses.replace(finding.cause, **fields)
    evidence = " ".join(filter(None, _evidence(finding, cause, _Formatter(finding, unit))))
    return dataclasses.replace(finding, cause=cause, title=_title(cause), evidence=evidence, advice=_advice(cause))


def as_saving(finding: Finding, unit: Unit) -> Finding:
    """The same for what the candidate spends less on."""
    if not (cause := finding.cause):
        return finding
    title = SAVINGS.get(finding.id) or f"Less time in `{cause.subject or finding.layer}`"
    sentences = [_times(cause, _Formatter(finding, unit)), _sentence(_listed(cause.blamed))]
    if cause.kind in ("module", "setting"):
        title = sentences.pop().removesuffix(".")
    sentences += [f"Its peak is {byte_size(finding.bytes)} lower."] if finding.bytes else []
    return dataclasses.replace(finding, title=title, evidence=" ".join(filter(None, sentences)), advice="")


def proved(comparison: Comparison, change: Change, seconds: float) -> Finding:
    """A finding for a change that no finding blamed, and whose undoing won back `seconds` per unit."""
    share = seconds / comparison.gap.delta if comparison.gap.delta > 0 else None
    cause = Cause("change", None, 0.0, "proved", change.name, share, (change,))
    layer = max(comparison.layers, key=lambda layer: layer.delta).id
    finding = Finding("hotspot", layer, seconds, "per_step", None, "", "", "", changes=(change.key,), cause=cause)
    return reworded(finding, comparison.unit)


def told(change: Change) -> str:
    """What differs, as a clause, such as `` `--window` went from 35 to 3 ``."""
    name, before, after = change.name, _value(change.baseline), _value(change.candidate)
    match change.kind:
        case "source":
            name, undo = name.partition(":")[2], change.undo
            package = undo.package if isinstance(undo, undos.RestoreSource) else ""
            if isinstance(undo, undos.RestoreSource) and not (undo.function and undo.baseline_function):
                side, version = ("candidate", after) if undo.function else ("baseline", before)
                return f"`{name}` is only in {f'{package} {version}' if before != after else f'the {side}'}"
            name = change.name.partition(":")[0] if name == "<module>" else name
            return f"`{name}` changed" + (f" between {package} {before} and {after}" if before != after else "")
        case "part":
            return f"only the {'candidate' if change.candidate else 'baseline'} has {_part(change.type, name)}"
        case "argument" if name[0].isdigit():
            if None in (change.baseline, change.candidate):
                side, word = ("baseline", before) if change.candidate is None else ("candidate", after)
                return f"only the {side} has the argument `{word}`"
            return f"the argument `{before}` became `{after}`"
        case "count" | "shape":
            return f"{COUNTS.get(name) or f'{change.trait} in {name}'} {before} → {after}"
        case "module":
            module = f"`{name}` ({change.type})" if change.type else f"`{name}`"
            if not change.trait:
                return f"{module} was {'inserted' if change.candidate else 'removed'}"
            trait = f"the {change.trait}" if " " in change.trait else f"`{change.trait}`"
            return f"in {module}, {trait} went from {before} to {after}"
    return f"{name if change.kind == 'package' else f'`{name}`'} went from {before} to {after}"


def undoing(change: Change) -> str:
    """How the candidate is put back, to follow the word "with", such as `` `torch.num_threads` set to 1 ``."""
    match change.undo:
        case undos.RestoreArguments(now, _, was):
            if now and was:
                return f"`{shlex.join(was)}` in place of `{shlex.join(now)}`"
            return f"`{shlex.join(was or now)}` {'put back' if was else 'left out'}"
        case undos.SetVariable(name, value):
            return f"`{name}` unset" if value is None else f"`{name}={value}`"
        case undos.RestoreSource(file, function, old_file, old_function):
            name = str(old_file or file if "<module>" in (function, old_function) else old_function or function)
            return f"the baseline's `{name}`" if old_function else f"`{name}` left out"
        case undos.SwapPackage(package, distribution, version):
            return f"`{distribution or package}` back at {version}"
        case undos.SetSetting(key, value):
            return f"`{key}` set to {json.dumps(value)}"
        case undos.LeaveOut(part, name):
            return f"{_part(part, name)} left out"
    return f"`{change.name}` as in the baseline"


class _Formatter(string.Formatter):
    """Adds the formats `time` (per unit), `seconds`, `count`, `share` and `bytes`."""

    def __init__(self, finding: Finding, unit: Unit) -> None:
        self.per = "" if unit == "run" else f" per {unit}"
        self.amount_per = "" if finding.paid == "once" else self.per

    def format_field(self, value: Any, format_spec: str) -> str:
        formats = {"time": self._time, "seconds": duration, "count": _value, "share": percent, "bytes": byte_size}
        return "unknown" if value is None else formats[format_spec](value) if format_spec else str(value)

    def _time(self, seconds: float) -> str:
        return duration(seconds) + self.per


def _title(cause: Cause) -> str:
    """A kind that has no title of its own goes by its changes."""
    edits = [change for change in cause.blamed if change.kind == "source"]
    others = _listed([change for change in cause.blamed if change.kind != "source"][:2])
    if cause.kind == "tie":
        return f"One of several changes: {_listed(cause.blamed, 'or')}"
    if cause.kind in ("edit", "new_function") and edits and cause.certainty != "suspect":
        return _capital(told(edits[0]))
    if cause.kind == "edit_calls" and edits:  # Its times are those of the edited caller.
        lead = "A suspect: " * (cause.certainty == "suspect")
        return f"{lead}{told(edits[0])}, and now leads to `{cause.subject}`"
    if not (title := TITLES.get(cause.kind, "").format(subject=cause.subject)):
        return _capital(_listed(edits[:1]) or others) or f"More time in `{cause.subject}`"
    if cause.kind == "edit" and edits:
        return f"{title}. A suspect: {told(edits[0]).replace(f'`{cause.subject}`', 'it', 1)}"
    if edits:
        return f"{title}{'. A suspect' * (cause.certainty == 'suspect')}: {told(edits[0])}"
    return f"{title}: {others}" if others else title


def _evidence(finding: Finding, cause: Cause, formatter: _Formatter) -> Iterator[str]:
    yield _times(cause, formatter)
    if cause.share is not None and cause.share > 0:
        whole = abs(cause.candidate - (cause.baseline or 0) - finding.seconds) <= 0.01 * abs(finding.seconds)
        subject = "That" if whole else f"Its part, {duration(finding.seconds)}{formatter.amount_per},"
        subject = subject if cause.candidate else "It"
        if cause.certainty == "proved" and cause.candidate:  # The experiment gives the share.
            yield f"Its part is {duration(finding.seconds)}{formatter.amount_per}." * (subject.startswith("Its"))
        elif cause.share >= 1.1:
            yield f"{subject} is more than the whole slowdown, since the rest of the job took less time."
        else:
            yield f"{subject} is {percent(cause.share) if cause.share < 0.995 else 'all'} of the slowdown."
    title, what = _title(cause).casefold(), "the time" if cause.baseline is None else "the growth"
    edits = [change for change in cause.blamed if change.kind == "source"]
    untold = [change for change in cause.blamed if told(change).casefold() not in title and change not in edits[:1]]
    yield _sentence(_listed(untold))
    yield _calls(finding.calls) if finding.calls else ""
    for fact in cause.facts:
        if fact.kind == "uncounted" and cause.certainty == "proved":
            continue
        against = "" if fact.baseline is None else ", against {old:%s}"
        template = FACTS.get(fact.kind, "")
        for spec in ("seconds", "count", "share", "bytes"):
            template = template.replace(f"{{against:{spec}}}", against and against % spec)
        fields = {"old": fact.baseline, "new": fact.candidate, "name": fact.subject}
        yield formatter.format(template, **fields, per=formatter.per, what=what)
    if cause.sites[1:]:
        parts = (f"{duration(site.seconds)} at {_site(site.where, site.callee)}" for site in cause.sites)
        yield f"By the job's own lines, {what} is {', '.join(parts)}."
    elif cause.sites:
        site = cause.sites[0]
        yield f"{duration(site.seconds)} of {what} comes through {_site(site.where, site.callee)}."
    if cause.certainty == "suspect":
        tie = "Any one of these changes would explain it, and the runs do not show which."
        alone = "The change lies on the costly path, which does not show that it is the cause."
        yield tie if cause.kind == "tie" else alone
    suspects = [change for change in cause.suspects if change.kind != "package" or change.name not in _edited(cause)]
    # Between two releases, most functions on a path have some edit.
    suspects = [change for change in suspects if change.kind != "source" or cause.certainty != "likely"]
    if suspects and cause.certainty != "proved":
        heading = "Other suspects" if any(change.undo for change in cause.blamed) else "Suspects"
        yield f"{heading}: {_listed(suspects)}."
    if finding.source and finding.source.status == "changed" and not finding.source.lines:
        yield "To see the diff of your own code, capture with `--source`."


def _times(cause: Cause, formatter: _Formatter) -> str:
    now = duration(cause.candidate) + formatter.amount_per
    if cause.baseline and not cause.candidate:
        return f"The baseline spends {duration(cause.baseline)}{formatter.amount_per} on it, the candidate none."
    if cause.baseline is None or not cause.candidate:
        return f"It takes {now}." if cause.candidate else ""
    then = f"against {duration(cause.baseline)}" if cause.baseline else "and was not seen in the baseline"
    return f"It takes {now}, {then}."


def _site(where: str, callee: str) -> str:
    place = where[len("<module> (") : -1] if where.startswith("<module> (") else where
    return f"`{place}`" + (f", which calls `{callee}`" if callee else "")


def _calls(calls: Calls) -> str:
    now = "once" if calls.candidate == 1 else f"{_value(calls.candidate)} times"
    per = "" if calls.per == "run" else f" per {calls.per}"
    if _value(calls.baseline) == _value(calls.candidate):
        return f"`{calls.function}` is called as often as before, {now}{per}."
    return f"`{calls.function}` is called {now}{per}, against {_value(calls.baseline)} in the baseline."


def _advice(cause: Cause) -> str:
    """A table's remedy, or else the undoing of what is blamed. Of suspects, an argument or a release is worth a try."""
    if cause.remedy and cause.kind != "tie":
        return cause.remedy
    is_sure = cause.certainty in ("proved", "likely")
    edited = _edited(cause)
    undoable = [change for change in cause.blamed if change.undo and (change.kind != "source" or "" in edited)]
    if not (undoable or edited):
        undoable, is_sure = [change for change in cause.suspects if change.undo and change.kind == "argument"], False
    if cause.kind == "tie" and undoable:
        return f"Try one at a time: run with {', or with '.join(map(undoing, undoable[:_MOST_NAMED]))}."
    if first := min(undoable, key=lambda change: change.kind != "argument", default=None):
        return f"{'If that is not meant, run' if is_sure else 'To test it, run'} with {undoing(first)}."
    releases = [change for change in (*cause.blamed, *cause.suspects) if isinstance(change.undo, undos.SwapPackage)]
    release = min(releases, key=lambda change: change.name not in edited, default=None)
    if not release or not isinstance(undo := release.undo, undos.SwapPackage) or (cause.blamed and not edited):
        return ""
    pin = f"`{undo.distribution}=={undo.version}`" if undo.distribution else f"{undo.package} {undo.version}"
    if not (is_sure and release.name in edited):
        return f"To test whether the release is the cause, run with {pin}."
    if _is_later(release.baseline, release.candidate):
        return f"Use {pin}: the later release does not have this cost."
    return f"To avoid this cost for now, pin {pin}."


def _edited(cause: Cause) -> set[str]:
    """The packages of the blamed edits. The job's own code has an empty name."""
    return {change.undo.package for change in cause.blamed if isinstance(change.undo, undos.RestoreSource)}


def _is_later(version: Setting, other: Setting) -> bool:
    try:
        return Version(str(version)) > Version(str(other))
    except InvalidVersion:
        return False


def _part(kind: str, name: str) -> str:
    return kind.replace("_", " ") if kind == "gradient_checkpointing" else f"the {kind.replace('_', ' ')} `{name}`"


def _listed(changes: Sequence[Change], joiner: str = "and") -> str:
    return listed(list(dict.fromkeys(map(told, changes))), joiner=f", {joiner} ")


def _value(value: Setting) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return "unset" if value is None else setting(value)


def _capital(text: str) -> str:
    return text[:1].upper() + text[1:] if text.startswith(("the ", "in ", "only ")) else text


def _sentence(text: str) -> str:
    return text and f"{_capital(text)}."
