"""The manual's commands, run as they are written on stand-ins whose work is to sleep, and its links."""

import os
import re
import shlex
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
import yaml

import tracediff
from bisection.wheels import Release, sleeping
from scripted import MAIN, PLAIN, compared, scripted
from tracediff.explain import changes

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), ROOT / "benchmarks/README.md", ROOT / "fixtures/README.md"]
JOB = """
import {0}, tracediff_collectors
for _ in range(12):
    tracediff_collectors.step()
    {0}.work()
"""
FAST, SLOW = sleeping(5), sleeping(50)
# The one change to the commands: on a noisy machine they would measure for a minute.
BRIEFLY = """tracediff() {
  verb=$1; shift
  case $verb in run|bisect) set -- --rounds 3 "$@";; esac
  command tracediff "$verb" "$@"
}
"""


def blocks(page, heading, language):
    section = (ROOT / page).read_text().split(f"{heading}\n")[1].split("\n## ")[0]
    return re.findall(rf"```{language}\n(.*?)```", section, re.DOTALL)


def shell(script, folder, status=0, **variables):
    path = os.pathsep.join((str(Path(sys.executable).parent), os.environ["PATH"]))
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("PIP_", "UV_"))}
    environment = inherited | {"PATH": path, "TRACEDIFF_CACHE": str(folder / "cache")} | variables
    done = subprocess.run(["sh", "-ec", BRIEFLY + script], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stdout


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_after_an_upgrade(tmp_path):
    for version, source in {"3.1.0": FAST, "3.2.0": FAST, "3.3.0": SLOW, "3.3.1": FAST}.items():
        with zipfile.ZipFile(tmp_path / f"datasets-{version}-py3-none-any.whl", "w") as wheel:
            for name, text in Release("datasets", version, source).files.items():
                wheel.writestr(name, text)
    write(tmp_path, {"job.py": JOB.format("datasets")})
    index = {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path)}
    search, check = blocks("docs/guide.md", "## After an upgrade", "sh")
    shell(search, tmp_path, **index)
    body = (tmp_path / "issue.md").read_text()
    assert "3.2.0 → 3.3.0" in body and re.search(r"^\+ +time.sleep\(50 ", body, re.MULTILINE)
    assert body.splitlines()[0].endswith(", with `datasets 3.2.0 → 3.3.0`") and "Only its time was measured" in body
    assert "+++ b/datasets/" in (tmp_path / "fix.diff").read_text()
    assert "Show the calls" in (tmp_path / "report.html").read_text()
    assert "3.2.0 → 3.3.1" in shell(check, tmp_path, **index)


def test_under_a_framework(tmp_path):
    write(tmp_path, {"loop.py": FAST, "wrapper.py": SLOW})
    write(tmp_path, {"plain.py": JOB.format("loop"), "trainer.py": JOB.format("wrapper")})
    compared, verified, shown = (shell(one, tmp_path) for one in blocks("docs/guide.md", "## Under a framework", "sh"))
    assert compared.startswith("The candidate") and (tmp_path / "tracediff-report.html").exists()
    assert verified.startswith("The candidate is slower") and "wrapper.py" in verified
    assert shown.startswith("This run takes")


def repository(folder, files):
    write(folder, files)
    git = "git -c user.name=t -c user.email=t@example.invalid"
    shell(f"git init -q . && git add -A && {git} commit -qm first", folder)


def test_after_an_edit_the_slow_one_of_three_is_proved_and_the_tree_is_as_it_was(tmp_path):
    tree = tmp_path / "tree"
    package = "import time\nNAME = '{}'\n\ndef work():\n    rows = {}\n    time.sleep(pause())\n"
    package += "\ndef pause():\n    return {}\n"
    script = f"open('data/rows.txt').read()\n{JOB.format('kit')}"
    ignored = {".gitignore": "data/\nfix.diff\nissue.md\n", "data/rows.txt": "1"}
    repository(tree, {"src/kit/__init__.py": package.format("a", 1, 0.004), "train.py": script, **ignored})
    write(tree, {"src/kit/__init__.py": package.format("b", 2, 0.04)})
    before = shell("git status --porcelain", tree), (tree / ".git/index").read_bytes()
    (command,) = blocks("docs/guide.md", "## After an edit", "sh")
    said = shell(command, tree, PYTHONPATH=str(tree / "src"))
    assert "Proved: Undoing the change to `pause` wins back" in said
    assert (tree / ".git/index").read_bytes() == before[1]
    assert shell("git status --porcelain", tree) == before[0]
    shell("patch -p1 -d src < fix.diff", tree)
    assert (tree / "src/kit/__init__.py").read_text() == package.format("b", 2, 0.004)


def test_in_ci_the_action_fetches_the_base_fails_and_still_writes_its_summary(tmp_path):
    repository(tmp_path / "origin", {"package.py": FAST, "bench.py": JOB.format("package")})
    base = shell("git rev-parse HEAD", tmp_path / "origin").strip()
    repository(tmp_path / "origin", {"package.py": SLOW})
    shell(f"git clone -q --depth 1 {(tmp_path / 'origin').as_uri()} head", tmp_path)
    for name in ("tracediff", "collectors", "pyproject.toml", "README.md"):
        shell(f"mkdir -p action && cp -r {shlex.quote(str(ROOT / name))} action", tmp_path)
    action, (workflow,) = yaml.safe_load((ROOT / "action.yml").read_text()), blocks("docs/guide.md", "## In CI", "yaml")
    inputs = {name: one.get("default") for name, one in action["inputs"].items()} | {"against": base}
    inputs |= yaml.safe_load(workflow)["jobs"]["compare"]["steps"][-1]["with"]
    # With no index, the new environment borrows its dependencies from the one that runs the tests.
    runner = {"PIP_NO_DEPS": "1", "PIP_NO_BUILD_ISOLATION": "0", "PIP_IGNORE_INSTALLED": "1"}
    runner |= {"PYTHONPATH": sysconfig.get_path("purelib"), "GITHUB_ACTION_PATH": str(tmp_path / "action")}
    runner |= {"RUNNER_TEMP": str(tmp_path), "GITHUB_STEP_SUMMARY": str(tmp_path / "summary")}
    install, measure, keep = action["runs"]["steps"]
    for step, status in ((install, 0), (measure, 1)):
        given = {name: inputs[value.split()[1].removeprefix("inputs.")] for name, value in step.get("env", {}).items()}
        shell(f"bash -eo pipefail -c {shlex.quote(step['run'])}", tmp_path / "head", status, **runner, **given)
    assert re.search(r"^- +time.sleep\(50 ", (tmp_path / "summary").read_text(), re.MULTILINE)
    assert Path(keep["with"]["path"].replace("${{ runner.temp }}", str(tmp_path))).exists()


def test_the_contributors_examples_work(tmp_path, monkeypatch):
    stacks = "main (job.py:1);draw (/env/lib/site-packages/mytrainer/progress.py:2) {}\n"
    (rules,) = blocks("docs/contributing.md", "## Add a framework", "toml")
    write(tmp_path, {"rules.toml": rules, "a.txt": stacks.format(100), "b.txt": stacks.format(900)})
    assert tracediff.load(tmp_path / "a.txt", rules=tmp_path / "rules.toml").layers()[0]["id"] == "logging.progress_bar"

    (change,) = blocks("docs/contributing.md", "## Add a finding", "python")
    write(tmp_path, {"kinds/redraws.py": change})
    monkeypatch.setattr(changes, "__path__", [*changes.__path__, str(tmp_path / "kinds")])
    drawing = (MAIN, "@tqdm/std.py:tqdm.update")
    runs = (scripted({**PLAIN, drawing: cost}, settings={"env.MYTRAINER_REDRAWS": cost}) for cost in (100, 900))
    (finding,) = compared(*runs).findings
    assert (finding.cause.kind, finding.title) == ("redraws", "`MYTRAINER_REDRAWS` went from 100 to 900")


def test_the_reference_of_flags_is_the_parsers():
    assert shell(shlex.quote(str(ROOT / "scripts/flags")), ROOT) == (ROOT / "docs/flags.md").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_to_a_file_and_a_heading(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", page.read_text()):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor and target.exists() else []
        anchors = {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
        if not target.exists() or (anchor and anchor not in anchors):
            broken.append(link)
    assert broken == []
