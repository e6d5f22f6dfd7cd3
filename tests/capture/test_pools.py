"""Jobs that hand their work to a pool of processes."""

import pytest

import tracediff
from capture.jobs import PYTHON

JOB = """
    import concurrent.futures, multiprocessing, multiprocessing.pool, sys, time

    def tidy(row):
        time.sleep(0.02)

    def translate(row):
        time.sleep(0.14)

    def task(row):
        tidy(row)
        if "more" in sys.argv:
            translate(row)
        return row * row

    if __name__ == "__main__":
        kind, rows = sys.argv[1], range(40)
        if kind == "alone":
            print(sum(map(task, rows)))
        else:
            pool = {"executor": concurrent.futures.ProcessPoolExecutor, "threads": multiprocessing.pool.ThreadPool}
            with (pool.get(kind) or multiprocessing.get_context(kind).Pool)(2) as workers:
                print(sum(workers.map(task, rows)))
"""


def findings(jobs, baseline, candidate):
    jobs.write("job.py", JOB)
    for name, words in (("a.json", baseline), ("b.json", candidate)):
        done = jobs.capture(PYTHON, "job.py", *words.split(), output=name)
        assert (done.returncode, done.stdout) == (0, "20540\n")
    return tracediff.compare(jobs.folder / "a.json", jobs.folder / "b.json").to_dict()["findings"]


@pytest.mark.parametrize("kind", ["fork", "spawn", "executor"])
def test_the_function_that_keeps_the_workers_is_named(jobs, kind):
    first = findings(jobs, kind, f"{kind} more")[0]
    assert (first["cause"]["kind"], first["cause"]["subject"]) == ("pool_task", "translate")
    # The wait for the pool also holds its workers' start, which a busy machine stretches. Their sleeps it does not.
    in_workers = first["cause"]["facts"][0]["candidate"]
    assert float(in_workers) == pytest.approx(40 * 0.14, rel=0.15)
    assert first["seconds"] > 0.7 * 40 * 0.14 / 2


def test_work_that_moves_out_of_a_pool_has_not_become_slower(jobs):
    (finding,) = (one for one in findings(jobs, "fork more", "alone more") if one["paid"] != "once")
    assert (finding["cause"]["kind"], finding["cause"]["subject"]) == ("lost_pool", "task")


def test_a_pool_of_threads_has_no_worker_processes(jobs):
    jobs.write("job.py", JOB)
    (run,) = jobs.record(PYTHON, "job.py", "threads")
    assert run.workers is None
