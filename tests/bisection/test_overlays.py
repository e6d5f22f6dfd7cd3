"""Other versions over an environment, with the real pip and uv."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from packaging.version import Version

from bisection.wheels import contents, make_environment
from tracediff.model.errors import TracediffError
from tracediff.overlays import cache, store
from tracediff.overlays.environment import Environment, interpreter_of
from tracediff.overlays.installers import Pip, Uv
from tracediff.overlays.requirements import parse_requirements, read_listing, split_requirements


def printed(environment, code):
    done = subprocess.run(
        [environment.python, "-c", code], env=os.environ | environment.variables(), capture_output=True, text=True
    )
    return done.stdout.strip() or done.stderr.splitlines()[-1]


@pytest.mark.parametrize("installer", [Pip, Uv])
def test_only_what_is_lacking_is_installed_and_never_torch(python, tmp_path, monkeypatch, installer):
    if installer is Pip:
        monkeypatch.setattr(shutil, "which", lambda *_, **__: None)
    before, said = contents(tmp_path / "own"), []
    overlays = store.Store(Environment(python), said.append)
    assert isinstance(overlays.installer, installer)
    between = overlays.installer.releases("pace", Version("1.3"), Version("2.0"))
    assert list(map(str, between)) == ["1.4", "1.5", "1.6"]
    for _ in range(2):
        environment = overlays.providing(parse_requirements(["pace==2.1"]))
    assert said == ["Installing into the cache: pace==2.1.", "Installing into the cache: helper==2.0."]
    code = "import pace, helper, torch; print(pace.__version__, helper.__version__, torch.__version__)"
    assert printed(environment, code) == "2.1 2.0 1.0"
    assert contents(tmp_path / "own") == before


def test_torch_is_installed_when_it_is_asked_for_and_clearing_removes_only_ours(python):
    environment = store.Store(Environment(python), print).providing(parse_requirements(["torch==2.0"]))
    assert printed(environment, "import torch; print(torch.__version__)") == "2.0"
    (cache.root() / "notes.txt").write_text("the user's")
    assert cache.clear() > 0
    assert [path.name for path in cache.root().iterdir()] == ["notes.txt"]


def test_swapping_takes_a_package_from_the_other_environment_or_hides_it(python, tmp_path):
    other = Environment(make_environment(tmp_path / "other", pace="1.6"))
    swapped = store.Store(Environment(python), pytest.fail).swapping(other.inventory, ["pace", "helper"])
    assert printed(swapped, "import pace, torch; print(pace.__version__)") == "1.6"
    assert printed(swapped, "import helper").startswith("ModuleNotFoundError")


def test_a_package_comes_with_what_it_needs_if_the_other_environment_lacks_that(python, tmp_path):
    old = Environment(make_environment(tmp_path / "old", pace="2.1", helper="2.0", torch="1.0")).inventory
    bare = Environment(make_environment(tmp_path / "bare", pace="1.0", torch="1.0")).inventory
    assert old.with_needs(["pace"], bare) == ["pace", "helper"]
    assert old.with_needs(["pace", "unknown"], Environment(python).inventory) == ["pace", "unknown"]


@pytest.mark.parametrize("files", [["part.py"], ["part.py", "__init__.py"]])
def test_a_checkout_wins_over_the_folder_that_the_job_runs_in(python, tmp_path, files):
    for folder in ("work", "checkout"):
        (tmp_path / folder / "project").mkdir(parents=True)
        for name in files:
            (tmp_path / folder / "project" / name).write_text(f"FOLDER = '{folder}'")
    code = "import sys, project; sys.path.append('x'); import project.part; print(project.part.FOLDER)"
    assert printed(Environment(python, first=(tmp_path / "checkout",)), code) == "checkout"


def test_the_interpreter_is_found_within_a_line_for_the_shell(python):
    assert interpreter_of(["sh", "-c", f"cd data && {python} job.py"], {}) == python


def test_one_argument_may_hold_several_requirements():
    text = "a==1 b >= 2, <3\nc[x]@ file:///c.whl"
    assert [one.name for one in parse_requirements(split_requirements(text))] == ["a", "b", "c"]


@pytest.mark.parametrize(
    "text",
    [
        "# pins\n-e .\npace==1.1 \\\n  --hash=sha256:00  # via job\n",
        '[[package]]\nname = "pace"\nversion = "1.1"\n[[package]]\nname="job"\nversion="0"\nsource={editable="."}',
        '[[packages]]\nname = "pace"\nversion = "1.1"\n[[packages]]\nname = "job"\ndirectory = {path = "."}',
        json.dumps({"default": {"pace": {"version": "==1.1"}, "job": {"path": "."}}}),
    ],
    ids=["requirements", "uv", "pylock", "pipenv"],
)
def test_a_listing_gives_its_pins_without_the_project_itself(tmp_path, text):
    (tmp_path / "listing").write_text(text)
    listing = read_listing(tmp_path / "listing")
    assert list(map(str, listing.requirements)) == ["pace==1.1"]
    assert len(listing.left_out) == 1


@pytest.mark.parametrize("data", [b"name: job\ndependencies:\n", b"{}", b"\x89PNG\xff", b"-r listing", b"-r gone"])
def test_a_file_that_is_no_listing_is_named(tmp_path, data):
    Path(tmp_path / "listing").write_bytes(data)
    with pytest.raises(TracediffError, match="listing"):
        read_listing(tmp_path / "listing")
