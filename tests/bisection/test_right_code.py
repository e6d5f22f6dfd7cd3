"""What runs is the release or the commit that was asked for, from where it was asked for, and whole."""

import functools
import hashlib
import http.server
import json
import os
import shutil
import subprocess
import threading
from pathlib import Path

import pytest
from packaging.version import Version

from bisection.test_overlays import printed
from bisection.wheels import Release, contents, write_index
from tracediff.model.errors import TracediffError
from tracediff.overlays.checkout import check_out, git
from tracediff.overlays.environment import Environment
from tracediff.overlays.installers import NotInstallableError, Uv
from tracediff.overlays.requirements import parse_requirements, read_listing
from tracediff.overlays.store import Store

UV = shutil.which("uv")


@pytest.fixture(params=["pip", "uv"])
def installer(request, python, monkeypatch):
    if request.param == "pip":
        monkeypatch.setattr(shutil, "which", lambda *_, **__: None)


def publish(folder, mark):
    """An index with another pace 1.4 than the usual one's. Returns the wheel."""
    write_index(folder, [Release("pace", "1.4", f"MARK = {mark!r}")])
    return next(folder.glob("pace/*.whl"))


def mark_under(python, requirement=None, listing=None):
    if listing:
        Path("listing").write_text(listing)
        read = read_listing(Path("listing"))
        store = Store(Environment(python), print, read.options, read.origins)
        environment = store.providing(read.requirements, locked=read.locked)
    else:
        environment = Store(Environment(python), print).providing(parse_requirements([requirement]))
    return printed(environment, "import pace; print(getattr(pace, 'MARK', 'usual'))")


def uv_lock(registry, digest=""):
    wheels = f'wheels = [{{hash = "sha256:{digest}"}}]' * bool(digest)
    return f'[[package]]\nname = "pace"\nversion = "1.4"\nsource = {{registry = "{registry}"}}\n{wheels}'


def test_a_locked_package_comes_from_its_own_index_or_not_at_all(python, installer, index, tmp_path, monkeypatch):
    for name in ("PIP_EXTRA_INDEX_URL", "UV_INDEX"):
        monkeypatch.setenv(name, index.as_uri())
    publish(tmp_path / "private", "private")
    assert mark_under(python, listing=uv_lock("../private")) == "private"
    (tmp_path / "empty").mkdir()
    with pytest.raises(NotInstallableError):
        mark_under(python, listing=uv_lock("../empty"))


def test_another_index_stands_in_only_with_the_locked_files(python, installer, index, tmp_path):
    (tmp_path / "empty").mkdir()
    digest = hashlib.sha256((index / "pace/pace-1.4-py3-none-any.whl").read_bytes()).hexdigest()
    assert mark_under(python, listing=uv_lock("../empty", digest)) == "usual"
    with pytest.raises(NotInstallableError):
        mark_under(python, listing=uv_lock("../empty", "0" * 64))


@pytest.mark.parametrize(
    "text",
    [
        '[[package]]\nname = "Pace"\nversion = "1"\n[package.source]\ntype = "legacy"\nurl = "https://a.test/s"',
        '[[packages]]\nname = "pace"\nversion = "1"\nindex = "https://a.test/s"',
        json.dumps(
            {
                "_meta": {
                    "sources": [{"name": "b", "url": "https://b.test"}, {"name": "a", "url": "https://a.test/s"}]
                },
                "default": {"pace": {"version": "==1", "index": "a"}},
            }
        ),
    ],
    ids=["poetry", "pylock", "pipenv"],
)
def test_each_kind_of_lock_file_names_its_index(tmp_path, text):
    (tmp_path / "listing").write_text(text)
    assert read_listing(tmp_path / "listing").origins["pace==1"].index == "https://a.test/s"


def test_the_cache_tells_indexes_and_rebuilds_apart(python, installer, tmp_path, monkeypatch):
    assert mark_under(python, "pace==1.4") == "usual"
    for name in ("PIP_INDEX_URL", "UV_DEFAULT_INDEX"):
        monkeypatch.setenv(name, (tmp_path / "other").as_uri())
    for mark in ("first", "rebuilt"):
        wheel = publish(tmp_path / "other", mark)
        assert [mark_under(python, wanted) for wanted in ("pace==1.4", f"pace @ {wheel.as_uri()}")] == [mark, mark]


def test_a_version_that_uv_overrides_is_refused_and_not_cached(python, monkeypatch):
    monkeypatch.delenv("UV_NO_CONFIG")
    Path("pyproject.toml").write_text('[tool.uv]\noverride-dependencies = ["pace==1.1"]')
    with pytest.raises(TracediffError, match=r"asked for pace==1\.4, and gave pace==1\.1"):
        mark_under(python, "pace==1.4")
    with pytest.raises(TracediffError, match="override-dependencies"):
        Store(Environment(python), print).installer.releases("pace", Version("1.0"), Version("1.6"))
    assert not [*Path(os.environ["TRACEDIFF_CACHE"]).rglob("pace*")]


def test_a_quiet_pip_still_lists_the_releases(python, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda *_, **__: None)
    monkeypatch.setenv("PIP_QUIET", "1")
    releases = Store(Environment(python), print).installer.releases("pace", Version("1.3"), Version("1.6"))
    assert list(map(str, releases)) == ["1.4", "1.5"]


def test_a_variable_in_an_index_line_is_expanded(python, installer, tmp_path, monkeypatch):
    publish(tmp_path / "served/made-up", "served")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("TOKEN", "made-up")
        try:
            listing = f"--index-url=http://127.0.0.1:{server.server_port}/${{TOKEN}}\npace==1.4"
            assert mark_under(python, listing=listing) == "served"
        finally:
            server.shutdown()


@pytest.mark.skipif(not [*Path("/usr/lib").glob("python3*/EXTERNALLY-MANAGED")], reason="needs a system's own Python")
def test_uv_lists_releases_for_a_python_that_the_system_manages(python):
    uv = Uv(Environment("/usr/bin/python3"), [UV, "pip", "install", "--python", "/usr/bin/python3"], ())
    assert list(map(str, uv.releases("pace", Version("1.3"), Version("1.5")))) == ["1.4"]


def repository(folder, *texts):
    folder.mkdir()
    git(folder, "init")
    for text in texts:
        (folder / "code.py").write_text(text)
        commit(folder)
    return folder


def commit(folder):
    git(folder, "add", ".")
    git(folder, "-c", "user.name=a", "-c", "user.email=a@a.test", "commit", "-m", "change")


def test_a_partial_clone_is_checked_out_whole_or_refused(tmp_path):
    upstream, clone = repository(tmp_path / "upstream", "oldest", "old", "new"), tmp_path / "clone"
    git(upstream, "config", "uploadpack.allowFilter", "true")
    subprocess.run(["git", "clone", "--quiet", "--filter=blob:none", upstream.as_uri(), clone], check=True)
    before = contents(clone)
    for name in ("a", "b"):
        (tmp_path / name).mkdir()
    check_out(clone, git(clone, "rev-parse", "HEAD~").strip(), tmp_path / "a")
    assert ((tmp_path / "a/code.py").read_text(), contents(clone)) == ("old", before)
    shutil.rmtree(upstream)
    with pytest.raises(NotInstallableError):
        check_out(clone, git(clone, "rev-parse", "HEAD~2").strip(), tmp_path / "b")


def test_a_submodule_is_checked_out_as_the_commit_has_it(tmp_path):
    outer = repository(tmp_path / "outer")
    inner = repository(outer / "inner", "old")
    commit(outer)
    (inner / "code.py").write_text("new")
    commit(inner)
    (tmp_path / "a").mkdir()
    check_out(outer, git(outer, "rev-parse", "HEAD").strip(), tmp_path / "a")
    assert (tmp_path / "a/inner/code.py").read_text() == "old"
