import os
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = Path(__file__).parent.parent / "notebooks"
# What each story shows by construction, however noisy the machine is.
SHOWN = {
    "lightning_overhead": ["framework.", "hooks.dispatch"],
    "padding_and_batching": ["padding", "per sample"],
    "dataloader_workers": ["data.worker_startup", "persistent_workers"],
    "release_regression": ["`Dataset.filter` changed between datasets 3.2.0 and 3.3.0", "batch_size"],
}


@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.stem)
def test_notebook_tells_its_story(path, tmp_path, monkeypatch):
    if path.stem == "release_regression" and not os.environ.get("TRACEDIFF_TEST_DOWNLOADS"):
        pytest.skip("it installs datasets and pyarrow; set TRACEDIFF_TEST_DOWNLOADS=1")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells), "commit notebooks without their outputs"

    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()

    results = [output.data for cell in notebook.cells for output in cell.get("outputs", ()) if "data" in output]
    assert any("data:image/svg+xml" in result.get("text/html", "") for result in results)
    text = "\n".join(result["text/plain"] for result in results)
    assert [phrase for phrase in SHOWN[path.stem] if phrase not in text] == []


def test_the_magic_compares_cells_and_a_failed_one_leaves_the_baseline(tmp_path):
    cells = [
        "%load_ext tracediff\nimport time\ndef fetch(): time.sleep(0.2)\ndef retry(): time.sleep(1.5)",
        "%%tracediff candidate\nraise SystemExit('it ran')",
        "%%tracediff\nfetch()\nruns = 1",
        "%%tracediff baseline\n\n1 / 0",
        "%%tracediff fastest\nraise SystemExit('it ran')",
        "%%tracediff\nfetch()\nretry()\nruns += 1",
        "runs, _.verdict, _.findings()[0]['where'].split()[0]",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))

    NotebookClient(notebook, allow_errors=True, resources={"metadata": {"path": tmp_path}}).execute()

    _, too_early, kept, failed, misspelt, compared, last = (cell.outputs for cell in notebook.cells)
    assert "First run a cell that begins `%%tracediff baseline`" in str(too_early) and "it ran" not in str(too_early)
    assert "Recorded as the baseline" in kept[0].text
    assert [output.ename for output in failed] == ["ZeroDivisionError"]
    assert "and not `fastest`" in str(misspelt) and "it ran" not in str(misspelt)
    assert "Baseline   the baseline cell" in compared[0].data["text/plain"]
    assert last[0].data["text/plain"] == "(2, 'slower', 'retry')"
    assert list(tmp_path.iterdir()) == []
