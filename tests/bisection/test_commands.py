"""Whole searches, against the index in wheels.py and a repository that is made here."""

import dataclasses
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from bisection.wheels import BYSTANDERS, contents, make_environment, sleeping
from tracediff.capture.contest import Contest
from tracediff.capture.plan import Ratio
from tracediff.cli import main
from tracediff.experiments.bisect import bench

QUICK = ["--budget", "2", "--no-operators", "--json", "../result.json"]


class Tallied(Contest):
    """Goes by the time that each job asks to sleep, which no noise can move. Only `explain` records them."""

    def measure(self, plan):
        self.once = dataclasses.replace(plan, rounds=1, take_turns=False)
        commands = [job.command for job in self.jobs]
        runs = [subprocess.run(one.words, env=os.environ | one.variables, capture_output=True) for one in commands]
        if any(run.returncode for run in runs):
            return super().measure(self.once)
        before, after = (float(run.stdout) for run in runs)
        return Ratio(after / before, after / before / 1.01, after / before * 1.01, 1, after, "run")

    def explain(self):
        super().measure(self.once)
        return super().explain()


@pytest.fixture(autouse=True)
def tallied(monkeypatch):
    monkeypatch.setattr(bench, "Contest", Tallied)


def result():
    return json.loads(Path("../result.json").read_text())


def search(*words):
    assert main(["bisect", "--no-verify", *QUICK, *words]) == 0
    return result()["bisect"]


def releases(python, good, bad, name="pace"):
    return ["--package", name, "--good", good, "--bad", bad, "--", python, "job.py", name]


def steps(found):
    return [(slowdown["good"], slowdown["bad"]) for slowdown in found["slowdowns"]]


def test_two_slowdowns_of_which_one_lies_among_broken_releases(python, tmp_path, capsys):
    before = contents(tmp_path / "own")
    found = search("--markdown", "../issue.md", *releases(python, "1.0", "1.6"))
    assert (found["package"], found["good"], found["bad"]) == ("pace", "1.5", "1.6")
    assert steps(found) == [("1.5", "1.6"), ("1.1", "1.4")]
    assert found["versions"] == ["1.0", "1.1", "1.2", "1.3", "1.4", "1.5", "1.6"]
    assert found["slowdowns"][1]["skipped"] == ["1.2", "1.3"]
    reasons = {trial["version"]: trial["reason"] for trial in found["tried"]}
    assert "nowhere" in reasons["1.2"]
    assert "a broken release" in reasons["1.3"]
    assert "came in 2 steps" in found["summary"]
    assert "That is a range" in found["summary"]
    said = capsys.readouterr().err
    assert "5 left between 1.0 and 1.6" in said
    assert said.index("will be installed") < said.index("Installing into the cache")
    assert contents(tmp_path / "own") == before
    assert found["reproduce"] == [f"tracediff run --with pace==1.5 --with pace==1.6 '{python} job.py pace'"]
    assert found["reproduce"][0] in Path("../issue.md").read_text()


def test_run_compares_one_command_under_two_releases(python):
    flags = ["--with", "pace==1.1", "--with", "pace==2.1 flag==1.0", "--rounds", "1", *QUICK]
    assert main(["run", f"{python} job.py pace", *flags]) == 0
    assert [result()[side]["name"] for side in ("baseline", "candidate")] == ["pace==1.1", "pace==2.1 flag==1.0"]
    assert result()["candidate"]["command"] == [python, "job.py", "pace"]
    assert {"key": "version.pace", "baseline": "1.1", "candidate": "2.1"} in result()["differences"]


def test_a_release_that_is_slow_only_through_its_dependency(python):
    found = search(*releases(python, "2.0", "2.1"))
    assert found["slowdowns"][0]["packages"] == ["helper 1.0 -> 2.0"]
    assert "swapping shows that it is helper 1.0 -> 2.0" in found["summary"]
    assert "'pace==2.1 helper==2.0'" in found["reproduce"][0]


def test_ends_that_do_not_differ_give_no_culprit(python):
    found = search(*releases(python, "1.0", "2.0"))
    assert (found["good"], found["bad"], found["slowdowns"]) == ("1.0", "2.0", [])
    assert [trial["version"] for trial in found["tried"]] == ["1.0", "2.0"]
    assert "the ends show no difference" in found["summary"]


def test_a_copy_that_hides_the_package_is_not_taken_for_no_difference(python, capsys):
    Path("pace.py").write_text(sleeping(10))
    assert main(["bisect", *QUICK, *releases(python, "1.0", "1.6")]) == 2
    assert "pace.py, and not pace 1.0" in capsys.readouterr().err
    assert main(["run", *QUICK, "--rounds", "1", "--with", "pace==1.6", f"{python} job.py pace"]) == 2
    assert "pace.py, and not pace 1.6" in capsys.readouterr().err


def test_ctrl_c_stops_a_search_for_a_fix_and_the_same_command_goes_on(python, capsys, monkeypatch):
    monkeypatch.setattr(bench, "Contest", Contest)
    words = releases(python, "1.2", "1.0", "mended")
    command = [sys.executable, "-m", "tracediff", "bisect", *QUICK, *words]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        ends = next(line for line in process.stderr if "1.0 takes" in line)
        os.killpg(process.pid, signal.SIGINT)
        rest = process.stderr.read()
    assert process.returncode in (-signal.SIGINT, 128 + signal.SIGINT)
    assert "The same command goes on" in rest
    assert "Traceback" not in rest
    assert steps(search(*words)) == [("1.2", "1.1")]
    culprit = result()["findings"][0]
    assert culprit["where"].startswith("work (mended/__init__.py")
    added = [line["text"].strip() for line in culprit["source"]["lines"] if line["kind"] == "added"]
    assert added == ["time.sleep(120 / 1000)"]
    said = capsys.readouterr().err
    assert "Resuming" in said
    assert ends in said
    assert not list(Path("../cache/bisect-searches").iterdir())


def test_the_guilty_one_of_twelve_changed_packages(python, tmp_path):
    good = make_environment(tmp_path / "good", pace="1.0", **dict.fromkeys(BYSTANDERS, "1.0"))
    make_environment(tmp_path / "bad", pace="1.6", **dict.fromkeys(BYSTANDERS, "2.0"))
    found = search("--good", good, "--bad", str(tmp_path / "bad"), "--", "python", "job.py", "pace", *BYSTANDERS)
    assert found["package"] == "pace"
    assert found["slowdowns"][0]["packages"] == ["pace 1.0 -> 1.6"]
    assert len(found["tried"]) <= 5
    assert [row["key"] for row in result()["differences"] if row["key"].startswith("version.")] == ["version.pace"]


def test_two_packages_of_two_requirements_files_that_are_slow_only_together(python):
    for name, version in (("old.txt", "1.0"), ("new.txt", "2.0")):
        Path(name).write_text(f"torch==2.0\nflag=={version}\ntouchy=={version}\n")
    found = search("--good", "old.txt", "--bad", "new.txt", "--", python, "job.py", "pace", "flag", "touchy")
    assert sorted(found["slowdowns"][0]["packages"]) == ["flag 1.0 -> 2.0", "touchy 1.0 -> 2.0"]
    assert "only together with" in found["summary"]
    assert not list(Path("../cache").glob("*/torch-*"))


def test_no_package_is_blamed_for_what_no_version_explains(python, tmp_path):
    other = make_environment(tmp_path / "other", pace="1.1", helper="1.0", torch="1.0")
    next(tmp_path.glob("other/lib/*/site-packages/helper/__init__.py")).write_text(sleeping(40))
    found = search("--good", python, "--bad", other, "--", "python", "job.py", "pace", "helper")
    assert found["package"] == "(interpreter)"
    assert "another build of Python or of a package" in found["summary"]


def git(*words):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    return subprocess.run(["git", *identity, *words], check=True, capture_output=True, text=True).stdout.strip()


def test_the_slow_commit_is_found_and_the_repository_is_only_read(python, tmp_path):
    git("init")
    Path("project").mkdir()
    commits = {"first": sleeping(10), "broken": "import gone", "mended": sleeping(10), "culprit": sleeping(40)}
    for subject, source in (commits | {"later": sleeping(40) + "\n"}).items():
        Path("project/__init__.py").write_text(source)
        git("add", "project")
        git("commit", "-m", subject)
    Path("project/__init__.py").write_text("work that is not committed")
    before = contents(tmp_path / "work")
    found = search("--repository", ".", "--good", "HEAD~4", "--bad", "HEAD", "--", python, "job.py", "project")
    assert contents(tmp_path / "work") == before
    assert steps(found) == [(git("rev-parse", "HEAD~2")[:10], git("rev-parse", "HEAD~1")[:10])]
    assert '("culprit")' in found["summary"]
    assert [node["status"] for node in result()["graph"]["nodes"] if node["name"] == "work"] == ["matched"]


def test_commits_that_must_be_built(python):
    git("init")
    Path("pyproject.toml").write_text('[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]')
    for version in ("1.1", "1.4"):
        wheel = Path(os.environ["PIP_INDEX_URL"].removeprefix("file://"), f"pace/pace-{version}-py3-none-any.whl")
        Path("backend.py").write_text(
            f"import shutil\ndef build_wheel(folder, *_, **__):\n    shutil.copy('{wheel}', folder)\n"
            f"    return '{wheel.name}'"
        )
        git("add", ".")
        git("commit", "-m", version)
    found = search("--repository", ".", "--build", "--good", "HEAD~", "--bad", "HEAD", "--", python, "job.py", "pace")
    assert [slowdown["ratio"] for slowdown in found["slowdowns"]] == pytest.approx([2.5])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["python a.py"], "Give two commands, or one command and --against or --with"),
        (["python a.py", *["--with", "pace"] * 3], "Give --with once for each side"),
        (["python a.py", "--with", "pace=1", "python b.py"], "`pace=1` is not a requirement"),
    ],
)
def test_run_says_what_is_wrong_with_its_releases(python, capsys, words, message):
    assert main(["run", *words]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--package pace --good 1.0", "Give --good, --bad and a command"),
        ("--package pace --good 1.0 --bad 1.0.0", "the same release"),
        ("--package pace --good main --bad 1.0", "--good and --bad are releases"),
        ("--package pace --good 1.0 --bad 1.6 --skip 7", "--skip takes a version between the ends"),
        ("--package pace --good 1.0 --bad 9.0", "cannot go on without 9.0"),
        ("--package pace --good 1.0 --bad 1.3", "a broken release"),
        ("--good 1.0 --bad 1.6", "If it is a release, give --package"),
        ("--good ../own --bad ../own/bin/python", "the same packages"),
        ("--repository . --good a --bad b", "not a git repository"),
    ],
)
def test_a_search_that_cannot_be_made_says_why(python, capsys, flags, message):
    assert main(["bisect", *QUICK, *flags.split(), "--", python, "job.py", "pace"]) == 2
    assert message in capsys.readouterr().err


def test_a_dry_run_installs_nothing(python, capsys):
    assert main(["bisect", "--dry-run", *releases(python, "1.6", "1.4")]) == 0
    assert "3 releases of pace: 1.6, 1.5, 1.4." in capsys.readouterr().err
    assert not Path("../cache").exists()


def test_the_search_goes_on_to_the_function_and_proves_it(python):
    assert main(["bisect", *QUICK, "--patch", "../fix.diff", *releases(python, "1.2", "1.1", "mended")]) == 0
    finding = result()["findings"][0]
    assert (finding["status"], finding["verified"]["share"] > 0.5) == ("verified", True)
    assert finding["patch"] == Path("../fix.diff").read_text()
    assert "`mended==1.2`" in finding["advice"]
    assert finding["patch"].startswith("--- a/mended/__init__.py")
