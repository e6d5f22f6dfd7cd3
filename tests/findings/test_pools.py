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
    ("task_ms", "import_ms", "title"),
    [
        (6000, 0, "`clean` takes longer in the pool's workers"),
        (2100, 0, "Handing work to a pool of processes"),
        (2000, 4000, "The pool's workers import their libraries"),
    ],
)
def test_the_workers_say_what_the_wait_was_for(task_ms, import_ms, title):
    (finding,) = compared(pooled(1000, 2000), pooled(3000, task_ms, import_ms)).findings
    assert (finding.title, finding.seconds) == (title, pytest.approx(2, rel=0.01))


def test_work_that_moves_into_a_slower_pool_is_no_saving():
    result = compared(Job().do((MAIN, *TASK), 1000).run(), pooled(3000, 1000, 4000))
    assert ([finding.title for finding in result.findings], result.savings) == (
        ["The pool's workers import their libraries"],
        (),
    )
