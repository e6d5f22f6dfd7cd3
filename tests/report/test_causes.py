"""The sentences of findings. After changing one, rewrite causes.txt with UPDATE_SNAPSHOTS=1 and read its diff."""

import dataclasses
import os
from pathlib import Path

import pytest

from report.handmade import comparison, finding
from tracediff.model import changes as undos
from tracediff.model.causes import Cause, Fact, Site
from tracediff.model.changes import Change
from tracediff.report.causes import as_saving, proved, reworded, told, undoing
from tracediff.report.phrases import FACTS, TITLES

SNAPSHOT = Path(__file__).with_name("causes.txt")
WINDOW = Change("argument", "--window", 35, 3, undos.RestoreArguments(("--window", "3"), 2, ("--window", "35"), 2))
EDIT = Change("source", "kit/a.py:rank", "1.0", "1.1", undos.RestoreSource(*("kit/a.py", "rank") * 2, "kit"))
RELEASE = Change("package", "kit", "1.0", "1.1", undos.SwapPackage("kit", "py-kit", "1.0"))
THREADS = Change("setting", "torch.num_threads", 1, 4, undos.SetSetting("torch.num_threads", 1))
LENGTH = Change("shape", "sequence_length", 35, 3)
CHANGES = (
    *(WINDOW, EDIT, RELEASE, THREADS, LENGTH),
    Change("argument", "2", None, "fast", undos.RestoreArguments(("fast",), 2, (), 0)),
    Change("variable", "MALLOC_ARENA_MAX", None, "1", undos.SetVariable("MALLOC_ARENA_MAX", None)),
    dataclasses.replace(EDIT, undo=undos.RestoreSource(None, None, "kit/a.py", "rank", "kit")),
    Change("part", "AUROC", None, True, undos.LeaveOut("metric", "AUROC"), type="metric"),
    Change("count", "validation", 10, 380, trait="passes"),
    Change("module", "layers.*.drop", 0.0, 0.3, trait="p", type="Dropout"),
)
SITES = (Site("step (train.py:8)", "Metric.forward", 0.002), Site("<module> (train.py:30)", "", 0.001))
CAUSES = (
    Cause("edit", 0.001, 0.004, "likely", "rank", 0.9, (EDIT,), (RELEASE,), (Fact("edit_written"),), SITES[:1]),
    Cause("edit", 0.001, 0.004, "suspect", "rank", 1.4, (EDIT,), (RELEASE,)),
    Cause("edit", 0.001, 0.004, "proved", "rank", 0.5, (EDIT,), (RELEASE,), (Fact("uncounted"),)),
    Cause("edit_calls", 0.001, 0.004, "likely", "ties", 0.9, (EDIT,), (RELEASE,)),
    Cause("hotspot", 0.0, 0.003, "measured", "rank", 1.0, (), (RELEASE,), sites=SITES),
    Cause("tie", 0.001, 0.004, "suspect", "", 0.5, (THREADS, WINDOW)),
    Cause("more_passes", 0.001, 0.007, "likely", "", 0.5, (LENGTH, WINDOW)),
    Cause("logger", None, 0.003, subject="add_scalar", facts=(Fact("of_the_time", None, 0.4),), remedy="Log less."),
)


def lines():
    yield from (f"{told(change)} | {undoing(change)}" for change in CHANGES)
    findings = [reworded(finding(seconds=0.003, cause=cause), "step") for cause in CAUSES]
    findings += [as_saving(finding(cause=Cause("edit", 0.004, 0.001, "likely", "rank", blamed=(EDIT,))), "step")]
    findings += [proved(comparison(), THREADS, comparison().gap.delta / 2)]
    for worded in findings:
        yield from ("", worded.title, worded.evidence, worded.advice)


def test_the_wording_is_the_snapshots():
    text = "\n".join(lines()) + "\n"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        SNAPSHOT.write_text(text, encoding="utf-8")
    assert text == SNAPSHOT.read_text(encoding="utf-8")


@pytest.mark.parametrize("baseline", [None, 2])
def test_every_phrase_can_be_filled_in_and_text_from_a_trace_is_no_template(baseline):
    facts = tuple(Fact(kind, baseline, 3, "{name}") for kind in FACTS)
    for kind in TITLES:
        worded = reworded(finding(cause=Cause(kind, 1.0, 2.0, subject="{0}", facts=facts)), "step")
        assert "{" not in (worded.title + worded.evidence).replace("{name}", "").replace("{0}", "")
        assert (", against 2." in worded.evidence.partition("against 1.00 s")[2]) == bool(baseline)
