"""Every timed run does the work that the user means, or the job is refused."""

import os
import socket
import subprocess
import sys
from collections import Counter

import pytest

from capture.jobs import TRACEDIFF
from run.contests import measured, needs_views, why_not
from tracediff.capture import stdin
from tracediff.capture.effort import ALONE, IN_TURNS, Effort, disagreement
from tracediff.capture.plan import Plan
from tracediff.capture.solo import NotRepeatableError
from tracediff.capture.turns import survey
from tracediff.model.errors import TracediffError

RESUMING = """
loop(1 if os.path.exists(f"{name}.done") else 30)
with open(f"{name}.done", "a") as file:
    file.write("x")
"""


@needs_views
def test_a_job_that_resumes_always_finds_its_work_and_is_run_once_for_real(contest, tmp_path):
    made = contest(RESUMING)
    result = measured(made, rounds=2)
    assert (result.baseline.steps, result.candidate.steps) == (30, 30)
    assert not list(tmp_path.glob("job/*.done"))
    assert made.run_for_real()
    assert [path.read_text() for path in tmp_path.glob("job/*.done")] == ["x", "x"]


@needs_views
def test_a_real_run_that_found_the_other_commands_checkpoint_is_no_evidence(contest):
    made = contest(RESUMING.replace("{name}", "both"))
    result = measured(made)
    assert made.run_for_real()
    warnings = {notice.id: notice.message for notice in made.with_notices(result).warnings}
    assert "the B made 1 steps, against 30 in its timed runs" in warnings["real_run_differs"]


def test_without_views_a_job_that_resumes_is_refused(contest):
    with pytest.raises(NotRepeatableError, match="A cannot be repeated: a later run made 1 steps, against 30 in the"):
        measured(contest(RESUMING), views=False)


@needs_views
def test_a_job_that_does_less_in_a_view_is_measured_again_without(contest):
    made = contest("loop(5 if os.getppid() == 1 else 30)")
    assert measured(made).candidate.steps == 5
    assert not made.run_for_real()
    made.measure(Plan(rounds=1))
    result = made.as_measured()
    assert result.candidate.steps == 30
    assert "in a private view the A made 5 steps, against 30 on the real files" in why_not(result)


@needs_views
def test_a_machine_that_slows_down_before_the_real_run_costs_no_measurement(contest, tmp_path):
    made = contest("import time\nloop(5)\nwhile os.path.exists('hot') and time.process_time() < 1.5: pass\nloop(5)")
    measured(made)
    (tmp_path / "job/hot").touch()
    assert made.run_for_real()


@needs_views
def test_a_job_that_uses_a_service_runs_on_the_real_network(contest):
    with socket.create_server(("127.0.0.1", 0), backlog=50) as service:
        port = service.getsockname()[1]
        made = contest(f"import socket\nsocket.socket().connect_ex(('127.0.0.1', {port}))\nloop(5)")
        assert f"the A reaches for a service on port {port}" in why_not(measured(made))
        service.settimeout(5)
        service.accept()[0].close()
    assert made.run_for_real()


@needs_views
def test_a_job_that_waits_in_a_view_for_what_cannot_come_runs_without(contest, monkeypatch):
    monkeypatch.setattr(survey, "_IDLE_SECONDS", 1.5)
    result = measured(contest("time.sleep(999 * (os.getppid() == 1))\nloop(5)"))
    assert "may wait for something outside" in why_not(result)


def effort(seconds, busy_seconds, steps=0, **functions):
    return Effort(steps, seconds, busy_seconds, Counter(functions), 0.005)


@pytest.mark.parametrize(
    ("first", "later", "tolerance", "words"),
    [
        (effort(3, 3), effort(2, 2), ALONE, None),
        (effort(3, 3), effort(1, 1), ALONE, "a later run worked for 1.00 s, against 3.00 s in the first"),
        (effort(1, 1), effort(3, 3), ALONE, "its first run worked for 1.00 s, against 3.00 s in a later one"),
        (effort(9, 1), effort(1, 1), ALONE, None),
        (effort(0.1, 0.1), effort(0.01, 0.01), ALONE, None),
        (effort(3, 3, tokenize=1, train=2), effort(2, 2, train=2), ALONE, "in `tokenize`, against 1.00 s"),
        (effort(3, 2, read=1, train=2), effort(2, 2, train=2), ALONE, None),
        (effort(2, 2, steps=100), effort(2, 2, steps=80), IN_TURNS, "made 80 steps, against 100"),
    ],
    ids=["noise", "less", "more", "a busy machine", "too short", "a cache", "a cold disk", "fewer steps"],
)
def test_which_runs_disagree(first, later, tolerance, words):
    found = disagreement(first, later, tolerance)
    assert words in found if words else found is None


def read_by(given, first, code="import sys; sys.stdout.buffer.write(sys.stdin.buffer.read())"):
    with given.for_a_run(first) as source:
        return subprocess.run([sys.executable, "-c", code], stdin=source, capture_output=True, timeout=60).stdout


def test_a_file_goes_to_every_run_from_where_it_stood(tmp_path):
    (tmp_path / "rows").write_bytes(b"header\n1\n2\n")
    with (tmp_path / "rows").open("rb", buffering=0) as file:
        file.read(7)
        given = stdin.Input(tmp_path, file.fileno())
        assert [read_by(given, first) for first in (True, True, False)] == [b"1\n2\n"] * 3


@pytest.mark.parametrize("size", [0, 10, 1_000_000])
def test_a_pipe_is_replayed_whole(tmp_path, size):
    code = f"import random, sys; random.seed(1); sys.stdout.buffer.write(random.randbytes({size}))"
    whole = subprocess.run([sys.executable, "-c", code], capture_output=True).stdout
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as producer:
        given = stdin.Input(tmp_path, producer.stdout.fileno())
        assert read_by(given, True, "import os; os.write(1, os.read(0, 3))") == whole[:3]
        assert [read_by(given, first) == whole for first in (True, False, False)] == [True] * 3


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can look into a pipe")
@pytest.mark.parametrize("kind", ["pipe", "socket"])
def test_what_no_job_reads_is_left_for_the_next_reader(tmp_path, kind):
    reading, writing = os.pipe() if kind == "pipe" else (end.detach() for end in socket.socketpair())
    os.write(writing, b"next line of the shell's loop")
    assert read_by(stdin.Input(tmp_path, reading), True, "pass") == b""
    os.close(writing)
    with open(reading, "rb") as rest:
        assert rest.read() == b"next line of the shell's loop"


def test_too_much_input_reaches_the_running_job_and_is_then_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(stdin, "_MOST_BYTES", 100_000)
    code = f"import sys; open({str(tmp_path / 'count')!r}, 'w').write(str(len(sys.stdin.read())))"
    producer = subprocess.Popen([sys.executable, "-c", "print('x' * 999_999)"], stdout=subprocess.PIPE)
    with producer, pytest.raises(TracediffError):
        read_by(stdin.Input(tmp_path, producer.stdout.fileno()), True, code)
    assert (tmp_path / "count").read_text() == "1000000"


def test_a_job_that_waits_for_a_silent_pipe_is_refused(tmp_path):
    quick = "from tracediff.capture.turns import survey; survey._IDLE_SECONDS = 1.5"
    quick += "; from tracediff.cli import main; raise SystemExit(main())"
    commands = [f"{sys.executable} -c 'input()'"] * 2
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([TRACEDIFF[0], "-c", quick, "run", *commands], cwd=tmp_path, text=True, **pipes) as run:
        assert run.wait(100) == 2
        assert "The baseline waits for standard input" in run.stderr.read()
