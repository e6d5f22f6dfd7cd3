"""Captures that a tool or a hand has changed."""

import itertools
import json
from pathlib import Path

import pytest

import tracediff
from tracediff.readers.source import HEAD_BYTES

SOUND = Path(__file__).parents[2] / "fixtures/format/version_1.json"


def numbers(value, path=()):
    """The path to each number, and to only the first of a column."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from numbers(inner, (*path, key))
    elif isinstance(value, list) and value:
        yield from numbers(value[0], (*path, 0))
    elif type(value) is int:
        yield path


def changed(tmp_path, path, value):
    document = inner = json.loads(SOUND.read_text())
    for key in ("runs", 0, *path[:-1]):
        inner = inner[key]
    inner[path[-1]] = value
    (tmp_path / "changed.json").write_text(json.dumps(document))
    return tmp_path / "changed.json"


PATHS = [path for path in numbers(json.loads(SOUND.read_text())["runs"][0]) if path[0] != "settings"]


@pytest.mark.parametrize("value", [-5, 10**30])
def test_a_number_out_of_range_is_refused_by_its_field(tmp_path, value):
    for path in PATHS:
        if value > 0 or path[0] not in ("counters", "exit_status"):
            with pytest.raises(tracediff.TracediffError, match=rf"changed\.json .* damaged .*runs\[0\]\.{path[0]}"):
                tracediff.load(changed(tmp_path, path, value))


def test_a_world_of_no_ranks_is_refused(tmp_path):
    with pytest.raises(tracediff.TracediffError, match=r">= 1.*world_size"):
        tracediff.load(changed(tmp_path, ("world_size",), 0))


@pytest.mark.parametrize("value", [0, 2**56])
def test_any_number_within_range_gives_a_report_or_a_clear_error(tmp_path, value):
    reports = 0
    for path in PATHS:
        try:
            results = [
                tracediff.compare(*order) for order in itertools.permutations([SOUND, changed(tmp_path, path, value)])
            ]
        except tracediff.TracediffError as error:
            assert "changed.json" in str(error)
        else:
            reports += all(result.to_markdown() and result.to_dict() for result in results)
    assert reports > len(PATHS) / 2


@pytest.mark.parametrize("order", list(itertools.permutations(["format", "version", "runs"])))
def test_keys_in_any_order(tmp_path, order):
    document = json.loads(SOUND.read_text())
    document["runs"] = [dict(sorted({**document["runs"][0], "command": ["x " * HEAD_BYTES]}.items()))]
    (tmp_path / "a.json").write_text(json.dumps({key: document[key] for key in order}, indent=1))
    assert tracediff.load(tmp_path / "a.json", keep_private=True).seconds_per_unit == pytest.approx(0.01)
