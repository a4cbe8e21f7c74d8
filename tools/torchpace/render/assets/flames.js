// Draws each figure.flame as rows of buttons, so that it works by mouse, keyboard and touch.
(() => {
  const ROW = 30, SIDES = ["base", "head"];
  // A change under this share of a box's time is within the noise of one call.
  const NOISE = 0.1, FAINT = 0.2;
  // A box narrower than this share of the view is left out until a zoom widens it.
  const NARROWEST = 0.002;
  const PLAIN = [226, 229, 233], RED = [240, 98, 88], BLUE = [92, 154, 240];

  function duration(seconds) {
    const [scale, unit] = seconds >= 1 ? [1, "s"] : seconds >= 1e-3 ? [1e3, "ms"] : [1e6, "µs"];
    return seconds ? `${Number((seconds * scale).toPrecision(3))} ${unit}` : "0";
  }

  function colour({ seconds, sameWork }) {
    const [base, head] = [seconds[0], seconds.at(-1)];
    const change = (head - base) / (Math.max(base, head) || 1);
    const depth = Math.abs(change) < NOISE ? 0 : Math.abs(change) * (sameWork ? FAINT : 1);
    const tint = change > 0 ? RED : BLUE;
    return `rgb(${PLAIN.map((plain, part) => Math.round(plain + depth * (tint[part] - plain))).join(", ")})`;
  }

  const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
  const inWords = (box) => `${box.name}: ${box.seconds.map(duration).join(" → ")}`;

  class Flame {
    constructor(figure) {
      this.boxes = JSON.parse(figure.querySelector("script").textContent)
        .map(([name, parent, seconds, sameWork]) => ({ name, parent, seconds, sameWork, children: [] }));
      for (const box of this.boxes) (box.parent = this.boxes[box.parent])?.children.push(box);
      this.zoomed = this.chosen = this.boxes[0];
      this.side = this.zoomed.seconds.length - 1;
      this.switches = this.side ? SIDES.map((name, side) => this.sideSwitch(name, side)) : [];
      this.readout = element("p", { className: "readout", ariaLive: "polite" });
      this.rows = element("div", { className: "rows-of-boxes", role: "group", ariaLabel: "Flame graph" });
      this.rows.addEventListener("keydown", (event) => this.press(event));
      figure.append(...this.switches, this.readout, this.rows);
      this.draw();
    }

    sideSwitch(name, side) {
      const onclick = () => {
        this.side = side;
        while (this.zoomed.parent && !this.zoomed.seconds[side]) this.zoomed = this.zoomed.parent;
        this.draw();
      };
      return element("button", { type: "button", className: "side", textContent: `Widths of the ${name}`, onclick });
    }

    draw() {
      this.buttons = new Map();
      const callers = [];
      for (let box = this.zoomed.parent; box; box = box.parent) callers.unshift(box);
      callers.forEach((box, depth) => this.add(box, depth, 0, 1));
      const deepest = this.addWithCallees(this.zoomed, callers.length, 0, 1);
      // It never shrinks, so that a zoom does not move the page.
      this.height = Math.max(this.height ?? 0, ROW * (deepest + 1));
      this.rows.style.height = `${this.height}px`;
      this.rows.replaceChildren(...this.buttons.values());
      this.switches.forEach((button, side) => (button.ariaPressed = side === this.side));
      this.choose(this.buttons.has(this.chosen) ? this.chosen : this.zoomed);
    }

    addWithCallees(box, depth, left, width) {
      this.add(box, depth, left, width);
      let deepest = depth;
      for (const child of box.children) {
        const share = (width * child.seconds[this.side]) / box.seconds[this.side];
        if (share >= NARROWEST) deepest = Math.max(deepest, this.addWithCallees(child, depth + 1, left, share));
        left += share;
      }
      return deepest;
    }

    add(box, depth, left, width) {
      const button = element("button", {
        type: "button", className: "box", textContent: box.name, ariaLabel: inWords(box), tabIndex: -1,
        onclick: () => this.zoom(box), onfocus: () => this.choose(box),
        onpointerenter: () => (this.readout.textContent = inWords(box)),
        onpointerleave: () => (this.readout.textContent = inWords(this.chosen)),
      });
      Object.assign(button.style, { top: `${ROW * depth}px`, left: `${100 * left}%`, width: `${100 * width}%`, background: colour(box) });
      this.buttons.set(box, button);
    }

    // One box is in the page's order of tabs, and the arrows go from there.
    choose(box) {
      this.buttons.get(this.chosen)?.setAttribute("tabindex", -1);
      this.buttons.get((this.chosen = box)).tabIndex = 0;
      this.readout.textContent = inWords(box);
    }

    zoom(box) {
      [this.zoomed, this.chosen] = [box === this.zoomed ? (box.parent ?? box) : box, box];
      this.draw();
      this.buttons.get(this.chosen).focus({ preventScroll: true });
    }

    press(event) {
      const shown = (boxes) => boxes.filter((box) => this.buttons.has(box));
      const siblings = shown(this.chosen.parent?.children ?? []), at = siblings.indexOf(this.chosen);
      const targets = {
        ArrowUp: this.chosen.parent, ArrowDown: shown(this.chosen.children)[0],
        ArrowLeft: siblings[at - 1], ArrowRight: siblings[at + 1],
      };
      if (event.key === "Escape") this.zoom(this.boxes[0]);
      if (!(event.key in targets)) return;
      event.preventDefault();
      this.buttons.get(targets[event.key])?.focus();
    }
  }

  for (const figure of document.querySelectorAll("figure.flame")) new Flame(figure);
})();
