"""Other threads explain the loop's waits, and a server that waits for a request costs nothing."""

import dataclasses

import pytest

from scripted import FETCH, FORWARD, MAIN, Job, compared
from tracediff.model.run import Thread

BOOT = ("!threading.py:Thread._bootstrap", "!threading.py:Thread.run")
WAIT = ("!queue.py:Queue.get", "!threading.py:Condition.wait")
SERVE = (MAIN, "!socketserver.py:BaseServer.serve_forever")


def with_thread(job, other):
    """`other` must share the job's table of stacks."""
    thread = Thread("Thread-3 (feed)", other.run().samples)
    return dataclasses.replace(job.run(), threads=(thread,))


def test_the_thread_at_work_explains_the_wait():
    def job(milliseconds):
        job, feeder = Job(), Job()
        feeder.table = job.table
        for _ in range(100):
            job.do((MAIN, *WAIT), milliseconds).train(1)
            feeder.do((*BOOT, "train.py:feed", "train.py:decode"), milliseconds).do((*BOOT, *WAIT), 1)
        return with_thread(job, feeder)

    finding = compared(job(1), job(5)).findings[0]
    assert finding.where == "decode (train.py:1)"
    assert finding.seconds == pytest.approx(4e-3, rel=0.1)
    assert "`Thread (feed)`" in finding.evidence


@pytest.mark.parametrize(
    ("waiting", "verdict"),
    [
        ((*SERVE, "!selectors.py:PollSelector.select"), "undecided"),
        ((*SERVE, "app.py:handle", "!socket.py:SocketIO.readinto"), "slower"),
    ],
)
def test_waiting_for_a_request_is_no_cost_but_a_handlers_own_waiting_is(waiting, verdict):
    def job(milliseconds):
        job = Job()
        for _ in range(50):
            job.do(waiting, milliseconds).do((*SERVE, "app.py:handle"), 10)
        return job.run()

    result = compared(job(5), job(40))
    assert result.verdict == verdict
    assert result.candidate.idle_seconds == pytest.approx(2.0 * (verdict == "undecided"), abs=0.02)
    assert result.candidate.working_seconds + result.candidate.idle_seconds == pytest.approx(2.5, abs=0.01)


@pytest.mark.parametrize(("waiting", "idle_seconds"), [(WAIT, 0.5), ((*FETCH, *WAIT), 0)])
def test_a_model_on_its_own_thread_is_idle_unless_it_waits_for_its_loader(waiting, idle_seconds):
    job, main = Job(), Job()
    main.table = job.table
    job.train(100, {(*BOOT, *waiting): 5000, (*BOOT, *FORWARD): 1000})
    main.do((MAIN, "!threading.py:Thread.join"), 600)
    run = dataclasses.replace(with_thread(job, main), counters={})
    assert compared(run, run).candidate.idle_seconds == pytest.approx(idle_seconds, abs=0.01)
