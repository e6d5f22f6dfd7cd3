// The differential flame graph. By default each stack is as wide as in the run where it took longer, so what
// vanished shows as well as what appeared.

const FRAME_ROW_PX = 22;
const CHARACTER_PX = 6;
const flame = { layers: [], root: null, zoomed: null, named: null };

const frames = [];
for (const [parent, key, baseline, candidate] of data.flame) {
  const about = parent < 0 ? { name: key, location: "", status: "matched" } : functions[key];
  const frame = { about, key, baseline, candidate, parent: frames[parent], children: [] };
  (frame.parent?.children ?? flame.layers).push(frame);
  frames.push(frame);
}
const sumOf = (children, side) => children.reduce((sum, frame) => sum + frame[side], 0);
for (const frame of frames.toReversed()) {
  const own = ["baseline", "candidate"].map((side) => frame[side] - sumOf(frame.children, side));
  frame.longer = Math.max(...own, 0) + sumOf(frame.children, "longer");
}

function focusFlame(layer, named) {
  const children = flame.layers.filter(({ key }) => !layer || key === layer || key.startsWith(`${layer}.`));
  const about = { name: layer || "All layers", location: "", status: "matched" };
  const together = { about, children };
  for (const side of ["baseline", "candidate", "longer"]) together[side] = sumOf(children, side);
  for (const child of children) child.parent = children.length > 1 ? together : undefined;
  flame.root = flame.zoomed = children.length === 1 ? children[0] : together;
  flame.named = named;
  drawFlame();
}

function searchFlame(text) {
  const box = find("#flame-search");
  box.value = box.value === text ? "" : text;
  drawFlame();
}

// Only the outermost match on each stack is returned, so that a recursive function's time counts once.
function outermost(frame, matches) {
  return matches(frame) ? [frame] : frame.children.flatMap((child) => outermost(child, matches));
}

function reportMatches(query, matches) {
  const found = query ? outermost(flame.root, matches) : [];
  const times = describeTimes(sumOf(found, "baseline"), sumOf(found, "candidate"));
  find("#flame-matches").textContent = !query ? "" : found.length ? `Matching frames: ${times}.` : "No frame matches.";
}

function drawFlame() {
  const target = find("#flame");
  const side = find("#flame-width")?.value ?? "candidate";
  const query = find("#flame-search").value.trim().toLowerCase();
  const matches = ({ about }) => query && `${about.name} ${about.location}`.toLowerCase().includes(query);
  const widthPx = target.clientWidth;
  const boxes = [];
  let rows = 0;

  const place = (frame, depth, left, width, above) => {
    const { name, status } = frame.about;
    const labelled = width * widthPx > 36;
    const short = name.length * CHARACTER_PX + 16 > width * widthPx ? splitName(name)[1] : name;
    const box = element("button", `frame ${status}`, labelled ? `${SIGNS[status] ?? ""} ${short}`.trim() : "");
    box.classList.toggle("layer", typeof frame.key !== "number");
    box.classList.toggle("above", above);
    box.classList.toggle("found", Boolean(matches(frame)));
    box.classList.toggle("named", frame.key === flame.named);
    box.ariaLabel = name;
    box.tabIndex = labelled ? 0 : -1;
    box.style.cssText = `top: ${depth * FRAME_ROW_PX}px; left: ${100 * left}%; width: ${100 * width}%`;
    box.style.backgroundColor = shade(frame.baseline, frame.candidate);
    box.onclick = () => {
      flame.zoomed = frame;
      hideTip();
      drawFlame();
      target.querySelectorAll(".frame")[depth].focus({ preventScroll: true });
    };
    explainOnHover(box, frame.about, frame.baseline, frame.candidate);
    boxes.push(box);
    rows = Math.max(rows, depth + 1);
  };
  const descend = (frame, depth, left, width) => {
    place(frame, depth, left, width, false);
    for (const child of frame.children) {
      const share = child[side] / flame.zoomed[side] || 0;
      if (share * widthPx >= 1.5) descend(child, depth + 1, left, Math.min(share, 1 - left));
      left += share;
    }
  };

  const ancestors = [];
  for (let frame = flame.zoomed.parent; frame; frame = frame.parent) ancestors.unshift(frame);
  ancestors.forEach((frame, depth) => place(frame, depth, 0, 1, true));
  descend(flame.zoomed, ancestors.length, 0, 1);
  target.classList.toggle("searching", Boolean(query));
  target.style.height = `${rows * FRAME_ROW_PX}px`;
  target.replaceChildren(...boxes);
  reportMatches(query, matches);
}
