// Draws each figure.flame with Plotly's icicle chart, once it is in sight.
(() => {
  const ROW = 26, SIDES = ["base", "head"];
  // A change under this share of a box's time is within the noise of one call.
  const NOISE = 0.1, FAINT = 0.2;
  const LETTER = 6.5;
  const PLAIN = [226, 229, 233], RED = [240, 98, 88], BLUE = [92, 154, 240];

  // Plotly reads tags and entities in its labels.
  const escaped = (text) => text.replace(/[&<>%]/g, (sign) => `&#${sign.charCodeAt(0)};`);

  function duration(seconds) {
    const [scale, unit] = seconds >= 1 ? [1, "s"] : seconds >= 1e-3 ? [1e3, "ms"] : [1e6, "µs"];
    return seconds ? `${Number((seconds * scale).toPrecision(3))} ${unit}` : "0";
  }

  function colour([, , [base, head = base], sameWork]) {
    const change = (head - base) / (Math.max(base, head) || 1);
    const depth = Math.max(0, Math.abs(change) - NOISE) / (1 - NOISE) * (sameWork ? FAINT : 1);
    const mixed = PLAIN.map((low, n) => Math.round(low + depth * ((change > 0 ? RED : BLUE)[n] - low)));
    return `rgb(${mixed.join(",")})`;
  }

  // Plotly hides a label that does not fit, so a narrow box does without its class or its file.
  const label = (name, width) => (name.length * LETTER < width ? name : name.split(/: | \(/)[0]);

  function draw(plot, boxes, side) {
    // Each box's own time, from which Plotly adds up the widths.
    const own = boxes.map(([, , seconds]) => seconds[side]), depths = [];
    for (const [, parent, seconds] of boxes) {
      if (parent >= 0) own[parent] -= seconds[side];
      depths.push(parent < 0 ? 1 : depths[parent] + 1);
    }
    const page = getComputedStyle(document.body).backgroundColor;
    const trace = {
      type: "icicle",
      ids: boxes.map((_, n) => `box${n}`),
      parents: boxes.map(([, parent]) => (parent < 0 ? "" : `box${parent}`)),
      labels: boxes.map(([name, , seconds]) => escaped(label(name, plot.clientWidth * seconds[side] / boxes[0][2][side]))),
      values: own.map((seconds) => Math.max(0, seconds)),
      hovertext: boxes.map(([name, , seconds]) => `${escaped(name)}<br>${seconds.map(duration).join(" → ")}`),
      hoverinfo: "text",
      marker: { colors: boxes.map(colour), line: { color: page, width: 1 } },
      leaf: { opacity: 1 },
      tiling: { orientation: "v" },
      textposition: "middle left",
      textfont: { size: 12, color: "#1c2128" },
      pathbar: { visible: false },
    };
    const layout = {
      height: ROW * Math.max(2, ...depths),
      margin: { t: 0, r: 0, b: 0, l: 0 },
      paper_bgcolor: page,
      font: { family: "system-ui, sans-serif" },
      uniformtext: { minsize: 11, mode: "hide" },
    };
    Plotly.react(plot, [trace], layout, { displayModeBar: false, responsive: true });
  }

  function start(figure) {
    const boxes = JSON.parse(figure.firstElementChild.textContent), totals = boxes[0][2];
    const plot = document.createElement("div");
    const buttons = (totals.length > 1 ? SIDES : []).map((name, side) => {
      const button = document.createElement("button");
      button.textContent = `Widths of the ${name}: ${duration(totals[side])}`;
      button.onclick = () => show(side);
      return button;
    });
    function show(side) {
      buttons.forEach((button, n) => button.setAttribute("aria-pressed", n === side));
      draw(plot, boxes, side);
    }
    figure.append(...buttons, plot);
    // The slower side has the boxes that made the difference.
    show(totals.indexOf(Math.max(...totals)));
  }

  for (const figure of document.querySelectorAll("figure.flame")) {
    const details = figure.closest("details");
    if (details && !details.open) details.addEventListener("toggle", () => start(figure), { once: true });
    else start(figure);
  }
})();
