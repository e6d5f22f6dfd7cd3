"""Merging ranks and repeats."""

import dataclasses
import itertools

from scripted import OPERATORS, PLAIN, scripted, side
from tracediff.model.run import Device, Kernel, Notice, Operator, Padding, Run, Sync, Workers
from tracediff.profile import facts

RARE = Operator("aten::item", "[[]]", "float", 1, 500, 500)


def runs():
    def device(name, stack):
        return Device(name, 90, kernels=(Kernel("aten::mm", "", "gemm", 3, 30),), syncs=(Sync(stack, 1, 10, 5),))

    return [
        scripted(PLAIN, 4, counters={"updates": 4}, settings={"a": 1}, device=device("H100", 0), exit_status=0),
        scripted(
            PLAIN, 4, counters={"updates": 1}, settings={"a": 2}, device=device("A100", 1), exit_status=3,
            operators=(*OPERATORS, RARE), workers=Workers(8, 4, "fork"), notices=(Notice("incomplete", "Cut."),),
        ),
        scripted(
            PLAIN, 4, counters={"updates": 4}, settings={"a": 2}, device=device("H100", 0), complete=False,
            padding=Padding(1, 2, 30, 10, 20), workers=Workers(4, 2, "fork"),
        ),
    ]  # fmt: skip


def plain(run):
    return {**vars(facts.facts_of(run)), **dict.fromkeys(facts.REDUCED), "workers": repr(run.workers)}


def test_every_field_of_a_run_has_a_rule():
    ruled = [*facts.REDUCED, *facts.BY_VOTE, *facts.BY_MEAN, *facts.BY_OWN_RULE]
    assert sorted(ruled) == sorted(field.name for field in dataclasses.fields(Run))


def test_the_order_of_the_files_decides_nothing():
    first, *others = (plain(side(*order).mean.run) for order in itertools.permutations(runs()))
    assert all(other == first for other in others)


def test_each_rule():
    merged = side(*runs()).mean.run
    assert (merged.counters, merged.settings, merged.device.name) == ({"updates": 3}, {"a": 2}, "H100")
    assert (merged.exit_status, merged.complete, merged.workers.starts) == (3, False, 6)
    assert {one.name: one.count / merged.operator_steps for one in merged.operators} == {
        "aten::mm": 1,
        RARE.name: 1 / 9,
    }
    assert {merged.frames[merged.stacks[sync.stack][-1]].function: sync.count for sync in merged.device.syncs} == {
        "__next__": 2,
        "forward": 1,
    }
    assert ([notice.id for notice in merged.notices], merged.padding.real) == (["incomplete"], 10)
