"""Unusual commands and scripts."""

import os
import re

import pytest

from capture.jobs import LOOP, PYTHON, notices, share, steps, theirs, wait_until


def assert_recorded(runs, sampler="timer"):
    (run,) = runs
    assert (steps(run), run.steps.rows.sum(), run.complete, run.sampler) == (30, 120, True, sampler)
    assert share(run, "work") > 0.5
    assert not [frame for frame in run.frames if "tracediff_collectors" in frame.file]


@pytest.mark.parametrize(
    "command",
    [
        pytest.param([PYTHON, "-m", "package.train"], id="module"),
        pytest.param(["./console-script"], id="console-script"),
        pytest.param(["bash", "wrapper.sh"], id="shell-wrapper"),
        pytest.param([PYTHON, "-c", "import os; os.execv('console-script', ['console-script'])"], id="exec"),
        pytest.param(["pytest", "-q", "-p", "no:cacheprovider", "test_train.py"], id="pytest"),
    ],
)
def test_ways_to_start_python(jobs, command):
    jobs.write("package/train.py", LOOP, "if __name__ == '__main__': loop()")
    jobs.write("console-script", f"#!{PYTHON}", "from package.train import loop; loop()").chmod(0o755)
    jobs.write("wrapper.sh", "python -c 'print(1)'; cd package; PYTHONPATH=.:$PYTHONPATH python train.py | cat")
    jobs.write(
        "test_train.py",
        LOOP,
        """
        import pytest

        @pytest.mark.xfail
        def test_train():
            loop()
            raise ValueError("pytest leaves this in sys.last_value")
        """,
    )
    assert_recorded(jobs.record(*command, variables={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}))


def test_paths_with_spaces_and_other_scripts_and_an_existing_sitecustomize(jobs):
    name = os.fsdecode("my models/обучение 模型 ".encode() + b"\xff.py")
    jobs.write("site packages/sitecustomize.py", "GREETING = 'customized'")
    jobs.write(name, LOOP, "import sitecustomize; print(sitecustomize.GREETING); loop()")
    output = "my models/запись [1].json"
    done = jobs.capture(PYTHON, name, output=output, variables={"PYTHONPATH": str(jobs.folder / "site packages")})
    assert done.stdout == "customized\n"
    assert_recorded(runs := jobs.read(output))
    assert any(frame.file.startswith("обучение 模型") for frame in runs[0].frames)


def test_a_script_with_its_own_alarm_timers_and_profiler(jobs):
    jobs.write(
        "train.py",
        LOOP,
        """
        import cProfile, pstats, signal
        rang = set()
        for number, timer in ((signal.SIGALRM, signal.ITIMER_REAL), (signal.SIGPROF, signal.ITIMER_PROF)):
            signal.signal(number, lambda number, frame: rang.add(number))
            signal.setitimer(timer, 0.001)
        with cProfile.Profile() as profile:
            loop()
        while len(rang) < 2:
            pass
        print(pstats.Stats(profile).get_stats_profile().func_profiles["work"].ncalls)
        """,
    )
    assert jobs.capture(PYTHON, "train.py").stdout == "30\n"
    assert_recorded(jobs.read())
    assert jobs.capture(PYTHON, "train.py", flags=["--sampler", "pyinstrument"]).stdout == "30\n"
    assert "sampler_displaced" in notices(jobs.read()[0])


@pytest.mark.parametrize("signals", [False, True])
def test_asyncio(jobs, signals):
    jobs.write(
        "train.py",
        LOOP,
        f"""
        import asyncio, signal

        async def main():
            if {signals}:
                stop = asyncio.Event()
                asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, stop.set)
                signal.raise_signal(signal.SIGUSR1)
                await stop.wait()
            for _ in range(30):
                loop(1)
                await asyncio.sleep(0)

        asyncio.run(main())
        """,
    )
    assert_recorded(runs := jobs.record(PYTHON, "train.py"))
    assert "sampler_fallback" not in notices(runs[0])


def test_a_python_without_ctypes_falls_back_and_says_so(jobs):
    # The sampler starts with the first wanted step, and so after the script has taken ctypes away.
    jobs.write("train.py", LOOP, "import sys; sys.modules['ctypes'] = None; loop(31)")
    done = jobs.capture(PYTHON, "train.py", flags=["--steps", "1:"])
    assert "may see too little of pure Python code" in done.stderr
    assert_recorded(jobs.read(), "thread")


def test_a_process_that_outlives_the_command_is_not_disturbed(jobs):
    jobs.write(
        "late.py",
        LOOP,
        """
        import os, subprocess, sys
        open("started", "w").close()
        while not os.path.exists("go"):
            time.sleep(0.01)
        loop(100)
        subprocess.run([sys.executable, "-c", "print('child')"])
        """,
    )
    jobs.record("sh", "-c", "python late.py >log 2>&1 & until [ -e started ]; do sleep 0.02; done")
    jobs.write("go")
    wait_until(lambda: not jobs.processes())
    assert (jobs.folder / "log").read_text() == "child\n"


TORCH = """
import torch
from torch.utils.data import DataLoader

def train(model, steps):
    for batch in DataLoader(torch.ones(2 * steps, 4), batch_size=2):
        model(batch).sum().backward()
"""


def without_dispatch(stderr):
    """A probe takes the place of torch's `_wrapped_call_impl`, so that one frame differs."""
    frame = r"  File .* in _wrapped_call_impl\n.*\n(?: +\^+\n)?"
    warning = r".*: UserWarning: (level \d)\n  return self\._call_impl.*|<tracediff>.*(level \d)"
    return theirs(re.sub(warning, r"\1\2", re.sub(frame, "", stderr)))


def test_torch_behaves_the_same_under_capture(jobs):
    """Copies, pickles, TorchScript and the job's own profiler work; warnings and tracebacks point where they did."""
    jobs.write(
        "train.py",
        TORCH,
        """
        import copy, io, pickle, traceback, warnings

        class Noisy(torch.nn.Linear):
            def forward(self, batch):
                for level in range(1, 9):
                    warnings.warn(f"level {level}", stacklevel=level)
                return super().forward(batch)

        model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU())
        train(model, 6)
        torch.save(model, saved := io.BytesIO())
        print(b"tracediff" in saved.getvalue() + pickle.dumps([model, model.__call__, torch.autograd.backward]))
        train(copy.deepcopy(pickle.loads(pickle.dumps(model))), 4)
        with torch.autograd.profiler.profile() as profile:
            train(model, 5)
        print(sum(event.name == "aten::linear" for event in profile.function_events))
        train(torch.nn.Sequential(Noisy(4, 4)), 1)
        for mistake in (lambda: next(iter(DataLoader([object()]))), lambda: torch.ones(1).backward()):
            try:
                mistake()
            except Exception:
                traceback.print_exc()
        model(torch.ones(3))
        """,
    )
    quiet = {"KINETO_LOG_LEVEL": "6"}
    plain, captured = jobs.run(PYTHON, "train.py", variables=quiet), jobs.capture(PYTHON, "train.py", variables=quiet)
    assert (captured.returncode, captured.stdout) == (plain.returncode, plain.stdout) == (1, "False\n5\n")
    assert without_dispatch(captured.stderr) == without_dispatch(plain.stderr)
    assert "level 8" in plain.stderr
    (run,) = jobs.read()
    assert steps(run) >= 16
    assert "probe_off" not in notices(run)


def test_a_torch_loop_off_the_main_thread(jobs):
    """The thread ends where an operator window would be open, which would crash the process."""
    jobs.write(
        "train.py",
        TORCH,
        """
        import threading, time
        model = torch.nn.Linear(4, 4)

        def work(*_):
            time.sleep(0.03)

        model.register_forward_hook(work)
        threading.Thread(target=train, args=(model, 6)).start()
        for thread in threading.enumerate()[1:]:
            thread.join()
        """,
    )
    done = jobs.capture(PYTHON, "train.py")
    assert (done.returncode, theirs(done.stderr)) == (0, [])
    (run,) = jobs.read()
    assert (steps(run), run.complete) == (6, True)
    assert notices(run) == {"no_operators"}
    assert share(run, "work") > 0.1
