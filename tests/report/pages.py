"""Reading a report that is open in the browser."""

from playwright.sync_api import expect

# Pairs of texts that overlap, and texts that are cut off. Frames and calls may end in an ellipsis, and have tooltips.
MISPLACED_LABELS = """() => {
  const found = [];
  if (document.documentElement.scrollWidth > innerWidth) found.push("the page scrolls sideways");
  const areas = "nav, header, #waterfall, .once, .heading, .paired, .source div, #timeline";
  for (const area of document.querySelectorAll(areas)) {
    const labels = [...area.querySelectorAll("a, b, small, text, h1, dt, dd")]
      .filter((label) => label.textContent.trim() && label.checkVisibility() && !label.querySelector("b, small"));
    const outer = area.getBoundingClientRect();
    labels.forEach((label, index) => {
      const a = label.getBoundingClientRect();
      const clipped = label.matches("#waterfall b") && label.scrollWidth > label.clientWidth;
      if (clipped || a.left < outer.left - 1 || a.right > outer.right + 1) found.push(`cut off: ${label.textContent}`);
      for (const other of labels.slice(0, index)) {
        const b = other.getBoundingClientRect();
        const across = Math.min(a.right, b.right) - Math.max(a.left, b.left);
        const down = Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top);
        if (across > 1 && down > 2) found.push(`${label.textContent} overlaps ${other.textContent}`);
      }
    });
  }
  return found;
}"""


def unfold(page, chart=False):
    """Opens every section. Plotly is slow to start, so the chart of steps is opened only on request."""
    page.locator("details" if chart else "details:not(#steps)").evaluate_all(
        "all => all.forEach(one => one.open = true)"
    )
    expect(page.locator("#timeline .main-svg" if chart else ".frame").first).to_be_attached()


def frames(page):
    return page.locator(".flame .frame").evaluate_all("boxes => boxes.map(box => box.ariaLabel)")


def calls(page):
    return page.locator(".graph button .label").evaluate_all(
        "labels => labels.map(one => [...one.querySelectorAll('span')].map(part => part.textContent).join(''))"
    )


def layer(page, name):
    """The waterfall's link to a layer."""
    return page.locator(f"#waterfall a.name:has(b[title='{name}'])")
