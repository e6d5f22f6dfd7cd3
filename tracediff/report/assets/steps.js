// The chart of time along the run. Plotly draws it, and is unpacked only when it is first needed.

const styled = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
let plotlyStarted;

async function startPlotly() {
  const packed = Uint8Array.from(atob(find("#plotly").textContent), (character) => character.charCodeAt(0));
  const source = new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip")));
  document.head.append(element("script", "", await source.text()));
}

function axis(settings) {
  return { gridcolor: styled("line"), linecolor: styled("line"), zeroline: false, ...settings };
}

function plot(target, traces, layout) {
  const shared = {
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: styled("soft") },
    hoverlabel: { bgcolor: styled("ink"), bordercolor: styled("ink"), font: { color: styled("card") } },
    showlegend: false,
    // Dragging to zoom would take the swipe that scrolls the page.
    dragmode: matchMedia("(any-pointer: coarse)").matches ? false : "zoom",
    margin: { l: 10, r: 10, t: 10, b: 10 },
    width: target.clientWidth,
    height: target.clientHeight,
  };
  return Plotly.react(target, traces, { ...shared, ...layout }, { displayModeBar: false, showTips: false });
}

const stepTimes = () => data.sides.flatMap((side) => side.timeline.mean).filter(Boolean).sort((a, b) => a - b);

// A few stalls would flatten every other step on a linear axis.
function hasStalls() {
  const times = stepTimes();
  const slowest = Math.max(...data.sides.flatMap((side) => side.timeline.max));
  return !data.steps.summed && slowest > 8 * times[times.length >> 1];
}

function timelineTraces({ label, timeline }, colour, scale, unit) {
  const { step, mean, max, epochs } = timeline;
  const shared = { type: "scatter", hovertemplate: `${label}, ${data.steps.noun} %{x:,}: %{y:,.3~r} ${unit}<extra></extra>` };
  const scaled = (values) => values.map((seconds) => (seconds ? seconds / scale : null));
  const mode = step.length < 40 ? "lines+markers" : "lines";
  const traces = [{ ...shared, mode, x: step, y: scaled(mean), line: { color: colour, width: 1.5 } }];
  if (max.some((seconds, point) => seconds > mean[point])) {
    find("#key-slowest").hidden = false;
    traces.unshift({ ...shared, mode: "lines", x: step, y: scaled(max), opacity: 0.3, line: { color: colour, width: 1 } });
  }
  if (epochs.length) {
    const thinned = data.sides.some((side) => side.timeline.epochsPerMark > 1);
    find("#key-epochs").hidden = false;
    find("#key-epochs span").textContent = `epoch or validation starts${thinned ? " (not all are shown)" : ""}`;
    traces.push({
      ...shared,
      mode: "markers",
      x: epochs,
      y: epochs.map(() => label),
      yaxis: "y2",
      marker: { color: colour, symbol: "triangle-up", size: 7 },
      hovertemplate: `an epoch or a validation starts at ${data.steps.noun} %{x:,}<extra></extra>`,
    });
  }
  return traces;
}

// Plotly's own ticks on a log axis run into each other and lose their unit.
function logTicks(scale) {
  const times = data.sides.flatMap(({ timeline }) => [...timeline.mean, ...timeline.max]).filter(Boolean);
  const [low, high] = [Math.min(...times), Math.max(...times)].map(Math.log10);
  const factors = high - low > 3.5 ? [1] : high - low > 2 ? [1, 3] : high - low > 0.7 ? [1, 2, 5] : [1, 1.5, 2, 3, 5, 7];
  const seconds = [];
  for (let power = Math.floor(low); power <= high; power++) seconds.push(...factors.map((one) => one * 10 ** power));
  return {
    type: "log",
    tickvals: seconds.map((one) => one / scale),
    ticktext: seconds.map((one) => duration(one).replace(/\.?0+ /, (zeros) => (zeros[0] === "." ? " " : zeros))),
  };
}

async function drawTimeline() {
  await (plotlyStarted ??= startPlotly());
  const times = stepTimes();
  const [unit, scale] = unitOf(times[Math.floor(times.length * 0.9)] ?? 1);
  const colours = compared ? [styled("before"), styled("accent")] : [styled("accent")];
  const traces = data.sides.flatMap((side, index) => timelineTraces(side, colours[index], scale, unit));
  const windows = data.sides.flatMap((side) => side.timeline.untimed);
  const shapes = windows.map(([first, end]) => ({
    type: "rect",
    layer: "below",
    x0: first,
    x1: end,
    yref: "paper",
    y0: 0,
    y1: 1,
    fillcolor: styled("noise"),
    line: { color: styled("noise"), width: 3 },
  }));
  find("#key-window").hidden = !windows.length;
  const linear = { type: "linear", rangemode: "tozero", ticksuffix: ` ${unit}`, tickformat: ",~g", nticks: 7 };
  const marked = traces.some((trace) => trace.yaxis);
  const last = Math.max(...data.sides.flatMap((side) => side.timeline.step));
  return plot(find("#timeline"), traces, {
    shapes,
    hovermode: "closest",
    xaxis: axis({
      title: { text: `${data.steps.noun}s done` },
      automargin: true,
      showgrid: false,
      anchor: marked ? "y2" : "y",
      ...(last < 8 && { dtick: 1 }),
    }),
    yaxis: axis({
      ...(find("#log-scale").checked ? logTicks(scale) : linear),
      automargin: true,
      ticklabelstandoff: 6,
      domain: [marked ? 0.1 : 0, 1],
    }),
    yaxis2: { domain: [0, 0.08], type: "category", visible: false, fixedrange: true },
  });
}
