"""The HTML report in headless Chromium, with the network off."""

import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from report.handmade import HOSTILE, comparison, crowded, overview, with_everything
from report.pages import MISPLACED_LABELS, calls, draw_everything, frames
from tracediff.model.results import Gap, Timeline
from tracediff.model.units import duration
from tracediff.report import html, markdown


def test_layers_and_findings_focus_both_graphs(opened):
    page = opened(comparison())
    assert {"print_loss", "audit", "linear"} <= set(frames(page)) & set(calls(page))

    page.click("#waterfall button[data-focus='compute.forward']")
    expect(page.locator("#graph")).to_be_in_viewport()
    assert frames(page) == ["compute.forward", "forward", "linear"]
    assert calls(page) == ["main", "loop", "▸ 4 inserted wrappers", "forward", "linear"]
    page.click("#graph .fold")
    assert calls(page)[2:7] == ["▾ 4 inserted wrappers", "fit", "run", "advance", "closure"]

    page.click(".finding button")
    assert frames(page) == ["hooks.callback", "on_batch_end", "audit"]
    expect(page.locator("#graph .named")).to_contain_text("audit")

    third_layer = page.locator("#waterfall .row").nth(3)
    third_layer.scroll_into_view_if_needed()
    box = third_layer.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    expect(page.locator("#waterfall .hovertext")).to_have_text("100 µs → 0 per step (-100 µs)")
    page.mouse.down()
    page.mouse.up()
    expect(page.locator("#focuses [aria-pressed=true]")).to_have_text("user")


def test_the_flame_graph_zooms_searches_and_shows_what_vanished(opened):
    page = opened(comparison())
    full = page.locator("#flame").bounding_box()["width"]
    assert page.locator(".frame.removed").bounding_box()["width"] == pytest.approx(full * 100 / 1710, abs=1)

    page.click(".frame[aria-label=forward]")
    assert frames(page) == ["All layers", "compute.forward", "forward", "linear"]
    assert page.locator(".frame[aria-label=linear]").bounding_box()["width"] == pytest.approx(full, abs=1)
    page.hover(".frame[aria-label=linear]")
    expect(page.locator("#tip")).to_contain_text("400 µs → 410 µs per step (+10.0 µs)")
    page.click(".frame[aria-label='All layers']")

    page.fill("#flame-search", "WARD")
    expect(page.locator(".frame.found")).to_have_count(4)
    expect(page.locator("#flame-matches")).to_have_text("Matching frames: 900 µs → 900 µs per step (0).")
    page.select_option("#flame-width", "candidate")
    assert "print_loss" not in frames(page)


def test_tables_sort_and_filter_and_the_markdown_is_copied(opened):
    result = comparison()
    page = opened(result)
    first = page.locator("#functions tbody tr").first
    page.click("#functions th:has-text('Baseline self')")
    expect(first).to_contain_text("backward")
    page.click("#functions th:has-text('Self change')")
    expect(first).to_contain_text("audit")
    page.click("#functions th:has-text('Self change')")
    expect(first).to_contain_text("print_loss")
    page.click("#functions .more")
    expect(page.locator("#functions tbody tr")).to_have_count(len(result.graph.nodes))
    page.fill("#operators input", "784")
    expect(page.locator("#operators tbody tr")).to_have_text([re.compile("aten::addmm")])

    page.click("#copy")
    expect(page.locator("#copy")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == markdown.render(result)

    page.evaluate("() => { navigator.clipboard.writeText = () => Promise.reject(new Error('denied')); }")
    page.click("#copy")
    expect(page.locator("dialog textarea")).to_have_value(markdown.render(result))


def test_the_page_writes_durations_as_python_does(browser):
    values = [
        sign * digits * 10.0**power for sign in (1, -1) for digits in (1, 1.234, 9.996) for power in range(-12, 5)
    ]
    script = re.search(r"function unitOf.*?(?=function describeTimes)", html.render(comparison()), re.DOTALL)[0]
    with browser.new_page() as page:
        written = page.evaluate(f"values => {{ {script} return values.map(one => duration(one, true)); }}", values)
    assert written == [duration(value, signed=True) for value in values]


def test_names_stay_text(opened):
    page = opened(with_everything(HOSTILE), width=390)
    draw_everything(page)
    page.locator(".finding button").first.click()
    page.locator("#flame .frame").last.hover()
    for place in ("#tip", "#graph", "#findings", "#workers", "#device", "#functions", "#operators", "#setup"):
        expect(page.locator(place)).to_contain_text("</script><img src=x")
    assert page.evaluate("[window.hacked, document.images.length, document.scripts.length]") == [None, 0, 3]
    assert page.evaluate("document.documentElement.scrollWidth") == 390


@pytest.mark.parametrize(("width", "scheme"), [(1366, "light"), (360, "dark")])
def test_every_section_is_drawn_with_no_label_misplaced(opened, width, scheme):
    page = opened(with_everything(), width, scheme)
    draw_everything(page)
    expect(page.locator("#waterfall .errorbar path")).to_have_count(6)
    expect(page.locator("#steps .legend > span:visible")).to_have_text(
        ["Baseline", "Candidate", "epoch start", "operator window"]
    )
    expect(page.locator("#ranks .bars .point")).to_have_count(16)
    expect(page.locator("#padding")).to_contain_text("78% is padding")
    expect(page.locator(".badge")).to_have_text(["refuted", "verified", "untested"])
    assert page.evaluate(MISPLACED_LABELS) == []


def test_one_run_is_not_drawn_as_a_change(opened):
    page = opened(overview(with_everything()))
    draw_everything(page)
    page.click("#waterfall button[data-focus='hooks.callback']")
    assert frames(page) == ["hooks.callback", "on_batch_end", "audit"]
    assert not re.search("(?i)baseline|candidate|inserted", page.inner_text("main"))


def test_a_result_with_no_steps_and_no_stacks(opened):
    empty = comparison([], unit="run", verdict="no_difference", findings=(), gap=Gap(0.0, None, None), operators=())
    bare = replace(empty.baseline, timeline=Timeline(), steps=None, samples=None, epochs=None)
    page = opened(replace(empty, baseline=bare, candidate=bare))
    assert "No measurable difference" in page.inner_text("h1")
    expect(page.locator("#calls, #steps")).to_have_count(0)


def test_a_huge_run_fits_and_keeps_its_totals_and_its_stall(opened, tmp_path):
    result = crowded(20_000, name_length=150)
    times = tuple(9.0 if step == 77_777 else 0.001 for step in range(100_000))
    run = replace(result.candidate, timeline=Timeline(tuple(range(100_000)), times, times, tuple(range(100_000))))
    result = replace(result, candidate=run)
    page = opened(result)
    assert (tmp_path / "report0.html").stat().st_size <= 6_000_000
    page.hover(".frame[aria-label='All layers']")
    expect(page.locator("#tip")).to_contain_text(f"→ {duration(run.seconds_per_unit)} per step")
    draw_everything(page)
    slowest = "() => Math.max(...document.querySelector('#timeline').data.flatMap(one => one.yaxis ? [] : one.y))"
    assert page.evaluate(slowest) == 9000
