"""Recording part of a job, and jobs of very many steps or processes."""

import pytest

import tracediff
from capture.jobs import LOOP, PYTHON, TRACEDIFF, finished, notices, share, steps

NUMBERED = """
import time
from tracediff_collectors import step

def skipped():
    time.sleep(0.005)

def work():
    time.sleep(0.005)

for number in range(60):
    step(1000 + number)
    work() if 20 <= number < 50 else skipped()
print("done")
"""


@pytest.mark.parametrize(("wanted", "numbers"), [("20:50", range(20, 50)), (":3", range(3)), ("45:", range(45, 60))])
def test_a_range_of_steps(jobs, wanted, numbers):
    done = jobs.capture(PYTHON, "-c", NUMBERED, flags=["--steps", wanted])
    (run,) = jobs.read()
    assert (done.stdout, run.complete, notices(run)) == ("done\n", True, {"part_of_run"})
    assert run.steps.rows.tolist() == [1000 + number for number in numbers]
    if wanted == "20:50":
        assert share(run, "skipped") < share(run, "work")


def test_a_range_that_the_job_never_reaches(jobs):
    (run,) = jobs.record(PYTHON, "-c", NUMBERED, flags=["--steps", "100:"])
    assert steps(run) == 0
    assert run.notices[0].message == "The job did not reach step 100, so no steps were recorded."


def test_a_range_of_training_steps_leaves_out_the_rest_of_the_workers_time(jobs):
    script = """
        import time, torch

        class Numbered(torch.utils.data.Dataset):
            def __len__(self):
                return 40

            def __getitem__(self, number):
                (early if number < 5 else work)()
                return torch.ones(number + 1, 4)

        def early(): time.sleep(0.05)
        def work(): time.sleep(0.01)

        model = torch.nn.Linear(4, 4)
        for batch in torch.utils.data.DataLoader(Numbered(), batch_size=None, num_workers=1):
            model(batch).sum().backward()
    """
    jobs.write("train.py", script)
    (run,) = jobs.record(PYTHON, "train.py", flags=["--steps", "10:30"])
    assert run.steps.rows.tolist() == list(range(11, 31))
    assert run.operator_steps == 3
    in_workers = {run.frames[frame].name for stack in run.workers.stack for frame in run.stacks[stack]}
    assert in_workers & {"early", "work"} == {"work"}


def test_a_set_time_can_be_read_while_the_job_runs_on(jobs):
    jobs.write("train.py", LOOP, "loop(200); print(flush=True); input(); raise SystemExit(4)")
    process = jobs.start(*TRACEDIFF, "capture", "-o", "a.json", "--duration", "0.2", "--", PYTHON, "train.py")
    process.stdout.readline()
    meanwhile = tracediff.load(jobs.folder / "a.json").to_dict()
    assert finished(process, "\n").returncode == 4
    (run,) = jobs.read()
    assert (meanwhile["steps"], meanwhile["complete"], run.complete) == (steps(run), True, True)
    assert 1 < steps(run) <= 42
    assert run.steps.end_ns[-1] - run.steps.start_ns[0] >= 200_000_000


def test_many_steps_are_counted_exactly_in_few_rows(jobs):
    (run,) = jobs.record(PYTHON, "-c", "from tracediff_collectors import step\nfor _ in range(300_000): step(2)")
    assert (steps(run), run.steps.rows.sum()) == (300_000, 600_000)
    assert len(run.steps) < 50_000
