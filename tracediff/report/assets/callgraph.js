// The aligned call graph, laid out like a commit graph: a row for each call, so that no two labels can meet.

const CALL_ROW_PX = 26;
const LANE_PX = 13;
const DEEP_LANE = 7; // Further in, indenting would crowd out the names.

function svgElement(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

// A stop keeps its lane until its last callee. An only callee takes the lane over, as does one where branches meet.
function assignLanes(stops) {
  const lastCallee = stops.map((_, index) => index);
  stops.forEach((stop, index) => stop.callers.forEach((caller) => (lastCallee[caller] = index)));
  const callees = stops.map(() => 0);
  for (const stop of stops) for (const caller of stop.callers) callees[caller] += 1;
  const lanes = [];
  const busyUntil = [];
  return stops.map((stop, index) => {
    const handsOver = (caller) =>
      lastCallee[caller] === index && (callees[caller] === 1 || stop.callers.length > 1 || lanes[caller] >= DEEP_LANE);
    const ending = stop.callers.filter(handsOver).map((caller) => lanes[caller]);
    let lane = Math.min(...ending);
    if (!ending.length) {
      lane = Math.min(...stop.callers.map((caller) => lanes[caller] + 1), stop.callers.length ? Infinity : 0);
      while (busyUntil[lane] >= index) lane += 1;
    }
    lanes.push(lane);
    busyUntil[lane] = lastCallee[index];
    return { lane, rightmost: busyUntil.findLastIndex((until) => until >= index) };
  });
}

function callRow(pane, call, className, label, status) {
  const [, baseline, candidate] = call;
  const row = element("button", `call ${className}`, label);
  if (SIGNS[status]) row.prepend(element("span", `mark ${status}`, SIGNS[status]));
  if (compared) row.append(...[baseline, candidate].map((seconds) => element("span", "time", duration(seconds))));
  const change = element("span", "change", duration(candidate - baseline, compared));
  change.style.background = shade(baseline, candidate, pane.fullChange);
  row.append(change);
  return row;
}

function functionRow(pane, call) {
  const [index, baseline, candidate] = call;
  const { name, location, status } = functions[index];
  const [owner, method] = splitName(name);
  const file = element("small", "", location.split("/").at(-1));
  const label = element("span", "label", element("span", "owner", owner), element("span", "", method), file);
  const row = callRow(pane, call, pane.named.includes(index) ? "named" : "", label, status);
  explainOnHover(row, functions[index], describeTimes(baseline, candidate, pane.per));
  row.dataset.function = index;
  row.ariaPressed = pane.chosen === index;
  row.onclick = () => chooseFunction(pane, call);
  return row;
}

function foldRow(pane, stop, index) {
  const left = stop.open && stop.size > stop.calls.length ? `, the first ${stop.calls.length} shown` : "";
  const label = element("span", "label", element("span", "", `${stop.open ? "▾" : "▸"} ${stop.fold}${left}`));
  if (!stop.open && stop.size === stop.calls.length) {
    label.append(element("small", "", `down to ${functions[stop.calls.at(-1)[0]].name}`));
  }
  const row = callRow(pane, stop.calls[0], "fold", label, stop.status);
  row.ariaExpanded = Boolean(stop.open);
  row.dataset.stop = index;
  row.onclick = () => {
    stop.open = !stop.open;
    drawCallGraph(pane);
    pane.find(`[data-stop="${index}"]`).focus({ preventScroll: true });
  };
  return row;
}

function drawCallGraph(pane) {
  const { stops } = pane;
  const titles = element("div", "call titles", element("span", "label"));
  if (compared) titles.append(element("span", "time", "Baseline"), element("span", "time", "Candidate"));
  titles.append(element("span", "change", compared ? "Change" : "Time"));
  const [rows, edges, dots, ends] = [[titles], [], [], []];
  const x = (lane) => 8 + lane * LANE_PX;
  const nextY = () => (rows.length + 0.5) * CALL_ROW_PX;

  assignLanes(stops).forEach(({ lane, rightmost }, index) => {
    const stop = stops[index];
    const { status } = stop;
    const top = nextY();
    for (const from of stop.callers.map((caller) => ends[caller])) {
      const d = `M${from.x} ${from.y}V${top - 12}Q${from.x} ${top} ${x(lane)} ${top}`;
      edges.push(svgElement("path", { d, class: from.status }));
    }
    const add = (row, [, baseline, candidate], radius) => {
      const style = `fill: ${shade(baseline, candidate, pane.fullChange)}`;
      dots.push(svgElement("circle", { cx: x(lane), cy: nextY(), r: radius, class: status, style }));
      row.style.paddingLeft = `${x(rightmost) + 12}px`;
      ends[index] = { x: x(lane), y: nextY(), status };
      rows.push(row);
    };
    if (stop.fold) add(foldRow(pane, stop, index), stop.calls[0], 2.5);
    if (!stop.fold || stop.open) stop.calls.forEach((call) => add(functionRow(pane, call), call, 4.5));
    edges.push(svgElement("path", { d: `M${x(lane)} ${top}V${ends[index].y}`, class: status }));
  });

  const lines = svgElement("svg", { width: 1, height: 1, "aria-hidden": true });
  lines.append(...edges, ...dots);
  pane.find(".graph").replaceChildren(...rows, lines);

  const folds = stops.filter((stop) => stop.fold);
  const opening = folds.some((stop) => !stop.open);
  const toggle = pane.find(".unfold");
  toggle.style.visibility = folds.length ? "" : "hidden";
  toggle.textContent = opening ? "Unfold all" : "Fold all";
  toggle.onclick = () => {
    folds.forEach((stop) => (stop.open = opening));
    drawCallGraph(pane);
  };
}
