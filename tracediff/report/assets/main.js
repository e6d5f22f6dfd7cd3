// Wires the page together.

function focusOn(layer, named = null) {
  for (const chip of find("#focuses").children) chip.ariaPressed = chip.dataset.layer === layer;
  drawCallGraph(data.views.find((view) => view.layer === layer).stops, named);
  focusFlame(layer, named);
}

function setUpCalls() {
  for (const { layer } of data.views) {
    const chip = element("button", "", layer || "All layers");
    chip.dataset.layer = layer;
    chip.onclick = () => focusOn(layer);
    find("#focuses").append(chip);
  }
  for (const source of document.querySelectorAll("[data-focus]")) {
    source.onclick = () => {
      // Someone who selects a finding's text to copy it has not asked to be taken away.
      if (!getSelection().isCollapsed && source.contains(getSelection().anchorNode)) return;
      find("#flame-search").value = "";
      focusOn(source.dataset.focus, data.named[source.dataset.finding]);
      find("#calls").scrollIntoView({ behavior: matchMedia("(prefers-reduced-motion)").matches ? "auto" : "smooth" });
    };
  }
  find("#flame-search").oninput = drawFlame;
  if (compared) {
    find("#flame-width").onchange = drawFlame;
    find("#scale-low").textContent = duration(-fullChange);
    find("#scale-high").textContent = duration(fullChange, true);
  }
  focusOn("");
}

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

const drawn = [drawWaterfall];

// Charts below the first screen are drawn as they come near it.
function drawWhenNear(target, draw) {
  if (!target) return;
  const observer = new IntersectionObserver(
    (entries) => {
      if (!entries.some((entry) => entry.isIntersecting)) return;
      observer.disconnect();
      drawn.push(draw);
      draw();
    },
    { rootMargin: "400px" },
  );
  observer.observe(target);
}

function redraw() {
  drawn.forEach((draw) => draw());
}

find("#copy").onclick = copyMarkdown;
await drawWaterfall();
for (const [name, table] of Object.entries(data.tables)) setUpTable(find(`#${name}`), table);
if (find("#calls")) {
  setUpCalls();
  drawn.push(drawFlame);
}
if (find("#steps")) {
  find("#log-scale").checked = hasStalls();
  find("#log-scale").onchange = drawTimeline;
}
drawWhenNear(find("#steps"), drawTimeline);
drawWhenNear(find("#ranks"), drawRanks);

// A phone fires resize events as its address bar slides away, which must not undo a zoom.
let pageWidth = innerWidth;
addEventListener("resize", () => {
  if (innerWidth !== pageWidth) redraw();
  pageWidth = innerWidth;
});
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
addEventListener("scroll", hideTip, { passive: true });
document.body.dataset.readyMs = Math.round(performance.now());
