"""Two real jobs that take turns: that it is fair, is given up where it would not be, and does no harm."""

import contextlib
import itertools
import shutil
import signal
import socket

import psutil
import pytest

import tracediff
from capture.jobs import TRACEDIFF, finished, jobs, wait_until  # noqa: F401
from run.contests import PRELUDE, measured, needs_views, why_not
from tracediff import readers
from tracediff.capture.plan import Plan
from tracediff.capture.turns import processes, referee
from tracediff.model.errors import TracediffError

pytestmark = needs_views


@pytest.mark.parametrize("mark", ["step()", "pass"], ids=["steps", "no steps"])
def test_one_job_runs_at_a_time_with_its_children(contest, tmp_path, mark):
    script = f"""
        import signal
        def work(who, count, mark):
            with open(f"../seen/{{name}}-{{who}}.times", "w", buffering=1) as file:
                for _ in range(count):
                    mark()
                    burn(0.002)
                    print(time.time(), file=file)
        if not (child := os.fork()):
            os.setsid()
            work("child", 10**6, lambda: None)
        def mark():
            {mark}
        work("parent", 100, mark)
        os.kill(child, signal.SIGKILL)
        os.wait()
    """
    result = measured(contest(script), take_turns=True)
    times = {path.stem: list(map(float, path.read_text().split())) for path in tmp_path.glob("seen/*.times")}
    order = "".join(name for _, name in sorted((at, who[0]) for who, own in times.items() for at in own))
    turns = len(list(itertools.groupby(order)))
    # Jobs that ran at once, or a child that ran on, would alternate at nearly every line.
    assert 4 <= turns <= 2 * min(readers.read(tmp_path / "kept/A/001.json")[0].wall_ns / 10e6, 60)
    assert "took turns" in result.precision.method


def test_the_gap_is_timed_with_no_sampler_and_no_pause_shortens_a_sleep(contest, tmp_path):
    made = contest("""
        def upload():
            time.sleep(0.03)
        for _ in range(12):
            step()
            burn(0.003)
            if name == "B":
                upload()
    """)
    ratio = made.measure(Plan(rounds=2, take_turns=True))
    assert ratio.candidate_seconds > 0.033
    result = made.explain()
    assert (result.verdict, result.candidate.repeats, result.findings[0].where[:6]) == ("slower", 2, "upload")
    assert next(node for node in result.graph.nodes if node.name == "upload").low > 0
    samplers = {path.stem: readers.read(path)[0].sampler for path in tmp_path.glob("kept/B/*.json")}
    assert (samplers["001"], samplers["002"], samplers["stacks-1"]) == (None, None, "timer")
    assert tracediff.compare(tmp_path / "kept/A", tmp_path / "kept/B").interval == (result.gap.low, result.gap.high)


def test_calls_are_counted_in_a_job_with_no_steps(contest, tmp_path):
    made = contest("for _ in range(5 if name == 'A' else 50): burn(0.004)")
    made.measure(Plan(rounds=1))
    made.explain()
    for name, count in (("A", 5), ("B", 50)):
        calls = readers.read(max(tmp_path.glob(f"kept/{name}/*.json")))[0].calls
        assert [row[2] for row in calls.functions["job.py"] if row[0] == "burn"] == [count]


SLEEPING_HELPER = """
from concurrent.futures import ThreadPoolExecutor
for _ in ThreadPoolExecutor(1).map(time.sleep, [0.06] * 12):
    step()
"""
BY_THE_CLOCK = """
end = time.time() + 1.5
while time.time() < end:
    loop(1)
"""
TIMING_OUT = """
for _ in range(100):
    loop(1)
    assert not was_paused(), "the lease was lost"
"""
REPORTING_A_TIMEOUT = TIMING_OUT.replace(
    'assert not was_paused(), "the lease was lost"',
    "was_paused() and __import__('socket').socket().connect_ex(('127.0.0.1', PORT))",
)


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        (SLEEPING_HELPER, "would go on during its pauses"),
        (BY_THE_CLOCK, "does other work in turns, and may go by the clock"),
        (TIMING_OUT, "failed when it was paused"),
        (REPORTING_A_TIMEOUT, "acts otherwise when it is paused now and then: it reaches for a service on port"),
    ],
    ids=["sleeping helper", "by the clock", "a timeout", "a timeout that tells a service"],
)
def test_whole_runs_with_no_sampler_are_used_where_turns_would_not_do(contest, tmp_path, script, reason):
    with socket.create_server(("127.0.0.1", 0)) as service:
        made = contest(script.replace("PORT", str(service.getsockname()[1])) + "\nloop(5)")
        result = measured(made)
        service.setblocking(False)
        with pytest.raises(BlockingIOError):
            service.accept()
    assert reason in why_not(result)
    assert "took turns" not in result.precision.method
    assert made.why_no_views is None
    assert {path.stem: readers.read(path)[0].sampler for path in tmp_path.glob("kept/B/*")} == {
        "001": None,
        "stacks-0": "timer",
    }


WAYS_TO_MEET = """
import fcntl, socket, subprocess
lock = open("job.py")
fcntl.flock(lock, fcntl.LOCK_EX)
server = socket.create_server(("127.0.0.1", PORT))
os.mkdir(f"version_{len(os.listdir())}")
subprocess.run(f"echo {name} > model.pt; echo {name} > ../elsewhere; echo {name} > /dev/shm/job-PORT", shell=True)
loop(60)
assert [open(path).read() for path in ("model.pt", "../elsewhere", "/dev/shm/job-PORT")] == [name + "\\n"] * 3
"""


def test_jobs_that_would_meet_in_files_a_lock_and_a_port_take_turns_and_leave_nothing(contest, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    result = measured(contest(WAYS_TO_MEET.replace("PORT", str(port)), " > log.txt"), take_turns=True)
    assert "took turns" in result.precision.method
    assert [path.name for path in tmp_path.glob("job/*")] == ["job.py"]
    assert not (tmp_path / "elsewhere").exists()


def test_a_pair_that_never_ends_is_given_up(contest, monkeypatch):
    monkeypatch.setattr(referee, "longest_run_seconds", lambda _: 1)
    script = "for _ in range(60):\n    loop(1)\n    time.sleep(999 * was_paused())"
    assert "far longer in turns" in why_not(measured(contest(script)))


def test_two_jobs_must_fit_in_memory_even_if_turns_are_asked_for(contest, monkeypatch):
    monkeypatch.setattr(processes, "available_bytes", lambda: 10_000_000)
    with pytest.raises(TracediffError, match=r"cannot take turns, since together they need .* of memory"):
        measured(contest("loop()"), take_turns=True)


def test_a_temporary_folder_may_have_a_long_and_odd_name(contest, tmp_path, monkeypatch):
    (temporary := tmp_path / ("lo,n:g " * 20)).mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setattr("tempfile.tempdir", None)
    script = "import tempfile\nwith tempfile.NamedTemporaryFile('w') as file:\n    print(name, file=file)\n    loop()"
    assert why_not(measured(contest(script), take_turns=True)) is None


def test_a_long_job_is_ended_once_its_steps_are_recorded(contest):
    result = measured(contest("loop(10**6)", last_step=30), end_early=True, take_turns=True)
    assert (result.baseline.steps, result.candidate.steps) == (30, 30)


UNTIL_KILLED = """
import subprocess
child = subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True)
with open(f"{name}.json", "w") as file:
    for _ in range(60):
        loop(1)
        if was_paused():
            loop(10**6)
"""


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP], ids=str)
def test_no_process_and_no_file_is_left_however_tracediff_ends(jobs, number):  # noqa: F811
    jobs.write("job.py", PRELUDE, UNTIL_KILLED)
    run = jobs.start(*TRACEDIFF, "run", "--turns", "python job.py A", "python job.py B")

    def a_child_is_paused():
        assert run.poll() is None, run.stderr.read()
        with contextlib.suppress(psutil.Error):
            return any((one.name(), one.status()) == ("cat", psutil.STATUS_STOPPED) for one in jobs.processes())

    wait_until(a_child_is_paused)
    run.send_signal(number)
    assert finished(run).returncode == -number
    wait_until(lambda: not jobs.processes())
    assert not list(jobs.folder.glob("?.json"))
    assert not list(jobs.temporary.glob("tracediff-view-*"))
    if number == signal.SIGKILL:
        for left in (*jobs.spools.iterdir(), *jobs.temporary.iterdir()):
            shutil.rmtree(left)
