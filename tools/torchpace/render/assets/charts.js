// Draws each <div data-chart="kind"> from the JSON in the element that follows it, or that it names.
"use strict";

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const toneColour = (tone) => colour(tone || "accent");
// Plotly reads a subset of HTML in every label.
const plain = (text) => String(text).replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;");
const narrow = () => window.innerWidth < 700;
const clip = (text, most) => (text.length > most ? `…${text.slice(1 - most)}` : text);
const PALETTE = ["#3b82d6", "#e58a2b", "#35a37a", "#cc5a8e", "#8b72d9", "#a3903a", "#3aa9bd", "#8a94a0"];

function draw(element, traces, layout) {
  const axis = (own) => ({ gridcolor: colour("line"), zeroline: false, automargin: true, ...own });
  Plotly.react(element, traces, {
    paper_bgcolor: "rgba(0,0,0,0)", plot_bgcolor: "rgba(0,0,0,0)", showlegend: false,
    font: { color: colour("ink"), family: "system-ui, sans-serif" },
    margin: { t: 24, r: 12, b: 24, l: 12 }, dragmode: narrow() ? false : "zoom",
    ...layout, xaxis: axis(layout.xaxis), yaxis: axis(layout.yaxis),
  }, { responsive: true, displayModeBar: false });
}

function scaleOf(unit, values) {
  const top = values.reduce((most, value) => Math.max(most, value ?? 0), 0);
  const scales = {
    seconds: [[1, "s"], [1e-3, "ms"], [1e-6, "µs"], [1e-9, "ns"]],
    bytes: [[2 ** 30, "GiB"], [2 ** 20, "MiB"], [2 ** 10, "KiB"], [1, "B"]],
  }[unit] ?? [[1, unit]];
  return scales.find(([size]) => top >= size) ?? scales.at(-1);
}

function showPoint(place, commitUrl) {
  const [label, subject, day, hash] = POINTS[place];
  const name = document.createElement(hash && commitUrl ? "a" : "code");
  name.textContent = label;
  if (hash && commitUrl) name.href = commitUrl + hash;
  document.getElementById("selected").replaceChildren(name, ` ${subject}${day ? ` (${day})` : ""}`);
}

function series(element, data, paired) {
  const [size, unit] = paired ? [1, "× the anchor"] : scaleOf(data.unit, data.raw[0] ?? []);
  const [value, low, high] = (paired ? data.anchored : data.raw.length ? data.raw : [[], [], []])
    .map((row) => row.map((number) => (number === null ? null : number / size)));
  const x = value.map((_, place) => place).filter((place) => value[place] !== null);
  const bounded = x.filter((place) => low[place] !== null);
  const about = (place) => `${plain(POINTS[place][0])} ${plain(POINTS[place][1].slice(0, narrow() ? 28 : 70))}`;
  const range = (place) => (low[place] === null ? "" : ` [${low[place].toPrecision(3)}, ${high[place].toPrecision(3)}]`);
  const band = { x: bounded, mode: "lines", line: { width: 0 }, hoverinfo: "skip" };
  const traces = [
    { ...band, y: bounded.map((place) => low[place]) },
    { ...band, y: bounded.map((place) => high[place]), fill: "tonexty", fillcolor: "rgba(90,150,225,.22)" },
    {
      x, y: x.map((place) => value[place]), mode: x.length > 300 ? "lines" : "lines+markers",
      line: { color: colour("accent"), width: 1.5 }, hoverinfo: "text",
      marker: { size: 6, symbol: x.map((place) => (data.carried.includes(place) ? "circle-open" : "circle")) },
      text: x.map((place) => `${about(place)}<br>${value[place].toPrecision(3)} ${plain(unit)}${range(place)}`),
    },
    ...[["failed", "x", "bad"], ["skipped", "circle-open", "warn"]].map(([kind, symbol, tone]) => ({
      x: data[kind], y: data[kind].map(() => 0.04), yaxis: "y2", mode: "markers", hoverinfo: "text",
      marker: { symbol, size: 8, color: colour(tone) }, text: data[kind].map((place) => `${about(place)}<br>${kind}`),
    })),
  ];
  const rules = [
    ...data.marks.map(([place, text, detail]) => ({ place, text, detail, tone: "dim", y: 0.1, dash: "dot" })),
    ...data.steps.filter((step) => step[3] === paired).map(([place, text, tone]) => ({ place, text, tone, y: 1.06, dash: "solid" })),
  ];
  const every = Math.ceil(POINTS.length / (narrow() ? 4 : 12));
  const ticks = POINTS.map((_, place) => place).filter((place) => place % every === 0);
  draw(element, traces, {
    height: 300, hovermode: "closest", hoverdistance: 60,
    xaxis: { tickvals: ticks, ticktext: ticks.map((place) => plain(POINTS[place][0])), showgrid: false, range: [-0.5, POINTS.length - 0.5] },
    yaxis: { title: { text: plain(unit) }, rangemode: paired ? "normal" : "tozero" },
    yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true },
    shapes: rules.map(({ place, tone, dash }) => ({
      type: "line", x0: place - 0.5, x1: place - 0.5, y0: 0, y1: 1, yref: "paper", line: { color: toneColour(tone), width: 1, dash },
    })),
    annotations: rules.slice(-12).map(({ place, text, detail, tone, y }) => ({
      x: place - 0.5, y, yref: "paper", text: plain(text), hovertext: plain(detail ?? text), showarrow: false,
      font: { size: 11, color: toneColour(tone) }, bgcolor: colour("page"),
    })),
  });
  element.removeAllListeners("plotly_click");
  element.on("plotly_click", ({ points: [point] }) => {
    window.history.replaceState(null, "", `#${encodeURIComponent(POINTS[point.x][0])}`);
    showPoint(point.x, data.commitUrl);
  });
  const shared = POINTS.findIndex(([label]) => `#${encodeURIComponent(label)}` === location.hash);
  if (shared >= 0) showPoint(shared, data.commitUrl);
}

const namedRows = (labels, most) => ({
  tickvals: labels.map((_, place) => place), ticktext: labels.map((label) => plain(clip(label, most))),
  range: [labels.length - 0.5, -0.5], showgrid: false, fixedrange: true, ticklabelstandoff: 6,
});

const CHARTS = {
  raw: (element, data) => series(element, data, false),
  anchored: (element, data) => series(element, data, true),

  bars(element, { title, bars }) {
    const variants = [...new Set(bars.map((bar) => bar[3]))];
    const top = Math.max(...bars.map((bar) => bar[1]));
    draw(element, [{
      type: "bar", orientation: "h", y: bars.map((_, place) => place), x: bars.map((bar) => bar[1]),
      text: bars.map((bar) => bar[2]), textposition: "outside", cliponaxis: false, hoverinfo: "skip",
      marker: { color: bars.map((bar) => PALETTE[variants.length > PALETTE.length ? 0 : variants.indexOf(bar[3])]) },
    }], {
      height: 60 + 24 * bars.length, title: { text: plain(title), font: { size: 14 } }, dragmode: false,
      margin: { t: 36, r: 60, b: 12, l: 12 }, xaxis: { visible: false, range: [0, top || 1] },
      yaxis: namedRows(bars.map((bar) => bar[0]), 28),
    });
  },

  intervals(element, { rows, threshold }) {
    const reach = rows.flatMap((row) => [row.ratio, ...(row.verdict === "inconclusive" ? [] : row.interval ?? [])]);
    const ends = [Math.min(1 / (1 + threshold), ...reach) / 1.04, Math.max(1 + threshold, ...reach) * 1.04];
    const traces = rows.map(({ label, ratio, interval, tone, verdict }, place) => {
      const undecided = verdict === "inconclusive";
      const color = colour(tone || (undecided ? "warn" : "dim"));
      return {
        x: [ratio], y: [place], mode: "markers", hoverinfo: "text",
        marker: { color, size: 8, symbol: undecided ? "circle-open" : "circle" },
        text: `${plain(label)}<br>${ratio.toFixed(3)}× ${verdict}`,
        error_x: interval ? { array: [interval[1] - ratio], arrayminus: [ratio - interval[0]], color, width: 3 } : {},
      };
    });
    // A bare dot would look exact, so a ratio with no interval gets a line across the whole chart.
    const unbounded = rows.flatMap(({ interval }, place) => (interval ? [] : [{
      type: "line", xref: "paper", x0: 0, x1: 1, y0: place, y1: place, line: { color: colour("warn"), width: 1.5, dash: "dot" },
    }]));
    const labels = rows.map((row) => row.label);
    // On a phone each name goes above its row, which leaves the whole width to the intervals.
    const above = labels.map((label, place) => ({
      text: plain(clip(label, 48)), xref: "paper", x: 0, xanchor: "left", y: place, yshift: 13, showarrow: false, font: { size: 11 },
    }));
    draw(element, traces, {
      height: 100 + (narrow() ? 36 : 22) * rows.length, annotations: narrow() ? above : [],
      xaxis: { type: "log", range: ends.map(Math.log10), title: { text: "head / base" }, tickformat: ".2f", nticks: narrow() ? 5 : 12 },
      yaxis: { ...namedRows(labels, 64), showticklabels: !narrow(), range: [labels.length - 0.5, -0.8] },
      shapes: [...unbounded, ...[
        { type: "rect", x0: 1 / (1 + threshold), x1: 1 + threshold, fillcolor: "rgba(130,140,155,.16)", line: { width: 0 } },
        { type: "line", x0: 1, x1: 1, line: { color: colour("dim"), width: 1 } },
      ].map((shape) => ({ ...shape, y0: 0, y1: 1, yref: "paper", layer: "below" }))],
    });
  },

  costs(element, groups) {
    draw(element, Object.entries(groups).sort().map(([name, points], number) => ({
      name: plain(name), mode: "markers", marker: { color: PALETTE[number % PALETTE.length], size: 7 },
      x: points.map((point) => point[0]), y: points.map((point) => point[1]), text: points.map((point) => plain(point[2])),
    })), {
      height: 440, showlegend: true, legend: { orientation: "h", y: 1.15 },
      xaxis: { type: "log", title: { text: "stored elements" } },
      yaxis: { type: "log", dtick: 1, title: { text: "ns a stored element" } },
    });
  },
};

function drawAll() {
  for (const element of document.querySelectorAll("[data-chart]")) {
    const source = document.getElementById(element.dataset.source) ?? element.nextElementSibling;
    CHARTS[element.dataset.chart](element, JSON.parse(source.textContent));
  }
}

drawAll();
window.matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawAll);
