// What the other scripts share. They are joined into one module, in the order that html.py lists them.
// Names from a trace only ever reach the page as text nodes and attributes, and never reach Plotly.

const data = JSON.parse(document.getElementById("data").textContent);
const compared = data.sides.length > 1;
const functions = data.functions.map(([name, location, status]) => ({ name, location, status }));
const SIGNS = { inserted: "+", removed: "−" };
const ONE_SIDED = { inserted: "Only in the candidate", removed: "Only in the baseline" };

const find = (selector) => document.querySelector(selector);

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

// A name's start that can go where room is short, and the rest. A class says more than a method that every class has.
const splitName = (name) => name.match(/^([\w<>.]+\.)(?!forward$|__)([\w<>]+)$/)?.slice(1) ?? ["", name];

function unitOf(seconds) {
  const units = [["s", 1], ["ms", 1e-3], ["µs", 1e-6], ["ns", 1e-9]];
  return units.find(([, scale]) => seconds >= scale) ?? units.at(-1);
}

// The twin of tracediff.model.units.duration.
function duration(seconds, signed = false) {
  const size = Number(Math.abs(seconds).toPrecision(3));
  if (size < 1e-11) return "0";
  const [unit, scale] = unitOf(size);
  const value = Number((size / scale).toFixed(6));
  const digits = value >= 100 ? 0 : value >= 10 ? 1 : 2;
  const figures = value >= 1000 ? value.toLocaleString("en") : value.toFixed(digits);
  return `${seconds < 0 ? "-" : signed ? "+" : ""}${figures} ${unit}`;
}

function describeTimes(baseline, candidate, per) {
  if (!compared) return `${duration(candidate)} ${per}`;
  return `${duration(baseline)} → ${duration(candidate)} ${per} (${duration(candidate - baseline, true)})`;
}

const sumOf = (items, key) => items.reduce((sum, item) => sum + item[key], 0);

// Orange or blue, and fully so for a change of `full`.
function shade(baseline, candidate, full) {
  const change = candidate - baseline;
  const strength = Math.min(Math.abs(change) / full || 0, 1) ** 0.7;
  return `color-mix(in srgb, var(${change > 0 ? "--hot" : "--cold"}) ${Math.round(100 * strength)}%, var(--neutral))`;
}

function explanation({ name, location, status }, times) {
  return [name, location, times, ONE_SIDED[status]].filter(Boolean).map((line) => element("div", "", line));
}

// A finger does not hover. What it taps is explained under the graphs.
function explainOnHover(target, about, times) {
  const tip = find("#tip");
  const show = (x, y) => {
    tip.replaceChildren(...explanation(about, times));
    tip.hidden = false;
    tip.style.left = `${Math.max(4, Math.min(x + 12, innerWidth - tip.offsetWidth - 20))}px`;
    tip.style.top = `${y + 24 + tip.offsetHeight > innerHeight ? y - tip.offsetHeight - 12 : y + 18}px`;
  };
  target.onpointermove = (event) => event.pointerType !== "touch" && show(event.clientX, event.clientY);
  target.onfocus = () => {
    const box = target.getBoundingClientRect();
    if (target.matches(":focus-visible")) show(box.left, box.top + 8);
  };
  target.onpointerleave = target.onblur = hideTip;
}

function hideTip() {
  find("#tip").hidden = true;
}
