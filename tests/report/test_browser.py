"""The HTML report in headless Chromium and Firefox, with the network off."""

import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect

import tracediff
from readers.timelines import decoding
from report.handmade import HOSTILE, US, comparison, crowded, overview, with_everything
from report.pages import MISPLACED_LABELS, calls, frames, layer, unfold
from tracediff.model.results import Gap, OperatorChange, Timeline
from tracediff.model.units import duration
from tracediff.report import html, markdown

pytestmark = pytest.mark.parametrize("browser", ["chromium", "firefox"], indirect=True)


def test_a_layer_or_a_function_narrows_the_graphs_to_its_own_time(opened):
    page = opened(comparison())
    expect(page.locator("#view")).to_be_hidden()
    layer(page, "compute.forward").click()
    expect(page.locator(".graph")).to_be_in_viewport()
    assert frames(page) == ["All these calls", "compute.forward", "forward", "linear"]
    assert calls(page) == ["main", "loop", "▸ 4 inserted wrappers", "forward", "linear"]
    page.click(".graph .fold")
    assert calls(page)[2:7] == ["▾ 4 inserted wrappers", "fit", "run", "advance", "closure"]

    page.select_option("#view", label="All layers")
    page.click(".graph button:has-text('main')")
    page.hover(".frame >> nth=0")
    for place in (".choice", "#tip"):
        expect(page.locator(place)).to_contain_text("1.00 ms → 1.60 ms per step (+600 µs)")


def test_the_reproducer_is_one_click_from_the_first_screen(opened):
    page = opened(with_everything())
    expect(link := page.locator("header a[href='#reproducer']")).to_be_in_viewport()
    link.click()
    expect(page.locator("#reproducer pre").last).to_be_in_viewport()
    expect(page.locator("#reproducer pre").last).to_have_text("print('worker')")


def test_the_flame_graph_zooms_searches_and_shows_what_vanished(opened):
    page = opened(comparison())
    page.click("#calls > summary")
    removed = page.locator(".frame.removed").bounding_box()["width"]
    full = page.locator(".flame").bounding_box()["width"]
    assert removed == pytest.approx(full * 100 / 1710, abs=1)

    page.click(".frame[aria-label=forward]")
    assert frames(page) == ["All these calls", "compute.forward", "forward", "linear"]
    assert page.locator(".frame[aria-label=linear]").bounding_box()["width"] == pytest.approx(full, abs=1)
    page.hover(".frame[aria-label=linear]")
    expect(page.locator("#tip")).to_contain_text("400 µs → 410 µs per step (+10.0 µs)")

    page.fill("#search", "AUDIT")  # It lies outside the zoom.
    expect(page.locator(".frame.found")).to_have_text("+ audit")
    expect(page.locator("#matches")).to_have_text("Stacks that match: 0 → 450 µs per step (+450 µs).")
    layer(page, "user").click()
    page.fill("#search", "audit")  # Now it lies outside the view.
    page.click("#matches a")
    expect(page.locator(".frame.found")).to_have_text("+ audit")
    page.fill("#search", "")
    page.select_option("#flame-width", "candidate")
    assert "audit" in frames(page) and "print_loss" not in frames(page)


def test_focus_follows_a_jump_and_back_undoes_it(opened):
    page = opened(with_everything(), width=700)
    link = page.locator("#finding-1").get_by_text("Show the calls")
    link.focus()
    top = page.evaluate("scrollY")
    page.keyboard.press("Enter")
    expect(page.locator("#calls > summary")).to_be_focused()
    page.keyboard.press("Tab")
    expect(page.locator("#view")).to_be_focused()
    page.locator(".frame.named").first.focus()
    page.keyboard.press("Enter")
    expect(page.locator(".frame:focus")).to_have_attribute("aria-label", "worker")
    expect(page.locator(".choice").first).to_contain_text("0 → 900 µs per step")

    page.evaluate("history.back()")
    expect(link).to_be_focused()
    assert page.evaluate("scrollY") == top
    page.evaluate("history.forward()")
    expect(page.locator("#view")).to_have_value("calls-finding-1")
    expect(page.locator("#view")).to_be_in_viewport()


def test_back_restores_the_zoom_and_the_search(opened):
    page = opened(comparison())
    page.click("#calls > summary")
    page.fill("#search", "linear")
    page.click(".frame[aria-label=forward]")
    zoomed = page.locator(".frame.above").count()
    layer(page, "user").click()
    page.evaluate("history.back()")
    expect(page.locator("#search")).to_have_value("linear")
    assert page.locator(".frame.above").count() == zoomed == 2


def test_the_box_of_details_never_covers_the_focus_and_escape_closes_it(opened):
    page = opened(comparison())
    page.set_viewport_size({"width": 700, "height": 320})
    page.click("#calls > summary")
    page.locator(".graph button[data-function]").first.focus()
    page.keyboard.press("Enter")
    for _ in range(12):
        focus, box = (page.locator(part).bounding_box() for part in (":focus", ".choice"))
        assert box["height"] > 20 and focus["y"] + focus["height"] <= box["y"] + 1
        page.keyboard.press("Tab")
    page.keyboard.press("Escape")
    expect(page.locator(".choice")).to_be_empty()
    expect(page.locator("#tip")).to_be_hidden()


def test_selecting_text_neither_jumps_nor_folds(opened):
    page = opened(comparison())
    for text in (".finding h3", ".finding > p", "#waterfall .slower .value b"):
        box = page.locator(text).first.bounding_box()
        page.mouse.move(box["x"] + 1, box["y"] + 8)
        page.mouse.down()
        page.mouse.move(box["x"] + 45, box["y"] + 8)
        page.mouse.up()
        assert page.evaluate("[getSelection().isCollapsed, scrollY, location.hash]") == [False, 0, ""]
    expect(page.locator("#finding-1")).to_have_attribute("open", "")


def test_on_a_phone_a_tap_explains_a_frame_and_a_swipe_on_a_chart_scrolls(opened):
    page = opened(with_everything(), width=360, scheme="dark", touch=True)
    layer(page, "hooks.callback").tap()
    page.tap(".frame[aria-label=audit]")
    expect(page.locator(".choice")).to_contain_text("library/audit.py:7" + "0 → 450 µs per step, mean over 2 ranks")
    expect(page.locator(".choice")).to_be_in_viewport(ratio=1)

    unfold(page, chart=True)
    assert page.evaluate(MISPLACED_LABELS) == []
    finger = page.context.new_cdp_session(page)
    for chart in ("#waterfall", ".flame", "#timeline"):
        top = page.locator(chart).evaluate("chart => (chart.scrollIntoView({ block: 'center' }), scrollY)")
        finger.send("Input.dispatchTouchEvent", {"type": "touchStart", "touchPoints": [{"x": 180, "y": 400}]})
        for y in (420, 460, 500, 500):
            finger.send("Input.dispatchTouchEvent", {"type": "touchMove", "touchPoints": [{"x": 180, "y": y}]})
        finger.send("Input.dispatchTouchEvent", {"type": "touchCancel", "touchPoints": []})
        page.wait_for_function("top => scrollY < top - 50", arg=top)


def test_tables_sort_and_filter_and_the_markdown_is_copied(opened):
    result = comparison()
    hiccup = OperatorChange("aten::relu", "", "", 4, 4, 10 * US, 869 * US, 0, 0, within_noise=True)
    result = replace(result, operators=(hiccup, *result.operators))
    page = opened(result)
    unfold(page)
    page.click("#operators th:has-text('Self change')")
    expect(page.locator("#operators tbody tr").last).to_contain_text("aten::relu≈ +859 µs")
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
    unfold(page)
    page.click("#finding-1 a:has-text('Show the calls')")
    page.locator(".frame").last.hover()
    places = "#tip .graph .source #findings #workers #device #functions #operators #settings #method #phases #modules"
    for place in (*places.split(), "#packages", "#bisection"):
        expect(page.locator(place).first).to_contain_text("</script><img src=x")
    assert page.evaluate("[window.hacked, document.images.length, document.scripts.length]") == [None, 0, 3]
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_the_answer_is_open_and_the_rest_is_folded(opened):
    page = opened(with_everything())
    assert page.locator("details[open]").evaluate_all("all => all.map(one => one.id)") == [
        "finding-1",
        "finding-2",
        "modules",
    ]
    expect(page.locator("#finding-1 .source .costly")).to_have_text(re.compile(r"9 \+\s+check\(row\)440 µs"))
    expect(page.locator("#modules .named")).to_contain_text("+400 µs")
    expect(page.locator("#modules .paired")).to_have_count(2)
    expect(page.locator("#bisection .named")).to_contain_text("2.40 to 2.60")
    expect(page.locator("#bisection")).to_contain_text("The headline comes from running")
    expect(page.locator("#phases")).to_contain_text("1 → 5 visits")
    expect(page.locator(".saving")).to_contain_text("saves 100 µs per step")
    expect(page.locator(".badge")).to_have_text(["refuted", "verified", "untested"])
    unfold(page)
    expect(page.locator("#padding")).to_contain_text("78% is padding")
    expect(page.locator("#memory")).to_contain_text("Growth on the host")
    assert page.evaluate(MISPLACED_LABELS) == []


def test_one_run_is_not_drawn_as_a_change(opened):
    page = opened(overview(with_everything()))
    unfold(page)
    page.click("#finding-1 a:has-text('Show the calls')")
    assert frames(page) == ["All these calls", "hooks.callback", "on_batch_end", "audit"]
    assert not re.search("(?i)baseline|candidate|inserted", page.inner_text("main"))


def test_the_bound_is_on_the_first_screen_and_a_kernel_is_found_by_name(opened, tmp_path):
    page = opened(tracediff.compare(decoding().write(tmp_path / "a"), decoding(False, "float").write(tmp_path / "b")))
    expect(page.locator("header")).to_contain_text(
        "The baseline is bound by the host, and the candidate by the device."
    )
    expect(page.locator("#finding-1 a[href='#device']")).to_be_visible()
    page.click("#finding-1 a[href='#kernels']")
    page.fill("#kernels input", "GEMM")
    expect(page.locator("#kernels tbody tr")).to_have_text([re.compile("aten::linear")])


def test_a_result_with_no_steps_and_no_stacks(opened):
    empty = comparison([], unit="run", verdict="no_difference", findings=(), gap=Gap(0.0, None, None), operators=())
    bare = replace(empty.baseline, timeline=Timeline(), steps=None, samples=None, epochs=None)
    page = opened(replace(empty, baseline=bare, candidate=bare))
    assert "No measurable difference" in page.inner_text("h1")
    expect(page.locator("#calls, #steps")).to_have_count(0)


def test_a_huge_run_fits_and_keeps_its_totals_and_its_stall(opened, tmp_path):
    result = crowded(10_000, name_length=150)
    times = tuple(9.0 if step == 77_777 else 0.001 for step in range(100_000))
    run = replace(result.candidate, timeline=Timeline(tuple(range(100_000)), times, times, tuple(range(100_000))))
    result = replace(result, candidate=run)
    page = opened(result)
    assert (tmp_path / "report0.html").stat().st_size <= 6_000_000
    unfold(page, chart=True)
    expect(page.locator(".pane .total")).to_contain_text(f"→ {duration(run.seconds_per_unit)} per step")
    expect(page.locator("#steps .legend > span:visible")).to_have_text(
        [
            "Baseline",
            "Candidate",
            "slowest step within a point",
            "epoch or validation starts (not all are shown)",
            "not timed",
        ]
    )
    slowest = "() => Math.max(...document.querySelector('#timeline').data.flatMap(one => one.yaxis ? [] : one.y))"
    assert page.evaluate(slowest) == 9000
