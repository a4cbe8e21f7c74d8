// Compares two points of a timeline from their stored values, and the steps between them.
"use strict";

const [ABSENT, OK, SKIPPED, FAILED] = "0123";
// Most pressing first. The front page lists those up to "changed".
const KINDS = ["failing", "worse", "suspect", "accepted", "better", "changed", "undecided", "not compared", "under its floor", "no change seen", "same"];
const TONES = { failing: "bad", worse: "bad", suspect: "warn", accepted: "warn", better: "good" };

async function valuesAt(place) {
  const file = await load(`values/${Math.floor(place / COMPARED.inAFile)}`);
  const columns = (file.columns ??= [file.raw, file.anchored, file.margin].map(unpack));
  const start = (place % COMPARED.inAFile) * COMPARED.cases.length;
  return COMPARED.cases.map((_, number) => {
    const [raw, anchored, margin] = columns.map((column) => column?.[start + number] ?? NaN);
    return { place, status: file.status[start + number], raw, anchored, margin };
  });
}

// A count that starts from 0 has a logarithm too.
const logarithm = (value) => Math.log(Math.max(value, 1e-12));

// What the two values say by themselves, or null if they may not be held against each other.
function reading(tracked, base, head) {
  const paired = base.anchored > 0 && head.anchored > 0;
  const stretch = tracked.stretches.find((span) => span.first <= base.place && head.place <= span.last && (paired || !span.paired));
  if (!stretch) return null;
  const kind = stretch.paired ? "anchored" : "raw";
  const stated = stretch.paired ? Math.hypot(base.margin, head.margin) / COMPARED.marginInErrors : 0;
  const error = stretch.noise === null ? Infinity : Math.max(stretch.noise * Math.SQRT2, stated);
  return { ...stretch, size: logarithm(head[kind]) - logarithm(base[kind]), error };
}

function judge(tracked, base, head) {
  if (head.status === FAILED) {
    const [, reason] = tracked.failures.findLast(([since]) => since <= head.place);
    return { kind: "failing", words: "fails", reason };
  }
  if (base.status !== OK || head.status !== OK) {
    const [side, { status }] = head.status !== OK ? ["head", head] : ["base", base];
    const why = { [ABSENT]: "not run", [SKIPPED]: "skipped", [FAILED]: "failed" }[status];
    return { kind: "not compared", words: `${why} at the ${side}` };
  }
  const read = reading(tracked, base, head);
  if (!read) {
    if (base.raw === head.raw) return { kind: "same", words: "same", ratio: 1 };
    const signed = Math.min(base.raw, head.raw) < 0 || !tracked.stretches.length;
    return signed
      ? { kind: "undecided", words: "undecided" }
      : { kind: "not compared", words: "the benchmark or the hardware changed" };
  }
  const steps = tracked.steps.filter(({ at }) => at > base.place && at <= head.place);
  const stepped = steps.reduce((sum, step) => sum + (step.state === "dismissed" ? 0 : step.size), 0);
  const beyond = (size) => size !== 0 && Math.abs(size) >= read.least;
  const clear = (size) => Math.abs(size) > COMPARED.z * read.error;
  const margin = COMPARED.marginInErrors * read.error;
  const direct = { ratio: Math.exp(read.size), margin: read.paired ? margin : 0, paired: read.paired, steps };

  // One raw time can be far out, so for raw times only a step, which rests on many, is a change.
  // The two times must bear it out: a drift between the steps may have undone them.
  const trusted = read.paired || read.error === 0;
  const dismissed = steps.some((step) => step.state === "dismissed") && !beyond(stepped);
  let change = null;
  if (trusted && beyond(read.size) && clear(read.size) && !dismissed) change = direct;
  else if (beyond(stepped) && (trusted ? !clear(read.size - stepped) : read.size / stepped > 0.5)) change = { ...direct, ratio: Math.exp(stepped), margin: 0, medians: true };
  // A creep rests on more points than these two, and has its figure elsewhere on the page.
  const [creepSince, creepUntil, creep] = tracked.creep ?? [];
  if (change && creep && creepSince === base.place && creepUntil === head.place && !steps.some((step) => step.state)) change = { ...change, ratio: creep, margin: 0, medians: true };
  if (change) {
    const up = change.ratio > 1;
    const word = tracked.unit === "seconds" ? (up ? "slower" : "faster") : up ? "larger" : "smaller";
    const worse = up === (tracked.better === "lower");
    // It is accepted only if nothing that counts is left without the accepted steps.
    const intended = steps.reduce((sum, step) => sum + (step.state === "accepted" ? step.size : 0), 0);
    const rest = Math.log(change.ratio) - intended;
    const accepted = intended && !steps.some((step) => step.state === "open")
      && !(beyond(rest) && rest > 0 === up && (change.medians || clear(rest)));
    const kind = !tracked.better ? "changed" : !worse ? "better" : accepted ? "accepted" : "worse";
    return { ...change, kind, word, words: word + (kind === "accepted" ? ", accepted" : "") };
  }
  if (read.size === 0 || Math.abs(read.size) + margin <= COMPARED.same) return { ...direct, kind: "same", words: "same" };
  const apart = clear(read.size) && (beyond(read.size) || Math.abs(read.size) > COMPARED.same);
  if (apart && trusted && !beyond(read.size)) return { ...direct, kind: "under its floor", words: "under its floor" };
  const sign = apart ? read.size : beyond(stepped) ? stepped : 0;
  if (sign && tracked.better && sign > 0 === (tracked.better === "lower")) return { ...direct, kind: "suspect", words: "undecided, looks worse" };
  const kind = read.error === Infinity || sign ? "undecided" : "no change seen";
  return { ...direct, kind, words: kind };
}

function stepLine(step) {
  const short = (name) => (LINKS.noun === "release" ? name : name.slice(0, POINTS[0][0].length));
  const place = placeOf(step.commit);
  let where = place >= 0 ? ["at ", describe(place)] : ["at ", commitLink(short(step.commit), step.commit)];
  if (step.gradual) where = ["gradually, around ", describe(step.at)];
  else if (step.commits !== 1) {
    const range = step.commits ? `these ${counted(step.commits, "commit")}` : `the ${LINKS.noun}s`;
    const linked = LINKS.range && LINKS.noun === "commit";
    const dated = (name) => [make("code", {}, short(name)), POINTS[placeOf(name)]?.[2] && ` (${POINTS[placeOf(name)][2]})`];
    where = [
      "somewhere in ", linked ? make("a", { href: `${LINKS.range}${step.since}...${step.commit}` }, range) : range,
      ", after ", dated(step.since), " and up to ", dated(step.commit),
    ];
  }
  const state = step.state && [" · ", make("a", { class: step.tone, href: `${FOLDER}regressions.html#regression-${step.regression}` }, step.state)];
  return make("div", { class: "step" }, `${step.words} `, where, state, step.excuse && make("div", {}, step.excuse), step.why.map((line) => make("div", {}, `why: ${line}`)));
}

function row({ tracked, base, head, verdict }) {
  const { margin, steps = [], word } = verdict;
  // A change is "3× faster". What is not shown to be one is a percentage.
  const ratio = word ? Math.max(verdict.ratio, 1 / verdict.ratio) : verdict.ratio;
  const percent = (value) => `${value < 1 ? "−" : "+"}${Math.abs(100 * value - 100).toFixed(1)}%`;
  const [from, to] = [base.place, head.place].map((place) => POINTS[place][0]);
  const shown = !(ratio > 1e-6 && ratio < 1e6) || ratio === 1 ? "" : word ? `${times(ratio)}× ` : `${percent(ratio)}, `;
  const interval = margin > 0 && `[${[-margin, margin].map((end) => (word ? times : percent)(ratio * Math.exp(end))).join(", ")}]`;
  const values = base.status === OK && head.status === OK && `${quantity(base.raw, tracked.unit)} → ${quantity(head.raw, tracked.unit)}`;
  const evidence = verdict.paired ? "paired" : [tracked.unit === "seconds" && values && "unpaired: ", values, verdict.medians && make("div", {}, "the ratio is from medians")];
  return make("tr", { "data-kind": verdict.kind },
    make("td", { class: "verdict" }, make("b", { class: TONES[verdict.kind] ?? "" }, shown + verdict.words), interval && [" ", make("span", { class: "dim tight" }, interval)]),
    make("td", { class: "whole" },
      make("a", { href: `${FOLDER}${tracked.page}#${new URLSearchParams({ from, to })}` }, tracked.label),
      verdict.reason && make("div", { class: "step" }, verdict.reason),
      steps.length > 4 && make("div", { class: "step" }, `${counted(steps.length - 4, "earlier step")}, then:`),
      steps.slice(-4).map(stepLine),
      verdict.word && !steps.length && make("div", { class: "step" }, "no one step accounts for it")),
    make("td", { class: "number dim" }, evidence));
}

function table(rows) {
  const head = make("tr", {}, make("th", {}, "Change"), make("th", {}, "Case, and where it changed"), make("th", { class: "number" }, "Evidence"));
  return make("table", { class: "stack" }, make("thead", {}, head), make("tbody", {}, rows.map(row)));
}

// For a commit or tag with no results, `place` is the newest measured commit that it has.
function side(name) {
  const tip = LINKS.tips.find(([label]) => label === name), measured = placeOf(name);
  if (measured >= 0) return { name, place: measured };
  const start = name.toLowerCase();
  const unmeasured = Object.entries(COMPARED.unmeasured)
    .filter(([hash]) => start.length >= 4 && (hash.startsWith(start) || start.startsWith(hash)));
  const place = (tip ?? LINKS.tags.find(([tag]) => tag === name))?.[1] ?? (unmeasured.length === 1 ? unmeasured[0][1] : -1);
  if (place < 0) throw new Error(`"${name}" is no single ${LINKS.noun === "commit" ? "commit, tag or branch" : "release"} of this history, or it is older than the first result.`);
  return { name, place, unmeasured: true };
}

// Another commit's results say nothing of one that has none, so there is no verdict.
function notCompared(sides) {
  const lacking = sides.filter(({ unmeasured }, number) => unmeasured && (!number || sides[0].name !== sides[1].name));
  if (!lacking.length) return { summary: ["Not compared"], body: [make("p", { class: "notice" }, `Both name one ${LINKS.noun}.`)] };
  const [base, head] = sides.map(({ place }) => POINTS[place][0]);
  return {
    summary: ["Not compared"],
    body: [
      make("p", { class: "notice" },
        `${lacking.map(({ name }) => name).join(" and ")} ${lacking[1] ? "have" : "has"} no results. To measure the two: `,
        make("code", {}, `torchpace compare ${sides[0].name} ${sides[1].name}`)),
      lacking.map(({ name, place }) => make("p", {}, `The last results before ${name}: `, describe(place),
        place < LAST ? [". The next: ", describe(place + 1)] : ". There are no later ones.")),
      base !== head && make("p", {}, make("a", { href: `#${new URLSearchParams({ base, head })}` }, `Compare ${base} and ${head}`), ", which were measured, instead."),
    ],
  };
}

async function compare(names, brief) {
  const sides = names.map(side);
  if (sides.some(({ unmeasured }) => unmeasured) || sides[0].place === sides[1].place) return notCompared(sides);
  // Steps are told as they happened, so a pair that is typed backwards is turned round.
  const turned = sides[0].place > sides[1].place;
  if (turned) sides.reverse();
  const [base, head] = await Promise.all(sides.map(({ place }) => COMPARED.cases.length ? valuesAt(place) : []));
  const rank = ({ verdict }) => KINDS.indexOf(verdict.kind);
  const size = ({ verdict }) => Math.abs(Math.log(verdict.ratio ?? 1));
  const rows = COMPARED.cases
    .map((tracked, number) => ({ tracked, base: base[number], head: head[number], verdict: judge(tracked, base[number], head[number]) }))
    .filter((entry) => entry.base.status !== ABSENT || entry.head.status !== ABSENT)
    .sort((a, b) => rank(a) - rank(b) || size(b) - size(a));
  const groups = new Map();
  for (const entry of rows) {
    const name = entry.verdict.word ? `${entry.verdict.kind} ${entry.verdict.word}` : entry.verdict.kind;
    groups.set(name, [...(groups.get(name) ?? []), entry]);
  }
  const heading = ([{ verdict }, ...rest]) => `${rest.length + 1} ${verdict.word || verdict.kind === "suspect" ? verdict.words : verdict.kind === "no change seen" ? "with no change seen" : verdict.kind}`;
  const summary = [...groups.values()].map((group, number) => [number > 0 && " · ", make("span", { class: TONES[group[0].verdict.kind] ?? "" }, heading(group))]);
  const changed = rows.filter((entry) => rank(entry) <= KINDS.indexOf("changed"));
  const others = [...groups.values()].filter(([entry]) => !changed.includes(entry));
  const most = brief ? 10 : Infinity;
  return {
    summary,
    body: [
      turned && make("p", { class: "notice" }, `${sides[0].name} is the older of the two, so it is taken as the base.`),
      sides.map(({ place }, number) => make("p", { class: "dim" }, ["Base: ", "Head: "][number], describe(place))),
      changed.length ? table(changed.slice(0, most)) : make("p", {}, "No case is shown to have changed."),
      changed.length > most && make("p", { class: "dim" }, `And ${changed.length - most} more.`),
      !brief && others.map((group) => make("details", !changed.length && group === others[0] ? { open: "" } : {}, make("summary", {}, heading(group)), table(group))),
    ],
  };
}

let newest = 0;
async function show(names, brief) {
  const turn = ++newest;
  const { summary, body } = await compare(names, brief).catch((error) => ({ summary: [], body: [make("p", { class: "notice" }, error.message)] }));
  if (turn !== newest) return;
  document.getElementById("summary").replaceChildren(make("span", {}, brief && summary.length && ": ", summary));
  document.getElementById("comparison").replaceChildren(make("div", {}, body));
}

function choosing(form) {
  const fields = [form.elements.base, form.elements.head];
  const follow = () => {
    for (const field of fields) field.value = address.read().get(field.name) ?? "";
    return show(fields.map((field) => field.value || field.placeholder), false);
  };
  const tags = LINKS.tags.map(([name]) => make("option", { value: name }));
  const points = POINTS.map(([label, subject, day]) => make("option", { value: label }, `${day} ${subject}`));
  document.getElementById("names").append(...tags.reverse(), ...points.slice(-1000).reverse());
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    address.write(Object.fromEntries(fields.map((field) => [field.name, field.value.trim() || field.placeholder])), "pushState");
    follow();
  });
  window.addEventListener("hashchange", follow);
  return follow();
}

const compared = (async () => {
  const base = document.getElementById("comparison")?.dataset.base;
  if (document.forms.sides) await choosing(document.forms.sides);
  else if (base) await show([base, POINTS[LAST][0]], true);
})();
