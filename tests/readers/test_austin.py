"""Austin's values are microseconds."""

import pytest

import tracediff

HEADER = "# austin: 3.7.0\n# interval: 10000\n# mode: {}\n\n"


def loaded(tmp_path, text):
    (tmp_path / "profile").write_text(text)
    return tracediff.load(tmp_path / "profile")


@pytest.mark.parametrize(
    ("header", "line", "caveat"),
    [
        (HEADER.format("wall"), "P7;T0:7;/a/train.py:<module>:9;/a/train.py:Loop.work:3 10000", None),
        (HEADER.format("full"), "P7;T0:7;C:\\a\\train.py:<module>:9;C:\\a\\train.py:Loop.work:3 10000,1,-4096", None),
        (HEADER.format("cpu"), "P7;T7f3a;/a/train.py:<module>:9;/a/train.py:Loop.work:3 10000", "cpu_time_only"),
        ("", "P7;T7f3a;<module> (/a/train.py);L9;Loop.work (/a/train.py);L3 10000", "no_time_unit"),
    ],
)
def test_five_seconds_are_five_seconds(tmp_path, header, line, caveat):
    run = loaded(tmp_path, header + f"{line}\n" * 500 + "\n# duration: 5000123\n")
    assert (run.seconds_per_unit, run.to_dict()["profile_weight"]) == (pytest.approx(5, abs=1e-9), 5_000_000)
    assert {(row["name"], row["file"]) for row in run.functions()} == {
        ("<module>", "train.py"),
        ("Loop.work", "train.py"),
    }
    assert {warning["id"] for warning in run.warnings()} == {"no_steps", "device_unseen", caveat} - {None}


def test_other_threads_add_no_time_and_garbage_collection_has_its_layer(tmp_path):
    lines = "P7;T0:8;pool.py:wait:1 4000\nP7;T0:7;train.py:work:3 1000\nP7;T0:7;train.py:work:3;:GC: 2000\n"
    run = loaded(tmp_path, HEADER.format("wall") + lines)
    assert {layer["id"]: layer["seconds"] for layer in run.layers()} == pytest.approx({"user": 0.001, "gc": 0.002})
