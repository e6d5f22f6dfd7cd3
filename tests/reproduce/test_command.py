"""`tracediff reproduce` from its command line to its script, on a library whose work is to sleep."""

import json
import re
import sys
import tomllib

import pytest

from reproduce.jobs import install, output_of
from tracediff.capture.views.view import why_unavailable
from tracediff.cli import main

MARKED_JOB = """
import os, pathlib
import numpy as np
from sieve import Table

os.environ["ZQX_VARIABLE"] = "zqx_value"
ZQX_LIMIT = 7351.9137


class ZqxJudge:
    def zqx_method(self, zqx_row):
        "zqx docstring"
        return len(zqx_row) > 9173 % 17  # zqx comment


pathlib.Path("zqx_words.txt").write_text("zqx_stop\\n" * 30)
zqx_columns = {
    "zqx_notes": [f"zqx patient {index} owes 86421357" for index in range(400)],
    "label": np.array([86421357, 86421358] * 200),
    "zqx_rates": np.full(400, 0.73519137),
}
zqx_table = Table(zqx_columns, title="zqx title", zqx_keyword=97531864)
zqx_table.zqx_attribute = ("zqx_tag", 97531864)
zqx_table.prepare("exact", os.path.abspath("zqx_words.txt"))
zqx_table.keep(ZqxJudge().zqx_method, "zqx_notes", ZQX_LIMIT)
"""
MARKS = ("zqx", "patient", "7351", "9137", "9173", "8642", "9753")


@pytest.fixture
def reproduce(tmp_path, monkeypatch):
    """Runs the command on a job, with a release of `sieve` and further arguments for each side."""
    (work := tmp_path / "zqx_folder").mkdir()
    monkeypatch.chdir(work)
    install(tmp_path / "1.0", "1.0", 0.0001), install(tmp_path / "2.0", "2.0", 0.0015)

    def run(job, *flags, releases=("1.0", "2.0"), arguments=("", "")):
        (work / "zqx_job.py").write_text(job)
        commands = [
            f"ZQX_SETTING=zqx PYTHONPATH={tmp_path / release} {sys.executable} zqx_job.py {words}"
            for release, words in zip(releases, arguments, strict=True)
        ]
        return main(["reproduce", "-o", "slow.py", "--rounds", "2", "--no-operators", *flags, *commands]), work

    return run


def test_the_script_shows_the_slowdown_and_has_nothing_of_the_jobs(reproduce, tmp_path):
    status, work = reproduce(MARKED_JOB, "--markdown", "issue.md", "--json", "result.json")
    assert status == 0
    script = (work / "slow.py").read_text()
    assert [mark for mark in (*MARKS, "label", str(tmp_path)) if mark in script.lower()] == []
    assert 'prepare("exact"' in script, "the library gives this word a meaning"

    fast, slow = (float(output_of(script, tmp_path, "candidate", PYTHONPATH=release)) for release in ("1.0", "2.0"))
    assert slow > 2 * fast
    metadata = re.search(r"(?s)# /// script\n(.*?)# ///", script)[1]
    assert "sieve" in tomllib.loads(metadata.replace("# ", ""))["dependencies"]
    assert f"```python\n{script}```" in (body := (work / "issue.md").read_text())
    assert "uv run --with=sieve==1.0 slow.py baseline\nuv run --with=sieve==2.0 slow.py candidate" in body
    found = json.loads((work / "result.json").read_text())["reproducer"]
    assert (found["function"], found["script"]) == ("_rank", script)
    assert (work / "zqx_words.txt").exists() == bool(why_unavailable())


def test_commands_that_differ_give_one_script_with_both_variants(reproduce, tmp_path):
    job = """
import sys
from sieve import Table
table = Table({"name": list(range(int(sys.argv[1])))})
table.prepare("rough")
table.keep(lambda row: True, "name")
"""
    status, work = reproduce(job, releases=("2.0", "2.0"), arguments=("200", "20"))
    assert status == 0
    script = (work / "slow.py").read_text()
    baseline, candidate = (
        float(output_of(script, tmp_path, side, PYTHONPATH="2.0")) for side in ("baseline", "candidate")
    )
    assert baseline > 2 * candidate and '["sieve==2.0"]' in script


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ("import sieve, time\ntime.sleep(0.5 * (sieve.__version__ == '2.0'))", "No library's function holds the gap"),
        (
            "import array, sieve\ntable = sieve.Table({1: array.array('b', bytes(400))})\n"
            "table.prepare('exact')\ntable.keep(bool, 1)",
            "For `Table.keep` at zqx_job.py:4, what stood in the way was an object of the type `array`",
        ),
    ],
    ids=["own code", "unknown object"],
)
def test_when_it_cannot_be_done_it_says_why_and_writes_nothing(reproduce, capsys, job, message):
    status, work = reproduce(job)
    assert status == 2 and message in capsys.readouterr().err
    assert [path.name for path in work.iterdir()] == ["zqx_job.py"]


def test_the_script_may_not_replace_the_job(tmp_path, capsys):
    (job := tmp_path / "job.py").write_text("pass")
    assert main(["reproduce", "-o", str(job), f"python {job} 1", f"python {job} 2"]) == 2
    assert "the command uses that file" in capsys.readouterr().err and job.read_text() == "pass"
