"""What the baseline of `run --against` sees, in the layouts that projects have."""

import os
import subprocess
import sys

import pytest

from tracediff.model.errors import TracediffError
from tracediff.overlays.against import Against

FINDER = """
import importlib.util, sys

class Finder:
    def find_spec(name, path=None, target=None):
        return importlib.util.spec_from_file_location(name, {!r}) if name == "kit" else None

sys.meta_path.append(Finder)
"""
SHOW = "import kit.part, gone; print(kit.part.AGE, open('../settings.txt').read(), open('../data/rows.txt').read())"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture
def tree(tmp_path, monkeypatch):
    tree = tmp_path / "tree"
    old = {"src/kit/__init__.py": "", "src/kit/part.py": "AGE = 'old'", "jobs/gone.py": "", "settings.txt": "old"}
    write(tree, {**old, "src/fast.c": "old", ".gitignore": "*.txt\n!settings.txt", "data/README": ""})
    commit = "git -c user.name=t -c user.email=t@example.invalid commit -qm first"
    subprocess.run(
        f"git init -q . && git add -A && {commit} && git rm -q jobs/gone.py", shell=True, cwd=tree, check=True
    )
    new = {"src/kit/part.py": "AGE = 'new'", "settings.txt": "new", "src/fast.c": "new"}
    write(tree, {**new, "data/rows.txt": "rows", "jobs/bench.py": SHOW})
    subprocess.run(["git", "add", "jobs/bench.py"], cwd=tree, check=True)
    monkeypatch.chdir(tree / "jobs")
    (tmp_path / "checkout").mkdir()
    return tree


@pytest.mark.parametrize("install", ["a line on the path", "a finder"])
def test_the_baseline_has_the_commits_code_and_settings_and_the_trees_data(tree, tmp_path, install):
    write(tmp_path, {"site/sitecustomize.py": FINDER.format(str(tree / "src/kit/__init__.py"))})
    path = tree / "src" if install == "a line on the path" else tmp_path / "site"
    against = Against("HEAD", tmp_path / "checkout")
    words, variables = against.command([sys.executable, "-B", str(tree / "jobs/bench.py")], {"PYTHONPATH": str(path)})
    done = subprocess.run(words, cwd=against.folder, env=os.environ | variables, capture_output=True, text=True)
    assert done.stdout == "old old rows\n", done.stderr
    assert against.unbuilt == ["src/fast.c"]


def test_an_installed_copy_of_the_edited_package_is_refused(tree, tmp_path):
    against = Against("HEAD", tmp_path / "checkout")
    against.check_that_it_ran({"kit/part.py": tree / "src/kit/part.py"})
    with pytest.raises(TracediffError, match=r"and not your src/kit/part\.py"):
        against.check_that_it_ran({"kit/part.py": tmp_path / "site-packages/kit/part.py"})
