"""A capture of any released format version opens, whole."""

import gzip
import json
from pathlib import Path

import pytest

import tracediff
from tracediff import readers
from tracediff.model.capture_file import VERSION, write_capture

FIXTURES = Path(__file__).parents[2] / "fixtures"
EVERY_FIELD = [FIXTURES / f"format/version_{version}.json" for version in range(1, VERSION + 1)]
RECORDED = [FIXTURES / "captures/ranks_straggler.json.gz", FIXTURES / "legacy/pipeline_4_11_3.json.gz"]


def assert_holds(new, old):
    """Fields may have been added since."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert_holds(new[key], value)
    elif isinstance(old, list):
        for both in zip(new, old, strict=True):
            assert_holds(*both)
    else:
        assert new == old


@pytest.mark.parametrize("path", EVERY_FIELD + RECORDED, ids=lambda path: path.name)
def test_nothing_is_lost_on_reading(path, tmp_path):
    data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    write_capture(tmp_path / "again.json", readers.read(path))
    assert_holds(json.loads((tmp_path / "again.json").read_text())["runs"], json.loads(data)["runs"])


@pytest.mark.parametrize("path", EVERY_FIELD, ids=lambda path: path.name)
def test_the_fields_keep_their_meaning(path):
    run = tracediff.load(path).to_dict()
    assert (run["steps"], run["samples"], run["complete"]) == (4, 32, False)
    assert (run["startup_seconds"], run["loop_seconds"], run["teardown_seconds"]) == pytest.approx((0.01, 0.04, 0.01))
    assert (run["seconds_per_unit"], run["device_busy_seconds"]) == pytest.approx((0.01, 0.005))


def test_a_newer_version_is_refused_with_the_remedy(tmp_path):
    newer = tmp_path / "newer.json"
    newer.write_text(json.dumps({"format": "tracediff.capture", "version": VERSION + 1, "runs": []}))
    with pytest.raises(tracediff.TracediffError, match=r"newer\.json has capture format version .* Upgrade"):
        tracediff.load(newer)
