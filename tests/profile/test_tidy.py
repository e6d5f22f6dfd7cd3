import pytest

import tracediff


def test_very_deep_stacks_keep_their_ends_and_their_time(tmp_path):
    for name, count in (("a.txt", 100), ("b.txt", 300)):
        stack = ";".join(f"f{depth} (m.py:1)" for depth in range(4000))
        (tmp_path / name).write_text(f"{stack};leaf (m.py:2) {count}\nf0 (m.py:1) 100\n")
    result = tracediff.compare(tmp_path / "a.txt", tmp_path / "b.txt")
    functions = {row["name"]: row for row in result.functions()}
    assert len(functions) < 500
    assert functions["leaf"]["candidate"] == pytest.approx(0.75 * functions["f0"]["candidate"])
    assert result.findings()[0]["where"] == "leaf (m.py:2)"
    assert "deep_stacks" in {warning["id"] for warning in result.warnings()}
