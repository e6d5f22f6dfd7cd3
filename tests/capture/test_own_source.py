"""The job's own code is fingerprinted, and its text is kept only when asked for."""

import json

import pytest

import tracediff
from capture.jobs import PYTHON
from tracediff.model.code import unpacked

SCRIPT = """
import time
from tracediff_collectors import step

def prepare():
    time.sleep(0.002)
    {line}

for _ in range(40):
    step(1)
    prepare()
"""
ADDED = "time.sleep(0.03 * len('x'))"


@pytest.mark.parametrize("flags", [(), ("--source",)])
def test_an_edit_is_named_and_shown_only_with_the_flag(jobs, flags):
    for name, line in (("a.json", "pass"), ("b.json", ADDED)):
        jobs.write("train.py", SCRIPT.format(line=line))
        (run,) = jobs.record(PYTHON, "train.py", output=name, flags=flags)
    result = tracediff.compare(jobs.folder / "a.json", jobs.folder / "b.json")
    first = result.findings()[0]
    assert (first["where"], first["source"]["status"]) == ("prepare (train.py:7)", "changed")
    assert (ADDED in str(first["source"])) == bool(flags)
    assert any(ADDED in unpacked(text) for text in run.code.texts.values()) == bool(flags)


def test_the_finder_of_an_editable_install_is_not_kept(jobs):
    jobs.write("__editable___kit_finder.py", "MAPPING = {'kit': '/home/someone/kit'}")
    jobs.write("train.py", "import __editable___kit_finder", SCRIPT.format(line="pass"))
    (run,) = jobs.record(PYTHON, "train.py", flags=["--source"])
    assert [file for file in run.code.texts if "train" in file or "editable" in file] == ["train.py"]


@pytest.mark.parametrize(
    ("headers", "url", "kept"),
    [
        ("License-Expression: MIT", "", True),
        ("License-Expression: MIT", "https://a.test/kit.whl", False),
        ("License: MIT\nClassifier: Private :: Do Not Upload", "", False),
        ("", "", False),
    ],
)
def test_only_a_public_packages_text_is_kept_and_without_its_secrets(jobs, headers, url, kept):
    (jobs.folder / "kit-1.0.dist-info").mkdir()
    jobs.write("kit-1.0.dist-info/METADATA", f"Name: kit\nVersion: 1.0\n{headers}\n")
    if url:
        jobs.write("kit-1.0.dist-info/direct_url.json", json.dumps({"url": url, "archive_info": {}}))
    jobs.write("kit.py", f"password = 'made-up'\nuse = 'ghp_{'a1' * 18}'", SCRIPT.format(line="pass"))
    (run,) = jobs.record(PYTHON, jobs.write("train.py", "import kit"))
    assert ("kit.py" in run.code.texts, "kit.py" in run.code.fingerprints) == (kept, not kept)
    assert not any(secret in unpacked(text) for text in run.code.texts.values() for secret in ("made-up", "ghp_"))
