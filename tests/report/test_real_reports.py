"""Reports of real captures."""

import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

import tracediff
from report.pages import MISPLACED_LABELS, calls, draw_everything, frames
from report.recorded import FOLDER, PAIRS, pair, run
from tracediff.cli import main
from tracediff.model.units import duration

SECTIONS = {"padding": "#padding", "workers": "#workers", "straggler": "#ranks"}


@pytest.mark.parametrize("name", [*PAIRS, "one_run"])
def test_no_label_is_misplaced_on_a_laptop_or_a_phone(opened, name):
    page = opened(pair(name) if name in PAIRS else run("autoencoder_lightning"))
    draw_everything(page)
    expect(page.locator(SECTIONS.get(name, "#steps"))).to_be_visible()
    assert page.evaluate(MISPLACED_LABELS) == []

    page.emulate_media(color_scheme="dark")
    page.set_viewport_size({"width": 360, "height": 740})
    page.wait_for_function("[...document.querySelectorAll('.main-svg')].every(plot => plot.clientWidth < 360)")
    assert page.evaluate(MISPLACED_LABELS) == []


def test_a_reader_digs_into_lightnings_overhead(opened):
    result = pair("lightning")
    page = opened(result)
    expect(page.locator("h1")).to_contain_text("The candidate is slower")
    expect(page.locator(".finding h3").first).to_contain_text("overhead")
    expect(page.locator(".finding").first).to_be_in_viewport(ratio=1)
    assert {"train_plain", "Trainer.fit", "Tensor.backward"} <= set(calls(page))

    page.click("#waterfall button[data-focus='hooks.dispatch']")
    assert frames(page)[0] == "hooks.dispatch" and "_call_lightning_module_hook" in frames(page)
    assert "Tensor.backward" not in calls(page)
    page.hover(".frame[aria-label='hooks.dispatch']")
    (hooks,) = (layer for layer in result.layers() if layer["id"] == "hooks.dispatch")
    expect(page.locator("#tip")).to_contain_text(f"0 → {duration(hooks['candidate'])} per step")

    page.locator(".frame[aria-label=_call_lightning_module_hook]").first.click()
    assert frames(page)[:2] == ["hooks.dispatch", "_call_lightning_module_hook"]
    expect(page.locator(".frame.above")).to_have_count(1)
    page.fill("#flame-search", "__setattr__")
    expect(page.locator("#flame-matches")).to_contain_text("Matching frames: 0 →")

    page.click("#functions th:has-text('Baseline self')")
    expect(page.locator("#functions tbody tr").first).to_contain_text("_engine_run_backward")
    page.click("#copy")
    expect(page.locator("#copy")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == result.to_markdown()


@pytest.mark.parametrize("name", PAIRS)
def test_the_issue_body_is_short_and_the_picture_is_well_formed(name, tmp_path):
    result = pair(name)
    assert len(result.to_markdown()) < 6000
    result.save(tmp_path / "waterfall.svg")
    assert duration(result.gap, signed=True) in "".join(
        ElementTree.parse(tmp_path / "waterfall.svg").getroot().itertext()
    )


def exported(tmp_path, name, format):
    assert not main(["export", str(FOLDER / f"{name}.json.gz"), "--format", format, "-o", str(tmp_path / "export")])
    return tracediff.load(tmp_path / "export")


def test_a_perfetto_export_reads_back_with_its_layers(tmp_path):
    original, again = run("autoencoder_lightning"), exported(tmp_path, "autoencoder_lightning", "perfetto")
    layers = [{layer["id"]: layer["seconds"] for layer in one.layers()} for one in (original, again)]
    assert again.seconds_per_unit == pytest.approx(original.seconds_per_unit, rel=0.01)
    for layer in layers[0].keys() | layers[1].keys():
        assert layers[1].get(layer, 0) == pytest.approx(layers[0].get(layer, 0), abs=0.02 * original.seconds_per_unit)


def test_a_speedscope_export_reads_back_with_the_loops_time(tmp_path):
    original, again = run("autoencoder_plain"), exported(tmp_path, "autoencoder_plain", "speedscope")
    backward = [
        next(layer["seconds"] for layer in one.layers() if layer["id"] == "compute.backward")
        for one in (original, again)
    ]
    assert backward[1] == pytest.approx(backward[0] * original.to_dict()["steps"], rel=0.05)


def test_no_output_or_capture_holds_a_home_folder_or_a_secret(tmp_path):
    folder = tmp_path / "home/ada-lovelace"
    folder.mkdir(parents=True)
    (folder / "job.py").write_text("import time\ntime.sleep(0.1)\n")
    job = [sys.executable, str(folder / "job.py"), "--api-key", "hunter2", "https://ada:hunter2@example.test/x"]

    def tracediff_command(*words):
        at_home = {**os.environ, "HOME": str(folder), "HF_TOKEN": "hunter2"}
        done = subprocess.run([sys.executable, "-m", "tracediff", *words], env=at_home, cwd=folder, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    tracediff_command("capture", "-o", "out.capture", "--", *job)
    outputs = ["-o", "out.html", "--markdown", "out.md", "--json", "out.json", "--image", "out.svg"]
    printed = tracediff_command("show", str(folder / "out.capture"), *outputs)
    printed += tracediff_command("export", "out.capture", "--format", "speedscope", "-o", "-")
    assert b"--api-key REDACTED" in (folder / "out.md").read_bytes()
    for content in (printed, *(file.read_bytes() for file in folder.glob("out.*"))):
        assert b"lovelace" not in content and b"hunter2" not in content
