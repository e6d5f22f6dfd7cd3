// The differential flame graph. By default a frame is as wide as its time in both runs, so what vanished still shows.

const FRAME_ROW_PX = 22;
const flame = { layers: [], root: null, zoomed: null, named: null };

const frames = [];
for (const [parent, key, baseline, candidate] of data.flame) {
  const about = parent < 0 ? { name: key, location: "", status: "matched" } : functions[key];
  const frame = { about, key, baseline, candidate, parent: frames[parent], children: [] };
  (frame.parent?.children ?? flame.layers).push(frame);
  frames.push(frame);
}

function focusFlame(layer, named) {
  const children = flame.layers.filter(({ key }) => !layer || key === layer || key.startsWith(`${layer}.`));
  const total = (side) => children.reduce((sum, frame) => sum + frame[side], 0);
  const about = { name: layer || "All layers", location: "", status: "matched" };
  const together = { about, children, baseline: total("baseline"), candidate: total("candidate") };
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
  const total = (side) => found.reduce((sum, frame) => sum + frame[side], 0);
  const times = describeTimes(total("baseline"), total("candidate"));
  find("#flame-matches").textContent = !query ? "" : found.length ? `Matching frames: ${times}.` : "No frame matches.";
}

function drawFlame() {
  const target = find("#flame");
  const side = find("#flame-width")?.value ?? "both";
  const weight = (frame) => (side === "both" ? frame.baseline + frame.candidate : frame[side]);
  const query = find("#flame-search").value.trim().toLowerCase();
  const matches = ({ about }) => query && `${about.name} ${about.location}`.toLowerCase().includes(query);
  const widthPx = target.clientWidth;
  const boxes = [];
  let rows = 0;

  const place = (frame, depth, left, width, above) => {
    const { name, status } = frame.about;
    const labelled = width * widthPx > 44;
    const box = element("button", `frame ${status}`, labelled ? `${SIGNS[status] ?? ""} ${name}`.trim() : "");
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
      const share = weight(child) / weight(flame.zoomed) || 0;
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
