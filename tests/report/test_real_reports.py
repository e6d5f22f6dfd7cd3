"""Reports of real captures."""

import os
import statistics
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

import tracediff
from report.pages import MISPLACED_LABELS, calls, frames, layer, unfold
from report.recorded import FOLDER, PAIRS, pair, run
from tracediff.cli import main
from tracediff.model.units import duration
from tracediff.report.charts import Charts
from tracediff.report.entries import entries
from tracediff.report.tables import tables

SECTIONS = {"padding": "padding", "worker_startup": "workers", "straggler": "ranks"}


@pytest.mark.parametrize("name", [*PAIRS, "one_run"])
def test_every_finding_leads_to_its_function_and_its_seconds(opened, name):
    result = pair(name) if name in PAIRS else run("autoencoder_lightning")
    page = opened(result)
    unfold(page)
    for entry in entries(result._result):
        finding, card = entry.finding, page.locator(f"#finding-{entry.number}")
        expect(card).to_contain_text(duration(finding.seconds) if finding.seconds else entry.amount)
        if finding.id in SECTIONS:
            expect(card.locator(f"a[href='#{SECTIONS[finding.id]}']")).to_be_visible()
        if not finding.where and not finding.paths:
            continue
        card.get_by_text("Show the calls").click()
        total = page.locator(".pane .total").first
        expect(total).to_be_in_viewport()
        assert duration(finding.seconds) in total.inner_text() or not finding.seconds, finding.title
        if finding.where:
            function = finding.where.rpartition(" (")[0] or finding.where
            assert any(name.endswith(function) for name in calls(page)), finding.title
            # A flame graph begins at the layer. The line that imports lies above that, and a wait has next to no width.
            drawn = any(name.endswith(function) for name in frames(page))
            assert drawn or finding.id in ("startup", "device_sync"), finding.title
    assert page.evaluate(MISPLACED_LABELS) == []

    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate(MISPLACED_LABELS) == []


def test_a_function_has_one_number_in_the_graphs_the_table_and_the_json(opened):
    result = pair("lightning")
    page = opened(result)
    expect(page.locator(".finding h3").first).to_contain_text("Overhead")
    expect(page.locator(".finding").first).to_be_in_viewport(ratio=1)
    unfold(page)
    for name in ("<module>", "train_lightning", "Tensor.backward"):
        node = max((one for one in result.functions() if one["name"] == name), key=lambda one: one["candidate"])
        change = duration(node["candidate"] - node["baseline"], signed=True)
        page.locator(".graph button[data-function]", has_text=name).first.click()
        expect(page.locator(".choice")).to_contain_text(f"({change})")
        page.hover(".frame >> nth=0")
        expect(page.locator("#tip")).to_contain_text(f"({change})")
        page.fill("#functions input", name)
        expect(page.locator("#functions tbody")).to_contain_text(change)

    layer(page, "hooks.dispatch").click()
    (hooks,) = (one for one in result.layers() if one["id"] == "hooks.dispatch")
    expect(page.locator(".pane .total")).to_contain_text(f"0 → {duration(hooks['candidate'])} per step")
    assert "_call_lightning_module_hook" in frames(page) and "Tensor.backward" not in calls(page)


def test_figures_from_a_few_steps_say_so_and_name_the_phase_that_they_miss(opened):
    page = opened(tracediff.compare(run("agent_usual"), run("agent_longer_test")))
    unfold(page)
    for card in (page.locator("#operators"), page.locator("#modules")):
        expect(card.locator("h2")).to_contain_text("in the loop's steps only, scaled from 3 steps under torch.profiler")
        expect(card).to_contain_text("The largest change is in inference (examine). What ran outside")
    assert "ran outside" not in opened(pair("padding")).text_content("main")


def test_between_like_runs_no_small_function_passes_for_a_change():
    rows = tables(pair("no_difference")._result, 500)["functions"]["rows"]
    assert all(by_chance for cells, by_chance in rows if cells[6] is None)
    assert max(rows, key=lambda row: abs(row[0][2])) in rows[:3]


def test_the_line_on_work_names_an_operator_that_differs():
    lines = {name: pair(name).to_dict()["work"]["message"] for name in ("no_difference", "lightning", "padding")}
    assert lines["no_difference"].endswith("with the same operators and shapes.")
    assert lines["lightning"].endswith("nearly the same operators and shapes: only the candidate calls `aten::div`.")
    assert lines["padding"].endswith("Most of all, `aten::addmm` takes other inputs.")


def test_each_module_that_is_imported_is_named(opened):
    page = opened(pair("lightning"))
    page.click("#finding-2 > summary")
    page.click("#finding-2 a:has-text('Show the calls')")
    assert "pytorch_lightning <module>" in frames(page) and "<module>" not in frames(page)


def test_the_issue_body_opens_with_the_frameworks_version():
    for result in (pair("lightning"), run("autoencoder_lightning")):
        (line,) = (line for line in result.to_markdown().splitlines() if line.startswith("- Versions: "))
        assert all(f"`{name} " in line for name in ("pytorch_lightning", "torch", "Python"))


def test_a_late_ranks_own_time_stands_beside_the_mean():
    body = pair("straggler").to_markdown()
    assert "per step, mean over 2 ranks" in body and "Time in rank 1 per step" in body
    assert body.count("collate_slowly · +") == 2


def test_the_chart_of_steps_is_in_the_verdicts_unit():
    result = pair("pipeline")._result
    drawn = [statistics.median(side["timeline"]["mean"]) for side in Charts(result).data()["sides"]]
    assert (result.unit, result.verdict) == ("sample", "slower") and drawn[0] < drawn[1]
    assert drawn[0] == pytest.approx(result.baseline.seconds_per_unit, rel=0.25)


def test_an_operator_that_outgrew_its_layer_is_noise():
    rows = pair("lightning").to_dict()["operators"]
    assert {row["within_noise"] for row in rows if row["name"] == "aten::addmm"} == {True}
    assert not rows[0]["within_noise"] and rows[0]["baseline_count"] != rows[0]["candidate_count"]


@pytest.mark.parametrize("name", PAIRS)
def test_the_issue_body_is_short_and_the_picture_is_well_formed(name, tmp_path):
    result = pair(name)
    assert len(result.to_markdown()) < 8000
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
    for name in layers[0].keys() | layers[1].keys():
        assert layers[1].get(name, 0) == pytest.approx(layers[0].get(name, 0), abs=0.02 * original.seconds_per_unit)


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
