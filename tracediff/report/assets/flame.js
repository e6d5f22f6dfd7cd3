// The differential flame graph. By default each stack is as wide as in the run where it took longer, so what
// vanished shows as well as what appeared.

const FRAME_ROW_PX = 22;
const CHARACTER_PX = 6;

const plainly = (name) => ({ name, location: "", status: "matched" });

// Every module call passes through the same few frames. Without them, a model lines up however deeply it is nested.
function onceEach(keys) {
  const kept = [...new Set(keys)];
  return kept.at(-1) === keys.at(-1) ? kept : [...kept, keys.at(-1)];
}

// Stacks begin at their layer, so that they line up whatever wraps them. Of the callers, only the `wanted` are drawn.
function flameTree(paths, about, wanted) {
  const grown = (key, parent) => {
    const own = parent && typeof key === "string" ? plainly(key) : functions[key];
    return { key, about: own ?? about, parent, children: new Map(), baseline: 0, candidate: 0 };
  };
  const frames = [grown()];
  for (const { calls, anchor, layer, baseline, candidate } of paths) {
    let frame = frames[0];
    for (const key of [null, layer, ...onceEach(calls.filter((key, depth) => depth >= anchor || wanted(key)))]) {
      if (key !== null) {
        if (!frame.children.has(key)) frame.children.set(key, frames[frames.push(grown(key, frame)) - 1]);
        frame = frame.children.get(key);
      }
      frame.baseline += baseline;
      frame.candidate += candidate;
    }
  }
  const change = (frame) => Math.abs(frame.candidate - frame.baseline);
  for (const frame of frames.toReversed()) {
    frame.children = [...frame.children.values()].sort((a, b) => change(b) - change(a));
    const own = ["baseline", "candidate"].map((side) => frame[side] - sumOf(frame.children, side));
    frame.longer = Math.max(...own, 0) + sumOf(frame.children, "longer");
  }
  return frames[0];
}

function drawFlame(pane) {
  const target = pane.find(".flame");
  const side = find("#flame-width")?.value ?? "candidate";
  const widthPx = target.clientWidth;
  const boxes = [];
  let rows = 0;

  const place = (frame, depth, left, width, above) => {
    const { name, status } = frame.about;
    const labelled = width * widthPx > 36;
    const short = name.length * CHARACTER_PX + 16 > width * widthPx ? splitName(name)[1] : name;
    const box = element("button", `frame ${status}`, labelled ? `${SIGNS[status] ?? ""} ${short}`.trim() : "");
    const times = describeTimes(frame.baseline, frame.candidate, pane.per);
    box.classList.toggle("layer", typeof frame.key !== "number");
    box.classList.toggle("above", above);
    box.classList.toggle("found", pane.sought.has(frame.key));
    box.classList.toggle("named", pane.named.includes(frame.key));
    box.ariaLabel = name;
    box.tabIndex = labelled ? 0 : -1;
    box.style.cssText = `top: ${depth * FRAME_ROW_PX}px; left: ${100 * left}%; width: ${100 * width}%`;
    box.style.backgroundColor = shade(frame.baseline, frame.candidate, pane.fullChange);
    box.onclick = () => {
      pane.zoomed = frame;
      hideTip();
      drawFlame(pane);
      explainChoice(pane, frame.about, frame);
      target.querySelectorAll(".frame")[depth].focus({ preventScroll: true });
    };
    explainOnHover(box, frame.about, times);
    boxes.push(box);
    rows = Math.max(rows, depth + 1);
  };

  const ancestors = [];
  for (let frame = pane.zoomed.parent; frame; frame = frame.parent) ancestors.unshift(frame);
  ancestors.forEach((frame, depth) => place(frame, depth, 0, 1, true));
  const waiting = [[pane.zoomed, ancestors.length, 0, 1]];
  while (waiting.length) {
    let [frame, depth, left, width] = waiting.pop();
    place(frame, depth, left, width, false);
    const children = [];
    for (const child of frame.children) {
      const share = child[side] / pane.zoomed[side] || 0;
      if (share * widthPx >= 1.5) children.unshift([child, depth + 1, left, Math.min(share, 1 - left)]);
      left += share;
    }
    waiting.push(...children);
  }
  target.style.height = `${rows * FRAME_ROW_PX}px`;
  target.replaceChildren(...boxes);
}
