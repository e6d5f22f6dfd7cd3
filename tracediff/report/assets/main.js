// Wires the page together. A folded section is drawn when it opens.

async function copyMarkdown() {
  const button = find("#copy");
  try {
    await navigator.clipboard.writeText(data.markdown);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy as Markdown"), 2000);
  } catch {
    find("#copy-by-hand textarea").value = data.markdown;
    find("#copy-by-hand").showModal();
    find("#copy-by-hand textarea").select();
  }
}

function redraw() {
  if (find("#steps")?.open) drawTimeline();
  if (find("#calls")?.open) shownView ? panes.forEach(drawFlame) : showView(find("#view").value);
}

find("#copy").onclick = copyMarkdown;
for (const table of document.querySelectorAll("[data-table]")) setUpTable(table, data.tables[table.dataset.table]);
if (find("#calls")) {
  find("#calls").ontoggle = () => shownView || redraw();
  find("#view").onchange = ({ target }) => leaveBy(target, `#${target.value}`);
  find("#search").oninput = search;
  if (compared) find("#flame-width").onchange = redraw;
}
if (find("#steps")) {
  find("#log-scale").checked = hasStalls();
  find("#steps").ontoggle = find("#log-scale").onchange = () => find("#steps").open && drawTimeline();
}
addEventListener("click", followLink);
addEventListener("keydown", ({ key }) => key === "Escape" && closeDetails());
// A browser scrolls only to what is off the screen, and not to what the box of details covers.
addEventListener("keyup", ({ key, target }) => {
  if (["Tab", "Enter", " "].includes(key) && target.matches(".pane button")) target.scrollIntoView({ block: "nearest" });
});
addEventListener("hashchange", followHistory);

// A phone fires resize events as its address bar slides away, which must not undo a zoom.
let pageWidth = innerWidth;
addEventListener("resize", () => {
  if (innerWidth !== pageWidth) redraw();
  pageWidth = innerWidth;
});
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
addEventListener("scroll", hideTip, { passive: true });

const linked = reveal(address);
if (linked) arrive(linked);
document.body.dataset.readyMs = Math.round(performance.now());
