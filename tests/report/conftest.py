import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tracediff.report import html

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    """Debian's Chromium or Chrome where there is one, and else the one from `playwright install chromium`."""
    installed = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=installed)
        yield chromium
        chromium.close()


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a result's report. The test fails if the page logs anything, throws, or asks for any other resource."""
    contexts, complaints = [], []

    def open_report(result, width=1366, scheme="light", touch=False):
        file = tmp_path / f"report{len(contexts)}.html"
        if hasattr(result, "save"):
            result.save(file)
        else:
            file.write_text(html.render(result), "utf-8")
        context = browser.new_context(
            offline=True,
            viewport={"width": width, "height": 800},
            color_scheme=scheme,
            reduced_motion="reduce",
            has_touch=touch,
            is_mobile=touch,
            permissions=["clipboard-read", "clipboard-write"],
        )
        contexts.append(context)
        page = context.new_page()
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error.stack))
        page.on("request", lambda request: request.url == file.as_uri() or complaints.append(request.url))
        page.goto(file.as_uri())
        expect(page.locator("body")).to_have_attribute("data-ready-ms", re.compile(r"\d"))
        return page

    yield open_report
    for context in contexts:
        context.close()
    assert complaints == []
