"""What a longer wait for a pool is put down to."""

import dataclasses

import pytest

from scripted import IMPORT, MAIN, Job, compared
from tracediff.model.run import Workers, column

WAITING = (MAIN, "!multiprocessing/pool.py:Pool.map", "!threading.py:Event.wait")
TASK = ("train.py:clean",)


def pooled(wait_ms, task_ms, import_ms=0):
    job = Job().do(WAITING, wait_ms)
    stacks = column([job.stack(TASK), job.stack(IMPORT[1:])])
    return dataclasses.replace(job.run(), workers=Workers(2, 0, "", stacks, column([task_ms, import_ms]) * 10**6))


@pytest.mark.parametrize(
    ("task_ms", "import_ms", "kind"),
    [
        (6000, 0, "pool_task"),
        (2100, 0, "pool_handover"),
        (2000, 4000, "pool_imports"),
    ],
)
def test_the_workers_say_what_the_wait_was_for(task_ms, import_ms, kind):
    (finding,) = compared(pooled(1000, 2000), pooled(3000, task_ms, import_ms)).findings
    assert (finding.cause.kind, finding.seconds) == (kind, pytest.approx(2, rel=0.01))


def test_work_that_moves_into_a_slower_pool_is_no_saving():
    result = compared(Job().do((MAIN, *TASK), 1000).run(), pooled(3000, 1000, 4000))
    assert ([finding.cause.kind for finding in result.findings], result.savings) == (
        ["pool_imports"],
        (),
    )
