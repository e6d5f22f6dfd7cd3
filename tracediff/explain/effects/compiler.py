"""What a compiler says of itself: which function it compiled again and why, where it gave up, and its graph breaks."""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterator

from tracediff.explain.claims import Claim, Grounds
from tracediff.explain.growth import Growth, Time
from tracediff.explain.locate import Place
from tracediff.model.causes import Fact
from tracediff.model.changes import Change
from tracediff.model.frames import Frame
from tracediff.model.run import CompilerNote
from tracediff.profile.form import Stage

_MOST_BREAKS = 3
_GUARDS = {"shape": r"size mismatch|\.size\(\)|stride mismatch", "value": r"^[\w.'\[\]]+ == ", "other": ""}
"""What a failed guard is about, for the tables of advice."""


def claims(growth: Growth) -> Iterator[Claim]:
    """Compiling during the loop, and code that the baseline runs as one graph and the candidate does not."""
    compiling = growth.gap.layers("compile").where(lambda row: row.label.stage != Stage.WARMUP)
    litter = growth.gap.layers("gc").through(*compiling.split(growth.entry))
    place = Place(compiling.leader(growth.entry))
    yield in_its_words(growth, Claim("recompile", compiling | litter, Grounds.STALL, "recompile", place=place))
    if not growth.counters[0].compilations:
        return
    wrapped = growth.under(lambda frame: frame.file == "torch/_dynamo/eval_frame.py")
    reach = growth.model | (growth.gap.layers("user", "framework") & wrapped)
    for kind, count in (("limit", "uncompiled_functions"), ("break", "graph_breaks")):
        if notes := _only_in_candidate(growth, kind):
            before, after = (sum(note.kind == kind for note in run.compiler) for run in growth.runs)
            frame, change = notes[0].frame, Change("count", count, before, after)
            claim = Claim(count, reach, Grounds.CHANGE, "recompile", (change,), facts=_facts(growth, frame.name))
            yield _placed(growth, claim, frame)


def in_its_words(growth: Growth, claim: Claim) -> Claim:
    """A claim on compiling, moved from the compiler's frames to the function whose compilations grew most in number."""
    before, after = (counts.compilations for counts in growth.counters)
    name = max(after, key=lambda name: after[name] - before.get(name, 0), default="")
    if not name or after[name] <= before.get(name, 0):
        claim = dataclasses.replace(claim, facts=_facts(growth, ""), values={"counted": bool(after)})
        breaks = _only_in_candidate(growth, "break")
        return _placed(growth, claim, breaks[0].frame) if breaks else claim
    claim = dataclasses.replace(claim, facts=_facts(growth, name))
    if guards := _notes(growth, "guard", name):
        about = next(kind for kind, pattern in _GUARDS.items() if re.search(pattern, guards[-1].text))
        values = {"guard": about, "name": guards[-1].text.partition(" ")[0]}
        return _placed(growth, dataclasses.replace(claim, kind="failed_guard", values=values), guards[-1].frame)
    traced = [note.frame for note in _notes(growth, "input", name)]
    return _placed(growth, claim, traced[0]) if traced else claim


def _facts(growth: Growth, name: str) -> tuple[Fact, ...]:
    before, after = (counts.compilations.get(name, 0) for counts in growth.counters)
    breaks = _only_in_candidate(growth, "break") if growth.counters[0].compilations or growth.alone else []
    return (
        *[Fact("compilations", before, after, name)] * (after > before),
        *(Fact("guard", subject=note.text) for note in _notes(growth, "guard", name)[-2:]),
        *(Fact("retraced", subject=note.text) for note in _notes(growth, "input", name)[-1:]),
        *(Fact("compile_limit", subject=note.text) for note in _notes(growth, "limit", name)[:1]),
        *(Fact("graph_break", None, note.text.rstrip("."), note.frame.where) for note in breaks[:_MOST_BREAKS]),
    )


def _notes(growth: Growth, kind: str, name: str) -> list[CompilerNote]:
    notes = growth.candidate.run.compiler
    return [note for note in notes if note.kind == kind and name in (note.frame.name, note.frame.function)]


def _only_in_candidate(growth: Growth, kind: str) -> list[CompilerNote]:
    """By function and reason, since an edit moves the lines."""
    before, after = ([note for note in run.compiler if note.kind == kind] for run in growth.runs)
    old, new = (Counter((note.frame.name, note.text) for note in notes) for notes in (before, after))
    return [note for note in after if (note.frame.name, note.text) in new - old and note not in before]


def _placed(growth: Growth, claim: Claim, frame: Frame) -> Claim:
    """Compiled code has no frames of its own, so the graph may lack the function."""
    node = next((node for node, own in growth.frames.items() if (own.file, own.name) == (frame.file, frame.name)), None)
    fields = {**claim.fields, "where": frame.where}
    return dataclasses.replace(claim, subject=frame.name, place=Place(node, Time()), fields=fields)
