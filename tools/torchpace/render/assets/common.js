// What every page of the site uses: its address, its data, and numbers as people read them.
// Text from results only ever becomes a text node.
"use strict";

const { root: ROOT, folder: FOLDER } = document.querySelector("main").dataset;
const LAST = POINTS.length - 1;

function make(tag, attributes = {}, ...children) {
  const node = tag.startsWith("svg:")
    ? document.createElementNS("http://www.w3.org/2000/svg", tag.slice(4))
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat(Infinity).filter((child) => child));
  return node;
}

// A view is kept after the # of the address, as name=value pairs.
const address = {
  read: () => new URLSearchParams(location.hash.slice(1)),
  write(values, how = "replaceState") {
    const text = new URLSearchParams(Object.entries(values).filter(([, value]) => value)).toString();
    history[how](null, "", text ? `#${text}` : location.pathname + location.search);
  },
};

const PARTS = {};
const loading = {};
function load(name) {
  return (loading[name] ??= new Promise((resolve, reject) => {
    const script = make("script", { src: `${FOLDER}${name}.js?${LINKS.stamp}` });
    script.onload = () => resolve(PARTS[name]);
    script.onerror = () => reject(new Error("The data could not be loaded. Reload the page."));
    document.head.append(script);
  }));
}

// Where there is no value, the number is NaN.
function unpack(packed) {
  if (!packed) return null;
  const { buffer } = Uint8Array.from(atob(packed[1]), (character) => character.charCodeAt(0));
  return packed[0] === 8 ? new Float64Array(buffer) : new Float32Array(buffer);
}

// The point of a label, a measured tag or branch, or the start of a hash; -1 if there is none, or several.
function placeOf(name) {
  const tag = [...LINKS.tips, ...LINKS.tags].find(([label, , measured]) => label === name && measured);
  if (tag) return tag[1];
  const labelled = POINTS.findIndex(([label]) => label === name);
  if (labelled >= 0 || !name || name.length < 4) return labelled;
  const starts = ([, , , hash]) => hash.startsWith(name.toLowerCase());
  return POINTS.filter(starts).length === 1 ? POINTS.findIndex(starts) : -1;
}

function commitLink(label, hash) {
  const code = make("code", {}, label);
  return hash && LINKS.commit ? make("a", { href: LINKS.commit + hash }, code) : code;
}

function describe(place) {
  const [label, subject, day, hash] = POINTS[place];
  const tags = LINKS.tags.filter(([, at, measured]) => at === place && measured).map(([name]) => ` [${name}]`);
  return [commitLink(label, hash), tags, hash && subject && ` ${subject}`, day && [" ", make("span", { class: "dim tight" }, `(${day})`)]];
}

const SCALES = {
  seconds: [[1, "s"], [1e-3, "ms"], [1e-6, "µs"], [1e-9, "ns"]],
  bytes: [[2 ** 30, "GiB"], [2 ** 20, "MiB"], [2 ** 10, "KiB"], [1, "B"]],
};
function scaleOf(unit, value) {
  const scales = Object.hasOwn(SCALES, unit) ? SCALES[unit] : [[1, ""]];
  return scales.find(([size]) => Math.abs(value) >= size * 0.9995) ?? scales.at(-1);
}
const figures = (value) => value.toLocaleString("en", { minimumSignificantDigits: 3, maximumSignificantDigits: 3 });
const times = (ratio) => (ratio >= 0.1 && ratio < 10 ? ratio.toFixed(2) : figures(ratio));
const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
function quantity(value, unit) {
  if (unit === "×") return `${value.toFixed(3)}×`;
  const [size, name] = scaleOf(unit, value);
  const whole = size === 1 && unit !== "seconds" && Number.isInteger(value);
  return `${whole ? value.toLocaleString("en") : figures(value / size)} ${name}`.trim();
}

// Another machine's page opens at the same view.
for (const link of document.querySelectorAll("[data-switch] a")) {
  for (const kind of ["pointerenter", "focus", "click"]) link.addEventListener(kind, () => (link.hash = location.hash));
}
