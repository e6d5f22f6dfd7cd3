// The Plotly charts. Their colours and the waterfall's geometry come from the style sheet.

const styled = (name, from = document.documentElement) => getComputedStyle(from).getPropertyValue(`--${name}`).trim();

function axis(settings) {
  return { gridcolor: styled("line"), linecolor: styled("line"), zeroline: false, ...settings };
}

function plot(target, traces, layout, config = {}) {
  const shared = {
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: styled("soft") },
    hoverlabel: { bgcolor: styled("ink"), bordercolor: styled("ink"), font: { color: styled("card") } },
    showlegend: false,
    margin: { l: 10, r: 10, t: 10, b: 10 },
    width: target.clientWidth,
    height: target.clientHeight,
  };
  return Plotly.react(target, traces, { ...shared, ...layout }, { displayModeBar: false, showTips: false, ...config });
}

async function drawWaterfall() {
  const frame = find("#waterfall");
  const [left, right, thickness, shift] = ["left", "right", "bar", "shift"].map((key) => parseFloat(styled(key, frame)));
  const { bars, range, ticks } = data.waterfall;
  const span = range[1] - range[0];
  const y = bars.map((_, row) => row + shift);
  const columns = { type: "bar", orientation: "h", y, hoverinfo: "skip" };
  const whiskered = bars.map((bar, row) => ({ ...bar, y: y[row] })).filter((bar) => bar.whisker);
  const traces = [
    {
      ...columns,
      width: thickness,
      base: bars.map((bar) => Math.min(bar.start, bar.end)),
      x: bars.map((bar) => Math.max(Math.abs(bar.end - bar.start), span / 400)),
      marker: { color: bars.map((bar) => styled(bar.tone)) },
    },
    {
      type: "scatter",
      mode: "markers",
      hoverinfo: "skip",
      x: whiskered.map((bar) => (bar.whisker[0] + bar.whisker[1]) / 2),
      y: whiskered.map((bar) => bar.y),
      marker: { opacity: 0 },
      error_x: {
        array: whiskered.map((bar) => (bar.whisker[1] - bar.whisker[0]) / 2),
        color: styled("ink"),
        thickness: 1.2,
        width: 4,
      },
    },
    // Invisible bars across each row, so that a thin layer is as easy to point at as a wide one.
    {
      ...columns,
      width: 1,
      base: range[0],
      x: bars.map(() => span),
      marker: { opacity: 0 },
      hoverinfo: "text",
      hovertext: bars.map((bar) => (bar.times ? describeTimes(...bar.times) : `${duration(bar.end)} ${data.per}`)),
    },
  ];
  const connectors = bars.slice(0, -1).map((bar, row) => ({
    type: "line",
    layer: "below",
    x0: bar.end,
    x1: bar.end,
    y0: y[row],
    y1: y[row + 1],
    line: { color: styled("plain"), width: 1 },
  }));
  const target = frame.querySelector(".plot");
  await plot(target, traces, {
    barmode: "overlay",
    hovermode: "closest",
    shapes: shift ? [] : connectors,
    margin: { l: left, r: right, t: 0, b: 24 },
    xaxis: axis({
      range: [range[0], range[1] + span * (shift ? 0.05 : 0.01)],
      tickvals: ticks.map(([seconds]) => seconds),
      ticktext: ticks.map(([, label]) => label),
      tickangle: 0,
      showgrid: !shift,
      fixedrange: true,
    }),
    yaxis: { range: [bars.length - 0.5, -0.5], visible: false, fixedrange: true },
  });
  target.removeAllListeners("plotly_click");
  target.on("plotly_click", ({ points }) => frame.querySelectorAll(".name")[points[0].pointIndex].click());
}

const stepTimes = () => data.sides.flatMap((side) => side.timeline.mean).filter(Boolean).sort((a, b) => a - b);

// A few stalls would flatten every other step on a linear axis.
function hasStalls() {
  const times = stepTimes();
  const slowest = Math.max(...data.sides.flatMap((side) => side.timeline.max));
  return slowest > 8 * times[times.length >> 1];
}

function timelineTraces({ label, timeline }, colour, scale, unit) {
  const { step, mean, max, epochs } = timeline;
  const shared = { type: "scatter", hovertemplate: `${label}, step %{x:,}: %{y:,.3~r} ${unit}<extra></extra>` };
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
    find("#key-epochs span").textContent = thinned ? "epoch start (not all are shown)" : "epoch start";
    traces.push({
      ...shared,
      mode: "markers",
      x: epochs,
      y: epochs.map(() => label),
      yaxis: "y2",
      marker: { color: colour, symbol: "triangle-up", size: 7 },
      hovertemplate: "an epoch starts at step %{x:,}<extra></extra>",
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

function drawTimeline() {
  const times = stepTimes();
  const [unit, scale] = unitOf(times[Math.floor(times.length * 0.9)] ?? 1);
  const colours = compared ? [styled("before"), styled("accent")] : [styled("accent")];
  const traces = data.sides.flatMap((side, index) => timelineTraces(side, colours[index], scale, unit));
  const windows = data.sides.flatMap((side) => side.timeline.untimed);
  const shapes = windows.map(([first, end]) => ({
    type: "rect",
    layer: "below",
    x0: first - 0.5,
    x1: end - 0.5,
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
      title: { text: "Step" },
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

function drawRanks() {
  const ranks = data.sides.flatMap(({ label, ranks }) => ranks.map(([rank, ...times]) => ({ label, rank, times })));
  const [unit, scale] = unitOf(Math.max(...ranks.flatMap(({ times }) => times)));
  const parts = [["compute", "total"], ["data", "accent"], ["other", "plain"], ["communication", "noise"]];
  const traces = parts.map(([name, colour], part) => ({
    type: "bar",
    name,
    x: [ranks.map(({ label }) => label), ranks.map(({ rank }) => `rank ${rank}`)],
    y: ranks.map(({ times }) => times[part] / scale),
    marker: { color: styled(colour) },
    hovertemplate: `%{y:,.3~r} ${unit}<extra>${name}</extra>`,
  }));
  return plot(find("#ranks .plot"), traces, {
    barmode: "stack",
    bargap: 0.4,
    xaxis: axis({ automargin: true, dividercolor: styled("line") }),
    yaxis: axis({ ticksuffix: ` ${unit}`, automargin: true, ticklabelstandoff: 6 }),
  });
}
