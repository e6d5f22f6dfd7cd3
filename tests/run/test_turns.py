"""Two real jobs that take turns: that it is fair, is given up where it would not be, and does no harm."""

import contextlib
import itertools
import json
import os
import shutil
import signal
import socket
import textwrap

import psutil
import pytest

import tracediff
from capture.jobs import PYTHON, TRACEDIFF, finished, jobs, wait_until  # noqa: F401
from tracediff import readers
from tracediff.capture.command import parse
from tracediff.capture.contest import Contest, Plan
from tracediff.capture.interleave import Job, Series
from tracediff.capture.turns import files, pausing, processes, referee
from tracediff.model.errors import TracediffError
from tracediff_collectors.options import Options

pytestmark = pytest.mark.skipif(not pausing.works(), reason="this system cannot pause a job")

PRELUDE = """
import json, os, sys, time
from tracediff_collectors import step

name = sys.argv[1]
with open(f"{name}.runs", "a") as file:
    file.write("x")
alone = os.path.getsize(f"{name}.runs") == 1

def burn(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(200))

def loop(steps=40):
    for _ in range(steps):
        step()
        burn(0.003)
"""


@pytest.fixture
def contest(tmp_path):
    """Makes a contest between two runs of a script, which are called A and B."""
    folder = tmp_path / "job"
    folder.mkdir()

    def make(script, suffix="", **options):
        (folder / "job.py").write_text(PRELUDE + textwrap.dedent(script))
        sides = (Job(name, parse(f"{PYTHON} job.py {name}{suffix}"), Options("", **options), folder) for name in "AB")
        return Contest(*sides, Series(tmp_path / "kept"))

    return make


def measured(contest, **plan):
    contest.measure(Plan(**{"rounds": 1} | plan))
    return contest.as_measured()


def why_not(result):
    return next((notice.message for notice in result.warnings if notice.id == "whole_runs"), None)


@pytest.mark.parametrize("mark", ["step()", "pass"], ids=["steps", "no steps"])
def test_one_job_runs_at_a_time_with_its_children(contest, tmp_path, mark):
    script = f"""
        import signal
        def work(who, count, mark):
            with open(f"{{name}}-{{who}}.times", "w", buffering=1) as file:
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
    times = {path.stem: list(map(float, path.read_text().split())) for path in tmp_path.glob("job/*.times")}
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
FAILING_TOGETHER = """
import fcntl
lock = open("job.py")
fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
loop()
"""


@pytest.mark.parametrize(
    ("script", "suffix", "reason"),
    [
        ("open('model.pt', 'w').write(name)", "", "both commands write"),
        ("os.system('echo native > model.pt')", "", "model.pt"),
        ("print(name)", " > log.txt", "log.txt"),
        ("open(f'version_{len(os.listdir())}', 'w').write(name)", "", "version_"),
        (SLEEPING_HELPER, "", "would go on during its pauses"),
        (FAILING_TOGETHER, "", "failed beside the other"),
        (FAILING_TOGETHER.replace(" | fcntl.LOCK_NB", ""), "", "waited for something that the other held"),
    ],
    ids=["one file", "written by a program", "redirected", "numbered", "sleeping helper", "a failure", "a lock"],
)
def test_whole_runs_are_used_where_turns_would_not_do_and_the_report_says_why(
    contest, monkeypatch, script, suffix, reason
):
    monkeypatch.setattr(referee, "_STUCK_SECONDS", 0)
    result = measured(contest(script + "\nloop(5)", suffix))
    assert reason in why_not(result)
    assert "took turns" not in result.precision.method


def test_two_jobs_never_meet_on_a_port(contest):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    script = f"import socket\nserver = socket.create_server(('127.0.0.1', {port}))\ntime.sleep(0.6)"
    assert f"listen on port {port}" in why_not(measured(contest(script)))


def test_two_jobs_must_fit_in_memory_even_if_turns_are_asked_for(contest, monkeypatch):
    monkeypatch.setattr(processes, "available_bytes", lambda: 10_000_000)
    with pytest.raises(TracediffError, match=r"cannot take turns, since together they need .* of memory"):
        measured(contest("loop()"), take_turns=True)


def test_temporary_files_are_no_obstacle_even_in_a_folder_with_a_long_name(contest, tmp_path, monkeypatch):
    (temporary := tmp_path / ("long" * 30)).mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setattr("tempfile.tempdir", None)
    script = "import tempfile\nwith tempfile.NamedTemporaryFile('w') as file:\n    print(name, file=file)\n    loop()"
    made = contest(script)
    assert why_not(measured(made, take_turns=True)) is None
    written = {os.path.basename(path) for survey in made._surveys.values() for path in survey.footprint.paths}
    # `tempfile` tries out its folder with a file of a random name, which a look at the open files may just catch.
    assert written >= {"A.runs", "B.runs"}
    assert [len(name) for name in written - {"A.runs", "B.runs"}] in ([], [8])


def test_a_file_that_the_warm_up_did_not_show_is_still_written_by_one_job_at_a_time(contest, tmp_path):
    script = """
        loop(10)
        with open(os.devnull if alone else "results", "a", buffering=1) as file:
            for _ in range(40):
                loop(1)
                print(name, file=file)
    """
    measured(contest(script), take_turns=True)
    assert "".join((tmp_path / "job/results").read_text().split()) in ("A" * 40 + "B" * 40, "B" * 40 + "A" * 40)


def test_a_long_job_is_ended_once_its_steps_are_recorded(contest):
    result = measured(contest("loop(10**6)", last_step=30), end_early=True, take_turns=True)
    assert (result.baseline.steps, result.candidate.steps) == (30, 30)


@pytest.mark.parametrize(
    ("first", "second", "meet"),
    [
        ("/a/logs/version_1/x", "/a/logs/version_22/x", True),
        ("/a/out", "/a/out/model.pt", True),
        ("/a/old.pt", "/a/new.pt", False),
        ("/a/out", "/a/output/x", False),
    ],
)
def test_which_paths_meet(first, second, meet):
    one, other = (files.Footprint(frozenset([path])) for path in (first, second))
    assert (bool(one.meets(other)), bool(other.meets(one))) == (meet, meet)


UNTIL_TOLD = """
import subprocess
child = subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True)
with open(f"{name}.json", "w") as file:
    file.write("[")
    file.flush()
    loop(5)
    while not alone and not os.path.exists("enough"):
        loop(1)
    file.write("]")
"""


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP], ids=str)
def test_no_process_is_left_stopped_however_tracediff_ends(jobs, number):  # noqa: F811
    jobs.write("job.py", PRELUDE, UNTIL_TOLD)
    run = jobs.start(*TRACEDIFF, "run", "--turns", "python job.py A", "python job.py B")

    def stopped():
        with contextlib.suppress(psutil.Error):
            return [process.name() for process in jobs.processes() if process.status() == psutil.STATUS_STOPPED]

    def both_are_in_turns():
        assert run.poll() is None, run.stderr.read()
        runs = [path.read_text() for path in jobs.folder.glob("*.runs")]
        return runs == ["xx"] * 2 and [path.read_text() for path in jobs.folder.glob("?.json")] == ["["] * 2

    wait_until(lambda: both_are_in_turns() and "cat" in (stopped() or ()))
    run.send_signal(number)
    assert finished(run).returncode == -number
    wait_until(lambda: stopped() == [], 30)
    (jobs.folder / "enough").touch()
    wait_until(lambda: not jobs.processes())
    if number == signal.SIGKILL:  # The jobs ran on by themselves, and finished their files.
        assert [json.loads(path.read_text()) for path in jobs.folder.glob("?.json")] == [[], []]
        for left in (*jobs.spools.iterdir(), *jobs.temporary.iterdir()):
            shutil.rmtree(left)
