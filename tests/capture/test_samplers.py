"""py-spy and pyinstrument, in a launched job and attached to a running one."""

import ctypes
import signal

import pytest

import tracediff
from capture.jobs import LOOP, PYTHON, TRACEDIFF, finished, notices, ours, share, steps, wait_until
from tracediff.cli import main

TWO_PARTS = """
import sys, threading, time
from tracediff_collectors import step
spent = {}

def timed(function):
    start = time.perf_counter()
    function()
    spent[function.__name__] = spent.get(function.__name__, 0) + time.perf_counter() - start

def long_part():
    time.sleep(0.015)

def short_part():
    time.sleep(0.005)

def loop():
    for _ in range(70):
        step(4)
        timed(long_part)
        timed(short_part)
    print(spent["long_part"] / sum(spent.values()))

if sys.argv[1] == "thread":
    (thread := threading.Thread(target=loop)).start()
    thread.join()
else:
    loop()
"""
_PR_CAPBSET_DROP, _CAP_SYS_PTRACE = 24, 19
UNTRACEABLE = "import ctypes; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)  # PR_SET_DUMPABLE"


def without_the_right_to_trace():
    """Root may trace anything, until it gives that up."""
    ctypes.CDLL(None).prctl(_PR_CAPBSET_DROP, _CAP_SYS_PTRACE, 0, 0, 0)


@pytest.mark.parametrize(
    ("sampler", "where", "caveats"),
    [
        ("timer", "main", set()),
        ("timer", "thread", set()),
        ("portable", "main", set()),
        ("portable", "thread", set()),
        ("py-spy", "main", {"py_spy"}),
        ("py-spy", "thread", {"py_spy"}),
        ("pyinstrument", "main", {"per_call_profiler"}),
    ],
)
def test_a_sampler_divides_the_loop_as_its_own_clock_does(jobs, sampler, where, caveats):
    jobs.write("train.py", TWO_PARTS)
    done = jobs.capture(PYTHON, "train.py", where, flags=["--sampler", sampler])
    (run,) = jobs.read()
    assert (steps(run), run.sampler, notices(run)) == (70, sampler, caveats)
    assert share(run, "long_part") == pytest.approx(float(done.stdout), abs=0.25)
    assert share(run, "short_part") > 0
    assert {frame.file for frame in run.frames if frame.function == "long_part"} == {"train.py"}


@pytest.mark.parametrize(
    ("sampler", "obstacle"),
    [("pyinstrument", "import sys; sys.modules['pyinstrument'] = None"), ("py-spy", UNTRACEABLE)],
)
def test_a_sampler_that_cannot_start_gives_way_to_the_timer(jobs, sampler, obstacle):
    jobs.write("train.py", LOOP, obstacle, "loop()")
    flags = ["--sampler", sampler, "--steps", "1:"]  # So that it starts after the obstacle.
    (run,) = jobs.record(PYTHON, "train.py", flags=flags, preexec_fn=without_the_right_to_trace)
    assert (run.sampler, notices(run)) == ("timer", {"sampler_fallback", "part_of_run"})
    assert share(run, "work") > 0.5


@pytest.mark.parametrize("sampler", ["timer", "portable", "py-spy", "pyinstrument"])
def test_a_program_with_no_loop_is_sampled_for_a_set_time_after_its_imports(jobs, sampler):
    jobs.write("slow_import.py", "import time; time.sleep(0.6)")
    jobs.write("job.py", "import slow_import, time\ndef work(): time.sleep(2)\nwork()")
    (run,) = jobs.record(PYTHON, "job.py", flags=["--sampler", sampler, "--duration", "1"])
    working = [any(run.frames[frame].name == "work" for frame in run.stacks[stack]) for stack in run.samples.stack]
    assert (run.sampler, "set_duration" in notices(run)) == (sampler, True)
    assert 0.6 < run.samples.weight_ns[working].sum() / 1e9 < 1.1


@pytest.mark.parametrize(("late_ns", "warned"), [(0, True), (10**9, False)])
def test_a_sampling_thread_that_comes_late_says_so(jobs, late_ns, warned):
    script = f"""
        from tracediff_collectors import recorder
        from tracediff_collectors.sampling import sampler
        sampler._LATE_NS, looks = {late_ns}, recorder.active.sampling.sampler.lone_looks
        while sum(looks) < 150:
            work()
    """
    jobs.write("train.py", LOOP, script)
    (run,) = jobs.record(PYTHON, "train.py", flags=["--sampler", "portable"])
    assert any(notice.id == "sampler_late" for notice in run.notices) == warned


def test_py_spy_lets_go_when_the_wanted_steps_are_over(jobs):
    jobs.write("train.py", LOOP, "loop(60); print(flush=True); input()")
    flags = ("--sampler", "py-spy", "--steps", "10:50")
    process = jobs.start(*TRACEDIFF, "capture", "-o", "a.json", *flags, "--", PYTHON, "train.py")
    process.stdout.readline()
    wait_until(lambda: "py-spy" not in [other.name() for other in jobs.processes()])
    assert finished(process, "\n").returncode == 0
    (run,) = jobs.read()
    assert (steps(run), run.sampler) == (40, "py-spy")
    assert share(run, "work") > 0.5


@pytest.fixture
def running(jobs):
    """Starts a job that knows nothing of tracediff."""
    started = []

    def start(pause_seconds, prologue=""):
        script = f"""
            import ctypes, time
            ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1), 0, 0, 0)  # Yama may let its siblings trace it.
            def work(): time.sleep(0.01)
            def report(): time.sleep({pause_seconds})
            print(flush=True)
            while True: work(); report()
        """
        jobs.write("train.py", prologue, script)
        started.append(jobs.start(PYTHON, "train.py"))
        started[-1].stdout.readline()
        return started[-1]

    yield start
    for process in started:
        process.kill()
        finished(process)


def attaching(process, output, seconds):
    return (*TRACEDIFF, "capture", "-o", output, "--pid", process.pid, "--duration", seconds)


def test_two_attached_recordings_do_not_say_which_is_faster(jobs, running):
    processes = {"a.json": running(0), "b.json": running(0.03)}
    for attached in [jobs.start(*attaching(process, name, 4)) for name, process in processes.items()]:
        assert finished(attached).returncode == 0
    assert [process.poll() for process in processes.values()] == [None, None]
    assert jobs.read()[0].command[-1] == "train.py"

    result = tracediff.compare(jobs.folder / "a.json", jobs.folder / "b.json")
    assert repr(result).startswith("Which run is faster is unknown")
    assert (result.unit, result.interval, result.findings()) == ("run", None, [])
    assert result.warnings()[0]["id"] == "set_duration"
    (report,) = [function for function in result.functions() if function["name"] == "report"]
    assert report["candidate"] > report["baseline"] + 1

    jobs.record(PYTHON, "-c", LOOP + "loop()", output="launched.json")
    with pytest.raises(tracediff.TracediffError, match="Record both in the same way"):
        tracediff.compare(jobs.folder / "a.json", jobs.folder / "launched.json")
    jobs.run(*attaching(processes["a.json"], "short.json", 0.5))
    with pytest.raises(tracediff.TracediffError, match="the same --duration"):
        tracediff.compare(jobs.folder / "a.json", jobs.folder / "short.json")


@pytest.mark.parametrize("ending", ["it was interrupted", "the process ended"])
def test_an_attached_recording_that_ends_early_is_kept(jobs, running, ending):
    process = running(0)
    attached = jobs.start(*attaching(process, "a.json", 200))

    def py_spy_has_worked():
        logs = [log for log in jobs.temporary.glob("*/*.log") if "Sampling" in log.read_text()]
        return logs and any(
            other.io_counters().read_count > 500 for other in jobs.processes() if other.name() == "py-spy"
        )

    wait_until(py_spy_has_worked)
    attached.send_signal(signal.SIGINT) if ending == "it was interrupted" else process.terminate()
    if ending == "the process ended":
        process.wait()
    done = finished(attached)
    assert (done.returncode, jobs.read()[0].complete) == (0, False)
    assert ending in done.stderr


def test_denied_ptrace_is_explained(jobs, running):
    process = running(0, UNTRACEABLE)
    done = jobs.run(*attaching(process, "a.json", 1), preexec_fn=without_the_right_to_trace)
    (message,) = ours(done.stderr)
    assert (done.returncode, process.poll()) == (2, None)
    assert "(ptrace) was denied" in message
    assert "--cap-add SYS_PTRACE" in message


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "needs --duration"),
        (["--duration", "1"], "There is no process"),
        (["--duration", "1", "--", "true"], "not both"),
        (["--duration", "1", "--steps", "1:5"], "sees no steps"),
    ],
)
def test_mistakes_with_pid(jobs, capfd, flags, words):
    beyond_any_pid = str(2**23)
    assert main(["capture", "-o", str(jobs.folder / "a.json"), "--pid", beyond_any_pid, *flags]) == 2
    assert words in capfd.readouterr().err
