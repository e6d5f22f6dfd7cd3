import dataclasses

import pytest

from scripted import IMPORT, MAIN, PLAIN, Job, changes_us, compared, side
from tracediff.compare.align import align
from tracediff.compare.graph import call_paths
from tracediff.compare.sources import Sources
from tracediff.model.frames import Frame


@pytest.mark.parametrize("order", [1, -1])
def test_a_checkout_of_a_library_is_the_installed_one(order):
    def job(root):
        job = Job().do((*IMPORT[:2], f"{root}kit/__init__.py:<module>"), 700)
        return job.train(100, {**PLAIN, (MAIN, f"{root}kit/loop.py:Runner.run"): 1000}).run()

    result = compared(*[job("@"), job("")][::order])
    assert (changes_us(result), result.findings) == ({}, ())
    assert "framework.kit" in {layer.id for layer in result.layers}
    assert result.baseline.import_seconds == result.candidate.import_seconds == pytest.approx(0.7, abs=0.001)


def test_lines_play_no_part_in_matching_and_can_still_be_asked_for():
    run = Job().do((MAIN, "a.py:first"), 100).do((MAIN, "a.py:second"), 300).run()
    lines = {"first": 3, "second": 9}
    frames = tuple(Frame("work", "a.py", lines[one.name]) if one.name in lines else one for one in run.frames)
    alignment = align(*[side(dataclasses.replace(run, frames=frames))] * 2)
    assert len(alignment.candidate.mean.labels) == 1
    paths = {row: (path.nodes, path.candidate) for row, path in enumerate(call_paths(alignment))}
    assert Sources(alignment).lines("a.py:work", paths, 1) == pytest.approx({3: 0.1, 9: 0.3}, abs=1e-3)
