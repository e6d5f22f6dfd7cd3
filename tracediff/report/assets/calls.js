// The section of calls. A view has a pane for each set of stacks, and every figure in a pane is a sum over them.

let panes = [];
let shownView;

function callsOf(stack) {
  const calls = [];
  for (; stack >= 0; stack = data.stacks[stack][0]) calls.push(data.stacks[stack][1]);
  return calls.reverse();
}

function pathsOf(pane) {
  const unpacked = ([stack, anchor, layer, baseline, candidate]) => ({ calls: callsOf(stack), anchor, layer, baseline, candidate });
  return (pane.unpacked ??= pane.paths.map(unpacked));
}

const through = (pane, sought) => pathsOf(pane).filter(({ calls }) => calls.some((key) => sought.has(key)));
const timesOf = (pane, paths) => describeTimes(sumOf(paths, "baseline"), sumOf(paths, "candidate"), pane.per);

function showView(id) {
  shownView = id;
  find("#view").value = id;
  find("#search").value = "";
  find("#matches").replaceChildren();
  for (const about of document.querySelectorAll("[data-about]")) about.hidden = about.dataset.about !== id;
  panes = data.views[id];
  find("#panes").replaceChildren(...panes.map(() => find("#pane").content.cloneNode(true)));
  panes.forEach((pane, index) => {
    const [box, paths] = [find("#panes").children[index], pathsOf(pane)];
    pane.find = (selector) => box.querySelector(selector);
    // The floor keeps two like runs pale, where all that differs is noise.
    const [before, after] = ["baseline", "candidate"].map((side) => sumOf(paths, side));
    pane.fullChange = Math.max(Math.abs(after - before), 0.25 * Math.max(before, after));
    pane.find(".total b").textContent = `Time ${pane.place || "in these calls"}: ${timesOf(pane, paths)}.`;
    pane.find(".total span").textContent = pane.note;
    pane.chosen = null;
    drawCallGraph(pane);
    narrow(pane, null);
  });
}

// Returns a function that brings back the search, the choice and the zoom, once this view is shown again.
function rememberView() {
  if (!shownView) return () => {};
  const query = find("#search").value;
  const states = panes.map(({ chosen, sought, zoomed }) => ({ chosen, sought, zoomed }));
  return () => {
    find("#search").value = query;
    search();
    panes.forEach((pane, index) => {
      Object.assign(pane, states[index]);
      drawCallGraph(pane);
      drawFlame(pane);
    });
  };
}

function closeDetails() {
  hideTip();
  for (const box of document.querySelectorAll(".choice")) box.replaceChildren();
}

// The flame graph holds only the stacks through the `sought` functions, so the smallest of them can be seen.
function narrow(pane, sought, about = plainly("All these calls")) {
  pane.sought = sought ?? new Set();
  const wanted = (key) => pane.sought.has(key) || (shownView.startsWith("calls-finding") && pane.named.includes(key));
  pane.zoomed = flameTree(sought ? through(pane, sought) : pathsOf(pane), about, wanted);
  for (const row of pane.find(".graph").querySelectorAll("[data-function]")) {
    row.ariaPressed = Number(row.dataset.function) === pane.chosen;
  }
  pane.find(".choice").replaceChildren();
  drawFlame(pane);
}

function chooseFunction(pane, [key, baseline, candidate]) {
  find("#search").value = "";
  find("#matches").replaceChildren();
  hideTip();
  pane.chosen = pane.chosen === key ? null : key;
  if (pane.chosen === null) return narrow(pane, null);
  narrow(pane, new Set([key]), plainly(`Stacks through ${functions[key].name}`));
  explainChoice(pane, functions[key], { key, baseline, candidate });
}

// A row or a frame is a function under one caller. If it has others, its whole time is given too.
function explainChoice(pane, about, { key, baseline, candidate }) {
  const times = describeTimes(baseline, candidate, pane.per);
  const whole = typeof key === "number" ? timesOf(pane, through(pane, new Set([key]))) : times;
  const lines = explanation(about, times);
  if (whole !== times) lines.push(element("div", "", `With its other calls in these stacks: ${whole}`));
  pane.find(".choice").replaceChildren(...lines);
}

function search() {
  const query = find("#search").value.trim().toLowerCase();
  const matches = ({ name, location }) => `${name} ${location}`.toLowerCase().includes(query);
  const sought = new Set(functions.flatMap((about, key) => (matches(about) ? [key] : [])));
  const holds = (pane) => through(pane, sought).length > 0;
  const found = query ? panes.filter(holds) : [];
  for (const pane of panes) {
    pane.chosen = null;
    if (found.includes(pane)) narrow(pane, sought, plainly("Stacks that match"));
    else narrow(pane, null);
  }
  const report = found.map((pane) => `Stacks that match${pane.place && ` ${pane.place}`}: ${timesOf(pane, through(pane, sought))}. `);
  if (query && !found.length) {
    const other = [...find("#view").options].find(({ value }) => data.views[value].some(holds));
    report.push(other ? "No function matches here. " : "No function matches.");
    if (other) {
      const link = element("a", "", `Search in “${other.text}”`);
      link.href = `#${other.value}`;
      link.dataset.search = query;
      report.push(link);
    }
  }
  find("#matches").replaceChildren(...report);
}
