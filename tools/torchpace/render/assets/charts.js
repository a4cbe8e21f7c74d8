// Draws each <div data-chart> of a case's or a workload's page. All of them show one span of points.
"use strict";

const HEIGHT = 290, TOP = 36, BOTTOM = HEIGHT - 36, RIGHT = 6;
const LANES = [12, 28], MOST_DOTS = 150, LEAST_DRAG = 12, COLOURS = 8;
const ruler = document.createElement("canvas").getContext("2d");
ruler.font = "11px system-ui, sans-serif";
const widthOf = (text) => ruler.measureText(text).width;
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const styleOf = (number) => `line-${number % COLOURS}${number >= COLOURS ? " dashed" : ""}`;
const svg = (tag, ...rest) => make(`svg:${tag}`, ...rest);

// The span and the chosen point. The address always says what is on the screen.
const view = {
  from: 0, to: LAST, at: -1, group: "", missing: [], charts: [],

  follow() {
    const query = address.read();
    // A bare #label chooses a point, and a bare #id names a part of the page.
    const bare = [...query].find(([, value]) => !value)?.[0] ?? "";
    if (document.getElementById(bare)?.matches("details")) query.set("group", bare);
    else if (!document.getElementById(bare) && bare) query.set("at", bare);
    // A span may end at a branch or a tag that has no results of its own.
    const upTo = (name) => [...LINKS.tips, ...LINKS.tags].find(([label]) => label === name)?.[1] ?? placeOf(name);
    const [from, to, at] = [upTo(query.get("from")), upTo(query.get("to")), placeOf(query.get("at"))];
    this.missing = Object.entries({ from, to, at }).filter(([, place]) => place < 0).map(([name]) => query.get(name)).filter((name) => name);
    [this.from, this.to] = [Math.max(from, 0), to < 0 ? LAST : to].sort((a, b) => a - b);
    [this.at, this.group] = [at, query.get("group") ?? ""];
    const group = document.getElementById(this.group);
    if (group) group.open = true;
    group?.scrollIntoView();
    this.draw();
  },

  set(changes, chart) {
    Object.assign(this, changes, { missing: [], group: chart.element.closest("details")?.id ?? "" });
    const zoomed = this.from > 0 || this.to < LAST;
    const label = (place) => POINTS[place]?.[0];
    address.write({ group: this.group, from: zoomed && label(this.from), to: zoomed && label(this.to), at: label(this.at) });
    this.draw();
  },

  // So many points about a middle, moved as needed to lie within the history.
  span(middle, count) {
    const width = clamp(Math.round(count) - 1, Math.min(1, LAST), LAST);
    const from = clamp(Math.round(middle - width / 2), 0, LAST - width);
    return { from, to: from + width };
  },
  get count() { return this.to - this.from + 1; },
  shows(place) { return this.from <= place && place <= this.to; },
  zoomed(factor) { return this.span(this.shows(this.at) ? this.at : (this.from + this.to) / 2, this.count * factor); },
  moved(direction) { return this.span((this.from + this.to) / 2 + direction * Math.ceil(this.count / 2), this.count); },
  chosen(at) { return { at, ...(this.shows(at) ? {} : this.span(at, this.count)) }; },
  draw() { for (const chart of this.charts) chart.draw(); },
};

const BUTTONS = [
  ["‹", "Earlier", () => view.moved(-1), () => view.from > 0],
  ["+", "Zoom in", () => view.zoomed(0.5), () => view.count > 2],
  ["−", "Zoom out", () => view.zoomed(2), () => view.count <= LAST],
  ["›", "Later", () => view.moved(1), () => view.to < LAST],
  ["All", "Show all", () => ({ from: 0, to: LAST }), () => view.count <= LAST],
];

function roundTicks(low, high) {
  const rough = (high - low) / 5, power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((multiple) => multiple * power >= rough * 0.999);
  const digits = clamp(-Math.floor(Math.log10(step) + 1e-9), 0, 20), ticks = [];
  for (let number = Math.ceil(low / step); number * step <= high && ticks.length < 12; number++) ticks.push(number * step + 0);
  return ticks.map((tick) => [tick, tick.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits })]);
}

class Chart {
  // A line has a name, `value`, `low` and `high` by point, and `breaks`. A rule has `at` and `text`.
  constructor(element, { lines, unit, fromZero = false, rules = [], failed = [], skipped = [], carried = [] }) {
    Object.assign(this, { element, lines, unit, fromZero, rules, failed, skipped, carried: new Set(carried) });
    this.plot = svg("svg", {
      height: HEIGHT, tabindex: 0, role: "application",
      "aria-label": "Chart. The arrow keys choose a point, plus and minus zoom, and 0 shows all.",
    });
    this.buttons = BUTTONS.map(([text, label, change]) => {
      const button = make("button", { type: "button", "aria-label": label, title: label }, text);
      button.addEventListener("click", () => view.set(change(), this));
      return button;
    });
    this.extent = make("span", { class: "dim", "data-extent": "" });
    this.readout = make("p", { class: "readout", "aria-live": "polite" });
    const legend = lines.length > 1 && make("p", { class: "legend" }, lines.map((line, number) => this.key(number, make("a", { href: line.page }, line.name))));
    element.append(make("div", {}, make("div", { class: "tools" }, this.extent, this.buttons), this.plot, legend, this.readout));
    this.listen();
    view.charts.push(this);
    new ResizeObserver(() => this.width !== element.clientWidth && this.draw()).observe(element);
    this.draw();
  }

  key(number, ...content) { return make("span", { class: `key ${styleOf(number)}` }, make("i"), content); }
  has(place) { return this.lines.some((line) => !isNaN(line.value[place])) || this.failed.includes(place) || this.skipped.includes(place); }
  x(place) { return this.left + ((place - view.from + 0.5) / view.count) * (this.width - this.left - RIGHT); }
  pixel(event) { return event.clientX - this.plot.getBoundingClientRect().left; }
  placeAt(pixel) {
    return clamp(Math.floor(view.from + ((pixel - this.left) / (this.width - this.left - RIGHT)) * view.count), view.from, view.to);
  }
  nearest(place) {
    for (let distance = 0; distance < view.count; distance++) {
      const nearest = [place + distance, place - distance].find((candidate) => view.shows(candidate) && this.has(candidate));
      if (nearest !== undefined) return nearest;
    }
    return place;
  }
  next(direction) {
    let place = view.at >= 0 ? view.at + direction : direction > 0 ? view.from : view.to;
    while (POINTS[place] && !this.has(place)) place += direction;
    return POINTS[place] ? view.chosen(place) : {};
  }

  listen() {
    let start = null;
    const on = (kind, handle) => this.plot.addEventListener(kind, handle);
    const leave = () => { start = null; this.brush.setAttribute("width", 0); this.mark(view.at); };
    on("pointerdown", (event) => {
      if (event.button) return;
      start = this.pixel(event);
      this.plot.setPointerCapture(event.pointerId);
    });
    on("pointermove", (event) => {
      const now = this.pixel(event);
      if (start === null) return this.mark(this.nearest(this.placeAt(now)));
      this.brush.setAttribute("x", Math.min(start, now));
      this.brush.setAttribute("width", Math.abs(now - start));
    });
    on("pointerup", (event) => {
      if (start === null) return;
      const ends = [start, this.pixel(event)].sort((a, b) => a - b);
      const [from, to] = ends.map((end) => this.placeAt(end));
      start = null;
      view.set(ends[1] - ends[0] < LEAST_DRAG ? { at: this.nearest(to) } : view.span((from + to) / 2, to - from + 1), this);
    });
    on("pointercancel", leave);
    on("pointerleave", leave);
    on("keydown", (event) => {
      const change = {
        ArrowLeft: () => this.next(-1), ArrowRight: () => this.next(1),
        Home: () => view.chosen(0), End: () => view.chosen(LAST), Escape: () => ({ at: -1 }),
        "+": () => view.zoomed(0.5), "=": () => view.zoomed(0.5), "-": () => view.zoomed(2), 0: () => ({ from: 0, to: LAST }),
      }[event.key];
      if (!change || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      view.set(change(), this);
    });
  }

  // The values in view, with as much of their bands as does not flatten them.
  range(places) {
    const ends = (rows) => rows.reduce((extent, row) => places.reduce(
      ([low, high], place) => (isFinite(row?.[place]) ? [Math.min(low, row[place]), Math.max(high, row[place])] : [low, high]), extent,
    ), [Infinity, -Infinity]);
    let [low, high] = ends(this.lines.map((line) => line.value));
    if (low > high) return [0, 1];
    const room = (high - low) / 2 + Math.abs(high) * 0.05;
    const [under, over] = ends(this.lines.flatMap((line) => [line.low, line.high]));
    [low, high] = [clamp(under, low - room, low), clamp(over, high, high + room)];
    const pad = Math.max((high - low) * 0.06, Math.abs(high) * 0.01) || 1;
    return [this.fromZero && low >= 0 ? 0 : low - pad, high + pad];
  }

  draw() {
    if (!(this.width = this.element.clientWidth)) return;
    const places = Array.from({ length: view.count }, (_, number) => view.from + number);
    const [low, high] = this.range(places);
    const [size, name] = this.unit === "×" ? [1, "×"] : scaleOf(this.unit, high);
    const ticks = roundTicks(low / size, high / size).map(([tick, text]) => [tick * size, text + (name === "×" ? name : name && ` ${name}`)]);
    this.left = Math.max(54, ...ticks.map(([, text]) => widthOf(text) + 10));
    this.y = (value) => clamp(BOTTOM - ((value - low) / (high - low)) * (BOTTOM - TOP), TOP, BOTTOM);
    const flagged = (kind, sign) => this[kind].filter((place) => view.shows(place))
      .map((place) => svg("text", { class: kind, x: this.x(place), y: BOTTOM - 4, "text-anchor": "middle" }, sign));
    this.plot.replaceChildren(
      svg("g", { class: "values" }, ticks.map(([tick, text]) => [
        svg("line", { x1: this.left, x2: this.width - RIGHT, y1: this.y(tick), y2: this.y(tick) }),
        svg("text", { x: this.left - 6, y: this.y(tick) + 4, "text-anchor": "end" }, text),
      ])),
      this.axis(), this.ruled(), ...this.lines.map((line, number) => this.line(line, number, places)),
      svg("g", {}, flagged("failed", "✕"), flagged("skipped", "○")),
      (this.marker = svg("g")), (this.brush = svg("rect", { class: "brush", y: TOP, height: BOTTOM - TOP, width: 0 })),
    );
    this.extent.textContent = `${view.count > LAST ? "" : `${view.count.toLocaleString("en")} of `}${counted(LAST + 1, LINKS.noun)}`;
    this.buttons.forEach((button, number) => button.setAttribute("aria-disabled", !BUTTONS[number][3]()));
    this.mark(view.at);
  }

  line({ value, low, high, breaks }, number, places) {
    const runs = [[]], cuts = new Set(breaks);
    for (const place of places) {
      if (cuts.has(place)) runs.push([]);
      if (!isNaN(value[place])) runs.at(-1).push(place);
    }
    const through = (row, run) => run.map((place) => `${this.x(place).toFixed(1)},${this.y(row[place]).toFixed(1)}`);
    const band = (run) => svg("polygon", { points: [...through(low, run), ...through(high, run).reverse()].join(" ") });
    const few = runs.flat().length <= Math.min(MOST_DOTS, this.width / 7);
    return svg("g", { class: `line ${styleOf(number)}` }, runs.map((run) => [
      low && high && band(run.filter((place) => !isNaN(low[place] + high[place]))),
      svg("polyline", { points: through(value, run).join(" ") }),
      (few || run.length === 1) && run.map((place) => svg("circle", {
        class: this.carried.has(place) ? "point carried" : "point", cx: this.x(place), cy: this.y(value[place]), r: 2.5,
      })),
    ]));
  }

  // Text that is moved as needed to lie wholly within the chart.
  fitted(text, middle) {
    const width = widthOf(text), start = clamp(middle - width / 2, 1, this.width - width - 2);
    return [start, start + width];
  }

  axis() {
    const room = 12 + 1.5 * Math.max(...[view.from, view.to].flatMap((place) => [0, 2].map((part) => widthOf(POINTS[place][part]))));
    const every = Math.ceil((view.count * room) / (this.width - this.left - RIGHT)), ticks = [];
    for (let place = view.to; place >= view.from; place -= every) {
      const [label, , day] = POINTS[place], x = this.x(place);
      const [start, end] = this.fitted(widthOf(label) > widthOf(day) ? label : day, x);
      if (end + 8 > ticks.at(-1)?.start) continue;
      const text = (words, y) => words && svg("text", { x: (start + end) / 2, y, "text-anchor": "middle" }, words);
      ticks.push({ start, nodes: [svg("line", { x1: x, x2: x, y1: BOTTOM, y2: BOTTOM + 4 }), text(label, BOTTOM + 16), text(day, BOTTOM + 30)] });
    }
    return svg("g", { class: "axis" }, svg("line", { x1: this.left, x2: this.width - RIGHT, y1: BOTTOM, y2: BOTTOM }), ticks.map(({ nodes }) => nodes));
  }

  // Earlier rules have the first claim to room for their words. The rest are read by choosing them.
  ruled() {
    const taken = LANES.map(() => []);
    const tags = LINKS.tags.filter(([, , measured]) => measured).reverse().map(([text, at]) => ({ at, text, tone: "dim", kind: "tag" }));
    return svg("g", {}, [...this.rules, ...tags].filter(({ at }) => view.shows(at)).map(({ at, text, tone, kind }) => {
      const x = this.x(kind === "tag" ? at : at - 0.5), [start, end] = this.fitted(text, x);
      const lane = end - start > this.width ? -1 : taken.findIndex((spans, number) => (number > 0 || kind !== "tag") && spans.every(([from, to]) => end + 8 < from || to + 8 < start));
      taken[lane]?.push([start, end]);
      return (lane >= 0 || kind !== "tag") && svg("g", { class: `rule ${kind} ${tone}` },
        svg("line", { x1: x, x2: x, y1: TOP - 4, y2: BOTTOM }), lane >= 0 && svg("text", { x: start, y: LANES[lane] }, text));
    }));
  }

  mark(place) {
    const lines = this.lines.map((line, number) => ({ ...line, number })).filter((line) => !isNaN(line.value[place]));
    const x = this.x(place);
    this.marker.replaceChildren(svg("g", place === view.at && place >= 0 ? { "data-chosen": POINTS[place][0] } : {}, view.shows(place) && [
      svg("line", { class: "chosen", x1: x, x2: x, y1: TOP, y2: BOTTOM }),
      lines.map(({ value, number }) => svg("circle", { class: `chosen ${styleOf(number)}`, cx: x, cy: this.y(value[place]), r: 5 })),
    ]));
    const amount = (value) => quantity(value, this.unit);
    const values = lines.map(({ name, value, low, high, number }) => {
      const bounds = low && high && isFinite(low[place] + high[place]) && low[place] < high[place] ? ` [${amount(low[place])}, ${amount(high[place])}]` : "";
      return this.lines.length > 1 ? this.key(number, `${name} ${amount(value[place])}`) : [make("b", {}, amount(value[place])), bounds];
    });
    const notes = [
      ...["failed", "skipped"].filter((kind) => this[kind].includes(place)),
      ...this.rules.filter(({ at }) => at === place).map(({ text, detail }) => detail ?? text),
    ];
    const unknown = view.missing.length > 0 && make("span", { class: "warn" }, `This history has no result for ${view.missing.join(" or ")}. `);
    this.readout.replaceChildren(make("span", {}, unknown, place < 0
      ? make("span", { class: "dim" }, "Drag to zoom. Choose a point by clicking, or with the arrow keys. The address reopens this view.")
      : [describe(place), make("br"), values, values.length > 0 && notes.length > 0 && " · ", notes.join(" · ")]));
  }
}

function rulesOf(series, paired, name = "") {
  return series.steps.filter((step) => step.paired === paired).map(({ at, words, state, tone }) => ({
    at, tone, kind: "step", text: name + words + (state && state !== "open" ? `, ${state}` : ""),
  }));
}

function lineOf(series, kind, factor = 1, first = 0) {
  const [value, low, high] = series[kind].map((row) => unpack(row)?.map((number, place) => (place < first ? NaN : number * factor)));
  return { value: value ?? [], low, high, breaks: series.breaks[kind] };
}

async function contents({ dataset: { chart: kind, series: name }, firstElementChild: script }) {
  if (kind !== "overlay") {
    const series = await load(`series/${name}`), paired = kind === "anchored";
    const marks = series.marks.map(([at, text, detail]) => ({ at, text, detail, tone: "dim", kind: "mark" })).reverse();
    const rules = [...rulesOf(series, paired), ...marks];
    return { ...series, lines: [lineOf(series, kind)], unit: paired ? "×" : series.unit, fromZero: !paired, rules };
  }
  const overlay = JSON.parse(script.textContent), paired = overlay.kind !== "raw";
  const loaded = await Promise.all(overlay.lines.map(async (line) => ({ ...line, page: `${line.series}.html`, series: await load(`series/${line.series}`) })));
  return {
    unit: overlay.kind === "scaled" ? "seconds" : "×",
    rules: loaded.flatMap((line) => rulesOf(line.series, paired, `${line.name}: `)),
    lines: loaded.map(({ name, page, series, factor, first }) => ({ name, page, ...lineOf(series, paired ? "anchored" : "raw", factor, first) })),
  };
}

view.follow();
window.addEventListener("hashchange", () => view.follow());
for (const link of document.querySelectorAll(".changes a[href^='#']")) {
  link.addEventListener("click", () => document.querySelector("[data-chart]").scrollIntoView({ block: "center" }));
}
for (const element of document.querySelectorAll("[data-chart]")) {
  const draw = () => contents(element).then((data) => new Chart(element, data), (error) => element.append(make("p", { class: "notice" }, error.message)));
  const closed = element.closest("details:not([open])");
  if (closed) closed.addEventListener("toggle", draw, { once: true });
  else draw();
}
