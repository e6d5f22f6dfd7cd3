"""The command's streams and status come through, and each mistake gets one clear message."""

import gzip
import os

import pytest

from capture.jobs import LOOP, PYTHON, TRACEDIFF, finished, ours, steps, theirs
from tracediff.cli import main


def test_streams_descriptors_arguments_and_status_come_through(jobs):
    jobs.write(
        "train.py",
        """
        import os, sys
        print(sys.stdin.read().upper(), sys.argv[2:], end="")
        print("complaint", file=sys.stderr)
        os.write(int(sys.argv[1]), b"inherited")
        sys.exit(3)
        """,
    )
    reading, writing = os.pipe()
    done = jobs.capture(PYTHON, "train.py", writing, "--", "-o", "a b", "", stdin="input", pass_fds=[writing])
    os.close(writing)
    with open(reading) as pipe:
        assert pipe.read() == "inherited"
    assert (done.returncode, done.stdout, theirs(done.stderr)) == (3, "INPUT ['--', '-o', 'a b', '']", ["complaint"])


@pytest.mark.parametrize(
    ("command", "status", "words"),
    [
        (["no-such-program"], 127, "`no-such-program` was not found."),
        (["python train.py"], 127, "unquoted"),
        (["SEED=1", "python", "train.py"], 127, "put `env` in front"),
        (["train.py"], 127, "run `python train.py`"),
        (["./train.py"], 126, "run `python ./train.py`"),
        (["sh", "-c", "exit 5"], 5, "started no Python"),
        ([PYTHON, "-I", "train.py"], 0, "without -I"),
        (["env", "PYTHONPATH=src", PYTHON, "train.py"], 0, "must add to it"),
        ([], 2, "Give a command"),
    ],
)
def test_a_command_that_gives_nothing_gets_one_message(jobs, monkeypatch, capfd, command, status, words):
    jobs.write("train.py", "pass")
    earlier = jobs.write("a.json", "earlier")
    monkeypatch.chdir(jobs.folder)
    assert main(["capture", "-o", "a.json", "--", *command]) == status
    (message,) = capfd.readouterr().err.splitlines()
    assert words in message
    assert earlier.read_text() == "earlier"


@pytest.mark.parametrize(("output", "words"), [("missing/a.json", "does not exist"), ("-", "standard output")])
def test_a_bad_output_is_refused_before_the_job_starts(jobs, monkeypatch, capfd, output, words):
    monkeypatch.chdir(jobs.folder)
    assert main(["capture", "-o", output, "--", "touch", "started"]) == 2
    assert words in capfd.readouterr().err
    assert not list(jobs.folder.iterdir())


def test_only_a_complete_capture_replaces_a_file(jobs):
    earlier = jobs.write("a.json.gz", "earlier")
    for name in ("a-incomplete.json.gz", "a-incomplete2.json.gz"):
        done = jobs.capture(PYTHON, "-c", LOOP + "loop(5); 1 / 0", output="a.json.gz")
        assert earlier.read_text() == "earlier"
        assert name in ours(done.stderr)[-1]
        assert steps(jobs.read(name)[0]) == 5
    jobs.record(PYTHON, "-c", LOOP + "loop(6)", output="a.json.gz")
    assert gzip.decompress(earlier.read_bytes()).startswith(b'{"format":"tracediff.capture","version":1,')


def test_two_captures_at_once_without_a_name_keep_apart(jobs):
    started = [jobs.start(*TRACEDIFF, "capture", "--", PYTHON, "-c", f"{LOOP}loop({count})") for count in (5, 6)]
    assert [finished(process).returncode for process in started] == [0, 0]
    assert sorted(steps(jobs.read(path.name)[0]) for path in jobs.folder.iterdir()) == [5, 6]


@pytest.mark.parametrize(
    ("output", "command"),
    [("train.py", ["train.py"]), ("./train.py", ["-m", "train"]), ("given.json", ["train.py", "--config=given.json"])],
)
def test_a_capture_never_replaces_the_jobs_own_files(jobs, output, command):
    files = [jobs.write("train.py", "print('ran')"), jobs.write("given.json", "{}")]
    done = jobs.capture(PYTHON, *command, output=output)
    assert (done.returncode, done.stdout, "Cannot write" in done.stderr) == (2, "", True)
    assert [file.read_text().strip() for file in files] == ["print('ran')", "{}"]


@pytest.mark.parametrize("failing", [(PYTHON, "-c", "1 / 0"), ("no-such-program",), ("false",)])
def test_an_old_capture_is_not_compared_in_place_of_one_that_failed(jobs, failing):
    def compare():
        return jobs.run(*TRACEDIFF, "compare", "a.json", "a.json", "--json", "-")

    jobs.record(PYTHON, "-c", LOOP + "loop()")
    old = (jobs.folder / "a.json").read_bytes()
    jobs.capture(*failing)
    done = compare()
    assert (done.returncode, "a.json is out of date" in done.stderr) == (2, True)
    assert (jobs.folder / "a.json").read_bytes() == old
    jobs.record(PYTHON, "-c", LOOP + "loop()")
    assert compare().returncode == 0


def test_messages_hold_no_secret(jobs):
    for words in (["compare", "a", "b", "--db-password", "made-up"], ["capture", "--", "absent --password=made-up"]):
        said = jobs.run(*TRACEDIFF, *words).stderr
        assert ("made-up" in said, "REDACTED" in said) == (False, True)
