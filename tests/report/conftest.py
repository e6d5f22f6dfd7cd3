import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tracediff.report import html

expect.set_options(timeout=30_000)


def installed(*names):
    return next(filter(None, map(shutil.which, names)), None)


@pytest.fixture(scope="module")
def browser(request):
    """The system's Chromium, or else that of `playwright install chromium`. A parameter may ask for Firefox."""
    with sync_playwright() as playwright:
        if getattr(request, "param", "") == "firefox":
            path = installed("firefox-esr", "firefox") or pytest.skip("Firefox is not installed")
            preferences = {"ui.prefersReducedMotion": 1, "dom.events.testing.asyncClipboard": True}
            opened = playwright.firefox.launch(
                channel="moz-firefox", executable_path=path, firefox_user_prefs=preferences
            )
        else:
            path = installed("chromium", "chromium-browser", "google-chrome")
            opened = playwright.chromium.launch(executable_path=path)
        yield opened
        opened.close()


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
        if browser.browser_type.name == "chromium":
            emulated = {"color_scheme": scheme, "reduced_motion": "reduce", "has_touch": touch, "is_mobile": touch}
            emulated["permissions"] = ["clipboard-read", "clipboard-write"]
        elif touch:
            pytest.skip("Firefox cannot be made to act as a phone")
        else:
            emulated = {}
        context = browser.new_context(offline=True, viewport={"width": width, "height": 800}, **emulated)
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
