"""Jobs that must do exactly what they do without capture."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from capture.jobs import LOOP, PYTHON, TRACEDIFF, finished, notices, steps, theirs

KINDS = (
    *("dispatch_mode", "function_mode", "own_profile", "traced_function", "scripted_backward", "symbolic_trace"),
    *("vectorised", "exports", "saved_loss", "pickles"),
)


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    """What the job prints for each kind, bare and captured."""
    folder, job = tmp_path_factory.mktemp("watched"), Path(__file__).with_name("watched_job.py")
    outputs = []
    for prefix in ((), (*TRACEDIFF, "capture", "-o", folder / "a.json", "--")):
        variables = {**os.environ, "TRACEDIFF_SPOOL": str(folder), "GLOO_SOCKET_IFNAME": "lo"}
        done = subprocess.run([*prefix, PYTHON, job], capture_output=True, text=True, env=variables)
        assert (done.returncode, "failed" in done.stderr) == (0, False), done.stderr
        outputs.append(dict(line.split(" ", 1) for line in done.stdout.splitlines()))
    return outputs


@pytest.mark.parametrize("kind", KINDS)
def test_no_probe_gets_into(watched, kind):
    bare, captured = watched
    assert captured[kind] == bare[kind]


def test_output_that_waits_for_a_slow_reader_is_whole(jobs):
    process = jobs.start(*TRACEDIFF, "capture", "-o", "a.json", "--", PYTHON, "-uc", "print(list(range(200_000)))")
    process.stdout.buffer.peek(1)
    time.sleep(0.3)
    assert process.stdout.read() == f"{list(range(200_000))}\n"
    assert finished(process).returncode == 0


@pytest.mark.parametrize("clean_up", ["os.rmdir('out')", "shutil.rmtree('out'); os.mkdir('out')"])
def test_the_job_finds_its_output_folder_empty_and_may_remove_it(jobs, clean_up):
    (jobs.folder / "out").mkdir()
    jobs.write("train.py", LOOP, f"import os, shutil; loop(); {clean_up}; loop()")
    (run,) = jobs.record(PYTHON, "train.py", output="out/a.json")
    assert (steps(run), run.complete) == (60, True)


def test_a_gloo_rank_that_starts_before_its_master(jobs):
    """It retries after a `nanosleep`, and throws if a signal ends that."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    script = f"""
        import os, time, torch.distributed as dist
        rank = int(not os.fork())
        time.sleep(0 if rank else 2)
        dist.init_process_group("gloo", "tcp://127.0.0.1:{port}", rank=rank, world_size=2)
        dist.barrier()
        dist.destroy_process_group()
        rank or print(os.wait()[1])
    """
    jobs.write("train.py", script)
    done = jobs.capture(PYTHON, "train.py")
    assert (done.returncode, done.stdout) == (0, "0\n"), done.stderr


MODEL = "import torch\nmodel, rows = torch.nn.Linear(4, 4), torch.ones(2, 4)\n"


def test_coverage_reports_the_jobs_files_alone(jobs):
    jobs.write("train.py", MODEL, "for _ in range(20): model(rows).sum().backward()")
    (run,) = jobs.record(PYTHON, "-m", "coverage", "run", "--omit", "*/site-packages/*,/tmp/tmp*", "train.py")
    report = jobs.run(PYTHON, "-m", "coverage", "report")
    assert (report.returncode, steps(run)) == (0, 20), report.stdout
    assert [line.split()[0] for line in report.stdout.splitlines()[2:-2]] == ["train.py"]


def test_a_debugger_steps_into_torch_and_not_into_a_probe(jobs):
    jobs.write("train.py", MODEL, "model(rows)\nbreakpoint()\nmodel(rows)")
    done = jobs.capture(PYTHON, "train.py", stdin="until 6\n" * (sys.version_info >= (3, 13)) + "step\ncontinue\n")
    assert ("_wrapped_call_impl()" in done.stdout, "tracediff" in done.stdout) == (True, False), done.stdout
    assert (theirs(done.stderr), "debugger" in notices(jobs.read()[0])) == ([], True)
