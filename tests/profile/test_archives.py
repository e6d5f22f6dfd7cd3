"""An archive gives what its folder gives."""

import io
import shutil
import tarfile
import tempfile
import zipfile

import pytest

import tracediff
from tracediff import TracediffError
from tracediff.profile import archives

PROFILE = "main (train.py:1);work (train.py:2) 100\n"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "runs" / "monday").mkdir(parents=True)
    for name in ("a.txt", "b.txt"):
        (tmp_path / "runs" / "monday" / name).write_text(PROFILE)
    return tmp_path / "runs"


def zipped(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_two_profiles_are_two_repeats_and_not_one_run_of_twice_the_length(tmp_path, folder, kind):
    packed = shutil.move(shutil.make_archive(tmp_path / "packed", kind, folder), tmp_path / "attachment")
    shown = tracediff.load(packed).to_dict()
    assert (shown["repeats"], shown["wall_seconds"]) == (2, 1.0)
    assert shown | {"name": ""} == tracediff.load(folder).to_dict() | {"name": ""}


def test_what_macos_adds_is_ignored_and_a_bad_file_is_named_inside_its_archive(tmp_path):
    files = {"a.txt": PROFILE, "__MACOSX/._a.txt": "\0\5", ".DS_Store": "\0", "b.txt": ""}
    run = tracediff.load(zipped(tmp_path / "runs.zip", files), keep_private=True)
    (skipped,) = (warning["message"] for warning in run.warnings() if warning["id"] == "files_skipped")
    assert skipped == f"Skipped 1 of its files. {tmp_path / 'runs.zip' / 'b.txt'} is empty."


def test_nothing_is_written_outside_the_temporary_folder_or_left_in_it(tmp_path, monkeypatch):
    (tmp_path / "temp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temp"))
    with tarfile.open(tmp_path / "runs.tar", "w") as archive:
        link = tarfile.TarInfo("link")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
        archive.addfile(link)
        for name in ("../../a.txt", str(tmp_path / "b.txt"), "link/c.txt"):
            info = tarfile.TarInfo(name)
            info.size = len(PROFILE)
            archive.addfile(info, io.BytesIO(PROFILE.encode()))
    assert tracediff.load(tmp_path / "runs.tar").seconds_per_unit == 1.0
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["runs.tar", "temp"]


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_a_cut_off_archive_is_refused(tmp_path, folder, kind):
    (folder / "numbers.txt").write_text(str([number**7 for number in range(9000)]))
    with open(shutil.make_archive(tmp_path / "packed", kind, folder), "r+b") as file:
        file.truncate(20_000)
    with pytest.raises(TracediffError, match=r"Cannot unpack .*packed.*cut off"):
        tracediff.load(file.name)


def test_archives_past_the_limits_or_with_no_traces_are_refused(tmp_path, monkeypatch):
    with pytest.raises(TracediffError, match=r"big\.zip expands more than 300 times"):
        tracediff.load(zipped(tmp_path / "big.zip", {"zeros": bytes(65 << 20)}))
    with pytest.raises(TracediffError, match=r"The archive .*code\.zip holds no captures"):
        tracediff.load(zipped(tmp_path / "code.zip", {"train.py": "pass"}))
    monkeypatch.setattr(archives, "MAX_ENTRIES", 2)
    with pytest.raises(TracediffError, match="holds over 2 files"):
        tracediff.load(zipped(tmp_path / "many.zip", dict.fromkeys("abc", PROFILE)))


def test_an_archive_inside_a_folder_is_not_read_as_one_run(tmp_path, folder):
    shutil.make_archive(tmp_path / "outer" / "packed", "gztar", folder)
    with pytest.raises(TracediffError, match="is a tar archive"):
        tracediff.load(tmp_path / "outer")
