"""However a job ends, its status comes through and its steps are kept."""

import os
import resource
import shutil
import signal
import subprocess

import pytest

import tracediff
from capture.jobs import LOOP, PYTHON, TRACEDIFF, notices, ours, share, steps, theirs, wait_until

ENDING = """
import os, signal, sys

def run_for_a_while():
    times = []
    while len(times) < 20 or times[-1] - times[0] < 1.2:
        loop(1)
        times.append(time.monotonic())
    print(sum(at < times[-1] - 1 for at in times), len(times), flush=True)

run_for_a_while()
exec(sys.argv[1])
time.sleep(200)
"""
KILL = "os.kill(os.getpid(), signal.SIGKILL)"


def assert_holds_all_but_the_last_second(path, stdout):
    older_than_a_second, made = map(int, stdout.split())
    result = tracediff.compare(path, path).to_dict()
    assert 0 < older_than_a_second <= result["candidate"]["steps"] <= made
    assert result["unit"] == "step"
    assert not result["candidate"]["complete"]
    assert "incomplete" in {warning["id"] for warning in result["warnings"]}


@pytest.mark.parametrize(
    ("ending", "status", "sampler"),
    [
        pytest.param("raise ValueError", 1, "auto", id="exception"),
        pytest.param("os.killpg(0, signal.SIGINT)", -signal.SIGINT, "auto", id="ctrl-c"),
        pytest.param("os.kill(os.getppid(), signal.SIGTERM)", -signal.SIGTERM, "auto", id="sigterm-to-tracediff"),
        pytest.param("os._exit(0)", 0, "auto", id="os-exit"),
        *(
            pytest.param(KILL, -signal.SIGKILL, sampler, id=f"sigkill-{sampler}")
            for sampler in ("timer", "py-spy", "pyinstrument", "none")
        ),
    ],
)
def test_an_ending_keeps_the_steps_and_the_status(jobs, ending, status, sampler):
    jobs.write("train.py", LOOP, ENDING)
    done = jobs.capture(PYTHON, "train.py", ending, flags=["--sampler", sampler])
    assert done.returncode == status
    assert_holds_all_but_the_last_second(jobs.folder / "a.json", done.stdout)
    (run,) = jobs.read()
    if sampler in ("pyinstrument", "none"):
        assert "no_samples" in notices(run)
    else:
        assert share(run, "work") > 0.5


def test_a_wrapper_that_hides_a_crash_does_not_make_the_capture_complete(jobs):
    jobs.write("train.py", LOOP, "loop(); raise ValueError")
    earlier = jobs.write("a.json", "earlier")
    assert jobs.capture("sh", "-c", "python train.py; true").returncode == 0
    (run,) = jobs.read("a-incomplete.json")
    assert (steps(run), run.complete, earlier.read_text()) == (30, False, "earlier")


def test_what_a_killed_launcher_wrote_opens_under_the_name_that_was_asked_for(jobs):
    jobs.write("train.py", LOOP, ENDING)
    done = jobs.capture(PYTHON, "train.py", "os.killpg(0, signal.SIGKILL)")
    path = jobs.folder / "a.json"
    assert (done.returncode, path.exists()) == (-signal.SIGKILL, False)
    assert_holds_all_but_the_last_second(path, done.stdout)
    assert_holds_all_but_the_last_second(jobs.folder, done.stdout)
    assert_holds_all_but_the_last_second(next(jobs.spools.iterdir()), done.stdout)

    jobs.record(PYTHON, "-c", LOOP + "loop()")
    assert "overtaken" not in {warning["id"] for warning in tracediff.load(path).warnings()}
    os.utime(path, (0, 0))
    assert "overtaken" in {warning["id"] for warning in tracediff.load(path).warnings()}
    shutil.rmtree(next(jobs.spools.iterdir()))


def test_the_job_and_py_spy_run_on_when_only_the_launcher_is_killed(jobs):
    jobs.write("train.py", LOOP, "import os; loop(40); os.kill(os.getppid(), 9); loop(40); print('done')")
    done = jobs.capture(PYTHON, "train.py", flags=["--sampler", "py-spy"])
    assert (done.stdout, done.stderr) == ("done\n", "")
    wait_until(lambda: not jobs.processes())
    run = tracediff.load(jobs.folder / "a.json").to_dict()
    assert (run["steps"], run["sampler"]) == (80, "py-spy")
    shutil.rmtree(next(jobs.spools.iterdir()))


@pytest.mark.parametrize("leaves_the_group", [False, True])
def test_each_signal_reaches_the_job_once(jobs, leaves_the_group):
    jobs.write(
        "train.py",
        """
        import os, signal, sys, time
        group, launcher, got = os.getpgrp(), os.getppid(), []
        if sys.argv[1] == "True":
            os.setpgid(0, 0)
        for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2"):
            signal.signal(getattr(signal, name), lambda number, frame: got.append(signal.Signals(number).name))

        def send(how, target, number):
            before = got.count(number.name)
            how(target, number)
            while got.count(number.name) == before:
                time.sleep(0.005)

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
            for how, target in ((os.killpg, group), (os.kill, launcher)):
                send(how, target, number)
                send(os.kill, launcher, signal.SIGUSR2)  # A second copy would come before this.
        print(*(name for name in got if name != "SIGUSR2"))
        sys.exit(7)
        """,
    )
    done = jobs.capture(PYTHON, "train.py", leaves_the_group)
    assert done.stdout == "SIGINT SIGINT SIGTERM SIGTERM SIGHUP SIGHUP SIGUSR1 SIGUSR1\n"
    assert done.returncode == 7


def test_a_signal_that_nohup_ignores_stays_ignored(jobs):
    script = "import os, signal; os.killpg(0, signal.SIGHUP); print(signal.getsignal(signal.SIGHUP).name)"
    done = jobs.run("nohup", *TRACEDIFF, "capture", "-o", "a.json", "--", PYTHON, "-c", script)
    assert (done.returncode, done.stdout) == (0, "SIG_IGN\n")


def test_lightning_stops_gracefully_on_sigterm(jobs):
    jobs.write(
        "train.py",
        """
        import os, signal, time
        import pytorch_lightning as pl, torch

        class Model(pl.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Linear(4, 1)

            def training_step(self, batch, index):
                if index == 12:
                    os.kill(os.getppid(), signal.SIGTERM)
                    while not self.trainer.received_sigterm:
                        time.sleep(0.01)
                return self.layer(batch).sum()

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), lr=0.01)

        try:
            pl.Trainer(barebones=True, max_epochs=5).fit(Model(), torch.utils.data.DataLoader(torch.rand(99, 4)))
        except SystemExit as error:
            print(type(error).__name__)
            raise
        """,
    )
    done = jobs.capture(PYTHON, "train.py")
    (run,) = jobs.read()
    assert (done.returncode, done.stdout) == (0, "SIGTERMException\n")
    assert (steps(run), run.complete, run.sampler) == (13, False, "timer")


def test_a_spool_that_cannot_grow_is_a_warning(jobs):
    limit = f"import resource; resource.setrlimit({resource.RLIMIT_FSIZE}, (1, 1))"
    jobs.write("train.py", LOOP, "loop(200)", limit, "loop(200); print('done')")
    done = jobs.capture(PYTHON, "train.py")
    assert (done.returncode, done.stdout, theirs(done.stderr)) == (0, "done\n", [])
    assert sum("recording stopped, and the job runs on" in line for line in ours(done.stderr)) == 1
    (run,) = jobs.read()
    assert not run.complete
    assert 0 < steps(run) <= 200


@pytest.fixture
def on_a_small_disk(jobs):
    """Runs a shell script in which `small/` is a real file system of 256 kB."""
    (jobs.folder / "small").mkdir()
    mounting = ("unshare", "--map-root-user", "--mount", "sh", "-c")
    mount = "mount -t tmpfs -o size=256k none small"
    if not shutil.which("unshare") or subprocess.run([*mounting, mount], cwd=jobs.folder).returncode:
        pytest.skip("a file system cannot be mounted here")
    return lambda script: jobs.run(*mounting, f"{mount} && {script}")


FILL = "cat /dev/zero >small/filler 2>/dev/null"


def test_a_disk_that_fills_leaves_the_spool_to_be_opened(jobs, on_a_small_disk):
    jobs.write("train.py", LOOP, f"import os; loop(200); os.system('{FILL}'); loop(200); print('done')")
    capture = "TRACEDIFF_SPOOL=small tracediff capture -o small/a.json -- python train.py"
    done = on_a_small_disk(f"{capture}; echo $?; cp -r small/*.partial-* {jobs.folder.parent}")
    assert (done.stdout, theirs(done.stderr)) == ("done\n0\n", [])
    assert "No space left on device" in ours(done.stderr)[0]
    assert 0 < tracediff.load(next(jobs.folder.parent.glob("*.partial-*"))).to_dict()["steps"] <= 400


def test_a_disk_that_is_full_from_the_start_does_not_keep_the_job_from_running(jobs, on_a_small_disk):
    jobs.write("train.py", LOOP, "loop(); print('done')")
    capture = "TRACEDIFF_SPOOL=small tracediff capture -o small/a.json -- python train.py; echo $?"
    done = on_a_small_disk(f"{FILL}; {capture}; ls small")
    assert done.stdout == "done\n0\nfiller\n"
    (kept,) = jobs.temporary.iterdir()
    assert str(kept) in done.stderr
    assert tracediff.load(kept).to_dict()["steps"] == 30
    shutil.rmtree(kept)
